"""The buffers that hold a product's operands in the order in which the micro-kernel reads them."""

import itertools
from collections.abc import Mapping, Sequence

from dispatchlens_analyses.kernels.ir import Buffer, Load, Nest, Store, counters_for, linearize
from dispatchlens_analyses.symbolic.building import substitute
from dispatchlens_analyses.symbolic.nodes import Index, Node, Variable, ceil_div, free_in, minimum, total, variable
from dispatchlens_hal.compiler.schedules.packed.matching import Point, Product

_WINDOW_STEPS = range(1, 9)  # The strides and dilations that are looked for.

_Axis = dict[Variable, int]  # The loops that move along an axis, with their steps.


class Panels:
    """A value for each column of B and each point of some of the sum's loops, as `[panel, *depth, column]`.

    The value is given in the product's counters, and may also use `column`, which numbers the points of its columns.
    """

    def __init__(
        self, product: Product, value: Node, depth: Mapping[Variable, Index], width: int, column: Variable | None = None
    ) -> None:
        self._column = column or variable()
        self.width = width
        self.element = value.type
        self._product = product
        self._value = value
        self._depth = depth
        self._per_matrix = ceil_div(product.count(product.columns), width)
        self.count = product.count(product.batch) * self._per_matrix
        self.buffer = Buffer(value.type, (self.count, *depth.values(), width))

    def at(self, point: Point, column: Index) -> Load:
        """Returns the value in a column, at a point of the batch and the sum."""
        product = self._product
        matrix = linearize([point[counter] for counter in product.batch], product.extents_of(product.batch))
        panel = matrix * self._per_matrix + column // self.width
        return self.buffer.load([panel, *(point[counter] for counter in self._depth), column % self.width])

    def filling(self, panel: Index) -> Nest:
        """Returns the nest that fills a panel. Columns past the last keep what they held, and are never stored."""
        product = self._product
        column_count = product.count(product.columns)
        first = panel % self._per_matrix * self.width
        width = self.width if column_count % self.width == 0 else minimum(self.width, column_count - first)
        column = variable(width)
        point = product.point(product.batch, panel // self._per_matrix) | product.point(product.columns, first + column)
        (value,) = substitute([self._value], point | {self._column: first + column})
        store = Store(self.buffer.load([panel, *self._depth, column]), value)
        return Nest([*self._depth, column], [*self._depth.values(), width], [store], product.nest.origin)


class InPlace:
    """Stands for `Panels` where B is not packed."""

    def __init__(self, product: Product, value: Node) -> None:
        self.element = value.type
        self._product = product
        self._value = value

    def at(self, point: Point, column: Index) -> Node:
        return substitute([self._value], point | self._product.point(self._product.columns, column))[0]


def panels_of(product: Product, value: Node, depth: Mapping[Variable, Index], width: int) -> Panels | InPlace:
    """Returns where the micro-kernel finds a part of B."""
    return Panels(product, value, depth, width) if product.lane is None else InPlace(product, value)


class Rows:
    """Values for each row of A and each point of some of the sum's loops, of which the last is contiguous.

    The loops of a convolution's positions and of its window share one axis, so that what overlaps is packed once.
    """

    def __init__(
        self, product: Product, values: Sequence[Node], depth: Mapping[Variable, Index], most_rows: int | None = None
    ) -> None:
        self._values = values
        self._origin = product.nest.origin
        self._extents = {counter: product.extents[counter] for counter in product.batch if counter in free_in(*values)}
        for counter, extent in zip(product.rows, product.extents_of(product.rows)):
            self._extents[counter] = extent if most_rows is None else minimum(extent, most_rows)
        self._extents |= depth
        if product.lane is not None:
            self._extents[product.lane] = product.extents[product.lane]
        self._axes: list[_Axis] = [{counter: 1} for counter in self._extents]
        for position, offset in itertools.product(product.rows, list(depth)[:-1]):
            self._share_axis(position, offset)
        self._lengths = [
            total((self._extents[counter] - 1) * step for counter, step in axis.items()) + 1 for axis in self._axes
        ]
        self._buffer = Buffer(values[0].type, (*self._lengths[:-1], len(values), *self._lengths[-1:]))

    def _share_axis(self, position: Variable, offset: Variable) -> None:
        """Joins the axes of two loops if the values depend only on `stride * position + dilation * offset`."""
        if {position: 1} not in self._axes or {offset: 1} not in self._axes or offset not in free_in(*self._values):
            return
        for stride, dilation in ((first, second) for step in _WINDOW_STEPS for first, second in ((step, 1), (1, step))):
            moved = substitute(self._values, {position: position + dilation})
            if moved == substitute(self._values, {offset: offset + stride}):
                self._axes[self._axes.index({position: 1})] = {position: stride, offset: dilation}
                self._axes.remove({offset: 1})
                return

    def at(self, point: Point) -> list[Node]:
        """Returns the values at a point of the batch, the rows and the sum."""
        indices = [total(point[counter] * step for counter, step in axis.items()) for axis in self._axes]
        return list(self._places(indices))

    def _places(self, indices: Sequence[Index]) -> list[Load]:
        return [self._buffer.load([*indices[:-1], number, *indices[-1:]]) for number in range(len(self._values))]

    def filling(self) -> Nest:
        counters = counters_for(self._lengths)
        # Along a shared axis, the loop whose step is 1 runs on through the places of the other.
        point: Point = dict.fromkeys(self._extents, 0)
        point |= {min(axis, key=axis.__getitem__): counter for axis, counter in zip(self._axes, counters)}
        stores = map(Store, self._places(counters), substitute(self._values, point))
        return Nest(counters, self._lengths, list(stores), self._origin)
