"""The tables of the report."""

from collections.abc import Sequence

from dispatchlens.comparing.changes import Comparison
from dispatchlens.comparing.outlines import SiteSummary
from dispatchlens.comparing.rates import rate_of
from dispatchlens.comparing.site_changes import SiteChange, SiteStatus, TimeChange
from dispatchlens.operations.drift import DriftReport
from dispatchlens.report.parts import (
    Cell,
    Row,
    Table,
    count_cell,
    duration_cell,
    figure_cell,
    line_cell,
    size_cell,
    work_cell,
)
from dispatchlens.report.rows import SiteRow
from dispatchlens.wording.drifts import blamed_row, error_text, partner_name
from dispatchlens.wording.node_groups import backend_titles, group_title, time_text
from dispatchlens.wording.optimizations import choice_text
from dispatchlens.wording.overviews import group_time, group_time_text, ranked_groups, stake
from dispatchlens.wording.phrases import capitalized, export_name, time_with_spread
from dispatchlens.wording.profiles import baseline_timing, in_call_text, limit_text, rate
from dispatchlens_analyses.advice.evidence import Advice
from dispatchlens_analyses.statistics.figures import Figure
from dispatchlens_analyses.statistics.functions import FullestPoint, FunctionStatistics
from dispatchlens_analyses.statistics.groups import Group
from dispatchlens_analyses.statistics.memory_needs import MemoryNeeds
from dispatchlens_hal.backends.registry import BASELINE
from dispatchlens_hal.protocol.optimizations import SiteChoice, Trial
from dispatchlens_hal.protocol.profiles import BackendTiming, NodeGroup, SiteProfile, Status


def dispatch_table(sites: Sequence[SiteRow], is_timed: bool, has_roofs: bool) -> Table:
    """Returns the main table, with the costliest site first."""
    timing_headings = ["In call", "Alone", "Share", "Rate", *(["Roof"] if has_roofs else [])] if is_timed else []
    rows = []
    for site in sorted(sites, key=lambda site: site.rank):
        times = _timing_cells(site.timing, has_roofs) if site.timing else [duration_cell(None)] * len(timing_headings)
        costs = [work_cell(site.flops), size_cell(site.read), size_cell(site.written)]
        cells = [*_naming_cells(site), Cell(site.kind), *times, *costs]
        rows.append(Row(cells, site.entry.line, site.position, site.is_hot, site.remark))
    return Table(("Line", "Dispatch", "Kind", *timing_headings, "Work", "Read", "Written"), rows)


def group_table(groups: Sequence[Group]) -> Table:
    """Returns the groups, with the costliest first."""
    all_ns = sum(group_time(group) or 0 for group in groups)
    rows = []
    for group in ranked_groups(groups):
        cells = [Cell(group.name), figure_cell(str(group.sites), group.sites)]
        if all_ns:
            time = group_time(group)
            cells += [figure_cell(group_time_text(group), time), _share_cell(None if time is None else time / all_ns)]
        rows.append(Row([*cells, work_cell(group.flops_figure), size_cell(group.bytes_figure)], None))
    time_title = "Alone" if all(group.in_call_ns is None for group in groups) else "In call"
    return Table(("Group", "Sites", *((time_title, "Share") if all_ns else ()), "Work", "Traffic"), rows)


def memory_table(needs: MemoryNeeds) -> Table:
    """Returns the peak of a call and that of loading, each with its parts."""
    absent = figure_cell("-", None)
    call = [needs.call_figure, needs.weights_figure, needs.state_figure, needs.inputs_figure, needs.results_figure]
    load = [needs.load_peak_figure, needs.load_weights_figure, needs.state_figure]
    return Table(
        ("When", "Peak", "Weights", "State", "Inputs", "Results", "Transients"),
        [
            Row([Cell("In a call"), *map(size_cell, call), size_cell(needs.transients_figure)], None),
            Row(
                [Cell("While loading"), *map(size_cell, load), absent, absent, size_cell(needs.load_transients_figure)],
                None,
            ),
        ],
    )


def function_table(functions: Sequence[FunctionStatistics]) -> Table:
    """Returns what a call of each function costs."""
    rows = []
    for function in functions:
        cells = [
            Cell(f"@{function.name}({', '.join(function.arguments)})"),
            count_cell(function.dispatches_figure),
            work_cell(function.flops_figure),
            size_cell(function.memory.call_figure if function.memory else Figure(None)),
        ]
        rows.append(Row(cells, function.line))
    return Table(("Function", "Dispatches", "Work", "Memory of a call"), rows)


def advice_table(advice: Sequence[Advice]) -> Table:
    rows = []
    for entry in advice:
        at_stake = figure_cell(stake(entry) or "-", entry.share)
        rows.append(
            Row([line_cell(entry.lines[0]), Cell(entry.evidence), Cell(entry.remedy), at_stake], entry.lines[0])
        )
    return Table(("Line", "Found", "Try", "At stake"), rows)


def backend_table(sites: Sequence[SiteRow], has_roofs: bool) -> Table:
    """Returns the times on two backends, with the site that has most to win first."""
    rows = []
    for site in sites:
        if site.timing and (theirs := baseline_timing(site.timing)):
            headroom = site.timing.headroom_ns if isinstance(site.timing.headroom_ns, int | float) else None
            roof = [duration_cell(site.timing.roof_ns)] if has_roofs else []
            times = [_time_cell(theirs), _time_cell(site.timing), *roof, duration_cell(headroom)]
            rows.append(Row([*_naming_cells(site), *times], site.entry.line, remark=theirs.reason))
    rows.sort(key=lambda row: -(row.cells[-1].number or 0))
    return Table(("Line", "Dispatch", BASELINE.label, "Ours", *(["Roofline"] if has_roofs else []), "To win"), rows)


def node_group_table(groups: Sequence[NodeGroup]) -> Table:
    """Returns the times of a model's nodes or layers on each backend."""
    titles = backend_titles(groups)
    rows = []
    for group in groups:
        times = (figure_cell(time_text(group, backend), group.times_ns[backend]) for backend in titles)
        rows.append(Row([Cell(group_title(group)), *times, duration_cell(group.headroom_ns)], None))
    return Table(("Nodes", *map(capitalized, titles.values()), "To win"), rows)


def baseline_table(comparison: Comparison, sites: Sequence[SiteRow]) -> Table:
    """Returns what became of each site since the baseline, from the worst regression to the greatest gain."""
    others = list(comparison.backends)[1:]
    header = ["Line", "Dispatch", "Site", "Baseline", "Now", "Change"]
    header += (f"{title} on {name}" for name in others for title in ("Baseline", "Now", "Change"))
    sites_by_offset = {site.offset: site for site in sites}
    ranked = []
    for change in comparison.sites:
        if summary := change.after or change.before:
            site = sites_by_offset.get(change.after.offset) if change.after else None
            loss = _loss_ns(change, site)
            row = Row(_change_cells(change, summary, site, others), summary.line if change.after else None)
            ranked.append((loss, row._replace(is_hot=loss > 0)))
    return Table(header, [row for _, row in sorted(ranked, key=lambda entry: -entry[0])])


def drift_table(drift: DriftReport, sites: Sequence[SiteRow]) -> Table:
    """Returns the error of each paired tensor, in the order of the chart, with the one that shows the fault marked."""
    names = {site.offset: site.name for site in sites}
    marked = blamed_row(drift)
    rows = []
    for number, value in enumerate(drift.values):
        error = value.relative_error
        cells = [
            figure_cell(str(number + 1), number + 1),
            line_cell(value.line),
            Cell(names.get(value.offset, "(argument or result)")),
            Cell(value.type),
            Cell(partner_name(value)),
            figure_cell(error_text(error), float("inf") if isinstance(error, str) else error),
        ]
        rows.append(Row(cells, value.line, is_hot=number == marked))
    return Table(("Pair", "Line", "Dispatch", "Tensor", "Reference", "Relative error"), rows)


def peak_table(fullest: FullestPoint, sites: Sequence[SiteRow]) -> Table:
    """Returns the tensors that are live where most memory is needed, with the largest first."""
    names: dict[int | None, str] = {site.position: site.name for site in sites}
    rows = []
    for tensor in fullest.tensors:
        producer = Cell(names.get(tensor.site, f"a {tensor.producer_kind}"))
        cells = [line_cell(tensor.producer), producer, Cell(tensor.type or "bytes"), size_cell(tensor.bytes_figure)]
        rows.append(Row(cells, tensor.producer))
    return Table(("Line", "Produced by", "Tensor", "Size"), rows)


def trial_table(trials: Sequence[Trial]) -> Table:
    """Returns the ways to build a module that `optimize` tried, with the chosen one marked."""
    rows = []
    for trial in trials:
        outcome = "chosen" if trial.is_chosen else trial.status
        cells = [
            Cell(trial.name),
            duration_cell(trial.median_ns),
            Cell(outcome),
            Cell(trial.reason or " ".join(trial.flags)),
        ]
        rows.append(Row(cells, None, is_hot=trial.is_chosen))
    return Table(("Trial", "Time of a call", "Outcome", "Flags, or the reason"), rows)


def choice_table(choices: Sequence[SiteChoice]) -> Table:
    """Returns whose kernel each site of an optimised module runs, with the slowest on IREE first."""
    rows = []
    for site in sorted(choices, key=lambda site: -(site.iree_ns or 0)):
        times = [duration_cell(site.iree_ns), duration_cell(site.ours_ns)]
        cells = [line_cell(site.line), Cell(export_name(site.symbol)), *times, Cell(choice_text(site))]
        rows.append(Row(cells, site.line))
    return Table(("Line", "Dispatch", BASELINE.label, "Ours", "Runs"), rows)


def _naming_cells(site: SiteRow) -> list[Cell]:
    return [line_cell(site.entry.line), Cell(site.name)]


def _timing_cells(timing: SiteProfile, has_roofs: bool) -> list[Cell]:
    measured_rate = rate_of(timing)
    return [
        figure_cell("-" if timing.in_call_ns is None else in_call_text(timing), timing.in_call_ns),
        _time_cell(timing),
        _share_cell(timing.share),
        figure_cell(rate(timing) or "-", measured_rate.per_ns if measured_rate else None),
        *([figure_cell(limit_text(timing), timing.cold_weights or timing.roof_share)] if has_roofs else []),
    ]


def _loss_ns(change: SiteChange, site: SiteRow | None) -> float:
    """Returns the time that a site adds to a call on its worst backend. Noise adds none, and a new failure most."""
    if site and site.timing and site.timing.status is Status.FAILED and change.before_ns:
        return float("inf")
    calls = max(site.calls.magnitude, 1) if site else 1
    if change.status in (SiteStatus.ADDED, SiteStatus.SPLIT):
        return (change.after_ns or 0) * calls
    if change.status in (SiteStatus.REMOVED, SiteStatus.FUSED):
        return -(change.before_ns or 0)
    times = filter(None, (change.time, *change.backends.values()))
    return calls * max((time.after_ns - time.before_ns for time in times if not time.within_noise), default=0)


def _change_cells(
    change: SiteChange, summary: SiteSummary, site: SiteRow | None, other_backends: Sequence[str]
) -> list[Cell]:
    cells = [
        line_cell(summary.line),
        Cell(site.name if site else export_name(summary.symbol) + (" (at load)" if summary.at_load else "")),
        Cell(change.status),
        duration_cell(change.before_ns),
        duration_cell(change.after_ns),
        _verdict_cell(change.time),
    ]
    for time in map(change.backends.get, other_backends):
        cells += [
            duration_cell(time.before_ns if time else None),
            duration_cell(time.after_ns if time else None),
            _verdict_cell(time),
        ]
    return cells


def _verdict_cell(time: TimeChange | None) -> Cell:
    if time is None:
        return figure_cell("-", None)
    return figure_cell("within noise" if time.within_noise else f"{time.change:+.1%}", time.change)


def _share_cell(share: float | None) -> Cell:
    return figure_cell("-" if share is None else f"{share:.1%}", share)


def _time_cell(timing: SiteProfile | BackendTiming) -> Cell:
    return figure_cell(time_with_spread(timing) if timing.status is Status.OK else timing.status, timing.median_ns)
