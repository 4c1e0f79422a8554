"""The coding for products of bytes. A word holds four of them, and the sums are exact.

The zero points α and β are taken out of the sum: `Σ (a + α)(b + β) = Σ a b + α Σ b + β Σ a + α β k`.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import NamedTuple

from dispatchlens_analyses.kernels.effect_nodes import Narrow
from dispatchlens_analyses.kernels.elements import cast, is_integer
from dispatchlens_analyses.kernels.folds import reduction
from dispatchlens_analyses.kernels.ir import linearize
from dispatchlens_analyses.symbolic.building import build, compare, rewrite, select, substitute
from dispatchlens_analyses.symbolic.intervals import Interval, range_of_type
from dispatchlens_analyses.symbolic.nodes import (
    Constant,
    Index,
    Node,
    Operation,
    Variable,
    bounds,
    ceil_div,
    free_in,
    lift,
    minimum,
    variable,
)
from dispatchlens_analyses.symbolic.value_nodes import Fold, Result
from dispatchlens_grammar.values.types import bit_width
from dispatchlens_hal.compiler.dot_products import ByteProduct
from dispatchlens_hal.compiler.schedules.contraction.matching import nominal_size
from dispatchlens_hal.compiler.schedules.packed.codings import Coding, Operands, StepCosts, counters_in, fresh_point
from dispatchlens_hal.compiler.schedules.packed.matching import Point, Product
from dispatchlens_hal.compiler.schedules.packed.operands import Panels, Rows
from dispatchlens_hal.compiler.target import LANE_BITS
from dispatchlens_hal.compiler.words import ZERO, field_of, joined, repeated, word_constant

_BYTES_PER_WORD = 4
_ONE = word_constant(1)
_BYTE = {True: Interval(-128, 127), False: Interval(0, 255)}  # By whether it is signed.


class Centered(NamedTuple):
    """A factor as `value + offset` in i32, where only the value changes along the sum."""

    value: Node
    offset: Node
    range: Interval  # Of the value.

    def within(self, byte: Interval) -> "Centered":
        """Returns the same factor with a value that lies in a range."""
        shift = 0 if byte.contains(self.range) else byte.low - self.range.low
        amount = word_constant(shift)
        value = _add(self.value, amount)
        return Centered(value, build("subi", "i32", self.offset, amount) if shift else self.offset, byte)


def centered_factors(product: Product) -> tuple[Centered, Centered] | None:
    """Returns both factors as bytes with offsets, if they are such and a sum in 32 bits gives what the nest needs."""
    kind = product.result.type
    if not is_integer(kind) or not _fits_a_lane(product):
        return None
    a, b = (_centered(factor, product.depth, min(bit_width(kind), LANE_BITS)) for factor in (product.a, product.b))
    b = b or _above_least(product)
    return (a, b) if a and b else None


def _fits_a_lane(product: Product) -> bool:
    """Returns whether the sum wraps at 32 bits or fewer, or stays below that."""
    sums = bounds(product.a).times(bounds(product.b)).times(bounds(product.count(product.depth)))
    return bit_width(product.result.type) <= LANE_BITS or range_of_type("i32").contains(sums)


def _centered(factor: Node, depth: Sequence[Variable], exact_bits: int) -> Centered | None:
    """Splits a factor, of which only the lowest `exact_bits` matter."""
    span = bounds(factor)
    if factor.op in ("addi", "subi"):
        first, second = factor.args
        value, offset = (second, first) if factor.op == "addi" and first.free.isdisjoint(depth) else (first, second)
        may_wrap = bit_width(factor.type) < exact_bits and span == range_of_type(factor.type)
        if offset.free.isdisjoint(depth) and not may_wrap and (inner := _centered(value, depth, exact_bits)):
            return inner._replace(offset=build(factor.op, "i32", inner.offset, cast(offset, "i32")))
    if span.high - span.low <= _BYTE[False].high:
        return Centered(cast(factor, "i32"), ZERO, span)
    keeps_value = factor.op in ("extsi", "extui") and span == bounds(factor.args[0])
    return _centered(factor.args[0], depth, exact_bits) if keeps_value else None


def _above_least(product: Product) -> Centered | None:
    """Splits a B that is known to span only a byte along each sum. Its least element there becomes its offset."""
    b = product.b
    while b.op == "extsi" or (b.op == "trunci" and range_of_type(b.type).contains(bounds(b.args[0]))):
        b = b.args[0]
    if not isinstance(b, Narrow) or not free_in(*b.indices).isdisjoint(product.depth):
        return None
    wide = cast(b.value, "i32")

    def element_at(counters: list[Variable]) -> Node:
        return substitute([wide], dict(zip(product.depth, counters)))[0]

    least = reduction("minsi", word_constant(b.span.high), product.extents_of(product.depth), element_at)
    return Centered(build("subi", "i32", wide, least), least, _BYTE[False])


def _add(*terms: Node) -> Node:
    return reduce(lambda left, right: build("addi", "i32", left, right), [t for t in terms if t is not ZERO] or [ZERO])


def _times(left: Node, right: Node) -> Node:
    if right is _ONE:
        return left
    return ZERO if ZERO in (left, right) else build("muli", "i32", left, right)


def _terms(total: Node, other_offset: Node, excess: Node, is_offset_known: bool) -> list[tuple[Node, Node]]:
    """Returns `total * other_offset - excess` as terms to keep, each with the factor that it still lacks."""
    known = _times(total, other_offset) if is_offset_known else ZERO
    terms = [(known if excess is ZERO else build("subi", "i32", known, excess), _ONE)]
    terms.append((ZERO if is_offset_known else total, other_offset))
    return [term for term in terms if ZERO not in term]


class Bytes(Coding):
    """Word `w` holds the steps `w`, `w + n`, `w + 2n` and `w + 3n` of a loop that takes `n` words.

    Any order gives the same sum, and in this one neighbouring words come from neighbouring elements, with no shuffle.
    """

    kind = "i32"

    def __init__(
        self, product: Product, factors: tuple[Centered, Centered], instruction: ByteProduct, width: int
    ) -> None:
        super().__init__(product)
        self._instruction = instruction
        self._a = factors[0].within(_BYTE[instruction.is_a_signed])
        self._b = self._with_offset_packed(factors[1], width).within(_BYTE[instruction.is_b_signed])
        self._operand_count = _BYTES_PER_WORD // instruction.products
        self.costs = _costs_of(instruction)

        self._grouped = max(reversed(product.depth), key=lambda counter: _fill_of_words(product.extents[counter]))
        self._word_count = ceil_div(product.extents[self._grouped], _BYTES_PER_WORD)
        self._word = variable(self._word_count)
        self.depth = {counter: product.extents[counter] for counter in product.depth if counter is not self._grouped}
        self.depth[self._word] = self._word_count

        a_bytes, count = self._bytes_of(self._a.value), self._operand_count
        self._rows = Rows(product, [joined(a_bytes[first::count]) for first in range(count)], self.depth)
        self.panels = Panels(product, joined(self._bytes_of(self._b.value)), self.depth, width)

        here: Point = {counter: counter for counter in product.extents}
        column = variable(product.count(product.columns))

        def b_at(step: Point) -> Operands:
            return self.b_operands(self.panels.at(here | step, column), here | step, column)

        def a_at(step: Point) -> Operands:
            return self.a_operands(here | step)

        # What a row or a column adds is summed up when it is packed, as far as the other one's offset is known then.
        steps = cast(lift(product.count(product.depth)), "i32")
        row_sum = _add(self._sum(a_at, is_left=True), _times(self._a.offset, steps))
        column_sum = self._sum(b_at, is_left=False)
        row_terms = _terms(row_sum, self._b.offset, self._excess(a_at), self._b.offset.free.isdisjoint(product.columns))
        column_terms = _terms(column_sum, self._a.offset, self._excess(b_at), isinstance(self._a.offset, Constant))
        self._row_terms = [(Rows(product, [term], {}), factor) for term, factor in row_terms]
        self._column_terms = [(Panels(product, term, {}, width, column), factor) for term, factor in column_terms]
        self.side_panels = [panels for panels, _ in self._column_terms]

    def _with_offset_packed(self, b: Centered, width: int) -> Centered:
        """Returns B with an offset that is read from panels, if it takes a pass over B to find."""
        if not isinstance(b.offset, Result):
            return b
        product = self.product
        offsets = Panels(product, b.offset, {}, width)
        self.first_panels = [offsets]
        column = linearize(product.columns, product.extents_of(product.columns))
        offset = offsets.at({counter: counter for counter in product.batch}, column)
        (value,) = rewrite([b.value], lambda original, rebuilt: offset if original is b.offset else rebuilt)
        return Centered(value, offset, b.range)

    def _bytes_of(self, value: Node) -> list[Node]:
        """Returns the four values that share a word. Those past the end of the loop are 0."""
        length = self.product.extents[self._grouped]
        fields = []
        for number in range(_BYTES_PER_WORD):
            step = self._word + number * self._word_count
            is_inside = lift(1) if length % _BYTES_PER_WORD == 0 else compare("slt", step, length)
            clamped = step if length % _BYTES_PER_WORD == 0 else minimum(step, length - 1)
            fields.append(select(is_inside, substitute([value], {self._grouped: clamped})[0], ZERO))
        return fields

    def _summed(self, term_at: Callable[[Point], Node]) -> Node:
        step, so_far = fresh_point(self.depth), variable(kind="i32")
        following = build("addi", "i32", so_far, term_at(step))
        return Fold(counters_in(step), list(self.depth.values()), [so_far], [ZERO], [following]).results()[0]

    def _sum(self, operands_at: Callable[[Point], Operands], is_left: bool) -> Node:
        """Returns the sum of a row's or a column's bytes."""
        ones = repeated(1, self._instruction.products)

        def term_at(step: Point) -> Node:
            pairs = ((operand, ones) if is_left else (ones, operand) for operand in operands_at(step))
            return _add(*(self._dot(*pair, ZERO) for pair in pairs))

        return self._summed(term_at)

    def _excess(self, operands_at: Callable[[Point], Operands]) -> Node:
        """Returns the products of a row's or a column's own bytes that the micro-kernel adds along with the others."""

        def term_at(step: Point) -> Node:
            first, second = operands_at(step)
            return self._dot(first, second, ZERO)

        return self._summed(term_at) if self._instruction.halves_multiplications else ZERO

    def _dot(self, left: Node, right: Node, addend: Node) -> Node:
        return Operation(self._instruction.op, "i32", left, right, addend)

    def packed_rows(self, most_streamed_rows: int | None) -> list[Rows]:
        return [self._rows, *(rows for rows, _ in self._row_terms)]

    def a_operands(self, point: Point) -> Operands:
        return self._rows.at(point)

    def b_operands(self, packed: Node, point: Point, column: Index) -> Operands:
        if self._operand_count == 1:
            return [packed]
        mask = repeated(_BYTE[False].high, self._instruction.products)
        return [field_of(packed, 8 * number, mask) for number in range(self._operand_count)]

    def accumulations(self, so_far: Node, a: Operands, b: Operands) -> list[Node]:
        if self._instruction.halves_multiplications:
            # Winograd's (a0 + b1)(a1 + b0) = a0 b0 + a1 b1 + a0 a1 + b0 b1. No field is negative, so none carries.
            return [self._dot(_add(a[0], b[1]), _add(a[1], b[0]), so_far)]
        chain = [so_far]
        for left, right in zip(a, b):
            chain.append(self._dot(left, right, chain[-1]))
        return chain[1:]

    def finished(self, accumulated: Node, row: Point, column: Index) -> Node:
        point = row | self.product.point(self.product.columns, column)
        terms = [(rows.at(row)[0], factor) for rows, factor in self._row_terms]
        terms += ((panels.at(row, column), factor) for panels, factor in self._column_terms)
        return _add(accumulated, *(_times(term, substitute([factor], point)[0]) for term, factor in terms))


def _fill_of_words(extent: Index) -> tuple[float, int]:
    """Ranks the loops whose steps could share words: by the share of the bytes that one fills, then by its length."""
    size = nominal_size(extent)
    return size / (size + -size % _BYTES_PER_WORD), size


def _costs_of(instruction: ByteProduct) -> StepCosts:
    operands = _BYTES_PER_WORD // instruction.products
    unpacking = 0 if operands == 1 else 2 * operands - 1
    at_once = 2 if instruction.halves_multiplications else 1
    return StepCosts(
        operands=operands,
        multiplying=instruction.cost,
        unpacking=unpacking,
        unpacking_to_memory=unpacking and unpacking + operands,
        operands_at_once=at_once,
        temporaries=0 if operands == 1 else at_once,
        masks=1,
        broadcasting=operands if instruction.halves_multiplications else 0,
    )
