from collections.abc import Iterator

from dispatchlens_analyses.host.commands import Allocated
from dispatchlens_analyses.host.dry_runs import DryRun
from dispatchlens_analyses.lints.registry import Flag, lint
from dispatchlens_analyses.model.backends import BACKENDS
from dispatchlens_analyses.symbolic.nodes import bounds
from dispatchlens_analyses.units import byte_size


@lint("buffer-over-limit", "warning")
def buffer_over_limit(dry_run: DryRun) -> Iterator[Flag]:
    """An allocation or a bound range is larger than the 1 GiB that IREE's CPU backend states as its limit.

    Our own device is limited only by memory.
    """
    limits, reported = BACKENDS["iree"].constraints, set()
    for allocation in (event.allocation for event in dry_run.events if isinstance(event, Allocated)):
        if allocation.op and limits.max_allocation and bounds(allocation.size)[0] > limits.max_allocation:
            reported.add(allocation)
            yield Flag(
                allocation.op,
                (
                    f"{byte_size(allocation.size)} is over the limit of {byte_size(limits.max_allocation)} for "
                    "one allocation"
                ),
            )
    for op, (dispatch, *_) in dry_run.dispatches.items():
        for position, (place, _) in enumerate(dispatch.bindings):
            if (
                limits.max_range
                and bounds(place.length)[0] > limits.max_range
                and place.placed.allocation not in reported
            ):
                yield Flag(
                    op,
                    (
                        f"binding {position} is {byte_size(place.length)}, "
                        f"over the limit of {byte_size(limits.max_range)} for one range"
                    ),
                )
