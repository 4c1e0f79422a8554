"""The picture of a submission's commands and what each must wait for."""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from dispatchlens.report.rows import SiteRow
from dispatchlens.report.svg import FAINT, FULL_WIDTH, HOT, MAIN, TEXT, drawn, link
from dispatchlens.wording.figures import flops_text
from dispatchlens_analyses.statistics.submissions import GraphNode, SubmissionStatistics
from dispatchlens_grammar.positions import cited

# In pixels.
_NARROWEST_LEVEL = 20
_WIDEST_LEVEL = 90
_TALLEST_BAND = 240
_ROW_HEIGHT = 20
_BAND_GAP = 30

_LEVELS_IN_A_BAND = FULL_WIDTH // _NARROWEST_LEVEL - 2

_Position = tuple[float, float]


class _Point(NamedTuple):
    """A command stands at its depth. Those of the critical path are in row 0."""

    depth: int
    row: int


class _Layout(NamedTuple):
    points: list[_Point]
    edges: list[tuple[_Point, _Point]]


class _Bands:
    """Folds a long graph into bands, which are read like lines of text. Positions are in levels and in pixels."""

    def __init__(self, points: Sequence[_Point]) -> None:
        self._rows = [0] * (max(point.depth for point in points) // _LEVELS_IN_A_BAND + 1)
        for point in points:
            band = point.depth // _LEVELS_IN_A_BAND
            self._rows[band] = max(self._rows[band], point.row)
        self._heights = [min(rows * _ROW_HEIGHT, _TALLEST_BAND) for rows in self._rows]
        self._tops = [0, *itertools.accumulate(height + _BAND_GAP for height in self._heights)]
        self.height = self._tops[-1]

    def position(self, point: _Point) -> _Position:
        band, level = divmod(point.depth, _LEVELS_IN_A_BAND)
        return level, self._tops[band] + self._heights[band] * point.row / max(self._rows[band], 1)

    def segments(self, start: _Point, end: _Point) -> Iterator[tuple[_Position, _Position]]:
        """Yields the line of an edge. One that leaves its band runs to the right margin, and returns from the left."""
        source, target = self.position(start), self.position(end)
        if start.depth // _LEVELS_IN_A_BAND == end.depth // _LEVELS_IN_A_BAND:
            yield source, target
        else:
            yield source, (_LEVELS_IN_A_BAND - 0.3, source[1])
            yield (-0.7, target[1]), target


def dependency_graph(submission: SubmissionStatistics, sites: Sequence[SiteRow]) -> str | None:
    """Returns the SVG picture of a submission, or None if it has no command."""
    if not submission.graph:
        return None
    points, edges = _lay_out(submission.graph)
    bands = _Bands(points)
    levels = min(max(point.depth for point in points) + 1, _LEVELS_IN_A_BAND)
    sites_by_position: dict[int | None, SiteRow] = {site.position: site for site in sites}
    node_sites = [sites_by_position.get(node.site) for node in submission.graph]

    def draw(axes: Axes) -> None:
        for is_critical, colour, thickness in ((False, FAINT, 1), (True, HOT, 2)):
            chosen = (edge for edge in edges if (edge[0].row == edge[1].row == 0) == is_critical)
            lines = [segment for edge in chosen for segment in bands.segments(*edge)]
            axes.add_collection(LineCollection(lines, colors=colour, linewidths=thickness))
        _draw_commands(axes, list(map(bands.position, points)), submission.graph, node_sites)
        axes.set(xlim=(-0.7, levels - 0.3), ylim=(bands.height - _BAND_GAP / 2, -_BAND_GAP / 2))
        axes.axis("off")

    width = min(levels * _WIDEST_LEVEL, FULL_WIDTH - 2 * _NARROWEST_LEVEL)
    return drawn("Dependency graph", width, bands.height + _ROW_HEIGHT, draw)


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


def _draw_commands(
    axes: Axes, positions: Sequence[_Position], nodes: Sequence[GraphNode], sites: Sequence[SiteRow | None]
) -> None:
    """Draws a dispatch by its FLOPs, and a fill or a copy as a small grey dot."""
    most_flops = max([1, *(site.flops.magnitude for site in sites if site)])
    areas = [36 + 150 * max(site.flops.magnitude, 0) / most_flops if site else 20 for site in sites]
    colours = [TEXT if site is None else HOT if node.is_critical else MAIN for node, site in zip(nodes, sites)]
    across, down = zip(*positions)
    axes.scatter(across, down, areas, colours, linewidths=0, zorder=3).set_urls(list(map(_url, nodes, sites)))


def _url(node: GraphNode, site: SiteRow | None) -> str:
    return link(
        site,
        f"Work: {flops_text(site.flops)}" if site else f"A {node.kind}, {cited(node.line)}",
        f"Critical path: {'on it' if node.is_critical else 'off it'}",
        f"Commands that it waits for: {len(node.predecessors)}",
    )
