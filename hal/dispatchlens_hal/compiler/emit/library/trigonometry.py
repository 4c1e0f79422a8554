"""The circular functions and their inverses."""

import functools
import itertools
import math
from collections.abc import Callable
from fractions import Fraction
from typing import NamedTuple

from llvmlite import ir

from dispatchlens_hal.compiler.emit.instructions import F64, I64, Literal, Value
from dispatchlens_hal.compiler.emit.library.reals import DOUBLE_BITS, Real, decomposed, each_lane, in_parts

_LARGEST_ANGLE = 2.0**20  # Up to here, a count of quarter turns times a part of π/2 is exact.
_PART_BITS = 33
_WINDOW_BITS = 192
_POINT = _WINDOW_BITS - 2  # The two bits before the point count the quarter turns.
_TABLE_BITS = 1216  # Of 2/π. The largest f64 needs a window that starts 971 bits in.
_TAN_EIGHTH = math.tan(math.pi / 8)


@functools.cache
def _pi() -> Fraction:
    """Returns π to more bits than the table has, by Machin's formula."""
    one = 1 << (_TABLE_BITS + 64)

    def arccot(n: int) -> int:
        terms = itertools.takewhile(bool, (one // ((2 * k + 1) * n ** (2 * k + 1)) for k in itertools.count()))
        return sum(-term if k % 2 else term for k, term in enumerate(terms))

    return Fraction(16 * arccot(5) - 4 * arccot(239), one)


class _Angle(NamedTuple):
    """An angle as `quarters * π/2 + rest`, with a rest of at most π/4."""

    quarters: Value
    """A word of which the last two bits count."""
    rest: Real

    def sine(self, further_quarters: int = 0) -> Real:
        code, rest = self.rest.code, self.rest
        square, limit = rest * rest, (math.pi / 4) ** 2
        sine = rest * square.series(lambda k: math.pow(-1, k) / math.factorial(2 * k + 1), limit)
        cosine = square.series(lambda k: math.pow(-1, k) / math.factorial(2 * k), limit)
        quarters = code.add(self.quarters, code.like(self.quarters, further_quarters))
        is_odd, is_second_half = (
            code.icmp_signed("<", code.shl(quarters, code.like(quarters, 63 - bit)), code.like(quarters, 0))
            for bit in (0, 1)
        )
        result = sine.unless(is_odd, cosine)
        return result.unless(is_second_half, -result)


def _small_angle(x: Real) -> _Angle:
    """Subtracts π/2 in parts, as Cody and Waite do."""
    turns = x * (2 / math.pi)
    count = turns.nearest()
    rest = x
    for part in in_parts(_pi() / 2, *[_PART_BITS] * (3 if x.bits == DOUBLE_BITS else 1)):
        rest = rest - count * part
    return _Angle(turns.low_bits(), rest)


def _huge_angle(x: Real) -> _Angle:
    """Multiplies one finite number by 2/π in integers, as Payne and Hanek do.

    The bits of 2/π before the window add only whole turns, and those after it add too little to matter.
    """
    code = x.code
    table, window = ir.IntType(_TABLE_BITS), ir.IntType(_WINDOW_BITS)
    mantissa, exponent = decomposed(x)
    # A lane that is small gets any window, and its result is not used.
    distance = code.intrinsic("umin", code.sub(I64(_TABLE_BITS - _POINT), exponent), I64(_TABLE_BITS - 1))
    digits = Literal(table, str(int(2 ** (_TABLE_BITS + 1) / _pi())))
    turns = code.mul(code.zext(mantissa, window), code.trunc(code.lshr(digits, code.zext(distance, table)), window))
    turns = code.select(x.is_negative(), code.neg(turns), turns)

    def word_from(number: Value, bit: int) -> Value:
        return code.trunc(code.lshr(number, window(bit)), I64)

    high = x.of(code.sitofp(word_from(turns, _POINT - 64), F64))
    low = x.of(code.uitofp(word_from(turns, _POINT - 128), F64))
    quarters = word_from(code.add(turns, window(1 << (_POINT - 1))), _POINT)
    return _Angle(quarters, (high + low * 2.0**-64) * (math.pi / 2 * 2.0**-64))


def _circular(name: str, function: Callable[[_Angle], Real]) -> Callable[[Real], Real]:
    """Returns a function of an angle of any size. Only a vector with a huge one takes the slow way."""

    def of_any_angle(x: Real) -> Real:
        code = x.code
        usual = function(_small_angle(x))
        is_huge = code.and_(abs(x) > _LARGEST_ANGLE, abs(x) < math.inf)
        before = code.block
        with code.if_then(code.any_lane(is_huge), likely=False):
            mixed = usual.unless(is_huge, each_lane(f"huge_{name}", lambda lane: function(_huge_angle(lane)), x))
            after = code.block
        result = code.phi(x.value.type)
        result.add_incoming(usual.value, before)
        result.add_incoming(mixed.value, after)
        return x.of(result)

    return of_any_angle


def _atan2(y: Real, x: Real) -> Real:
    code = x.code
    is_steep = abs(y) > abs(x)
    small, large = abs(y).unless(is_steep, abs(x)), abs(x).unless(is_steep, abs(y))
    ratio = (small / large).unless(small.equals(large), 1).unless(code.and_(y.equals(0), x.equals(0)), 0)
    is_wide = ratio > _TAN_EIGHTH
    ratio = ratio.unless(is_wide, (ratio - 1) / (ratio + 1))  # atan(t) = π/4 + atan((t - 1) / (t + 1))
    angle = ratio * (ratio * ratio).series(lambda k: math.pow(-1, k) / (2 * k + 1), _TAN_EIGHTH**2)
    angle = angle.unless(is_wide, math.pi / 4 + angle)
    angle = angle.unless(is_steep, math.pi / 2 - angle)
    return angle.unless(x.is_negative(), math.pi - angle).with_sign_of(y)


def _other_leg(x: Real) -> Real:
    return ((1 - x) * (1 + x)).sqrt()


FUNCTIONS: dict[str, Callable[..., Real]] = {
    "sin": _circular("sin", _Angle.sine),
    "cos": _circular("cos", lambda angle: angle.sine(1)),
    "tan": _circular("tan", lambda angle: angle.sine() / angle.sine(1)),
    "atan2": _atan2,
    "atan": lambda x: _atan2(x, x.constant(1)),
    "asin": lambda x: _atan2(x, _other_leg(x)),
    "acos": lambda x: _atan2(_other_leg(x), x),
}
