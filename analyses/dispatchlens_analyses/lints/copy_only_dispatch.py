"""Flags a dispatch that a copy or fill command could replace."""

from collections.abc import Iterator

from dispatchlens_analyses.effects.costs import Cost, cost_of
from dispatchlens_analyses.host.dry_runs import DryRun
from dispatchlens_analyses.kernels.ir import Kernel, Load, Nest, Store
from dispatchlens_analyses.lints.registry import Flag, lint
from dispatchlens_analyses.symbolic.nodes import Constant, free_in
from dispatchlens_analyses.units import byte_size


@lint("copy-only-dispatch", "hint")
def copy_only_dispatch(run: DryRun) -> Iterator[Flag]:
    """A dispatch only copies one contiguous range to another, or fills one with a constant.

    A copy or fill command does that without a kernel, and can often be removed. Transposes and strided copies need a
    kernel and are not flagged. An export is flagged at its first site only.
    """
    # Going backwards, the first site of an export replaces its later ones.
    first_dispatches = {dispatches[0].export: dispatches[0] for dispatches in reversed(run.dispatches.values())}
    for export, dispatch in first_dispatches.items():
        cost = cost_of(dispatch)
        if export is not None and _only_moves_whole_ranges(cost) and _only_copies_or_fills(export.kernel):
            verb = "fills" if cost.bytes_read == 0 else "copies"
            yield Flag(dispatch.op, f"this dispatch only {verb} {byte_size(cost.bytes_written)}")


def _only_moves_whole_ranges(cost: Cost) -> bool:
    """Returns whether a dispatch does no arithmetic, and touches ranges without gaps."""
    if cost.flops != 0 or not cost.accesses:
        return False
    return all(access.is_exact for access in cost.accesses)


def _only_copies_or_fills(kernel: Kernel) -> bool:
    stores: list[Store] = []
    for statement in kernel.statements:
        if not isinstance(statement, Nest):
            return False
        stores += statement.stores
    return bool(stores) and all(isinstance(store.value, Constant) or _copies_in_order(store) for store in stores)


def _copies_in_order(store: Store) -> bool:
    """Returns whether a store writes a loaded element, at a distance from it that is the same on every turn."""
    if not isinstance(store.value, Load):
        return False
    written = store.place.buffer.position(store.place.args)
    read = store.value.buffer.position(store.value.args)
    return not free_in(written - read)
