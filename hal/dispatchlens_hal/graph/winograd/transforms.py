"""The three transforms of F(2x2, 3x3), as formulas. Their constants are exact."""

from collections.abc import Callable, Sequence

from dispatchlens_analyses.symbolic.building import build
from dispatchlens_analyses.symbolic.nodes import Node, constant

Square = Sequence[Sequence[Node]]


def of_filter(taps: Square) -> list[Node]:
    """Returns `G g Gᵀ`, the 16 points of 3x3 taps."""

    def points(g: Sequence[Node]) -> list[Node]:
        first, middle, last = (build("mulf", "f32", tap, constant(0.5, "f32")) for tap in g)
        ends = _add(first, last)
        return [g[0], _add(ends, middle), _subtract(ends, middle), g[2]]

    return _along_both_axes(points, taps)


def of_patch(pixels: Square) -> list[Node]:
    """Returns `Bᵀ d B`, the 16 points of 4x4 pixels."""

    def points(d: Sequence[Node]) -> list[Node]:
        return [_subtract(d[0], d[2]), _add(d[1], d[2]), _subtract(d[2], d[1]), _subtract(d[1], d[3])]

    return _along_both_axes(points, pixels)


def of_products(products: Square) -> list[Node]:
    """Returns `Aᵀ m A`, the 2x2 results of 16 points. No result uses a point with a pixel from outside its window."""

    def results(m: Sequence[Node]) -> list[Node]:
        return [_add(_add(m[1], m[2]), m[0]), _subtract(_subtract(m[1], m[2]), m[3])]

    return _along_both_axes(results, products)


def _along_both_axes(transform: Callable[[Sequence[Node]], list[Node]], square: Square) -> list[Node]:
    """Returns `T square Tᵀ`, row by row."""
    columns = [transform(column) for column in zip(*square)]
    return [value for row in zip(*columns) for value in transform(row)]


def _add(left: Node, right: Node) -> Node:
    return build("addf", "f32", left, right)


def _subtract(left: Node, right: Node) -> Node:
    return build("subf", "f32", left, right)
