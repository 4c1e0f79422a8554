"""The statistics of a program as a report of comment lines, in the manner of IREE's own.

Each section is a function that yields its lines. `limit` is the most rows that a table shows, or None for all of them.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from statistics import fmean

from msgspec import UNSET

from dispatchlens.wording.columns import aligned
from dispatchlens.wording.figures import bytes_text, count_text, flops_text
from dispatchlens_analyses.statistics.excerpts import Excerpts
from dispatchlens_analyses.statistics.exports import ExportStatistics
from dispatchlens_analyses.statistics.functions import FullestPoint, FunctionStatistics
from dispatchlens_analyses.statistics.globals import GlobalStatistics
from dispatchlens_analyses.statistics.report import Statistics
from dispatchlens_analyses.statistics.sites import SiteStatistics
from dispatchlens_analyses.statistics.submissions import SubmissionStatistics
from dispatchlens_analyses.statistics.synchronization import Synchronization
from dispatchlens_analyses.units import byte_size, counted, flop_count
from dispatchlens_grammar.values.patterns import symbol_text

_RULE = "=" * 76
_MEBIBYTE = 1 << 20
_ROWS_SHOWN = 20
_LINE_NUMBERS_SHOWN = 8
_SITES_SHOWN = 3
_WORKLOADS_SHOWN = 4
_EXCERPT_WIDTH = 400

_Row = Sequence[object]


def statistics_text(statistics: Statistics, is_verbose: bool = False, excerpts: Excerpts | None = None) -> str:
    """Returns the report. A verbose one has every row of every table, and the IR in `excerpts` if that is given."""
    limit = None if is_verbose else _ROWS_SHOWN
    if excerpts is None or not is_verbose:
        excerpts = Excerpts(submissions={}, executables=[])
    sections = {
        "Aggregate Statistics (static, whole-program)": _aggregate(statistics),
        "Functions": _functions(statistics.functions, limit),
        "Dispatches": _dispatches(statistics.dispatches, limit),
        "Constants / Variables": _globals(statistics.globals, limit),
        "Synchronization": _synchronization(statistics.synchronization, limit),
        "Streams": _streams(statistics.submissions, excerpts, limit),
        "Executables": _executables(statistics.exports, excerpts, limit),
    }
    lines: list[str] = []
    for title, section in sections.items():
        body = list(section) or ["None."]
        lines += [_RULE, title, _RULE, *body, ""]
    return "".join(_commented(lines))


def _commented(texts: Iterable[str]) -> Iterator[str]:
    """Yields each line as an MLIR comment. A name or an attribute may have brought line breaks of its own."""
    for text in texts:
        for line in text.splitlines() or [""]:
            yield f"// {line}".rstrip() + "\n"


def _table(header: Sequence[str], rows: Sequence[_Row], limit: int | None) -> Iterator[str]:
    if not rows:
        return
    shown = rows[:limit]
    yield from aligned([header, *shown])
    if len(shown) < len(rows):
        yield f"  and {len(rows) - len(shown)} more (--format verbose lists all)"


def _line_numbers(lines: Sequence[int], limit: int | None = _LINE_NUMBERS_SHOWN) -> str:
    if not lines:
        return "none"
    shown = lines[:limit]
    text = ", ".join(map(str, shown))
    return f"{text}, ..." if len(shown) < len(lines) else text


def _excerpt(text: str) -> Iterator[str]:
    for line in text.split("\n"):
        yield line if len(line) < _EXCERPT_WIDTH else f"{line[:_EXCERPT_WIDTH]} ..."


def _aggregate(statistics: Statistics) -> Iterator[str]:
    aggregate = statistics.stream_aggregate
    execution = aggregate.execution
    constant_storage = _storage(aggregate.globals.constant_size)
    variable_sizes = [entry.bytes for entry in statistics.globals if entry.kind == "variable"]
    variable_storage = _storage(sum(size or 0 for size in variable_sizes), is_minimum=None in variable_sizes)
    transient_storage = _storage(execution.transient_memory_size, is_minimum=statistics.transient_size_is_minimum)
    yield f"  Constants: {aggregate.globals.constant_count}, estimated storage of {constant_storage}"
    yield f"  Variables: {aggregate.globals.variable_count}, {variable_storage}"
    yield f" D->H Syncs: {aggregate.synchronization.await_count}"
    yield f"Submissions: {execution.submission_count}, using cumulative {transient_storage}"
    yield f"  DMA Fills: {execution.fill_count}"
    yield f" DMA Copies: {execution.copy_count}"
    yield f"Collectives: {statistics.collectives}"
    yield f" Dispatches: {execution.dispatch_count}"
    yield f"Async Calls: {execution.call_count}"
    yield f"Executables: {_executable_reuse(aggregate.executable.executable_count, execution.dispatch_count)}"


def _storage(size: int, is_minimum: bool = False) -> str:
    text = f"{size} B ({size / _MEBIBYTE:.2f} MiB)"
    return f"minimum {text}" if is_minimum else text


def _executable_reuse(executable_count: int, dispatch_count: int) -> str:
    if not dispatch_count:
        return str(executable_count)
    percent = round(100 * (1 - executable_count / dispatch_count))
    return f"{executable_count}, {percent}% reuse"


def _functions(functions: Sequence[FunctionStatistics], limit: int | None) -> Iterator[str]:
    for function in functions:
        is_idle_helper = function.kind != "public" and function.dispatches == 0
        if limit is None or not is_idle_helper:
            yield from _function(function, limit)


def _function(function: FunctionStatistics, limit: int | None) -> Iterator[str]:
    if function.kind == "initializer":
        title = "Initializer"
        occasion = "At load"
    else:
        title = f"{symbol_text(function.name)}({', '.join(function.arguments)})"
        occasion = "Per call"
    yield f"{title}, line {function.line}"
    for letter, meaning in function.symbols.items():
        yield f"  {letter} is {meaning}"
    work = f"{count_text(function.dispatches_figure)} dispatches, {flops_text(function.flops_figure)}"
    traffic = f"reads {bytes_text(function.bytes_read_figure)}, writes {bytes_text(function.bytes_written_figure)}"
    yield f"  {occasion}: {work}, {traffic}"
    transient_peak = bytes_text(function.peak_transient_bytes_figure)
    yield f"  Peak memory: {transient_peak} transient, {bytes_text(function.peak_bytes_figure)} with results"
    if function.unknown is not UNSET:
        for reason in dict.fromkeys(function.unknown.values()):
            yield f"  Not known: {reason}"
    for reason in function.not_evaluated[:limit]:
        yield f"  Not evaluated: {reason}"
    if function.fullest is not None and function.fullest.tensors:
        yield from _fullest_point(function.fullest, limit)


def _fullest_point(fullest: FullestPoint, limit: int | None) -> Iterator[str]:
    yield f"  Most is needed at line {fullest.line}: {bytes_text(fullest.live_bytes_figure)}"
    rows = [
        (tensor.producer, tensor.type or "bytes", count_text(tensor.offset_figure), bytes_text(tensor.bytes_figure))
        for tensor in fullest.tensors
    ]
    for line in _table(("from line", "tensor", "offset", "size"), rows, limit):
        yield f"  {line}"


def _dispatches(sites: Sequence[SiteStatistics], limit: int | None) -> Iterator[str]:
    yield from _site_table("Per call", [site for site in sites if not site.at_load], limit)
    yield from _site_table("At load", [site for site in sites if site.at_load], limit)
    reasons = Counter(reason for site in sites if (reason := site.flops_figure.reason))
    for reason, site_count in reasons.most_common(limit):
        yield f"The cost of {counted(site_count, 'site')} is not known: {reason}"


def _site_table(title: str, sites: Sequence[SiteStatistics], limit: int | None) -> Iterator[str]:
    if not sites:
        return
    yield f"{title}, by FLOPs:"
    heaviest_first = sorted(sites, key=lambda site: site.flops or 0, reverse=True)
    header = ("line", "work", "read", "written", "FLOP/B", "calls", "root op", "export")
    yield from _table(header, [_site_row(site) for site in heaviest_first], limit)


def _site_row(site: SiteStatistics) -> _Row:
    work = flops_text(site.flops_figure)
    return (
        site.line,
        f"{work} (varies)" if site.varies else work,
        bytes_text(site.bytes_read_figure),
        bytes_text(site.bytes_written_figure),
        "?" if site.intensity is None else f"{site.intensity:.3g}",
        count_text(site.calls_figure),
        site.root_op or "-",
        site.symbol.rpartition("::")[2],
    )


def _globals(entries: Sequence[GlobalStatistics], limit: int | None) -> Iterator[str]:
    groups: dict[str, list[int | None]] = {}
    for entry in entries:
        title = f"{entry.kind.capitalize()}s, {entry.source or 'not set at load'}"
        groups.setdefault(title, []).append(entry.bytes)
    for title, sizes in groups.items():
        total_size = None if None in sizes else sum(size or 0 for size in sizes)
        yield f"{title}: {len(sizes)}, {byte_size(total_size)}"
    largest_first = sorted(entries, key=lambda entry: entry.bytes or 0, reverse=True)
    rows = [
        (entry.line, bytes_text(entry.bytes_figure), entry.kind, entry.source or "-", symbol_text(entry.name or ""))
        for entry in largest_first
    ]
    yield from _table(("line", "size", "kind", "source", "global"), rows, limit)


def _synchronization(synchronization: Synchronization, limit: int | None) -> Iterator[str]:
    awaits = synchronization.awaits
    splitting_count = sum(wait.splits_work for wait in awaits)
    yield f"Awaits: {len(awaits)}, of which {splitting_count} hold up later submissions"
    await_rows = [
        (wait.line, wait.function, _line_numbers(wait.waits_for), "yes" if wait.splits_work else "no")
        for wait in awaits
    ]
    yield from _table(("line", "function", "waits for lines", "splits work"), await_rows, limit)

    readbacks = synchronization.readbacks
    yield f"Readbacks: {len(readbacks)}, through {bytes_text(synchronization.staging_bytes_figure)} of staging memory"
    readback_rows = [(readback.line, readback.function, bytes_text(readback.bytes_figure)) for readback in readbacks]
    yield from _table(("line", "function", "size"), readback_rows, limit)


def _streams(submissions: Sequence[SubmissionStatistics], excerpts: Excerpts, limit: int | None) -> Iterator[str]:
    with_commands = [submission for submission in submissions if submission.graph]
    if with_commands:
        yield _average_submission(with_commands)
    for submission in with_commands[:limit]:
        yield from _submission(submission, limit)
        if submission.line in excerpts.submissions:
            yield from _excerpt(excerpts.submissions[submission.line])


def _average_submission(submissions: Sequence[SubmissionStatistics]) -> str:
    commands = fmean(len(submission.graph) for submission in submissions)
    concurrent_share = fmean(submission.concurrent_share or 0 for submission in submissions)
    path_length = fmean(len(submission.critical_path) for submission in submissions)
    resources = fmean(sum(submission.resources.values()) for submission in submissions)
    return (
        f"On average: {commands:.1f} commands, {concurrent_share:.0%} concurrent, "
        f"a critical path of {path_length:.1f}, {resources:.1f} resources"
    )


def _submission(submission: SubmissionStatistics, limit: int | None) -> Iterator[str]:
    heading = f"{submission.path}, line {submission.line}"
    yield f"{heading}, at load" if submission.at_load else heading
    yield f"  Affinity: {submission.affinity or 'any'}"
    yield f"  Resources: {_counts_by_kind(submission.resources)}; {bytes_text(submission.resource_bytes_figure)}"
    yield f"  Commands: {_counts_by_kind(submission.commands)}; {flops_text(submission.flops_figure)}"
    yield (
        f"  Concurrency: {submission.concurrent_share:.0%} of commands share a region; "
        f"their bytes allow {submission.concurrency:.2f} at once"
    )
    path_lines = _line_numbers(submission.critical_path, None if limit is None else _LINE_NUMBERS_SHOWN)
    yield f"  Critical path: {len(submission.critical_path)} commands, lines {path_lines}"
    yield (
        f"  Waits for submissions: {_line_numbers(submission.after)}; "
        f"awaited by the host at lines: {_line_numbers(submission.awaited_by)}"
    )


def _counts_by_kind(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count} {kind}" for kind, count in counts.items()) or "none"


def _executables(exports: Sequence[ExportStatistics], excerpts: Excerpts, limit: int | None) -> Iterator[str]:
    header = ("line", "operands", "bindings (alignment)", "sites", "workloads", "root op", "export")
    yield from _table(header, [_export_row(export, limit) for export in exports], limit)
    for export in exports:
        if export.unknown:
            yield f"The cost of {export.symbol} is not known: {next(iter(export.unknown.values()))}"
        elif isinstance(export.flops, int):
            traffic = f"reads {byte_size(export.bytes_read or 0)}, writes {byte_size(export.bytes_written or 0)}"
            yield f"One execution of {export.symbol}: {flop_count(export.flops)}, {traffic}"
    for text in excerpts.executables:
        yield from _excerpt(text)


def _export_row(export: ExportStatistics, limit: int | None) -> _Row:
    workloads = " ".join(_workload(sizes) for sizes in export.workloads[:_WORKLOADS_SHOWN])
    return (
        export.line,
        "?" if export.operands is None else export.operands,
        _bindings(export.binding_alignments),
        _line_numbers(export.sites, None if limit is None else _SITES_SHOWN),
        workloads or "-",
        export.root_op or "-",
        export.symbol,
    )


def _bindings(alignments: Sequence[int | None] | None) -> str:
    """Returns the number of bindings and the alignment of each, such as `3 (64 64 -)`."""
    if alignments is None:
        return "?"
    listed = " ".join(str(alignment or "-") for alignment in alignments)
    return f"{len(alignments)} ({listed})"


def _workload(sizes: Sequence[int | None]) -> str:
    return "x".join("?" if size is None else str(size) for size in sizes)
