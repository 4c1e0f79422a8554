"""The coding for floats times weights of four bits. Bytes that are read where they lie get it too."""

from functools import cached_property

from dispatchlens_analyses.kernels.elements import cast
from dispatchlens_analyses.kernels.folds import reduction
from dispatchlens_analyses.symbolic.building import build, substitute
from dispatchlens_analyses.symbolic.nodes import Index, Node, Operation, Variable, bounds, constant, lift, variable
from dispatchlens_grammar.values.types import is_float
from dispatchlens_hal.compiler.schedules.packed.codings import OnLoad, Operands, StepCosts, TileRegisters
from dispatchlens_hal.compiler.schedules.packed.matching import Point, Product
from dispatchlens_hal.compiler.schedules.packed.operands import Rows, panels_of
from dispatchlens_hal.compiler.schedules.packed.weights import NOTHING, ONE, Elements, scaled_form, source_of
from dispatchlens_hal.compiler.target import LANE_BITS
from dispatchlens_hal.compiler.words import field_of, joined, repeated, word_constant, word_holding

_BITS_PER_SHIFT = 16  # Fields are masked where they lie in the lower half of a word, and then the upper moves down.
# A longer group is summed in parts, since its zero point is subtracted from the whole sum, which cancels digits.
_GROUP_SIZES = (128, 64, 32, 16, 8, 4)

_MANTISSA_BITS = 23
_LEAST_EXPONENT, _GREATEST_EXPONENT = -126, 126  # Of a float whose reciprocal is a normal one too.
_SUBNORMAL_EXPONENT = -149  # The lowest bit of a subnormal float is worth this power of two.
_RAISED_EXPONENT = 120  # That of a row's greatest element, when it is to meet subnormal numbers.


def _power_of_two(exponent: int) -> Node:
    return constant(2.0**exponent, "f32")


def _times(left: Node, right: Node) -> Node:
    return left if right is ONE else build("mulf", "f32", left, right)


def nibble_coding(product: Product, width: int, reads_subnormals: bool) -> "Nibbles | None":
    """Returns the coding of a product that `with_groups` has returned, or None unless its groups fill words."""
    last = product.depth[-1]
    length = product.extents[last]
    size = next((size for size in _GROUP_SIZES if length % size == 0), None)
    kind = source_of(scaled_form(product.b).element).type
    bits = 4 if kind in ("i2", "i4") else 8 if kind == "i8" and product.lane is not None else None
    if size is None or bits is None or size * bits < LANE_BITS:
        return None
    is_long = bounds(length).high > _GROUP_SIZES[0]
    return Nibbles(product.with_depth_split(last, size) if is_long else product, width, bits, reads_subnormals)


class Nibbles(Elements):
    """A word holds eight neighbours along the sum, each as its distance from the least value of its type.

    In registers a nibble is only masked and converted, and so comes out 1, 16, 256 or 4096 times too large. A is packed
    that much smaller, and `zero * Σ a` is subtracted for the whole group.

    Where subnormal numbers cost no time, not even the conversion is needed: the masked bits are a subnormal float.
    Each row of A is then raised to the top of the range by a power of two, which the finished sums lose again.

    With 8 `bits`, all of that holds for the four bytes of a word.
    """

    def __init__(self, product: Product, width: int, bits: int, reads_subnormals: bool) -> None:
        super().__init__(product, width)
        self._bits, self._mask = bits, (1 << bits) - 1
        self._per_word, self._per_shift = LANE_BITS // bits, _BITS_PER_SHIFT // bits
        self._reads_subnormals = reads_subnormals
        self._last, self._group_size = self.depth.popitem()
        self._word = variable(self._group_size // self._per_word)
        self.depth[self._word] = self._group_size // self._per_word
        self._least = min(bounds(self._integer).low, 0)
        self.panels = panels_of(product, self._word_of_b(), self.depth, width)
        self._most_streamed_rows: int | None = None
        unpacking = (1 if reads_subnormals else 2) * self._per_word + 1
        self.costs = StepCosts(
            self._per_word, self._per_word, unpacking, unpacking_to_memory=6 * self._per_word, masks=2
        )

    @cached_property
    def _integer(self) -> Node:
        """The element of B in i32."""
        element = self._form.element
        while is_float(element.args[0].type):
            element = element.args[0]
        return cast(element.args[0], "i32", is_signed=element.op == "sitofp")

    def _step_of(self, word: Index, nibble: int) -> Point:
        return {self._last: word * self._per_word + nibble}

    def _word_of_b(self) -> Node:
        def fields(value: Node) -> list[Node]:
            return [substitute([value], self._step_of(self._word, nibble))[0] for nibble in range(self._per_word)]

        if word := word_holding(fields(source_of(self._form.element))):
            return build("xori", "i32", word, repeated(-self._least, self._per_word)) if self._least else word
        return joined(fields(build("subi", "i32", self._integer, word_constant(self._least))))

    def _zero_at(self, point: Point, column: Index) -> Node:
        return build("subf", "f32", self._zeros.at(point, column), constant(self._least, "f32"))

    # For tiles that unpack a block first.

    def a_operands(self, point: Point) -> Operands:
        steps = (point | self._step_of(point[self._word], nibble) for nibble in range(self._per_word))
        return [Elements.a_operands(self, step)[0] for step in steps]

    def b_operands(self, packed: Node, point: Point, column: Index) -> Operands:
        nibbles = [field_of(packed, self._bits * nibble, word_constant(self._mask)) for nibble in range(self._per_word)]
        zero = self._zero_at(point, column)
        if self._least and self._form.zero is not NOTHING and is_float(source_of(self._form.zero).type):
            # Moving such a zero point would round it.
            nibbles = [build("addi", "i32", nibble, word_constant(self._least)) for nibble in nibbles]
            zero = self._zeros.at(point, column)
        return [self._scaled(build("subf", "f32", cast(nibble, "f32"), zero), point, column) for nibble in nibbles]

    # For tiles that unpack in registers.

    def packed_rows(self, most_streamed_rows: int | None) -> list[Rows]:
        self._most_streamed_rows = most_streamed_rows
        rows = super().packed_rows(most_streamed_rows)
        if most_streamed_rows == 0:
            return rows
        return [*rows, *([self._magnitudes] if self._reads_subnormals else []), self._shrunk, self._group_sums]

    def _plain_a(self, step: Point) -> Node:
        here: Point = {counter: counter for counter in self.product.extents}
        return Elements.a_operands(self, here | step)[0]

    @cached_property
    def _magnitudes(self) -> Rows:
        """For each row, its greatest magnitude, rounded down to a power of two."""
        loops = self._groups | {self._last: self._group_size}

        def magnitude_at(counters: list[Variable]) -> Node:
            return build("absf", "f32", self._plain_a(dict(zip(loops, counters))))

        greatest = reduction("maxnumf", _power_of_two(_LEAST_EXPONENT), list(loops.values()), magnitude_at)
        bits = build("bitcast", "i32", build("minnumf", "f32", greatest, _power_of_two(_GREATEST_EXPONENT)))
        power = build("bitcast", "f32", build("andi", "i32", bits, word_constant(-1 << _MANTISSA_BITS)))
        return Rows(self.product, [power], {}, self._most_streamed_rows)

    def _normalized_a(self, step: Point) -> Node:
        if not self._reads_subnormals:
            return self._plain_a(step)
        (magnitude,) = self._magnitudes.at({counter: counter for counter in self.product.extents})
        return _times(self._plain_a(step), build("divf", "f32", ONE, magnitude))

    @cached_property
    def _shrunk(self) -> Rows:
        place = build("andi", "i32", cast(lift(self._last), "i32"), word_constant(self._per_shift - 1))
        first = build("bitcast", "i32", _power_of_two(_RAISED_EXPONENT if self._reads_subnormals else 0))
        factor = build("subi", "i32", first, build("muli", "i32", place, word_constant(self._bits << _MANTISSA_BITS)))
        value = _times(self._normalized_a({}), build("bitcast", "f32", factor))
        return Rows(self.product, [value], self._groups | {self._last: self._group_size}, self._most_streamed_rows)

    @property
    def _exponent_of_sums(self) -> int:
        """The power of two by which the registers differ from the sums of the normalized rows."""
        return _RAISED_EXPONENT + _SUBNORMAL_EXPONENT if self._reads_subnormals else 0

    @cached_property
    def _group_sums(self) -> Rows:
        total = reduction("addf", NOTHING, [self._group_size], lambda step: self._normalized_a({self._last: step[0]}))
        value = _times(total, _power_of_two(self._exponent_of_sums))
        return Rows(self.product, [value], self._groups, self._most_streamed_rows)

    def streamed_sums(self, tile: TileRegisters, initial: Operands, on_load: OnLoad) -> list[Node]:
        sums = super().streamed_sums(tile, initial, on_load)
        if not self._reads_subnormals:
            return sums
        magnitudes = [self._magnitudes.at(row)[0] for row in tile.rows for _ in tile.columns]
        lowering = _power_of_two(-self._exponent_of_sums)
        return [_times(_times(total, lowering), magnitude) for total, magnitude in zip(sums, magnitudes)]

    def _unscaled_sums(self, tile: TileRegisters, group: Point, on_load: OnLoad) -> list[Node]:
        step, extents = self._step_in_group()
        steps = [group | self._step_of(step[self._word], nibble) for nibble in range(self._per_word)]
        a = [[self._shrunk.at(row | each)[0] for each in steps] for row in tile.rows]
        words = self.packed_at(tile.rows[0] | group | step, tile.columns, on_load)
        b = [[self._in_place(word, nibble) for nibble in range(self._per_word)] for word in words]
        points = [(row | group, column) for row in tile.rows for column in tile.columns]
        initial = [
            _times(self._group_sums.at(point)[0], build("negf", "f32", self._zero_at(point, column)))
            for point, column in points
        ]
        return self.sums(step, extents, a, b, initial)

    def _in_place(self, word: Node, nibble: int) -> Node:
        half, place = divmod(nibble, self._per_shift)
        bits = field_of(word, _BITS_PER_SHIFT * half, word_constant(self._mask << self._bits * place))
        return Operation("subnormal", "f32", bits) if self._reads_subnormals else cast(bits, "f32")
