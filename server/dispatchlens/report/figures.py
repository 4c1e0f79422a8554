"""The charts of the report. Each returns an SVG picture, or None if it would be empty."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, MultipleLocator, NullFormatter

from dispatchlens.comparing.rates import spent_ns
from dispatchlens.operations.drift import DriftReport
from dispatchlens.report.rows import SiteRow
from dispatchlens.report.svg import FAINT, FULL_WIDTH, HALF_WIDTH, HOT, MAIN, chart, link
from dispatchlens.wording.drifts import blamed_row, error_text, partner_name
from dispatchlens.wording.figures import bytes_text
from dispatchlens.wording.phrases import capitalized
from dispatchlens.wording.profiles import limit_text
from dispatchlens_analyses.statistics.figures import Figure
from dispatchlens_analyses.units import byte_size, duration
from dispatchlens_grammar.positions import cited
from dispatchlens_hal.protocol.drifts import PairedValue
from dispatchlens_hal.protocol.profiles import Bound, Roofs, SiteProfile
from dispatchlens_hal.protocol.traces import TimelineEvent

_HEIGHT = 330
_LEAST_AREA = 16  # Of a mark, in square pixels.
_AREA_RANGE = 170
_LEAST_INTENSITY_SHOWN = 16  # The axis reaches this far, so that the bend of the roof is in the picture.
_ROOM_FOR_STEPS = 400  # The pixels that an axis needs for labels between its decades.
_MANY_BARS = 150  # With more, the gaps between them would hide the bars.
_LANE_HALF_HEIGHT = 0.38
_TIME_LABEL_WIDTH = 70
_USUAL_ERROR = 1e-6
_EDGE_FACTOR = 20  # How far beyond the other errors those of 0 and those that are not finite stand.


class _Bar(NamedTuple):
    left: float
    right: float
    bottom: float
    top: float
    colour: str
    url: str


class _RooflineMark(NamedTuple):
    intensity: float
    gflops: float
    spent_ns: float
    site: SiteRow
    timing: SiteProfile

    @property
    def url(self) -> str:
        facts = [f"Intensity: {self.intensity:.3g} FLOP per byte", f"Rate alone: {self.gflops:.3g} GFLOP/s"]
        if self.timing.bound or self.timing.cold_weights:
            facts.append(f"Roof: {limit_text(self.timing)}")
        return link(self.site, *facts, f"Time in a call: {duration(self.spent_ns)}")


def roofline(sites: Sequence[SiteRow], roofs: Roofs | None) -> str | None:
    """Draws each timed site of the call by its FLOPs for each byte and its rate, under the machine's limits."""
    marks = [
        _RooflineMark(timing.flops / timing.bytes, timing.flops / timing.median_ns, spent_ns(timing), site, timing)
        for site in sites
        if (timing := site.timing) and timing.flops and timing.bytes and timing.median_ns and not timing.at_load
    ]
    if not marks:
        return None
    intensities = [mark.intensity for mark in marks]
    left = min(intensities) / 2
    right = max(*intensities, _LEAST_INTENSITY_SHOWN) * 2
    longest_ns = max(mark.spent_ns for mark in marks)

    def draw(axes: Axes) -> None:
        if roofs:
            _draw_roofs(axes, roofs, _other_peaks(marks, roofs), left, right)
        dots = axes.scatter(
            intensities,
            [mark.gflops for mark in marks],
            [_LEAST_AREA + _AREA_RANGE * mark.spent_ns / longest_ns for mark in marks],
            [HOT if mark.site.is_hot else MAIN for mark in marks],
            alpha=0.7,
            linewidths=0,
            zorder=3,
        )
        dots.set_urls([mark.url for mark in marks])
        axes.set(xscale="log", yscale="log", xlabel="FLOP per byte", ylabel="GFLOP/s", xlim=(left, right))
        axes.set_ylim(top=axes.get_ylim()[1] * 1.5)
        _label_logarithmic_axes(axes)
        axes.grid(linewidth=0.6)

    return chart("Roofline", HALF_WIDTH, _HEIGHT, draw)


def _other_peaks(marks: Sequence[_RooflineMark], roofs: Roofs) -> set[float]:
    """Returns the roofs of the sites that compute in other types, as multiples of that of f32. Each is a power of 2."""
    ratios = (
        mark.gflops / mark.timing.roof_share / roofs.gflops
        for mark in marks
        if mark.timing.bound is Bound.COMPUTE and mark.timing.roof_share
    )
    return {2.0 ** round(math.log2(ratio)) for ratio in ratios} - {1.0}


def _draw_roofs(axes: Axes, roofs: Roofs, other_peaks: set[float], left: float, right: float) -> None:
    rates = [bandwidth.gbytes for bandwidth in roofs.gbytes]
    for rate, style, name in ((max(rates), ":", "cache"), (rates[-1], "-", "memory")):
        bend = min(max(roofs.gflops / rate, left), right)
        intensities = sorted({left, bend, right})
        limits = [min(roofs.gflops, rate * intensity) for intensity in intensities]
        axes.plot(intensities, limits, style, color=FAINT, linewidth=1.5, label=f"{name}, {rate:.0f} GB/s")
    for multiple in sorted({1.0, *other_peaks}):
        peak = multiple * roofs.gflops
        if multiple != 1:
            axes.plot([min(max(peak / max(rates), left), right), right], [peak, peak], "--", color=FAINT, linewidth=1)
        name = "f32" if multiple == 1 else "narrow types" if multiple > 1 else "f64"
        axes.annotate(f"{name}, {peak:.0f} GFLOP/s", (right, peak), (0, 5), textcoords="offset points", ha="right")
    axes.legend(loc="lower right")


def _label_logarithmic_axes(axes: Axes) -> None:
    plain_numbers = FuncFormatter(lambda value, _: f"{value:g}")
    for axis in (axes.xaxis, axes.yaxis):
        low, high = axis.get_view_interval()
        has_few_decades = high < 300 * low and (axis is axes.yaxis or axes.bbox.width > _ROOM_FOR_STEPS)
        steps = LogLocator(subs=(1, 2, 5) if has_few_decades else (1,))
        axis.set(major_locator=steps, major_formatter=plain_numbers, minor_formatter=NullFormatter())


def drift(report: DriftReport, sites: Sequence[SiteRow]) -> str | None:
    """Draws the relative error of each paired tensor. One that is 0 or not finite stands at the edge."""
    if not report.values:
        return None
    sites_by_offset = {site.offset: site for site in sites}
    errors = [float(value.relative_error) for value in report.values]
    ordinary = [error for error in errors if 0 < error < math.inf] or [_USUAL_ERROR]
    bottom = min(ordinary) / _EDGE_FACTOR
    top = max(ordinary) * _EDGE_FACTOR
    heights = [max(error, bottom) if math.isfinite(error) else top for error in errors]
    positions = range(1, len(heights) + 1)
    marked = blamed_row(report)
    blamed = [number == marked for number in range(len(heights))]

    def draw(axes: Axes) -> None:
        axes.plot(positions, heights, color=FAINT, linewidth=1)
        areas = [_AREA_RANGE if is_blamed else 2 * _LEAST_AREA for is_blamed in blamed]
        colours = [HOT if is_blamed else MAIN for is_blamed in blamed]
        dots = axes.scatter(positions, heights, areas, colours, linewidths=0, zorder=3)
        dots.set_urls([_error_url(value, sites_by_offset.get(value.offset)) for value in report.values])
        axes.set(yscale="log", ylim=(bottom / 2, top * 2), xlabel="paired tensor", ylabel="relative error")
        decades = [tick for tick in axes.get_yticks() if 2 * bottom < tick < top / 2]
        labels = {tick: f"{tick:.0e}" for tick in decades}
        labels |= {bottom: "0"} if bottom in heights else {}
        labels |= {top: "not finite"} if top in heights else {}
        axes.set_yticks(list(labels), list(labels.values()))
        axes.set_yticks([], minor=True)
        axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True))
        axes.grid(axis="y", linewidth=0.6)

    return chart("Error along the program", FULL_WIDTH, _HEIGHT, draw)


def _error_url(value: PairedValue, site: SiteRow | None) -> str:
    facts = [f"Relative error: {error_text(value.relative_error)}", f"Tensor: {value.type}"]
    if partner := partner_name(value):
        facts.append(f"In the reference: {partner}")
    return link(site, *([] if site else [capitalized(cited(value.line))]), *facts)


def live_memory(sites: Sequence[SiteRow], allocated: Figure) -> str | None:
    """Draws the transient bytes that are live at each site, under a line for the bytes that are allocated.

    A formula is drawn at typical sizes.
    """
    figures = [site.statistics.live_bytes_figure if site.statistics else Figure(0) for site in sites]
    sizes = [figure.magnitude for figure in figures]
    peak = max(allocated.magnitude, 0)
    most = max(sizes, default=0)
    if not most:
        return None
    half_width = 0.5 if len(sites) > _MANY_BARS else 0.45
    fullest = sizes.index(most)
    bars = []
    for index, (site, figure, size) in enumerate(zip(sites, figures, sizes)):
        drawn_as = f", drawn as {byte_size(size)}" if figure.formula else ""
        url = link(site, f"Live transient memory: {bytes_text(figure)}{drawn_as}")
        bars.append(
            _Bar(index + 1 - half_width, index + 1 + half_width, 0, size, HOT if index == fullest else MAIN, url)
        )
    top = max(most, peak)

    def draw(axes: Axes) -> None:
        _draw_bars(axes, bars)
        if peak:
            axes.axhline(peak, color=FAINT, linewidth=1.5)
            label = f"allocated: {byte_size(peak)}"
            axes.annotate(label, (1, peak), (0, 5), ("axes fraction", "data"), "offset points", ha="right")
        axes.set(xlabel="dispatch, in the order of the text", ylim=(0, top * 1.12), xlim=(0.3, len(sites) + 0.7))
        axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True))
        axes.yaxis.set_major_locator(MultipleLocator(1 << max(top.bit_length() - 3, 0)))
        axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: byte_size(int(value))))
        axes.grid(axis="y", linewidth=0.6)

    return chart("Live transient memory", HALF_WIDTH, _HEIGHT, draw)


def timeline(events: Sequence[TimelineEvent], sites: Sequence[SiteRow], threads: int) -> str | None:
    """Draws a lane for each thread. The workgroups that one thread runs of one command are one bar."""
    sites_by_offset = {site.offset: site for site in sites}
    bars: list[_Bar] = []
    for number, event in enumerate(events):
        bars += _bars_of(event, sites_by_offset.get(event.offset), is_odd=number % 2 == 1)
    if not bars:
        return None
    length = max(bar.right for bar in bars) or 1
    gap = 1.5 * length / FULL_WIDTH  # It separates neighbouring bars of one colour.
    separated = [bar._replace(right=bar.right - min(gap, (bar.right - bar.left) / 4)) for bar in bars]

    def draw(axes: Axes) -> None:
        _draw_bars(axes, separated)
        axes.set(ylim=(threads - 0.45, -0.55), xlim=(0, length))
        axes.set_yticks(range(threads), [f"thread {thread}" for thread in range(threads)])
        axes.xaxis.set_major_locator(MaxNLocator(int(axes.bbox.width / _TIME_LABEL_WIDTH), steps=(1, 2, 5, 10)))
        axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: duration(value)))

    lane_height = max(44 - threads, 16)
    return chart("Timeline", FULL_WIDTH, 44 + threads * lane_height, draw)


def _bars_of(event: TimelineEvent, site: SiteRow | None, is_odd: bool) -> list[_Bar]:
    colour = FAINT if is_odd or site is None else MAIN
    if site and site.is_hot:
        colour = HOT
    starts = {span.thread: span.start_ns for span in reversed(event.workgroups)}
    ends = {span.thread: span.end_ns for span in event.workgroups}
    bars = []
    for thread, end in ends.items():
        start = starts[thread]
        facts = (f"Start: {duration(start)}", f"Time on thread {thread}: {duration(end - start)}")
        url = link(site, *([] if site else ["A fill or a copy"]), *facts)
        bars.append(_Bar(start, end, thread - _LANE_HALF_HEIGHT, thread + _LANE_HALF_HEIGHT, colour, url))
    return bars


def _draw_bars(axes: Axes, bars: Sequence[_Bar]) -> None:
    corners = [
        [(bar.left, bar.bottom), (bar.right, bar.bottom), (bar.right, bar.top), (bar.left, bar.top)] for bar in bars
    ]
    collection = PolyCollection(corners, facecolors=[bar.colour for bar in bars], linewidths=0)
    collection.set_urls([bar.url for bar in bars])
    axes.add_collection(collection)
    axes.autoscale_view()
