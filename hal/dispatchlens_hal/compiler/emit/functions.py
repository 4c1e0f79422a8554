"""f32 math functions that vectorize. The coefficients are minimax fits of the relative error on the stated ranges."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from dispatchlens_hal.compiler.emit.instructions import F32, I32, Instructions, Value

_FRACTION_BITS = 23
_LN2_HIGH = 0.693359375  # Few enough bits that its product with an exponent is exact.
_LN2_LOW = math.log(2) - _LN2_HIGH
_BITS_OF_SQRT_HALF = 0x3F3504F3

# (e^r - 1 - r) / r^2 for |r| <= ln(2) / 2
_EXP_TAIL = (0.499999996, 0.166665772, 0.0416668537, 0.00836316206, 0.00139012835)
_EXP_RANGE = (-87.5, 89.0)  # Beyond it, the result is 0 or Inf.
# Adding this rounds a float to an integer n, and leaves the exponent of 2^(n - 1) in its low bits.
_EXP_ROUNDING = 1.5 * 2**_FRACTION_BITS + 126
# f coth(f ln(2) / 2) for |f| <= 1 / 2, as a polynomial p in f^2. Then 2^f is (p + f) / (p - f).
_EXP2_EVEN_PART = (2.88539010, 0.115523953, -0.000920453379)
_LOGISTIC_RANGE = (-88.7, 20.0)  # Beyond it, the result is 0 or 1.
# 2 atanh(x) / x, as a polynomial in x^2
_ATANH_SERIES = tuple(2 / odd for odd in (1, 3, 5, 7, 9))


class _SaturatingFit(NamedTuple):
    """`f(x) / x` as a ratio of polynomials in x^2, for an odd function that tends to 1."""

    limit: float  # From here on, f(x) rounds to 1.
    numerator: Sequence[float]
    denominator: Sequence[float]


_TANH = _SaturatingFit(
    limit=9.0,
    numerator=(1.0, 0.133810191, 0.00349558034, 2.06089533e-05, 1.33544813e-08),
    denominator=(1.0, 0.467143347, 0.0258769526, 0.000328562205, 7.77648486e-07),
)
_ERF = _SaturatingFit(
    limit=3.92,
    numerator=(1.12837915, 0.190407843, 0.0527488611, 0.00376566512, 0.00028488196, 2.05005189e-06),
    denominator=(1.0, 0.502077298, 0.114109641, 0.0149693129, 0.00116254383, 3.80913092e-05),
)


def _polynomial(code: Instructions, x: Value, coefficients: Sequence[float]) -> Value:
    """Evaluates a polynomial whose constant term is listed first, by Horner's rule."""
    result = code.like(x, coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        result = code.multiply_add(result, x, code.like(x, coefficient))
    return result


def _clamped(code: Instructions, x: Value, low: float, high: float) -> Value:
    """Limits a value to a range, and lets NaN pass through."""
    x = code.select(code.fcmp_ordered(">", code.like(x, low), x), code.like(x, low), x)
    return code.select(code.fcmp_ordered("<", code.like(x, high), x), code.like(x, high), x)


def _exp(code: Instructions, x: Value) -> Value:
    """Returns e^x as 2^(n - 1) * 2e^r. Halving the power lets the ends of the range come out as 0 and Inf."""
    x = _clamped(code, x, *_EXP_RANGE)
    rounding = code.like(x, _EXP_ROUNDING)
    shifted = code.multiply_add(x, code.like(x, math.log2(math.e)), rounding)
    n = code.fsub(shifted, rounding)
    r = code.multiply_add(n, code.like(x, -_LN2_HIGH), x)
    r = code.multiply_add(n, code.like(x, -_LN2_LOW), r)

    exponent = code.convert("bitcast", shifted, I32)
    power = code.convert("bitcast", code.shl(exponent, code.like(exponent, _FRACTION_BITS)), F32)
    twice_exp_r = _polynomial(code, r, [2 * coefficient for coefficient in (1.0, 1.0, *_EXP_TAIL)])
    return code.fmul(twice_exp_r, power)


def _logistic(code: Instructions, x: Value) -> Value:
    """Returns 1 / (1 + e^-x). With e^-x as 2^n times a ratio, one division serves for both."""
    x = _clamped(code, x, *_LOGISTIC_RANGE)
    rounding, slope = code.like(x, _EXP_ROUNDING + 1), code.like(x, -math.log2(math.e))
    shifted = code.multiply_add(x, slope, rounding)
    f = code.multiply_add(x, slope, code.fsub(rounding, shifted))

    exponent = code.convert("bitcast", shifted, I32)
    power = code.convert("bitcast", code.shl(exponent, code.like(exponent, _FRACTION_BITS)), F32)
    even_part = _polynomial(code, code.fmul(f, f), _EXP2_EVEN_PART)
    denominator = code.fsub(even_part, f)
    return code.fdiv(denominator, code.multiply_add(power, code.fadd(even_part, f), denominator))


def _saturating(fit: _SaturatingFit, code: Instructions, x: Value) -> Value:
    """Returns `x * ratio(x^2)`. Past the limit the ratio stays as it is there, so the product passes 1 and is cut."""
    square = code.fmul(x, x)
    limit = code.like(x, fit.limit * fit.limit)
    square = code.select(code.fcmp_ordered("<", square, limit), square, limit)
    ratio = code.fdiv(_polynomial(code, square, fit.numerator), _polynomial(code, square, fit.denominator))
    return _clamped(code, code.fmul(x, ratio), -1, 1)


def _log(code: Instructions, x: Value) -> Value:
    """Returns ln(2^n * m) as n ln 2 + 2 atanh((m - 1) / (m + 1)), with m between 1/√2 and √2."""
    bits = code.convert("bitcast", x, I32)
    fraction_bits = code.like(bits, _FRACTION_BITS)
    exponent = code.ashr(code.sub(bits, code.like(bits, _BITS_OF_SQRT_HALF)), fraction_bits)
    m = code.convert("bitcast", code.sub(bits, code.shl(exponent, fraction_bits)), F32)

    one = code.like(x, 1)
    ratio = code.fdiv(code.fsub(m, one), code.fadd(m, one))
    log_m = code.fmul(ratio, _polynomial(code, code.fmul(ratio, ratio), _ATANH_SERIES))
    n = code.convert("sitofp", exponent, F32)
    result = code.multiply_add(n, code.like(x, _LN2_LOW), log_m)
    result = code.multiply_add(n, code.like(x, _LN2_HIGH), result)

    zero = code.like(x, 0)
    result = code.select(code.fcmp_unordered("==", x, code.like(x, math.inf)), x, result)
    result = code.select(code.fcmp_ordered("<", x, zero), code.like(x, math.nan), result)
    return code.select(code.fcmp_ordered("==", x, zero), code.like(x, -math.inf), result)


FUNCTIONS: dict[str, Callable[[Instructions, Value], Value]] = {
    "exp": _exp,
    "tanh": functools.partial(_saturating, _TANH),
    "erf": functools.partial(_saturating, _ERF),
    "log": _log,
    "logistic": _logistic,
}
