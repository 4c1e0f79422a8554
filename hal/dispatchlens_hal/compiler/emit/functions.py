"""f32 math functions that vectorize. The coefficients are minimax fits of the relative error on the stated ranges."""

import math
from collections.abc import Callable, Sequence

from dispatchlens_hal.compiler.emit.instructions import F32, I32, Instructions, Value

# (e^r - 1 - r) / r^2 for |r| <= ln(2) / 2
_EXP = (0.499999996, 0.166665772, 0.0416668537, 0.00836316206, 0.00139012835)
# f(x) / x as a ratio of polynomials in x^2, up to the point where f(x) rounds to 1.
_TANH = (
    9.0,
    (1.0, 0.133810191, 0.00349558034, 2.06089533e-05, 1.33544813e-08),
    (1.0, 0.467143347, 0.0258769526, 0.000328562205, 7.77648486e-07),
)
_ERF = (
    3.92,
    (1.12837915, 0.190407843, 0.0527488611, 0.00376566512, 0.00028488196, 2.05005189e-06),
    (1.0, 0.502077298, 0.114109641, 0.0149693129, 0.00116254383, 3.80913092e-05),
)
_LN2_HIGH = 0.693359375  # Few enough bits that its product with an exponent is exact.
_LN2_LOW = math.log(2) - _LN2_HIGH


def _polynomial(code: Instructions, x: Value, coefficients: Sequence[float]) -> Value:
    result = code.like(x, coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        result = code.multiply_add(result, x, code.like(x, coefficient))
    return result


def _clamped(code: Instructions, x: Value, low: float, high: float) -> Value:
    """NaN passes through."""
    x = code.select(code.fcmp_ordered(">", code.like(x, low), x), code.like(x, low), x)
    return code.select(code.fcmp_ordered("<", code.like(x, high), x), code.like(x, high), x)


def exp(code: Instructions, x: Value) -> Value:
    """e^x = 2^(n - 1) * 2e^r. Halving the power lets the ends of the range come out as 0 and Inf."""
    x, bias = _clamped(code, x, -87.5, 89.0), 1.5 * 2**23 + 126
    shifted = code.multiply_add(x, code.like(x, math.log2(math.e)), code.like(x, bias))
    whole = code.fsub(shifted, code.like(x, bias))
    rest = code.multiply_add(whole, code.like(x, -_LN2_LOW), code.multiply_add(whole, code.like(x, -_LN2_HIGH), x))
    bits = code.convert("bitcast", shifted, I32)
    power = code.convert("bitcast", code.shl(bits, code.like(bits, 23)), F32)
    return code.fmul(_polynomial(code, rest, [2.0, 2.0, *(2 * each for each in _EXP)]), power)


def _saturating(limit: float, above: Sequence[float], below: Sequence[float]) -> Callable[[Instructions, Value], Value]:
    def function(code: Instructions, x: Value) -> Value:
        square = code.fmul(x, x)
        ratio = code.fdiv(code.fmul(x, _polynomial(code, square, above)), _polynomial(code, square, below))
        is_far = code.fcmp_ordered(">=", square, code.like(x, limit * limit))
        return _clamped(code, code.select(is_far, x, ratio), -1, 1)

    return function


def log(code: Instructions, x: Value) -> Value:
    """ln(2^n * m) = n ln 2 + 2 atanh((m - 1) / (m + 1)), with m between 1/√2 and √2."""
    bits, one = code.convert("bitcast", x, I32), code.like(x, 1)
    power = code.ashr(code.sub(bits, code.like(bits, 0x3F3504F3)), code.like(bits, 23))
    fraction = code.convert("bitcast", code.sub(bits, code.shl(power, code.like(bits, 23))), F32)
    ratio = code.fdiv(code.fsub(fraction, one), code.fadd(fraction, one))
    series = code.fmul(ratio, _polynomial(code, code.fmul(ratio, ratio), [2 / odd for odd in (1, 3, 5, 7, 9)]))
    whole = code.convert("sitofp", power, F32)
    result = code.multiply_add(whole, code.like(x, _LN2_HIGH), code.multiply_add(whole, code.like(x, _LN2_LOW), series))
    result = code.select(code.fcmp_unordered("==", x, code.like(x, math.inf)), x, result)
    result = code.select(code.fcmp_ordered("<", x, code.like(x, 0)), code.like(x, math.nan), result)
    return code.select(code.fcmp_ordered("==", x, code.like(x, 0)), code.like(x, -math.inf), result)


FUNCTIONS = {"exp": exp, "tanh": _saturating(*_TANH), "erf": _saturating(*_ERF), "log": log}
