"""All statistics of a program as a report of comment lines, in the manner of IREE's own.

Each section is a function that yields its lines.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from statistics import fmean

from msgspec import UNSET

from dispatchlens.operations.stats import Overview
from dispatchlens.wording.columns import aligned, without_nodes
from dispatchlens.wording.figures import bytes_text, count_text, flops_text
from dispatchlens.wording.overviews import advice_lines, fit_text, group_table, memory_lines
from dispatchlens.wording.phrases import site_name
from dispatchlens_analyses.statistics.excerpts import Excerpts
from dispatchlens_analyses.statistics.exports import ExportStatistics
from dispatchlens_analyses.statistics.functions import FullestPoint, FunctionStatistics
from dispatchlens_analyses.statistics.globals import GlobalStatistics
from dispatchlens_analyses.statistics.sites import SiteStatistics
from dispatchlens_analyses.statistics.submissions import SubmissionStatistics
from dispatchlens_analyses.statistics.synchronization import Synchronization
from dispatchlens_analyses.statistics.whole_program import Statistics
from dispatchlens_analyses.units import byte_size, counted, flop_count
from dispatchlens_grammar.positions import cited, is_citable, place_heading, place_name
from dispatchlens_grammar.values.patterns import symbol_text

_RULE = "=" * 76
_MEBIBYTE = 1 << 20
_GAPS_SHOWN = 5
_WORKLOADS_SHOWN = 4
_EXCERPT_WIDTH = 400

_Row = Sequence[object]


def statistics_text(statistics: Statistics, overview: Overview, excerpts: Excerpts | None = None) -> str:
    """Returns the report, with every row of every table, exact formulas, and the IR in `excerpts`."""
    excerpts = excerpts or Excerpts(submissions={}, executables=[])
    sections = {
        "Aggregate Statistics (static, whole-program)": aggregate_lines(statistics),
        "Functions": _functions(statistics.functions, overview),
        "Dispatches": _dispatches(statistics.dispatches),
        "Constants / Variables": _globals(statistics.globals),
        "Synchronization": _synchronization(statistics.synchronization),
        "Streams": _streams(statistics.submissions, excerpts),
        "Executables": _executables(statistics.exports, excerpts),
    }
    lines: list[str] = []
    for title, section in sections.items():
        body = list(section) or ["None."]
        lines += [_RULE, title, _RULE, *body, ""]
    return "".join(commented(lines))


def commented(texts: Iterable[str]) -> Iterator[str]:
    """Yields each line as an MLIR comment. A name or an attribute may have brought line breaks of its own."""
    for text in texts:
        for line in text.splitlines() or [""]:
            yield f"// {line}".rstrip() + "\n"


def _table(header: Sequence[str], rows: Sequence[_Row]) -> list[str]:
    return aligned([header, *rows]) if rows else []


def _placed(title: str, line: int) -> str:
    return f"{title}, {cited(line)}" if is_citable(line) else title


def _line_numbers(lines: Sequence[int]) -> str:
    return ", ".join(map(place_name, lines)) or "none"


def _excerpt(text: str) -> Iterator[str]:
    for line in text.split("\n"):
        yield line if len(line) < _EXCERPT_WIDTH else f"{line[:_EXCERPT_WIDTH]} ..."


def aggregate_lines(statistics: Statistics) -> Iterator[str]:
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
    if statistics.gpu_targets:
        yield f" GPU target: {', '.join(statistics.gpu_targets)}"


def _storage(size: int, is_minimum: bool = False) -> str:
    text = f"{size} B ({size / _MEBIBYTE:.2f} MiB)"
    return f"minimum {text}" if is_minimum else text


def _executable_reuse(executable_count: int, dispatch_count: int) -> str:
    if not dispatch_count:
        return str(executable_count)
    percent = round(100 * (1 - executable_count / dispatch_count))
    return f"{executable_count}, {percent}% reuse"


def _functions(functions: Sequence[FunctionStatistics], overview: Overview) -> Iterator[str]:
    for function in functions:
        if function.wrapper:
            title = _placed(symbol_text(function.name), function.line)
            yield f"{title}, is the body of {symbol_text(function.wrapper)}"
            continue
        yield from function_lines(function, is_exact=True)
        if function.fullest is not None and function.fullest.tensors:
            yield from _fullest_point(function.fullest)
    if overview.memory_fit:
        yield fit_text(overview.memory_fit)
    yield from advice_lines(overview.advice)
    if overview.groups:
        yield from ("", *group_table(overview.groups, None, ""))


def function_lines(function: FunctionStatistics, is_exact: bool) -> Iterator[str]:
    if function.kind == "initializer":
        title = "Initializer"
        occasion = "At load"
    else:
        title = f"{symbol_text(function.name)}({', '.join(function.arguments)})"
        occasion = "Per call"
    yield _placed(title, function.line)
    for letter, meaning in function.symbols.items():
        yield f"  {letter} is {meaning}"
    work = (
        f"{count_text(function.dispatches_figure, is_exact)} dispatches, {flops_text(function.flops_figure, is_exact)}"
    )
    reads = bytes_text(function.bytes_read_figure, is_exact)
    yield f"  {occasion}: {work}, reads {reads}, writes {bytes_text(function.bytes_written_figure, is_exact)}"
    transfers = [
        f"{count_text(count, is_exact)} {noun} of {bytes_text(size, is_exact)} in all"
        for noun, count, size in (
            ("copy" if function.copies == 1 else "copies", function.copies_figure, function.bytes_copied_figure),
            ("fill" if function.fills == 1 else "fills", function.fills_figure, function.bytes_filled_figure),
        )
        if count.number != 0
    ]
    if transfers:
        yield f"  Transfers: {', '.join(transfers)}"
    if function.memory:
        yield from (f"  {line}" for line in memory_lines(function.memory, is_exact))
    if is_exact or not function.memory:
        transient_peak = bytes_text(function.peak_transient_bytes_figure, is_exact)
        yield f"  Peak: {transient_peak} transient, {bytes_text(function.peak_bytes_figure, is_exact)} with results"
    if function.unknown is not UNSET:
        for reason in dict.fromkeys(function.unknown.values()):
            yield f"  Not known: {reason}"
    for reason in function.not_evaluated[: None if is_exact else _GAPS_SHOWN]:
        yield f"  Not evaluated: {reason}"


def _fullest_point(fullest: FullestPoint) -> Iterator[str]:
    yield f"  Most is needed at {cited(fullest.line)}: {bytes_text(fullest.live_bytes_figure, is_exact=True)}"
    rows = [
        (tensor.producer, tensor.type or "bytes", count_text(tensor.offset_figure), bytes_text(tensor.bytes_figure))
        for tensor in fullest.tensors
    ]
    for line in _table(("from line", "tensor", "offset", "size"), rows):
        yield f"  {line}"


def _dispatches(sites: Sequence[SiteStatistics]) -> Iterator[str]:
    yield from site_table("Per call", [site for site in sites if not site.at_load])
    yield from site_table("At load", [site for site in sites if site.at_load])
    reasons = Counter(reason for site in sites if (reason := site.flops_figure.reason))
    for reason, site_count in reasons.most_common():
        yield f"The cost of {counted(site_count, 'site')} is not known: {reason}"


def site_table(title: str, sites: Sequence[SiteStatistics], limit: int | None = None) -> Iterator[str]:
    """Yields the sites with most FLOPs first. A table with a limit has short formulas, and equal sites share a row."""
    if not sites:
        return
    yield f"{title}, by FLOPs:"
    heaviest_first = sorted(sites, key=lambda site: site.flops_figure.magnitude, reverse=True)
    header = ("line", "work", "read", "written", "FLOP/B", "calls", "kind", "dispatch")
    if limit is None:
        yield from aligned(without_nodes([header, *(_site_row(site, is_exact=True) for site in heaviest_first)]))
        return
    alike: dict[object, list[SiteStatistics]] = {}
    for site in heaviest_first:
        alike.setdefault((site.symbol, site.flops_figure, site.calls), []).append(site)
    shown = list(alike.values())[:limit]
    rows = [_site_row(first, is_exact=False, others=len(rest)) for first, *rest in shown]
    yield from aligned(without_nodes([header, *rows]))
    if hidden := len(sites) - sum(map(len, shown)):
        yield f"  and {hidden} more (--by layer or --by kind groups them)"


def _site_row(site: SiteStatistics, is_exact: bool, others: int = 0) -> _Row:
    work = flops_text(site.flops_figure, is_exact)
    return (
        site.line,
        f"{work} (varies)" if site.varies else work,
        bytes_text(site.bytes_read_figure, is_exact),
        bytes_text(site.bytes_written_figure, is_exact),
        "?" if site.intensity is None else f"{site.intensity:.3g}",
        count_text(site.calls_figure, is_exact),
        site.label.kind,
        site_name(site.symbol, site.label) + (f" and {others} like it" if others else ""),
    )


def _globals(entries: Sequence[GlobalStatistics]) -> Iterator[str]:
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
    yield from _table(("line", "size", "kind", "source", "global"), rows)


def _synchronization(synchronization: Synchronization) -> Iterator[str]:
    awaits = synchronization.awaits
    splitting_count = sum(wait.splits_work for wait in awaits)
    yield f"Awaits: {len(awaits)}, of which {splitting_count} hold up later submissions"
    await_rows = [
        (wait.line, wait.function, _line_numbers(wait.waits_for), "yes" if wait.splits_work else "no")
        for wait in awaits
    ]
    yield from _table(("line", "function", "waits for lines", "splits work"), await_rows)

    readbacks = synchronization.readbacks
    yield f"Readbacks: {len(readbacks)}, through {bytes_text(synchronization.staging_bytes_figure)} of staging memory"
    readback_rows = [(readback.line, readback.function, bytes_text(readback.bytes_figure)) for readback in readbacks]
    yield from _table(("line", "function", "size"), readback_rows)


def _streams(submissions: Sequence[SubmissionStatistics], excerpts: Excerpts) -> Iterator[str]:
    with_commands = [submission for submission in submissions if submission.graph]
    if with_commands:
        yield _average_submission(with_commands)
    for submission in with_commands:
        yield from _submission(submission)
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


def _submission(submission: SubmissionStatistics) -> Iterator[str]:
    heading = _placed(submission.path, submission.line)
    yield f"{heading}, at load" if submission.at_load else heading
    yield f"  Affinity: {submission.affinity or 'any'}"
    yield f"  Resources: {_counts_by_kind(submission.resources)}; {bytes_text(submission.resource_bytes_figure)}"
    yield f"  Commands: {_counts_by_kind(submission.commands)}; {flops_text(submission.flops_figure)}"
    yield (
        f"  Concurrency: {submission.concurrent_share:.0%} of commands share a region; "
        f"their bytes allow {submission.concurrency:.2f} at once"
    )
    path = submission.critical_path
    yield f"  Critical path: {len(path)} commands, {place_heading(path)}s {_line_numbers(path)}"
    yield (
        f"  Waits for submissions: {_line_numbers(submission.after)}; "
        f"awaited by the host at {place_heading(submission.awaited_by)}s: {_line_numbers(submission.awaited_by)}"
    )


def _counts_by_kind(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count} {kind}" for kind, count in counts.items()) or "none"


def _executables(exports: Sequence[ExportStatistics], excerpts: Excerpts) -> Iterator[str]:
    header = ("line", "operands", "bindings (alignment)", "sites", "workloads", "root op", "export")
    yield from _table(header, [_export_row(export) for export in exports])
    yield from export_costs(exports)
    for text in excerpts.executables:
        yield from _excerpt(text)


def export_costs(exports: Sequence[ExportStatistics]) -> Iterator[str]:
    """Yields what each export costs, in a file that has no sites."""
    for export in exports:
        if export.unknown:
            yield f"The cost of {export.symbol} is not known: {next(iter(export.unknown.values()))}"
        elif isinstance(export.flops, int):
            traffic = f"reads {byte_size(export.bytes_read or 0)}, writes {byte_size(export.bytes_written or 0)}"
            yield f"One execution of {export.symbol}: {flop_count(export.flops)}, {traffic}"


def _export_row(export: ExportStatistics) -> _Row:
    workloads = " ".join(_workload(sizes) for sizes in export.workloads[:_WORKLOADS_SHOWN])
    return (
        export.line,
        "?" if export.operands is None else export.operands,
        _bindings(export.binding_alignments),
        _line_numbers(export.sites),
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
