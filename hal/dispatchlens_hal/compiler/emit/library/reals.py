"""Arithmetic that emits itself, so that a function can be written as its formula."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import NamedTuple, TypeAlias

from llvmlite import ir

from dispatchlens_hal.compiler.emit.instructions import F64, I64, Instructions, Value

# How many bits of a series are right: a few more than the type of the result has.
SINGLE_BITS = 28
DOUBLE_BITS = 57

FRACTION_BITS = 52
BIAS = 1023
# Adding this rounds a number to an integer, and leaves that in the low bits.
_ROUNDER: float = 1.5 * 2**FRACTION_BITS
_SPLITTER = 2.0**27 + 1

Operand: TypeAlias = "Real | float"


@dataclass(frozen=True, eq=False)
class Real:
    """An f64, or a vector of them. Nothing is reordered or fused, but in `series`. A comparison gives an LLVM value."""

    code: Instructions
    value: Value
    bits: int
    """The precision that series in it are summed to."""

    def of(self, value: Value) -> "Real":
        return replace(self, value=value)

    def constant(self, number: float) -> "Real":
        return self.of(self._value_of(number))

    def _value_of(self, other: Operand) -> Value:
        return other.value if isinstance(other, Real) else self.code.like(self.value, other)

    def __add__(self, other: Operand) -> "Real":
        return self.of(self.code.fadd(self.value, self._value_of(other)))

    def __sub__(self, other: Operand) -> "Real":
        return self.of(self.code.fsub(self.value, self._value_of(other)))

    def __rsub__(self, other: float) -> "Real":
        return self.of(self.code.fsub(self._value_of(other), self.value))

    def __mul__(self, other: Operand) -> "Real":
        return self.of(self.code.fmul(self.value, self._value_of(other)))

    def __truediv__(self, other: Operand) -> "Real":
        return self.of(self.code.fdiv(self.value, self._value_of(other)))

    def __rtruediv__(self, other: float) -> "Real":
        return self.of(self.code.fdiv(self._value_of(other), self.value))

    def __radd__(self, other: float) -> "Real":
        return self + other

    def __rmul__(self, other: float) -> "Real":
        return self * other

    def __neg__(self) -> "Real":
        return self.of(self.code.fneg(self.value))

    def __abs__(self) -> "Real":
        return self.of(self.code.intrinsic("fabs", self.value))

    def __lt__(self, other: Operand) -> Value:
        return self.code.fcmp_ordered("<", self.value, self._value_of(other))

    def __gt__(self, other: Operand) -> Value:
        return self.code.fcmp_ordered(">", self.value, self._value_of(other))

    def equals(self, other: Operand) -> Value:
        return self.code.fcmp_ordered("==", self.value, self._value_of(other))

    def is_nan(self) -> Value:
        return self.code.fcmp_unordered("uno", self.value, self.value)

    def is_negative(self) -> Value:
        """Returns whether the sign bit is set, as it is in -0."""
        return self.code.icmp_signed("<", self.word(), self.code.like(self.word(), 0))

    def unless(self, condition: Value, other: Operand) -> "Real":
        """Returns this, but `other` in the lanes where a condition holds."""
        return self.of(self.code.select(condition, self._value_of(other), self.value))

    def clamped(self, low: float, high: float) -> "Real":
        """Returns this within a range. NaN passes through."""
        return self.unless(self < low, low).unless(self > high, high)

    def with_sign_of(self, other: "Real") -> "Real":
        return self.of(self.code.intrinsic("copysign", self.value, other.value))

    def sqrt(self) -> "Real":
        return self.of(self.code.intrinsic("sqrt", self.value))

    def word(self) -> Value:
        """Returns its 64 bits."""
        return self.code.convert("bitcast", self.value, I64)

    def of_word(self, word: Value) -> "Real":
        return self.of(self.code.convert("bitcast", word, F64))

    def nearest(self) -> "Real":
        """Returns the nearest integer of a number below 2^51."""
        return self + _ROUNDER - _ROUNDER

    def low_bits(self) -> Value:
        """Returns a word that ends as the nearest integer does, for a number below 2^51."""
        return (self + _ROUNDER).word()

    def two_to_the(self) -> "Real":
        """Returns the power of two of an integer from -1022 to 1023."""
        biased = (self + (_ROUNDER + BIAS)).word()
        return self.of_word(self.code.shl(biased, self.code.like(biased, FRACTION_BITS)))

    def scaled(self, exponent: "Real") -> "Real":
        """Returns `self * 2^exponent`. It takes two steps, since the power alone may overflow or vanish."""
        half = (exponent * 0.5).nearest()
        return self * half.two_to_the() * (exponent - half).two_to_the()

    def series(self, coefficient: Callable[[int], float], limit: float) -> "Real":
        """Returns a power series, with as many terms as count for values up to `limit`."""
        least = abs(coefficient(0)) * 2.0**-self.bits
        count = next(power for power in itertools.count(1) if abs(coefficient(power)) * limit**power < least)
        total = self._value_of(coefficient(count - 1))
        for power in reversed(range(count - 1)):
            total = self.code.multiply_add(total, self.value, self._value_of(coefficient(power)))
        return self.of(total)


class Pair(NamedTuple):
    """A number with twice the precision, as the sum of two."""

    high: Real
    low: Real

    def times(self, other: "Pair") -> "Pair":
        product = exact_product(self.high, other.high)
        return exact_sum(product.high, product.low + (self.high * other.low + self.low * other.high))

    def plus(self, high: Operand, low: Operand = 0.0) -> "Pair":
        total = exact_sum(self.high, high)
        return exact_sum(total.high, total.low + (self.low + low))


def exact_sum(left: Real, right: Operand) -> Pair:
    """Returns a sum and its rounding error, by Knuth's method."""
    total = left + right
    right_part = total - left
    return Pair(total, (left - (total - right_part)) + (right - right_part))


def exact_product(left: Real, right: Real) -> Pair:
    """Returns a product and its rounding error, by Dekker's method, which needs no fused multiply-add."""

    def halves(value: Real) -> Pair:
        spread = value * _SPLITTER
        high = spread - (spread - value)
        return Pair(high, value - high)

    a, b = halves(left), halves(right)
    product = left * right
    return Pair(product, a.high * b.high - product + a.high * b.low + a.low * b.high + a.low * b.low)


def in_parts(number: Fraction, *bits: int) -> list[float]:
    """Returns floats that add up to a number: one with each count of leading bits, and then the rest."""
    parts = []
    for count in bits:
        unit = Fraction(2) ** (math.frexp(number)[1] - count)
        parts.append(float(number // unit * unit))
        number %= unit
    return [*parts, float(number)]


def each_lane(name: str, function: Callable[..., Real], *operands: Real) -> Real:
    """Applies a function that loops or takes much code to one lane at a time. A module gets one copy of it."""
    code = operands[0].code
    own = code.module.globals.get(name)
    if own is None:
        own = ir.Function(code.module, ir.FunctionType(F64, [F64] * len(operands)), name)
        own.linkage = "internal"
        own.attributes.add("nounwind")
        body = Instructions(own, code.target)
        body.ret(function(*(Real(body, argument, DOUBLE_BITS) for argument in own.args)).value)
    values = (operand.value for operand in operands)
    return operands[0].of(code.by_lane(lambda *lane: code.call(own, lane), *values))


class Decomposed(NamedTuple):
    """The magnitude of a finite number as `mantissa * 2^exponent`, in two integers."""

    mantissa: Value
    exponent: Value


def decomposed(x: Real) -> Decomposed:
    code, word = x.code, abs(x).word()
    shift = code.like(word, FRACTION_BITS)
    # A subnormal has the exponent of the least normal number, and no leading 1.
    above_least = code.sub(code.intrinsic("umax", code.lshr(word, shift), code.like(word, 1)), code.like(word, 1))
    mantissa = code.sub(word, code.shl(above_least, shift))
    return Decomposed(mantissa, code.add(above_least, code.like(word, 1 - BIAS - FRACTION_BITS)))
