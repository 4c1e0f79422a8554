"""Flags buffers that are larger than IREE allows."""

from collections.abc import Iterator

from dispatchlens_analyses.host.commands import Allocated
from dispatchlens_analyses.host.dry_runs import DryRun
from dispatchlens_analyses.host.values import Allocation
from dispatchlens_analyses.lints.registry import Flag, lint
from dispatchlens_analyses.model.buffer_constraints import IREE_CONSTRAINTS
from dispatchlens_analyses.symbolic.nodes import Index, bounds
from dispatchlens_analyses.units import byte_size


@lint("buffer-over-limit", "warning")
def buffer_over_limit(run: DryRun) -> Iterator[Flag]:
    """An allocation or a bound range is larger than the 1 GiB that IREE's CPU backend states as its limit.

    Our own device is limited only by memory.
    """
    allocation_limit = IREE_CONSTRAINTS.max_allocation
    allocations = [event.allocation for event in run.events if isinstance(event, Allocated)]
    flagged: set[Allocation] = set()
    for allocation in allocations:
        if allocation.op is not None and _surely_exceeds(allocation.size, allocation_limit):
            flagged.add(allocation)
            size = byte_size(allocation.size)
            yield Flag(allocation.op, f"{size} is over the limit of {byte_size(allocation_limit)} for one allocation")

    range_limit = IREE_CONSTRAINTS.max_range
    for op, dispatches in run.dispatches.items():
        for binding, bound in enumerate(dispatches[0].bindings):
            if _surely_exceeds(bound.range.length, range_limit) and bound.range.placed.allocation not in flagged:
                size = byte_size(bound.range.length)
                yield Flag(op, f"binding {binding} is {size}, over the limit of {byte_size(range_limit)} for one range")


def _surely_exceeds(size: Index, limit: int | None) -> bool:
    """Returns whether a size is over a limit for every value of the dynamic sizes."""
    return limit is not None and bounds(size).low > limit
