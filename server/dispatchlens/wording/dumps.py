"""The dumps of a pass log in words."""

from collections import Counter
from collections.abc import Iterator, Sequence

from dispatchlens.wording.columns import aligned
from dispatchlens.wording.phrases import dotted
from dispatchlens_analyses.statistics.dumps import Dump, DumpChange, DumpListing
from dispatchlens_analyses.statistics.kernel_passes import KernelPass
from dispatchlens_analyses.units import byte_size, counted, flop_count

_TITLE_WIDTH = 70
_OPS_NAMED = 2


def dump_table(listing: DumpListing) -> Iterator[str]:
    """Yields the dumps of the whole program, and then the passes that changed each kernel.

    In a log of code generation, a dump of the program is left out unless it changed a figure.
    """
    if not listing.kernels:
        yield from _all_dumps(listing)
    yield from _changing_dumps(listing)
    for kernel in listing.kernels:
        yield from ("", f"{kernel.name}: {counted(len(kernel.passes), 'version')}", *_kernel_table(kernel.passes))


def _kernel_table(passes: Sequence[KernelPass]) -> list[str]:
    rows = [
        (
            after.chunk,
            after.line,
            after.ops,
            after.largest_vector or "-",
            "?" if after.stack_bytes is None else byte_size(after.stack_bytes),
            after.name[:_TITLE_WIDTH],
            _count_changes(before, after) if before else "",
        )
        for before, after in zip((None, *passes), passes)
    ]
    return aligned([("chunk", "line", "ops", "largest vector", "stack", "pass", "most changed"), *rows])


def _count_changes(before: KernelPass, after: KernelPass) -> str:
    growth = Counter(after.op_counts)
    growth.subtract(before.op_counts)
    largest = sorted(growth.items(), key=lambda entry: -abs(entry[1]))[:_OPS_NAMED]
    return ", ".join(f"{count:+} {name}" for name, count in largest if count)


def _all_dumps(listing: DumpListing) -> Iterator[str]:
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
    yield ""


def _changing_dumps(listing: DumpListing) -> Iterator[str]:
    changing = [dump for dump in listing.dumps if dump.changes]
    count = counted(len(changing), "pass", "passes")
    yield f"{count} changed the dispatches, the work or the peak{':' if changing else '.'}"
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
