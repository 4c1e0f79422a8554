"""Exponentials and logarithms, and the functions that are made of them."""

import decimal
import math
import struct
import sys
from collections.abc import Callable
from dataclasses import replace
from fractions import Fraction

from dispatchlens_hal.compiler.emit.instructions import F64, I32
from dispatchlens_hal.compiler.emit.library.reals import (
    DOUBLE_BITS,
    FRACTION_BITS,
    Operand,
    Pair,
    Real,
    exact_product,
    exact_sum,
    in_parts,
)
from dispatchlens_hal.compiler.emit.library.roundings import round_even

_LN2 = math.log(2)
# The first part has few enough bits that its product with an exponent is exact.
_LN2_HIGH, _LN2_LOW = in_parts(Fraction(decimal.Context(prec=50).ln(2)), 40)
_TWO_THIRDS = in_parts(Fraction(2, 3), 53)
_EXP_RANGE = (-746.0, 711.0)  # Beyond it, e^x and half of it are 0 or Inf.
_BITS_OF_SQRT_HALF = int.from_bytes(struct.pack("<d", math.sqrt(0.5)), "little")
_LARGEST_RATIO = (math.sqrt(2) - 1) / (math.sqrt(2) + 1)
_HUGE = 2.0**28  # From here on, 1 is nothing beside the square.
_BITS_LOST_IN_POWERS = 8  # The logarithm of an f32 result is below 2^7, and multiplies each error.
_ERF_SERIES_LIMIT = 0.5


def _exp_tail(r: Real) -> Real:
    """Returns e^r - 1 - r for |r| <= ln(2) / 2."""
    return r * r * r.series(lambda k: 1 / math.factorial(k + 2), _LN2 / 2)


def _reduced(x: Real, low: Operand = 0.0) -> tuple[Real, Real, Real]:
    """Returns n, r and a small rest, such that e^(x + low) = 2^n (1 + r + rest)."""
    n = (x * (1 / _LN2)).nearest()
    r = x - n * _LN2_HIGH
    correction = low - n * _LN2_LOW
    return n, r, correction + _exp_tail(r + correction)


def _exp(x: Real, low: Operand = 0.0, exponent: int = 0) -> Real:
    """Returns e^(x + low) * 2^exponent. Only the last sum rounds noticeably, so an exact power comes out exact."""
    n, r, rest = _reduced(x.clamped(*_EXP_RANGE), low)
    leading = 1 + r
    return (leading + ((1 - leading) + r + rest)).scaled(n + exponent)


def _exp_of_pair(x: Pair) -> Real:
    return _exp(x.high, x.low.unless(abs(x.high) > -_EXP_RANGE[0], 0))


def _exp2(x: Real) -> Real:
    x = x.clamped(-1076, 1025)
    n = x.nearest()
    r = (x - n) * _LN2
    return (1 + (r + _exp_tail(r))).scaled(n)


def _expm1(x: Real) -> Real:
    n, r, rest = _reduced(x.clamped(-40, 710))
    half_power = (n - 1).two_to_the()  # The whole power may overflow where the result does not.
    return (2 * (half_power * (r + rest) + (half_power - 0.5))).with_sign_of(x)


def _split(x: Real) -> tuple[Real, Real]:
    """Returns n and m, such that a positive x is 2^n * m, with m between 1/√2 and √2."""
    code = x.code
    is_subnormal = x < sys.float_info.min
    word = x.unless(is_subnormal, x * 2.0**FRACTION_BITS).word()
    shift = code.like(word, FRACTION_BITS)
    exponent = code.ashr(code.sub(word, code.like(word, _BITS_OF_SQRT_HALF)), shift)
    n = x.of(code.convert("sitofp", code.resize(exponent, I32), F64))
    return n.unless(is_subnormal, n - FRACTION_BITS), x.of_word(code.sub(word, code.shl(exponent, shift)))


def _logarithm(combine: Callable[[Real, Real], Real]) -> Callable[[Real], Real]:
    """Returns a logarithm, given how it follows from n and ln m. That is 2 atanh((m - 1) / (m + 1))."""

    def logarithm(x: Real) -> Real:
        n, m = _split(x)
        ratio = (m - 1) / (m + 1)
        result = combine(n, ratio * (ratio * ratio).series(lambda k: 2 / (2 * k + 1), _LARGEST_RATIO**2))
        result = result.unless(x.code.not_(x < math.inf), x)
        return result.unless(x < 0, math.nan).unless(x.equals(0), -math.inf)

    return logarithm


_log = _logarithm(lambda n, log_m: n * _LN2_HIGH + (n * _LN2_LOW + log_m))


def _precise_log(x: Real) -> Pair:
    """Returns the logarithm of a positive, finite number to some 65 bits."""
    n, m = _split(x)
    above, below = m - 1, exact_sum(m, 1.0)
    quotient = above / below.high
    back = exact_product(quotient, below.high)
    ratio = Pair(quotient, (above - back.high - back.low - quotient * below.low) / below.high)
    square = ratio.times(ratio)
    tail = square.high * square.high.series(lambda k: 2 / (2 * k + 5), _LARGEST_RATIO**2)
    thirds = exact_sum(tail, _TWO_THIRDS[0]).plus(_TWO_THIRDS[1])
    return thirds.times(square).plus(2.0).times(ratio).plus(n * _LN2_HIGH, n * _LN2_LOW)


def _log1p(x: Real) -> Real:
    """Returns ln(u) x / (u - 1) for the rounded u = 1 + x. The ratio makes up for that rounding."""
    u = 1 + x
    return (_log(u) * (x / (u - 1))).unless(x.code.or_(u.equals(1), u.equals(math.inf)), x)


def _power(x: Real, y: Real) -> Real:
    code, base = x.code, abs(x)
    exponent = y.clamped(-(2.0**70), 2.0**70)  # That takes any base but 1 to 0 or Inf.
    if x.bits == DOUBLE_BITS:
        result = _exp_of_pair(_precise_log(base).times(Pair(exponent, x.constant(0))))
    else:
        result = _exp(_log(replace(base, bits=x.bits + _BITS_LOST_IN_POWERS)) * exponent)
    limit = x.constant(math.inf).unless(code.xor(base > 1, y > 0), 0)
    result = result.unless(code.or_(base.equals(0), base.equals(math.inf)), limit)

    is_whole, is_even = (round_even(value).equals(value) for value in (y, y * 0.5))
    result = result.unless(code.and_(is_whole, code.not_(is_even)), result.with_sign_of(x))
    has_no_root = code.and_(code.and_(x < 0, x > -math.inf), code.not_(is_whole))
    result = result.unless(code.or_(has_no_root, code.or_(x.is_nan(), y.is_nan())), math.nan)
    return result.unless(code.or_(x.equals(1), y.equals(0)), 1)


def _cbrt(x: Real) -> Real:
    size = abs(x)
    guess = _exp(_log(size) * (1 / 3))
    root = guess - (guess - size / (guess * guess)) * (1 / 3)  # A step of Newton's method.
    return root.with_sign_of(x).unless(x.code.or_(size.equals(0), size.equals(math.inf)), x)


def _hypot(x: Real, y: Real) -> Real:
    """Scales by a power of two, which is exact, where the squares would overflow or vanish."""
    code, total = x.code, abs(x) + abs(y)
    scale = x.constant(1).unless(total > 2.0**500, 2.0**-600).unless(total < 2.0**-400, 2.0**600)
    a, b = x * scale, y * scale
    return ((a * a + b * b).sqrt() / scale).unless(code.or_(abs(x).equals(math.inf), abs(y).equals(math.inf)), math.inf)


def _sinh(x: Real) -> Real:
    grown = _expm1(abs(x))
    return (0.5 * (grown + grown / (grown + 1))).unless(abs(x) > 40, _exp(abs(x), exponent=-1)).with_sign_of(x)


def _cosh(x: Real) -> Real:
    half = _exp(abs(x), exponent=-1)
    return half + 0.25 / half


def _tanh(x: Real) -> Real:
    grown = _expm1(2 * abs(x).clamped(0, 20))
    return (grown / (grown + 2)).with_sign_of(x)


def _log1p_unless_huge(argument: Real, x: Real) -> Real:
    """Returns ln(1 + argument), or ln 2x where x is huge and the argument may have overflowed."""
    result = _log1p(argument.unless(x > _HUGE, x - 1))
    return result.unless(x > _HUGE, result + _LN2)


def _asinh(x: Real) -> Real:
    square = x * x
    return _log1p_unless_huge(abs(x) + square / (1 + (1 + square).sqrt()), abs(x)).with_sign_of(x)


def _acosh(x: Real) -> Real:
    above = x - 1
    return _log1p_unless_huge(above + (above * (above + 2)).sqrt(), x).unless(x < 1, math.nan)


def _atanh(x: Real) -> Real:
    return (0.5 * _log1p(2 * abs(x) / (1 - abs(x)))).with_sign_of(x)


def _erf_near_zero(x: Real) -> Real:
    def coefficient(k: int) -> float:
        return 2 / math.sqrt(math.pi) * math.pow(-1, k) / (math.factorial(k) * (2 * k + 1))

    return x * (x * x).series(coefficient, _ERF_SERIES_LIMIT**2)


def _erfc_of_size(x: Real) -> Real:
    """Returns erfc |x| by the trapezoidal rule for its integral, whose error is e^(-π²/h²) for a step of h."""
    reach = math.sqrt(x.bits * _LN2)
    step = math.floor(16 * math.pi / reach) / 16  # Its multiples and their squares are exact.
    x = abs(x).clamped(0, 28)
    square = exact_product(x, x)
    nodes = [(k * step) ** 2 for k in range(math.ceil(reach / step), 0, -1)]
    total = sum((math.exp(-node) / (square.high + node) for node in nodes), start=x.constant(0)) + 0.5 / square.high
    pole = (2 / (1 - _exp(x * (2 * math.pi / step)))).unless(x > math.pi / step, 0)
    return x * total * (2 * step / math.pi) * _exp(-square.high, -square.low) + pole


def _erf(x: Real) -> Real:
    return (1 - _erfc_of_size(x)).with_sign_of(x).unless(abs(x) < _ERF_SERIES_LIMIT, _erf_near_zero(x))


def _erfc(x: Real) -> Real:
    tail = _erfc_of_size(x)
    return tail.unless(x < 0, 2 - tail).unless(abs(x) < _ERF_SERIES_LIMIT, 1 - _erf_near_zero(x))


FUNCTIONS: dict[str, Callable[..., Real]] = {
    "exp": _exp,
    "exp2": _exp2,
    "expm1": _expm1,
    "log": _log,
    "log2": _logarithm(lambda n, log_m: n + log_m * (1 / _LN2)),
    "log10": _logarithm(lambda n, log_m: n * math.log10(2) + log_m * math.log10(math.e)),
    "log1p": _log1p,
    "powf": _power,
    "cbrt": _cbrt,
    "hypot": _hypot,
    "sinh": _sinh,
    "cosh": _cosh,
    "tanh": _tanh,
    "asinh": _asinh,
    "acosh": _acosh,
    "atanh": _atanh,
    "erf": _erf,
    "erfc": _erfc,
}
