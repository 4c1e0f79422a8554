from collections.abc import Iterator

from dispatchlens_analyses.host.dry_runs import DryRun
from dispatchlens_analyses.kernels.ir import Nest
from dispatchlens_analyses.lints.registry import Flag, lint
from dispatchlens_analyses.statistics.costs import cost_of
from dispatchlens_analyses.symbolic.nodes import Node, free_in
from dispatchlens_analyses.units import byte_size


def _is_moved_in_order(place: Node, value: Node) -> bool:
    return value.op == "load" and not free_in(place.detail.position(place.args) - value.detail.position(value.args))


@lint("copy-only-dispatch", "hint")
def copy_only_dispatch(dry_run: DryRun) -> Iterator[Flag]:
    """A dispatch only copies one contiguous range to another, or fills one with a constant.

    A copy or fill command does that without a kernel, and can often be removed. Transposes and strided copies need a
    kernel and are not flagged. An export is flagged at its first site only.
    """
    firsts = {dispatches[0].export: dispatches[0] for dispatches in reversed(dry_run.dispatches.values())}
    for export, dispatch in firsts.items():
        cost = cost_of(dispatch)
        if not export or cost.flops != 0 or not cost.accesses or not all(access.is_exact for access in cost.accesses):
            continue
        nests = [statement for statement in export.kernel.statements if isinstance(statement, Nest)]
        stores = (
            [store for nest in nests for store in nest.stores] if len(nests) == len(export.kernel.statements) else []
        )
        if stores and all(value.op == "constant" or _is_moved_in_order(place, value) for place, value in stores):
            verb = "fills" if cost.bytes_read == 0 else "copies"
            yield Flag(dispatch.op, f"this dispatch only {verb} {byte_size(cost.bytes_written)}")
