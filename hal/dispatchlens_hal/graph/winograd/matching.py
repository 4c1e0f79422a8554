"""Recognizes a nest that is a 3x3 convolution of a channels-last f32 image with weights."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from dispatchlens_analyses.kernels.folds import folds_in, product_operands
from dispatchlens_analyses.kernels.ir import Load, Nest, flat_position, loads_in
from dispatchlens_analyses.symbolic.building import build, substitute
from dispatchlens_analyses.symbolic.nodes import Constant, Index, Node, Variable, ceil_div, free_in, lift, stride_along
from dispatchlens_analyses.symbolic.value_nodes import Fold
from dispatchlens_hal.compiler.nests import with_loops, with_replaced
from dispatchlens_hal.graph.traits import is_of_weights

WINDOW = 3
TILE = 2
PATCH = TILE + WINDOW - 1
POINTS = PATCH * PATCH

Point = dict[Variable, Index]


class Axis(NamedTuple):
    """The two loops that move down the image, or the two that move across it."""

    result: Variable
    tap: Variable


@dataclass(frozen=True)
class Convolution:
    """A nest whose one fold sums `image[*batch, y + i, x + j, channel] * weight[filter, i, j, channel]`."""

    nest: Nest
    loop: Fold
    image: Load
    weight: Node
    batch: Sequence[Variable]
    axes: Sequence[Axis]
    channel: Variable
    filter: Variable
    channels: int
    filters: int

    @property
    def tile_grid(self) -> list[Index]:
        """The extents of the batch, and the tiles down and across an image."""
        extents = self.nest.loops
        return [*map(extents.__getitem__, self.batch), *(ceil_div(extents[axis.result], TILE) for axis in self.axes)]

    def pixel(self, result: Point, taps: Sequence[Index], channel: Index) -> Node:
        """Returns the element of the image under a tap of a result's window."""
        return substitute([self.image], result | self._step(taps, channel))[0]

    def tap(self, filter_number: Index, taps: Sequence[Index], channel: Index) -> Node:
        return substitute([self.weight], {self.filter: filter_number} | self._step(taps, channel))[0]

    def _step(self, taps: Sequence[Index], channel: Index) -> Point:
        return {axis.tap: tap for axis, tap in zip(self.axes, taps)} | {self.channel: channel}

    def epilogue(self, point: Point, sum_of_products: Node) -> Nest:
        """Returns the nest at a point, with a sum that started from zero in place of its fold."""
        (initial,), (result,) = self.loop.initial, self.loop.results()
        is_zero = isinstance(initial, Constant) and initial.value == 0
        value = sum_of_products if is_zero else build("addf", "f32", initial, sum_of_products)
        return with_replaced(self.nest, [(result, value)]).substituted(point)


def find_convolution(nest: Nest) -> Convolution | None:
    """Returns the nest as such a convolution, if it is one. Only its batch and its image may have dynamic sizes."""
    loops = {counter: extent for counter, extent in nest.loops.items() if extent != 1}
    nest = with_loops(nest.substituted(dict.fromkeys(nest.loops.keys() - loops.keys(), 0)), loops)
    folds = folds_in(nest.roots)
    if len(folds) != 1 or any(free_in(extent) or lift(extent).is_data for extent in nest.extents):
        return None
    (loop,) = folds
    factors = product_operands(loop)
    if factors is None or any(part.type != "f32" for part in (*loop.accumulators, *factors, *loads_in(factors))):
        return None
    image, weight = sorted(factors, key=is_of_weights)
    if not isinstance(image, Load) or not is_of_weights(weight):
        return None
    own_loops = weight.free - set(loop.counters)
    if len(own_loops) != 1 or not own_loops.isdisjoint(image.free):
        return None
    (filter_loop,) = own_loops

    position = flat_position(image)
    strides = {counter: stride_along(position, counter) for counter in (*loops, *loop.counters)}
    taps = [counter for counter, extent in loop.loops.items() if extent == WINDOW]
    others = [counter for counter in loop.counters if counter not in taps]
    if len(taps) != 2 or len(others) != 1 or strides[others[0]] != 1:
        return None
    axes = [Axis(result, tap) for result in loops for tap in taps if _move_alike(strides[result], strides[tap])]
    is_window = len(axes) == len({axis.result for axis in axes}) == len({axis.tap for axis in axes}) == len(taps)
    channels, filters = loop.loops[others[0]], loops[filter_loop]
    if not is_window or not isinstance(channels, int) or not isinstance(filters, int):
        return None
    batch = [counter for counter in loops if counter not in (filter_loop, *(axis.result for axis in axes))]
    return Convolution(nest, loop, image, weight, batch, axes, others[0], filter_loop, channels, filters)


def _move_alike(first: Index | None, second: Index | None) -> bool:
    """Returns whether two strides are the same wherever the other loops stand."""
    return first is not None and first != 0 and first == second and not free_in(first)
