"""The places where the host waits for the device, or reads from it."""

from collections.abc import Sequence

from msgspec import Struct

from dispatchlens_analyses.effects.gaps import missed_memory
from dispatchlens_analyses.host.commands import Allocated, Readback, Submission, Wait, submissions_in
from dispatchlens_analyses.host.dry_runs import DryRun
from dispatchlens_analyses.model.functions import enclosing_function, function_name
from dispatchlens_analyses.statistics.figures import Explained, FigureOf, figure_fields
from dispatchlens_analyses.symbolic.nodes import Index, total
from dispatchlens_grammar.positions import Line
from dispatchlens_grammar.tree import Op


class AwaitStatistics(Struct, frozen=True, kw_only=True):
    """An op at which the host waits for the device."""

    line: Line
    """The line of the op."""
    function: str
    """The function that holds it."""
    waits_for: list[Line]
    """The lines of the submissions that it waits for."""
    splits_work: bool
    """Whether more work is submitted after it, so that the device idles in between."""


class ReadbackStatistics(Explained, frozen=True, kw_only=True):
    """An op at which the host reads a value from device memory."""

    line: Line
    """The line of the op."""
    function: str
    """The function that holds it."""
    bytes: int | None
    """How much it reads."""

    bytes_figure = FigureOf("bytes")


class Synchronization(Explained, frozen=True, kw_only=True):
    """All waits and readbacks of a program. An op that is executed several times is listed once."""

    awaits: list[AwaitStatistics]
    """The ops at which the host waits for the device."""
    readbacks: list[ReadbackStatistics]
    """The ops at which the host reads from device memory."""
    staging_bytes: int | None
    """The staging memory that is allocated for transfers between host and device."""

    staging_bytes_figure = FigureOf("staging_bytes")


def synchronization(runs: Sequence[DryRun]) -> Synchronization:
    """Returns the waits and readbacks that the dry runs met, each as it was first executed."""
    return Synchronization(
        awaits=_awaits(runs),
        readbacks=_readbacks(runs),
        **figure_fields(staging_bytes=_staging_bytes(runs)),
    )


def _awaits(runs: Sequence[DryRun]) -> list[AwaitStatistics]:
    entries: dict[Op, AwaitStatistics] = {}
    for run in runs:
        last_submission = _position_of_last_submission(run)
        for position, event in enumerate(run.events):
            if isinstance(event, Wait) and event.op not in entries:
                entries[event.op] = AwaitStatistics(
                    line=event.op.line,
                    function=_name_of_function_at(event.op, run),
                    waits_for=sorted({submission.op.line for submission in submissions_in(event.awaited)}),
                    splits_work=position < last_submission,
                )
    return list(entries.values())


def _position_of_last_submission(run: DryRun) -> int:
    positions = (position for position, event in enumerate(run.events) if isinstance(event, Submission))
    return max(positions, default=-1)


def _readbacks(runs: Sequence[DryRun]) -> list[ReadbackStatistics]:
    entries: dict[Op, ReadbackStatistics] = {}
    for run in runs:
        for event in run.events:
            if isinstance(event, Readback) and event.op not in entries:
                entries[event.op] = ReadbackStatistics(
                    line=event.op.line,
                    function=_name_of_function_at(event.op, run),
                    **figure_fields(bytes=event.source.length),
                )
    return list(entries.values())


def _staging_bytes(runs: Sequence[DryRun]) -> Index:
    """Returns the total size of the staging allocations. An op that allocates in a loop counts once."""
    sizes: dict[Op | None, Index] = {}
    for run in runs:
        for event in run.events:
            if isinstance(event, Allocated) and event.allocation.kind == "staging":
                sizes[event.allocation.op] = event.allocation.size
    return total([*sizes.values(), *map(missed_memory, runs)])


def _name_of_function_at(op: Op, run: DryRun) -> str:
    return function_name(enclosing_function(op) or run.function)
