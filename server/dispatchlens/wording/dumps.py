"""The dumps of a pass log in words."""

from collections.abc import Iterator

from dispatchlens.wording.columns import aligned
from dispatchlens.wording.phrases import dotted
from dispatchlens_analyses.statistics.dumps import Dump, DumpChange, DumpListing
from dispatchlens_analyses.units import byte_size, counted, flop_count

_TITLE_WIDTH = 70


def dump_table(listing: DumpListing) -> Iterator[str]:
    """Yields a row for each dump, and then the passes that changed a figure."""
    rows = [
        (
            dump.chunk,
            dump.line,
            *(figure or "-" for figure in _figures(dump)),
            "*" if dump.changes else "",
            _pass_of(dump),
        )
        for dump in listing.dumps
    ]
    yield from aligned([("chunk", "line", "dispatches", "work", "peak", "", "pass"), *rows])
    changing = [dump for dump in listing.dumps if dump.changes]
    yield ""
    yield f"{counted(len(changing), 'pass', 'passes')} changed the dispatches, the work or the peak:"
    yield from aligned([(f"chunk {dump.chunk}", _pass_of(dump), _changes(dump)) for dump in changing])


def dump_summary(dump: Dump) -> str:
    """Returns the figures of a dump and what changed, on one line. It is empty if none is known."""
    _, work, peak = _figures(dump)
    count = counted(dump.dispatches, "dispatch") if dump.dispatches is not None else None
    changes = f"changed {_changes(dump)}" if dump.changes else None
    return dotted(count, work, f"peak {peak}" if peak else None, changes)


def _figures(dump: Dump) -> tuple[str | None, str | None, str | None]:
    return (
        None if dump.dispatches is None else str(dump.dispatches),
        None if dump.flops is None else flop_count(dump.flops),
        None if dump.peak_transient_bytes is None else byte_size(dump.peak_transient_bytes),
    )


def _pass_of(dump: Dump) -> str:
    return (dump.title or "").removeprefix("IR Dump ")[:_TITLE_WIDTH]


def _changes(dump: Dump) -> str:
    return "; ".join(map(_change, dump.changes))


def _change(change: DumpChange) -> str:
    match change.figure:
        case "flops":
            text = f"{flop_count(change.before)} to {flop_count(change.after)}"
        case "peak_transient_bytes":
            text = f"a peak of {byte_size(change.before)} to {byte_size(change.after)}"
        case "dispatches":
            text = f"{change.before} to {change.after} dispatches"
    return f"@{change.function} from {text}"
