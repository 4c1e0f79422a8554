"""The tables of the report, as values that the template lays out."""

from collections.abc import Sequence
from typing import NamedTuple

from dispatchlens.comparing.changes import Comparison, SiteChange, TimeChange
from dispatchlens.comparing.outlines import SiteSummary
from dispatchlens.comparing.rates import rate_of
from dispatchlens.report.rows import SiteRow
from dispatchlens.wording.figures import bytes_text, flops_text
from dispatchlens.wording.node_groups import backend_titles, group_title, time_text
from dispatchlens.wording.optimizations import choice_text
from dispatchlens.wording.overviews import group_time, ranked_groups, stake
from dispatchlens.wording.phrases import capitalized, export_name, time_with_spread
from dispatchlens.wording.profiles import baseline_timing, rate
from dispatchlens_analyses.advice.evidence import Advice
from dispatchlens_analyses.statistics.figures import Figure
from dispatchlens_analyses.statistics.functions import FullestPoint
from dispatchlens_analyses.statistics.groups import Group
from dispatchlens_analyses.units import duration
from dispatchlens_grammar.positions import place_heading, place_name
from dispatchlens_hal.backends.registry import BASELINE
from dispatchlens_hal.protocol.optimizations import SiteChoice, Trial
from dispatchlens_hal.protocol.profiles import BackendTiming, NodeGroup, SiteProfile, Status


class Cell(NamedTuple):
    """A text, and for a figure the number to sort by, which is None if the figure is not known."""

    text: str
    number: float | None = None
    is_figure: bool = False


class Row(NamedTuple):
    """The cells of a row, and what the page's script needs to know of it."""

    cells: Sequence[Cell]
    line: int | None
    site: int | None = None
    is_hot: bool = False
    remark: str | None = None


class Table(NamedTuple):
    titles: Sequence[str]
    rows: Sequence[Row]

    @property
    def headings(self) -> list[str]:
        """The titles as they are shown. For a model, the column of lines holds nodes."""
        place = place_heading(row.line for row in self.rows).capitalize()
        return [place if title == "Line" else title for title in self.titles]


def dispatch_table(sites: Sequence[SiteRow], is_timed: bool) -> Table:
    """Returns the main table, with the costliest site first."""
    timing_headings = ("In call", "Alone", "Share", "Rate", "Roof") if is_timed else ()
    rows = []
    for site in sorted(sites, key=lambda site: site.rank):
        cells = [*_naming_cells(site), *(_timing_cells(site.timing) if site.timing else ()), *_cost_cells(site)]
        rows.append(Row(cells, site.entry.line, site.position, site.is_hot, site.remark))
    return Table(("Line", "Dispatch", *timing_headings, "Work", "Read", "Written"), rows)


def group_table(groups: Sequence[Group]) -> Table:
    """Returns the groups, with the costliest first."""
    is_timed = any(map(group_time, groups))
    rows = []
    for group in ranked_groups(groups):
        cells = [Cell(group.name), _figure(str(group.sites), group.sites)]
        cells += [_duration(group_time(group))] if is_timed else []
        rows.append(
            Row([*cells, _figure(flops_text(group.flops_figure), group.flops), _size(group.bytes_figure)], None)
        )
    return Table(("Group", "Sites", *(("Time",) if is_timed else ()), "Work", "Traffic"), rows)


def advice_table(advice: Sequence[Advice]) -> Table:
    rows = []
    for entry in advice:
        cells = [
            _line(entry.lines[0]),
            Cell(entry.evidence),
            Cell(entry.remedy),
            _figure(stake(entry) or "?", entry.share),
        ]
        rows.append(Row(cells, entry.lines[0]))
    return Table(("Line", "Found", "Try", "At stake"), rows)


def backend_table(sites: Sequence[SiteRow]) -> Table:
    """Returns the times on two backends, with the site that has most to win first."""
    rows = []
    for site in sites:
        if site.timing and (theirs := baseline_timing(site.timing)):
            headroom = site.timing.headroom_ns if isinstance(site.timing.headroom_ns, int | float) else None
            times = [_time(theirs), _time(site.timing), _duration(site.timing.roof_ns), _duration(headroom)]
            rows.append(Row([*_naming_cells(site), *times], site.entry.line, remark=theirs.reason))
    rows.sort(key=lambda row: -(row.cells[-1].number or 0))
    return Table(("Line", "Dispatch", BASELINE.label, "Ours", "Roofline", "To win"), rows)


def node_group_table(groups: Sequence[NodeGroup]) -> Table:
    """Returns the times of a model's nodes or layers on each backend."""
    titles = backend_titles(groups)
    rows = []
    for group in groups:
        times = (_figure(time_text(group, backend), group.times_ns[backend]) for backend in titles)
        rows.append(Row([Cell(group_title(group)), *times, _duration(group.headroom_ns)], None))
    return Table(("Nodes", *map(capitalized, titles.values()), "To win"), rows)


def baseline_table(comparison: Comparison) -> Table:
    """Returns what became of each site since the baseline."""
    others = list(comparison.backends)[1:]
    header = ["Line", "Dispatch", "Site", "Baseline", "Now", "Change"]
    header += (f"{title} on {name}" for name in others for title in ("Baseline", "Now", "Change"))
    return Table(
        header,
        [_change_row(change, site, others) for change in comparison.sites if (site := change.after or change.before)],
    )


def peak_table(fullest: FullestPoint, sites: Sequence[SiteRow]) -> Table:
    """Returns the tensors that are live where most memory is needed."""
    names = {site.entry.line: export_name(site.entry.symbol) for site in sites}
    rows = []
    for tensor in fullest.tensors:
        producer = Cell(names.get(tensor.producer, "fill or copy"))
        cells = [_line(tensor.producer), producer, Cell(tensor.type or "bytes"), _size(tensor.bytes_figure)]
        rows.append(Row(cells, tensor.producer))
    return Table(("Line", "Produced by", "Tensor", "Size"), rows)


def trial_table(trials: Sequence[Trial]) -> Table:
    """Returns the ways to build a module that `optimize` tried, with the chosen one marked."""
    rows = []
    for trial in trials:
        outcome = "chosen" if trial.is_chosen else trial.status
        cells = [
            Cell(trial.name),
            _duration(trial.median_ns),
            Cell(outcome),
            Cell(trial.reason or " ".join(trial.flags)),
        ]
        rows.append(Row(cells, None, is_hot=trial.is_chosen))
    return Table(("Trial", "Time of a call", "Outcome", "Flags, or the reason"), rows)


def choice_table(choices: Sequence[SiteChoice]) -> Table:
    """Returns whose kernel each site of an optimised module runs, with the slowest on IREE first."""
    rows = []
    for site in sorted(choices, key=lambda site: -(site.iree_ns or 0)):
        times = [_duration(site.iree_ns), _duration(site.ours_ns)]
        rows.append(Row([_line(site.line), Cell(export_name(site.symbol)), *times, Cell(choice_text(site))], site.line))
    return Table(("Line", "Dispatch", BASELINE.label, "Ours", "Runs"), rows)


def _naming_cells(site: SiteRow) -> list[Cell]:
    return [_line(site.entry.line), Cell(site.name)]


def _timing_cells(timing: SiteProfile) -> list[Cell]:
    measured_rate = rate_of(timing)
    return [
        _duration(timing.in_call_ns),
        _time(timing),
        _figure("-" if timing.share is None else f"{timing.share:.1%}", timing.share),
        _figure(rate(timing) or "-", measured_rate.per_ns if measured_rate else None),
        _figure(f"{timing.roof_share:.0%} of {timing.bound}" if timing.bound else "-", timing.roof_share),
    ]


def _cost_cells(site: SiteRow) -> list[Cell]:
    statistics = site.statistics
    return [
        _figure(flops_text(site.flops), site.flops.number),
        _size(statistics.bytes_read_figure if statistics else Figure(None)),
        _size(statistics.bytes_written_figure if statistics else Figure(None)),
    ]


def _verdict(time: TimeChange | None) -> Cell:
    if time is None:
        return _figure("-", None)
    return _figure("within noise" if time.within_noise else f"{time.change:+.1%}", time.change)


def _change_row(change: SiteChange, site: SiteSummary, other_backends: Sequence[str]) -> Row:
    cells = [
        _line(site.line),
        Cell(export_name(site.symbol) + (" (at load)" if site.at_load else "")),
        Cell(change.status),
        _duration(change.before_ns),
        _duration(change.after_ns),
        _verdict(change.time),
    ]
    for time in map(change.backends.get, other_backends):
        cells += [
            _duration(time.before_ns if time else None),
            _duration(time.after_ns if time else None),
            _verdict(time),
        ]
    return Row(cells, site.line if change.after else None)


def _figure(text: str, number: float | None) -> Cell:
    return Cell(text, number, is_figure=True)


def _line(line: int) -> Cell:
    return _figure(place_name(line), line)


def _size(size: Figure) -> Cell:
    return _figure(bytes_text(size), size.number)


def _duration(nanoseconds: float | None) -> Cell:
    return _figure("-" if nanoseconds is None else duration(nanoseconds), nanoseconds)


def _time(timing: SiteProfile | BackendTiming) -> Cell:
    return _figure(time_with_spread(timing) if timing.status is Status.OK else timing.status, timing.median_ns)
