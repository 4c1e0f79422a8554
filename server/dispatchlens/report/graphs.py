"""The picture of a submission's commands and what each must wait for."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from dispatchlens.report.rows import SiteRow
from dispatchlens.report.svg import FAINT, FULL_WIDTH, HOT, MAIN, TEXT, drawn, link
from dispatchlens_analyses.statistics.submissions import GraphNode, SubmissionStatistics

# In pixels.
_NARROWEST_LEVEL = 20
_WIDEST_LEVEL = 90
_WIDEST_GRAPH = 30_000
_TALLEST_GRAPH = 600
_ROW_HEIGHT = 24


class _Point(NamedTuple):
    """A command stands at its depth. Those of the critical path are in row 0."""

    depth: int
    row: int


class _Layout(NamedTuple):
    points: list[_Point]
    edges: list[tuple[_Point, _Point]]


def dependency_graph(submission: SubmissionStatistics, sites: Sequence[SiteRow]) -> str | None:
    """Returns the SVG picture of a submission, or None if it has no command."""
    if not submission.graph:
        return None
    points, edges = _lay_out(submission.graph)
    levels = max(point.depth for point in points) + 1
    rows = max(point.row for point in points)
    sites_by_position: dict[int | None, SiteRow] = {site.position: site for site in sites}
    node_sites = [sites_by_position.get(node.site) for node in submission.graph]

    def draw(axes: Axes) -> None:
        critical = [edge for edge in edges if edge[0].row == edge[1].row == 0]
        others = [edge for edge in edges if edge[0].row or edge[1].row]
        axes.add_collection(LineCollection(others, colors=FAINT, linewidths=1))
        axes.add_collection(LineCollection(critical, colors=HOT, linewidths=2))
        _draw_commands(axes, points, node_sites)
        axes.set(xlim=(-0.7, levels - 0.3), ylim=(rows + 0.7, -0.7))
        axes.axis("off")

    width = max(levels * _NARROWEST_LEVEL, min(levels * _WIDEST_LEVEL, FULL_WIDTH))
    return drawn("Dependency graph", min(width, _WIDEST_GRAPH), min(50 + _ROW_HEIGHT * rows, _TALLEST_GRAPH), draw)


def _lay_out(nodes: Sequence[GraphNode]) -> _Layout:
    """Places each command one level after the deepest that it waits for. An edge that others imply is left out."""
    layout = _Layout([], [])
    ancestors: list[int] = []  # For each command, a bit for each one that must finish before it.
    rows_at_depth = Counter[int]()
    for node in nodes:
        depth = max((layout.points[earlier].depth + 1 for earlier in node.predecessors), default=0)
        if not node.is_critical:
            rows_at_depth[depth] += 1
        point = _Point(depth, 0 if node.is_critical else rows_at_depth[depth])
        layout.points.append(point)

        implied = 0
        for earlier in sorted(node.predecessors, reverse=True):
            if not implied >> earlier & 1:
                layout.edges.append((layout.points[earlier], point))
                implied |= ancestors[earlier] | 1 << earlier
        ancestors.append(implied)
    return layout


def _draw_commands(axes: Axes, points: Sequence[_Point], sites: Sequence[SiteRow | None]) -> None:
    """Draws a dispatch by its FLOPs, and a fill or a copy as a small grey dot."""
    most_flops = max((site.flops.number or 0 for site in sites if site), default=0) or 1
    areas = [36 + 150 * (site.flops.number or 0) / most_flops if site else 20 for site in sites]
    colours = [TEXT if site is None else MAIN if point.row else HOT for point, site in zip(points, sites)]
    depths = [point.depth for point in points]
    rows = [point.row for point in points]
    axes.scatter(depths, rows, areas, colours, linewidths=0, zorder=3).set_urls(list(map(link, sites)))
