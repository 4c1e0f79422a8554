"""The codings for floats times weights: floats of any width, or integers with a scale and a zero point for each group.

A is never rounded. A tile that unpacks in registers sums a group first, and applies its scale once.
"""

from collections.abc import Sequence
from typing import NamedTuple

from dispatchlens_analyses.kernels.elements import cast
from dispatchlens_analyses.kernels.ir import Load
from dispatchlens_analyses.symbolic.building import build, substitute
from dispatchlens_analyses.symbolic.nodes import (
    Constant,
    Index,
    Node,
    Operation,
    Variable,
    bounds,
    constant,
    free_in,
    plain,
    variable,
    walk,
)
from dispatchlens_analyses.symbolic.value_nodes import Fold
from dispatchlens_grammar.values.types import is_float, storage_bits
from dispatchlens_hal.compiler.nests import stride_of
from dispatchlens_hal.compiler.schedules.packed.codings import (
    Coding,
    OnLoad,
    Operands,
    StepCosts,
    TileRegisters,
    counters_in,
    fresh_point,
)
from dispatchlens_hal.compiler.schedules.packed.matching import Point, Product
from dispatchlens_hal.compiler.schedules.packed.operands import Rows, panels_of
from dispatchlens_hal.compiler.words import word_constant, word_holding

_FLOAT_EXTENSIONS = ("extf", "convertf")
_CONVERSIONS = (*_FLOAT_EXTENSIONS, "extsi", "extui", "sitofp", "uitofp")
_HALF_WORD_BITS = 16
NOTHING = constant(0, "f32")
ONE = constant(1, "f32")


class Scaled(NamedTuple):
    """B as `(element - zero) * scale`, all three in f32."""

    element: Node
    zero: Node
    scale: Node


def scaled_form(b: Node) -> Scaled:
    """Returns a dequantisation's parts. For any other B, the element is B itself."""
    product = _without_extension(b)
    splits = [product.args, product.args[::-1]] if product.op == "mulf" else []
    forms = []
    for value, scale in [*splits, (product, ONE)]:
        difference = _without_extension(value)
        if difference.op == "sitofp" and difference.args[0].op == "subi" and _cannot_wrap(difference.args[0]):
            difference = difference.args[0]
        element, zero = difference.args if difference.op in ("subf", "subi") else (difference, NOTHING)
        form = Scaled(*(cast(part, "f32") for part in (element, zero, scale)))
        if _is_small_integer(source_of(form.element)) and free_in(zero, scale) <= element.free:
            forms.append(form)
    return forms[0] if forms else Scaled(cast(b, "f32"), NOTHING, ONE)


def _without_extension(value: Node) -> Node:
    while value.op in _FLOAT_EXTENSIONS and storage_bits(value.args[0].type) < storage_bits(value.type):
        value = value.args[0]
    return value


def _cannot_wrap(difference: Node) -> bool:
    return bounds(difference) == bounds(difference.args[0]).minus(bounds(difference.args[1]))


def source_of(value: Node) -> Node:
    """Returns the narrowest value that this one is converted from. A float must fill a byte, to be kept in a panel."""
    while value.op in _CONVERSIONS:
        source = value.args[0]
        if not (8 if is_float(source.type) else 1) <= storage_bits(source.type) <= storage_bits(value.type):
            break
        value = source
    return value


def _is_small_integer(value: Node) -> bool:
    return not is_float(value.type) and value.type != "i1" and storage_bits(value.type) <= 8


def _converted_like(value: Node, source: Node, replacement: Node) -> Node:
    """Returns the conversions that lead from `source` to `value`, applied to something else."""
    if value is source:
        return replacement
    return build(value.op, value.type, _converted_like(value.args[0], source, replacement))


class _NarrowPanels:
    """Panels of a value in the narrowest type that it has, and at least a byte. A constant needs none."""

    def __init__(self, product: Product, value: Node, depth: dict[Variable, Index], width: int) -> None:
        self._value = value
        self._source = source_of(value)
        stored = cast(self._source, "i8") if storage_bits(self._source.type) < 8 else self._source
        self.panels = [] if isinstance(value, Constant) else [panels_of(product, stored, depth, width)]

    def at(self, point: Point, column: Index) -> Node:
        return self.widened(self.panels[0].at(point, column)) if self.panels else self._value

    def widened(self, stored: Node) -> Node:
        return _converted_like(self._value, self._source, cast(stored, self._source.type))


def with_groups(product: Product) -> Product | None:
    """Returns the product with a last loop along which B's scale and zero point stay, or None if it has none."""
    form = scaled_form(product.b)
    last = product.depth[-1]
    for node in walk([form.zero, form.scale]):
        size = plain(node.args[1]) if node.op == "floordiv" and node.args[0] is last else None
        if isinstance(size, int) and product.extents[last] % size == 0:
            return with_groups(product.with_depth_split(last, size))
    return None if last in free_in(form.zero, form.scale) else product


class Elements(Coding):
    """The panels hold the elements of B in their own type."""

    kind = "f32"

    def __init__(self, product: Product, width: int) -> None:
        super().__init__(product)
        self._form = form = scaled_form(product.b)
        self.depth = dict(zip(product.depth, product.extents_of(product.depth)))
        self._groups = dict(list(self.depth.items())[:-1])
        self._a = cast(product.a, "f32")
        is_at_hand = isinstance(self._a, Load) and (product.lane is None or stride_of(self._a, product.lane) == 1)
        self._rows = None if is_at_hand else Rows(product, [self._a], dict(self.depth))
        self._elements = _NarrowPanels(product, form.element, dict(self.depth), width)
        self._zeros, self._scales = (
            _NarrowPanels(
                product, part, {loop: size for loop, size in self._groups.items() if loop in part.free}, width
            )
            for part in (form.zero, form.scale)
        )
        (self.panels,) = self._elements.panels
        self.side_panels = [*self._zeros.panels, *self._scales.panels]
        unpacking = (self.panels.element != "f32") + self.is_quantized + (form.zero is not NOTHING)
        self.costs = StepCosts(1, 1, unpacking, unpacking_to_memory=unpacking and unpacking + 2)

    @property
    def is_quantized(self) -> bool:
        return _is_small_integer(source_of(self._form.element))

    def packed_rows(self, most_streamed_rows: int | None) -> list[Rows]:
        return [self._rows] if self._rows else []

    def a_operands(self, point: Point) -> Operands:
        return self._rows.at(point) if self._rows else substitute([self._a], point)

    def b_operands(self, packed: Node, point: Point, column: Index) -> Operands:
        return [self._scaled(self._centered(packed, point, column), point, column)]

    def _centered(self, packed: Node, point: Point, column: Index) -> Node:
        element, zero = self._elements.widened(packed), self._zeros.at(point, column)
        return element if zero is NOTHING else build("subf", "f32", element, zero)

    def _scaled(self, centered: Node, point: Point, column: Index) -> Node:
        scale = self._scales.at(point, column)
        return centered if scale is ONE else build("mulf", "f32", centered, scale)

    def accumulations(self, so_far: Node, a: Operands, b: Operands) -> list[Node]:
        chain = [so_far]
        for left, right in zip(a, b):
            chain.append(Operation("multiply_add", "f32", left, right, chain[-1]))
        return chain[1:]

    def streamed_sums(self, tile: TileRegisters, initial: Sequence[Node], on_load: OnLoad) -> list[Node]:
        if not self.is_quantized:
            return super().streamed_sums(tile, initial, on_load)
        group = fresh_point(self._groups)
        sums = self._unscaled_sums(tile, group, on_load)
        scales = [self._scales.at(row | group, column) for row in tile.rows for column in tile.columns]
        totals = [variable(kind="f32") for _ in initial]
        following = [Operation("multiply_add", "f32", *terms) for terms in zip(sums, scales, totals)]
        return Fold(counters_in(group), list(self._groups.values()), totals, initial, following).results()

    def _step_in_group(self) -> tuple[Point, list[Index]]:
        """Returns a new counter for the last loop, and its extent."""
        counter, extent = list(self.depth.items())[-1]
        return fresh_point({counter: extent}), [extent]

    def _unscaled_sums(self, tile: TileRegisters, group: Point, on_load: OnLoad) -> list[Node]:
        """Returns each register's sum of `a * (element - zero)` over a group."""
        step, extents = self._step_in_group()
        point = tile.rows[0] | group | step
        packed = self.packed_at(point, tile.columns, on_load)
        a = [self.a_operands(row | group | step) for row in tile.rows]
        b = [[self._centered(element, point, column)] for element, column in zip(packed, tile.columns)]
        return self.sums(step, extents, a, b, [NOTHING] * (len(a) * len(b)))


class Halves(Elements):
    """A word holds two neighbours of bf16. A shift makes an f32 of the first, and a mask one of the second."""

    def __init__(self, product: Product, width: int, word: Variable, pair: Node) -> None:
        super().__init__(product, width)
        self._last, length = self.depth.popitem()
        self._word = word
        self.depth[word] = length // 2
        self.panels = panels_of(product, pair, self.depth, width)
        self.costs = StepCosts(2, 2, unpacking=2, unpacking_to_memory=4, masks=1)

    def a_operands(self, point: Point) -> Operands:
        return [Elements.a_operands(self, point | {self._last: 2 * point[self._word] + half})[0] for half in range(2)]

    def b_operands(self, packed: Node, point: Point, column: Index) -> Operands:
        first = build("shli", "i32", packed, word_constant(_HALF_WORD_BITS))
        second = build("andi", "i32", packed, word_constant(-1 << _HALF_WORD_BITS))
        return [build("bitcast", "f32", half) for half in (first, second)]


def halves_coding(product: Product, width: int) -> Halves | None:
    """Returns the coding of a B of bf16 that is read where it lies, or None unless its words hold pairs of steps."""
    source = source_of(product.b)
    last = product.depth[-1]
    if product.lane is None or source.type != "bf16" or product.extents[last] % 2 != 0:
        return None
    word = variable(product.extents[last] // 2)
    pair = word_holding([substitute([source], {last: 2 * word + half})[0] for half in range(2)])
    return Halves(product, width, word, pair) if pair else None
