"""The remainder, and the ops for which the oldest x86-64 has no instruction."""

import math
from collections.abc import Callable

from dispatchlens_hal.compiler.emit.instructions import F64, I64
from dispatchlens_hal.compiler.emit.library.reals import FRACTION_BITS, Real, decomposed, each_lane, exact_product

_ALL_WHOLE = 2.0**FRACTION_BITS  # From here on, every f64 is an integer.
_SPARE_BITS = 64 - (FRACTION_BITS + 1)


def round_even(x: Real) -> Real:
    return x.unless(abs(x) < _ALL_WHOLE, (abs(x) + _ALL_WHOLE - _ALL_WHOLE).with_sign_of(x))


def _floor(x: Real) -> Real:
    nearest = round_even(x)
    return nearest.unless(nearest > x, nearest - 1)


def _round(x: Real) -> Real:
    below = _floor(abs(x))
    return (below + 1).unless(abs(x) - below < 0.5, below).with_sign_of(x)


def _fused_multiply_add(left: Real, right: Real, addend: Real) -> Real:
    """Rounds only the exact result, but for a second rounding in the rare case of a near tie."""
    result, plain = exact_product(left, right).plus(addend).high, left * right + addend
    is_out_of_range = left.code.or_(result.is_nan(), left.code.and_(result.equals(0), plain.equals(0)))
    return result.unless(is_out_of_range, plain)


def _remainder_of_sizes(x: Real, y: Real) -> Real:
    """Returns |x| mod |y| for one lane, by long division of the mantissas. It holds if 0 < |y| <= |x| < Inf."""
    code = x.code
    dividend, divisor = decomposed(x), decomposed(y)
    modulus = code.intrinsic("umax", divisor.mantissa, I64(1))
    distance = code.sub(dividend.exponent, divisor.exponent)
    rest = code.slot(I64)
    code.store(code.urem(dividend.mantissa, modulus), rest)
    with code.counting(I64(0), distance, _SPARE_BITS) as done:
        shift = code.intrinsic("umin", code.sub(distance, done), I64(_SPARE_BITS))
        code.store(code.urem(code.shl(code.load(rest, typ=I64), shift), modulus), rest)
    return x.of(code.sitofp(code.load(rest, typ=I64), F64)).scaled(x.of(code.sitofp(divisor.exponent, F64)))


def _remainder(x: Real, y: Real) -> Real:
    code = x.code
    result = each_lane("remainder_of_sizes", _remainder_of_sizes, x, y).with_sign_of(x).unless(abs(x) < abs(y), x)
    return result.unless(code.not_(code.and_(abs(x) < math.inf, abs(y) > 0)), math.nan)


FUNCTIONS: dict[str, Callable[..., Real]] = {
    "roundeven": round_even,
    "floor": _floor,
    "ceil": lambda x: -_floor(-x),
    "trunc": lambda x: _floor(abs(x)).with_sign_of(x),
    "round": _round,
    "fma": _fused_multiply_add,
    "remf": _remainder,
}
