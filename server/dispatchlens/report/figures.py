"""The pictures of the report. Each site is a dict with its row number under `row`."""

from collections.abc import Sequence
from typing import Any

from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, MultipleLocator, NullFormatter

from dispatchlens.report.svg import FAINT, HOT, MAIN, TEXT, drawn, link
from dispatchlens_analyses.units import byte_size, duration
from dispatchlens_hal.jobs import Json

WIDTH, HALF = 1120, 545
_PLAIN = FuncFormatter(lambda value, _: f"{value:g}")
_STEP, _WIDEST = 20, 30_000  # Pixels for each level of the graph, and for all of it.


def _bars(axes: Any, boxes: Sequence[tuple[float, ...]], colours: Sequence[str], rows: Sequence[int | None]) -> None:
    """Each box is left, right, bottom and top."""
    bars = PolyCollection(
        [[(left, bottom), (right, bottom), (right, top), (left, top)] for left, right, bottom, top in boxes],
        facecolors=colours,
        linewidths=0,
    )
    bars.set_urls([None if row is None else link(row) for row in rows])
    axes.add_collection(bars)
    axes.autoscale_view()


def roofline(sites: Sequence[Json], roofs: Json | None) -> str | None:
    timed = [site for site in sites if site.get("median_ns") and site["flops"] and site["intensity"]]
    if not timed:
        return None

    def draw(axes: Any) -> None:
        xs, ys = [site["intensity"] for site in timed], [site["flops"] / site["median_ns"] for site in timed]
        low, high = min(xs) / 2, max(*xs, 16) * 2
        if roofs:
            peak, rates = roofs["gflops"], [rate for _, rate in roofs["gbytes"]]
            for rate, style, name in ((max(rates), ":", "cache"), (rates[-1], "-", "memory")):
                points = sorted({low, min(max(peak / rate, low), high), high})
                axes.plot(
                    points,
                    [min(peak, rate * x) for x in points],
                    style,
                    color=FAINT,
                    linewidth=1.5,
                    label=f"{name}, {rate:.0f} GB/s",
                )
            axes.annotate(f"{peak:.0f} GFLOP/s", (high, peak), (0, 5), textcoords="offset points", ha="right")
            axes.legend(loc="lower right")
        longest = max(site["median_ns"] for site in timed)
        sizes = [16 + 170 * site["median_ns"] / longest for site in timed]
        axes.scatter(
            xs, ys, sizes, [HOT if site["is_hot"] else MAIN for site in timed], alpha=0.7, linewidths=0, zorder=3
        ).set_urls([link(site["row"]) for site in timed])
        axes.set(xscale="log", yscale="log", xlabel="FLOP per byte", ylabel="GFLOP/s", xlim=(low, high))
        axes.set_ylim(top=axes.get_ylim()[1] * 1.5)
        for axis in (axes.xaxis, axes.yaxis):
            low, high = axis.get_view_interval()
            steps = LogLocator(subs=(1, 2, 5) if high < 300 * low else (1,))
            axis.set(major_locator=steps, major_formatter=_PLAIN, minor_formatter=NullFormatter())
        axes.grid(linewidth=0.6)

    return drawn("Roofline", HALF, 330, draw)


def live_memory(sites: Sequence[Json], peak: int | None) -> str | None:
    known = [site for site in sites if site["live_bytes"] is not None]
    most = max((site["live_bytes"] for site in known), default=0)
    if not most or len(known) < len(sites):
        return None

    def draw(axes: Any) -> None:
        boxes = [
            (place + 0.55, place + 1.45 + 0.1 * (len(known) > 150), 0, site["live_bytes"])
            for place, site in enumerate(known)
        ]
        fullest = next(site for site in known if site["live_bytes"] == most)
        _bars(axes, boxes, [HOT if site is fullest else MAIN for site in known], [site["row"] for site in known])
        if peak:
            axes.axhline(peak, color=FAINT, linewidth=1.5)
            axes.annotate(
                f"allocated: {byte_size(peak)}",
                (1, peak),
                (0, 5),
                xycoords=("axes fraction", "data"),
                textcoords="offset points",
                ha="right",
            )
        top = max(most, peak or 0)
        axes.set(xlabel="dispatch, in the order of the text", ylim=(0, top * 1.12), xlim=(0.3, len(known) + 0.7))
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.yaxis.set(
            major_locator=MultipleLocator(1 << max(top.bit_length() - 3, 0)),
            major_formatter=FuncFormatter(lambda value, _: byte_size(int(value))),
        )
        axes.grid(axis="y", linewidth=0.6)

    return drawn("Live transient memory", HALF, 330, draw)


def timeline(events: Sequence[Json], by_offset: dict[int, Json], threads: int) -> str | None:
    """The workgroups that one thread runs of one dispatch are drawn as one bar."""
    boxes, colours, rows = [], [], []
    for number, event in enumerate(events):
        site, spans = by_offset.get(event["offset"]), dict[int, tuple[int, int]]()
        for start, end, thread in event["workgroups"]:
            spans[thread] = spans.get(thread, (start,))[0], end
        boxes += [(start, end, thread - 0.38, thread + 0.38) for thread, (start, end) in spans.items()]
        colours += [HOT if site and site["is_hot"] else FAINT if number % 2 or not site else MAIN] * len(spans)
        rows += [site["row"] if site else None] * len(spans)

    def draw(axes: Any) -> None:
        length = max(box[1] for box in boxes) or 1
        gap = 1.5 * length / WIDTH  # Between neighbours of one colour.
        _bars(axes, [(start, end - min(gap, (end - start) / 4), *rest) for start, end, *rest in boxes], colours, rows)
        axes.set(ylim=(threads - 0.45, -0.55), xlim=(0, length))
        axes.set_yticks(range(threads), [f"thread {thread}" for thread in range(threads)])
        axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: duration(value)))

    return drawn("Timeline", WIDTH, 44 + threads * max(44 - threads, 16), draw) if boxes else None


def dependency_graph(submission: Json, by_line: dict[int, Json]) -> str | None:
    """Commands stand at their depth. An edge that others imply is left out."""
    nodes, critical = submission["graph"], set(submission["critical_path"])
    latest: dict[int, int] = {}
    ancestors, points, edges, heights = list[int](), list[tuple[int, int]](), list[tuple[int, int]](), dict[int, int]()
    for number, node in enumerate(nodes):
        earlier = sorted({latest[line] for line in node["after"] if line in latest}, reverse=True)
        ancestors.append(0)
        for other in earlier:
            if not ancestors[number] >> other & 1:
                edges.append((other, number))
                ancestors[number] |= ancestors[other] | 1 << other
        depth = max((points[other][0] + 1 for other in earlier), default=0)
        heights[depth] = heights.get(depth, 0) + (node["line"] not in critical)
        points.append((depth, 0 if node["line"] in critical else heights[depth]))
        latest[node["line"]] = number
    if not nodes:
        return None
    levels, tallest = max(heights) + 1, max(heights.values())

    def draw(axes: Any) -> None:
        for is_critical, colour, width in ((False, FAINT, 1), (True, HOT, 2)):
            chosen = [
                (points[a], points[b])
                for a, b in edges
                if ({nodes[a]["line"], nodes[b]["line"]} <= critical) == is_critical
            ]
            axes.add_collection(LineCollection(chosen, colors=colour, linewidths=width))
        sites = [by_line.get(node["line"]) if node["kind"] == "dispatch" else None for node in nodes]
        most = max((site["flops"] or 0 for site in sites if site), default=0) or 1
        sizes = [36 + 150 * (site["flops"] or 0) / most if site else 20 for site in sites]
        colours = [TEXT if not site else HOT if node["line"] in critical else MAIN for node, site in zip(nodes, sites)]
        axes.scatter(*zip(*points), sizes, colours, linewidths=0, zorder=3).set_urls(
            [site and link(site["row"]) for site in sites]
        )
        axes.set(xlim=(-0.7, levels - 0.3), ylim=(tallest + 0.7, -0.7))
        axes.axis("off")

    return drawn(
        "Dependency graph",
        min(max(levels * _STEP, min(levels * 90, WIDTH)), _WIDEST),
        min(50 + 24 * tallest, 600),
        draw,
    )
