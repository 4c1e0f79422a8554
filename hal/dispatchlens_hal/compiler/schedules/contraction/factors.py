"""What the micro-kernel multiplies: A and B in the accumulator's type, or several narrow elements to a lane.

Zero points α and β are taken out of integers that share a lane, and are added to the sums afterwards:
`Σ (a + α)(b + β) = Σ a b + α Σ b + β Σ a + α β k`.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

from dispatchlens_analyses.kernels.elements import cast
from dispatchlens_analyses.kernels.ir import Load
from dispatchlens_analyses.symbolic.building import build, compare, select, substitute
from dispatchlens_analyses.symbolic.nodes import Index, Node, Variable, bounds, constant, minimum, plain
from dispatchlens_grammar.values.scalars import wrap
from dispatchlens_grammar.values.types import storage_bits
from dispatchlens_hal.compiler.nests import stride_of
from dispatchlens_hal.compiler.schedules.contraction.matching import Contraction, nominal_size
from dispatchlens_hal.compiler.target import LANE_BITS

_SIGNED_BYTE = range(-128, 128)
_UNSIGNED_BYTE = range(256)
_SIGNED_HALF_WORD = range(-32767, 32768)  # Without -32768, two of whose squares overflow a lane.
# The ranges of A and of B that the integer dot-product instructions take, by the products in a lane.
_RANGES = {4: (_UNSIGNED_BYTE, _SIGNED_BYTE), 2: (_SIGNED_HALF_WORD, _SIGNED_HALF_WORD)}
_SHIFTS = (0, 128, -128)  # These make a signed byte unsigned, or the other way round.
_EXTENSIONS = ("extsi", "extui", "extf", "convertf")
_BF16_SHIFT = 16  # A bf16 is the upper half of an f32.


def word_constant(value: int) -> Node:
    return constant(wrap(value, LANE_BITS), "i32")


ZERO = word_constant(0)


@dataclass(frozen=True)
class Factors:
    """The operands of the micro-kernel, in which the counter `grouped` counts whole lanes."""

    a: Node
    b: Node
    grouped: Variable
    a_offset: Node = ZERO  # α
    b_offset: Node = ZERO  # β


class _Field(NamedTuple):
    """A factor as `value + shift + offset`, of which `value + shift` goes into a part of a lane."""

    value: Node
    shift: int = 0
    offset: Node = ZERO


def factors_of(contraction: Contraction, products_per_lane: int) -> Factors | None:
    """Returns the operands with this many elements in each lane, or None if they do not fit."""
    kind = contraction.accumulator_type
    a = cast(contraction.a, kind)
    b = cast(contraction.b, kind)
    grouped = max(contraction.depth, key=lambda counter: nominal_size(contraction.extents[counter]))
    if products_per_lane == 1:
        return Factors(a, b, grouped)

    fields: list[_Field | None] = [None, None]
    if kind == "i32" and products_per_lane in _RANGES:
        varying = {*contraction.depth, contraction.column}
        fields = [_integer_field(factor, varying, fit) for factor, fit in zip((a, b), _RANGES[products_per_lane])]
    elif kind == "f32" and products_per_lane == 2:
        fields = [_Field(factor) if _before_extension(factor).type == "bf16" else None for factor in (a, b)]
    a_field, b_field = fields
    if a_field is None or b_field is None:
        return None
    lane = _Lane(grouped, contraction.extents[grouped], products_per_lane)
    return Factors(lane.word_of(a_field), lane.word_of(b_field), grouped, a_field.offset, b_field.offset)


def _integer_field(factor: Node, varying: set[Variable], allowed: range) -> _Field | None:
    """Splits a factor into a part that fits the range and an offset, with no offset if possible."""
    splits: list[tuple[Node, Node]] = [(factor, ZERO)]
    if factor.op in ("addi", "subi") and varying.isdisjoint(factor.args[1].free):
        value, zero_point = factor.args
        splits.insert(0, (value, build(factor.op, "i32", ZERO, zero_point)))
    fields = [
        _Field(value, shift, build("subi", "i32", offset, word_constant(shift)))
        for value, offset in splits
        for shift in _SHIFTS
        if all(bound + shift in allowed for bound in bounds(value))
    ]
    return min(fields, key=lambda field: field.offset is not ZERO, default=None)


def _before_extension(value: Node) -> Node:
    is_widened = value.op in _EXTENSIONS and storage_bits(value.args[0].type) < storage_bits(value.type)
    return _before_extension(value.args[0]) if is_widened else value


class _Lane:
    """Puts neighbours along one of the sum's loops side by side."""

    def __init__(self, counter: Variable, length: Index, count: int) -> None:
        self._counter = counter
        self._length = length
        self._count = count
        self._bits = LANE_BITS // count

    def word_of(self, field: _Field) -> Node:
        return self._loaded_whole(field) or self._assembled(field)

    def _loaded_whole(self, field: _Field) -> Node | None:
        """Returns one load of a word, if the neighbours lie side by side in a binding already."""
        load = _before_extension(field.value)
        if not isinstance(load, Load) or load.buffer.binding is None or storage_bits(load.type) != self._bits:
            return None
        (row_start,) = substitute(load.args, {self._counter: 0})
        is_aligned = self._length % self._count == 0 and plain(row_start) % self._count == 0
        if stride_of(load, self._counter) != 1 or not is_aligned:
            return None
        words = replace(load.buffer, element="i32", shape=(load.buffer.shape[0] // self._count,))
        word = words.load([plain(row_start) // self._count + self._counter])
        if not field.shift:
            return word
        return build("xori", "i32", word, ones(self._count, abs(field.shift)))

    def _assembled(self, field: _Field) -> Node:
        """Returns a word made of one load for each neighbour. Those past the end of the loop are 0."""
        bits = self._bits_of(field)
        word = ZERO
        for number in range(self._count):
            step = self._counter * self._count + number
            if number == 0 or self._length % self._count == 0:
                (part,) = substitute([bits], {self._counter: step})
            else:
                (clamped,) = substitute([bits], {self._counter: minimum(step, self._length - 1)})
                part = select(compare("slt", step, self._length), clamped, ZERO)
            word = build("ori", "i32", word, build("shli", "i32", part, word_constant(number * self._bits)))
        return word

    def _bits_of(self, field: _Field) -> Node:
        if field.value.type == "f32":
            return build("shrui", "i32", build("bitcast", "i32", field.value), word_constant(_BF16_SHIFT))
        shifted = build("addi", "i32", field.value, word_constant(field.shift))
        return build("andi", "i32", shifted, word_constant((1 << self._bits) - 1))


def ones(count: int, value: int = 1) -> Node:
    """Returns a word that holds a value in each of its `count` parts."""
    return word_constant(sum(value << number * LANE_BITS // count for number in range(count)))
