"""f32 math functions that vectorize. The coefficients are minimax fits on the stated ranges."""

import functools
import math
from collections.abc import Callable, Sequence

from dispatchlens_hal.compiler.emit.instructions import F32, I32, Instructions, Value
from dispatchlens_hal.compiler.emit.lockstep import in_step

_FRACTION_BITS = 23
_LONG_POLYNOMIAL = 6  # Coefficients.
_LN2_HIGH = 0.693359375  # Few enough bits that its product with an exponent is exact.
_LN2_LOW = math.log(2) - _LN2_HIGH
_BITS_OF_SQRT_HALF = 0x3F3504F3

# e^r for |r| <= ln(2) / 2. Multiply-adds that round twice need one more term for the same error.
_UNFUSED_EXP = (1.0, 1.0, 0.499999996, 0.166665772, 0.0416668537, 0.00836316206, 0.00139012835)
_EXP = (1.0, 0.999999464, 0.499991447, 0.166681737, 0.0418985374, 0.00826264173)
_EXP_RANGE = (-87.5, 89.0)  # Beyond it, the result is 0 or Inf.
_VANISHING_EXPONENT = -88.0  # Its power of two has the bits of 0.
# Adding this rounds a float to an integer n, and leaves the exponent of 2^n in its low bits.
_EXP_ROUNDING = 1.5 * 2**_FRACTION_BITS + 127
# f coth(f ln(2) / 2) for |f| <= 1 / 2, as a polynomial p in f^2. Then 2^f is (p + f) / (p - f).
_EXP2_EVEN_PART = (2.88539010, 0.115523953, -0.000920453379)
_LOGISTIC_RANGE = (-88.7, 20.0)  # Beyond it, the result is 0 or 1.
# (ln(1 + f) - f) / f^2 for 1 + f between 1/√2 and √2
_LOG_TAIL = (
    *(-0.499999911, 0.333339453, -0.250017762, 0.199622393),
    *(-0.165703118, 0.149163514, -0.143077418, 0.0873884037),
)

# tanh(x) / x as a ratio of polynomials in x^2
_TANH_NUMERATOR = (1.0, 0.133810191, 0.00349558034, 2.06089533e-05, 1.33544813e-08)
_TANH_DENOMINATOR = (1.0, 0.467143347, 0.0258769526, 0.000328562205, 7.77648486e-07)
_TANH_LIMIT = 9.0  # From here on, the function rounds to 1.

# A root of erfc is far smoother than erf, so a short polynomial fits it, and no division is needed.
# (1 - erfc(x)^(1/8)) / x for 0 <= x <= 4
_ERF_ROOT = (
    *(0.141047388, 0.069630757, 0.00208537374, -0.00657691434),
    *(-0.000205432298, 0.00052714569, -9.40360915e-05, 5.50739514e-06),
)
_ERF_LIMIT = 4.0
# erfc(x / √2)^(1/4) for 0 <= x <= 5.6, fitted for the absolute error of its fourth power
_GELU_ROOT = (
    *(1.0, -0.199470028, -0.0596983917, 0.00553673226, 0.00450462289),
    *(-3.56546079e-05, -0.000367870671, 6.98906151e-05, -4.07452217e-06),
)
_GELU_LIMIT = 5.6


def _polynomial(code: Instructions, x: Value, coefficients: Sequence[float]) -> Value:
    """Evaluates a polynomial whose constant term is listed first, by Horner's rule."""
    result = code.like(x, coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        result = code.multiply_add(result, x, code.like(x, coefficient))
        if len(coefficients) >= _LONG_POLYNOMIAL:
            result = in_step(code, result)
    return result


def _at_least(code: Instructions, x: Value, low: float) -> Value:
    """Limits a value from below, and lets NaN pass through."""
    return code.select(code.fcmp_ordered(">", code.like(x, low), x), code.like(x, low), x)


def _at_most(code: Instructions, x: Value, high: float) -> Value:
    """Limits a value from above, and lets NaN pass through."""
    return code.select(code.fcmp_ordered("<", code.like(x, high), x), code.like(x, high), x)


def _clamped(code: Instructions, x: Value, low: float, high: float) -> Value:
    return _at_most(code, _at_least(code, x, low), high)


def _power_of_two(code: Instructions, shifted: Value) -> Value:
    """Returns the float whose exponent is in the low bits of another."""
    exponent = code.convert("bitcast", shifted, I32)
    return code.convert("bitcast", code.shl(exponent, code.like(exponent, _FRACTION_BITS)), F32)


def _exp_in_range(code: Instructions, x: Value, halvings: int) -> Value:
    """Returns e^x as 2^(n - halvings) * 2^halvings e^r."""
    rounding = code.like(x, _EXP_ROUNDING - halvings)
    shifted = code.multiply_add(x, code.like(x, math.log2(math.e)), rounding)
    n = code.fsub(shifted, rounding)
    r = code.multiply_add(n, code.like(x, -_LN2_HIGH), x)
    r = code.multiply_add(n, code.like(x, -_LN2_LOW), r)
    coefficients = _UNFUSED_EXP if code.target.is_x86 and not code.target.has("fma") else _EXP
    scaled_exp_r = _polynomial(code, r, [2**halvings * coefficient for coefficient in coefficients])
    return code.fmul(scaled_exp_r, _power_of_two(code, shifted))


def _exp(code: Instructions, x: Value) -> Value:
    """Returns e^x. Halving the power of two lets the ends of the range come out as 0 and Inf."""
    return _exp_in_range(code, _clamped(code, x, *_EXP_RANGE), halvings=1)


def _exp_of_nonpositive(code: Instructions, x: Value) -> Value:
    """Returns e^x for an x that is at most 0, or NaN. One that is far below gives 0, with no subnormal on the way."""
    return _exp_in_range(code, _at_least(code, x, _VANISHING_EXPONENT), halvings=0)


def _logistic(code: Instructions, x: Value) -> Value:
    """Returns 1 / (1 + e^-x). With e^-x as 2^n times a ratio, one division serves for both."""
    x = _clamped(code, x, *_LOGISTIC_RANGE)
    rounding, slope = code.like(x, _EXP_ROUNDING), code.like(x, -math.log2(math.e))
    shifted = code.multiply_add(x, slope, rounding)
    f = code.multiply_add(x, slope, code.fsub(rounding, shifted))

    power = _power_of_two(code, shifted)
    even_part = _polynomial(code, code.fmul(f, f), _EXP2_EVEN_PART)
    denominator = code.fsub(even_part, f)
    return code.fdiv(denominator, code.multiply_add(power, code.fadd(even_part, f), denominator))


def _tanh(code: Instructions, x: Value) -> Value:
    """Returns `x * ratio(x^2)`. Past the limit the ratio stays as it is there, so the product passes 1 and is cut."""
    square = _at_most(code, code.fmul(x, x), _TANH_LIMIT**2)
    ratio = code.fdiv(_polynomial(code, square, _TANH_NUMERATOR), _polynomial(code, square, _TANH_DENOMINATOR))
    return _clamped(code, code.fmul(x, ratio), -1, 1)


def _erf(code: Instructions, x: Value) -> Value:
    """Returns 1 - (1 - d)^8. Each squaring takes d to d (2 - d), which keeps the digits of a small d.

    Until the last, d is scaled up by a power of two, as it would vanish for the least x.
    """
    size = _at_most(code, code.intrinsic("fabs", x), _ERF_LIMIT)
    scale = 8
    d = code.fmul(size, _polynomial(code, size, [scale * coefficient for coefficient in _ERF_ROOT]))
    for _ in range(2):
        d = code.fmul(d, code.fsub(code.like(x, 2 * scale), d))
        scale *= scale
    return code.intrinsic("copysign", code.fmul(d, _polynomial(code, d, (2 / scale, -1 / scale**2))), x)


def _gelu(factor: float, code: Instructions, x: Value) -> Value:
    """Returns `factor * x * (1 + erf(x / √2))`, as `y + |y| erf(|x| / √2)` for `y = factor * x`."""
    y = code.fmul(x, code.like(x, factor))
    size = code.intrinsic("fabs", y)
    coefficients = [coefficient / factor**power for power, coefficient in enumerate(_GELU_ROOT)]
    root = _polynomial(code, _at_most(code, size, _GELU_LIMIT * factor), coefficients)
    square = code.fmul(root, root)
    erf = code.multiply_add(code.fneg(square), square, code.like(x, 1))
    # The two terms cancel for a very negative x. Negating their sum gives that zero the sign of x.
    return code.fneg(code.multiply_add(code.fneg(size), erf, code.fneg(y)))


def _log(code: Instructions, x: Value) -> Value:
    """Returns ln(2^n * m) as n ln 2 + ln m, with m between 1/√2 and √2."""
    bits = code.convert("bitcast", x, I32)
    fraction_bits = code.like(bits, _FRACTION_BITS)
    exponent = code.ashr(code.sub(bits, code.like(bits, _BITS_OF_SQRT_HALF)), fraction_bits)
    m = code.convert("bitcast", code.sub(bits, code.shl(exponent, fraction_bits)), F32)

    f = code.fsub(m, code.like(x, 1))
    log_m = code.multiply_add(code.fmul(f, f), _polynomial(code, f, _LOG_TAIL), f)

    # What is added last also brings the special values.
    zero = code.like(x, 0)
    n = code.select(code.fcmp_ordered("<", x, code.like(x, math.inf)), code.convert("sitofp", exponent, F32), x)
    n = code.select(code.fcmp_ordered("==", x, zero), code.like(x, -math.inf), n)
    is_negative = code.convert("sext", code.fcmp_ordered("<", x, zero), I32)  # As a float, that is NaN.
    n = code.convert("bitcast", code.or_(code.convert("bitcast", n, I32), is_negative), F32)
    return code.multiply_add(n, code.like(x, math.log(2)), log_m)


FUNCTIONS: dict[str, Callable[[Instructions, Value], Value]] = {
    "exp": _exp,
    "tanh": _tanh,
    "erf": _erf,
    "log": _log,
    "exp_of_nonpositive": _exp_of_nonpositive,
    "logistic": _logistic,
    "gelu": functools.partial(_gelu, 0.5),
    "doubled_gelu": functools.partial(_gelu, 1.0),
}
