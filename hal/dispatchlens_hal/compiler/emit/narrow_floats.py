"""Converts floats of 4 to 16 bits to and from f32. Integer ops do it, as the JIT has no library for this."""

import math
from enum import Enum, auto
from typing import NamedTuple

from llvmlite import ir

from dispatchlens_analyses.errors import ProgramError
from dispatchlens_hal.compiler.emit.instructions import F32, F64, I8, I16, I32, I64, Instructions, Value, width_of

_F32_FRACTION_BITS = 23
_F32_BIAS = 127
_F32_SIGN_BIT = 31
_F32_MAGNITUDE_MASK = 0x7FFFFFFF


class _Specials(Enum):
    """Which values of a format are not finite."""

    IEEE = auto()  # The greatest exponent holds Inf and NaN.
    FN = auto()  # There is no Inf, and the greatest magnitude is NaN.
    FNUZ = auto()  # There is no Inf, and NaN takes the place of -0.
    NONE = auto()


class _Format(NamedTuple):
    exponent_bits: int
    fraction_bits: int
    bias: int
    specials: _Specials

    @property
    def magnitude_bits(self) -> int:
        return self.exponent_bits + self.fraction_bits

    @property
    def sign_mask(self) -> int:
        return 1 << self.magnitude_bits

    @property
    def magnitude_mask(self) -> int:
        return self.sign_mask - 1

    @property
    def dropped_bits(self) -> int:
        """How many of an f32's fraction bits the format lacks."""
        return _F32_FRACTION_BITS - self.fraction_bits

    @property
    def overflow(self) -> int:
        """The bits of a value that is too large: Inf if there is one, else NaN, else the greatest number."""
        if self.specials is _Specials.IEEE:
            return self.sign_mask - (1 << self.fraction_bits)
        return self.sign_mask if self.specials is _Specials.FNUZ else self.magnitude_mask

    @property
    def nan(self) -> int:
        """The bits that a NaN becomes."""
        if self.specials is _Specials.IEEE:
            return self.overflow | 1 << (self.fraction_bits - 1)
        return self.overflow


_FORMATS = {
    "f16": _Format(5, 10, 15, _Specials.IEEE),
    "bf16": _Format(8, 7, 127, _Specials.IEEE),
    "f8E5M2": _Format(5, 2, 15, _Specials.IEEE),
    "f8E4M3": _Format(4, 3, 7, _Specials.IEEE),
    "f8E3M4": _Format(3, 4, 3, _Specials.IEEE),
    "f8E4M3FN": _Format(4, 3, 7, _Specials.FN),
    "f8E5M2FNUZ": _Format(5, 2, 16, _Specials.FNUZ),
    "f8E4M3FNUZ": _Format(4, 3, 8, _Specials.FNUZ),
    "f8E4M3B11FNUZ": _Format(4, 3, 11, _Specials.FNUZ),
    "f6E3M2FN": _Format(3, 2, 3, _Specials.NONE),
    "f6E2M3FN": _Format(2, 3, 1, _Specials.NONE),
    "f4E2M1FN": _Format(2, 1, 1, _Specials.NONE),
}
_SCALE = "f8E8M0FNU"  # Nothing but the exponent of an f32.
_SCALE_NAN = 255


def is_narrow(kind: str) -> bool:
    """Returns whether a type is a float of fewer than 32 bits."""
    return kind.startswith(("f", "bf")) and kind not in ("f32", "f64")


def _format_of(kind: str) -> _Format:
    if kind not in _FORMATS:
        raise ProgramError(f"the type {kind} is not supported")
    return _FORMATS[kind]


def decode(code: Instructions, bits: Value, kind: str) -> Value:
    """Returns the f32 that the bits of a narrow float stand for."""
    if kind == _SCALE:
        power = _shifted_into_f32(code, bits, _F32_FRACTION_BITS)
        is_nan = code.icmp_signed("==", bits, code.like(bits, _SCALE_NAN))
        return code.select(is_nan, code.like(power, math.nan), power)
    if kind == "f16" and code.target.converts_halves:
        return code.convert("fpext", code.convert("bitcast", bits, ir.HalfType()), F32)
    layout = _format_of(kind)
    if kind == "bf16":
        return _shifted_into_f32(code, bits, layout.dropped_bits)
    return _decode_fields(code, code.resize(bits, I32), layout)


def _shifted_into_f32(code: Instructions, bits: Value, shift: int) -> Value:
    word = code.resize(bits, I32)
    return code.convert("bitcast", code.shl(word, code.like(word, shift)), F32)


def _decode_fields(code: Instructions, word: Value, layout: _Format) -> Value:
    def number(value: int) -> Value:
        return code.like(word, value)

    magnitude = code.and_(word, number(layout.magnitude_mask))
    aligned = code.shl(magnitude, number(layout.dropped_bits))
    rebiased = code.add(aligned, number((_F32_BIAS - layout.bias) << _F32_FRACTION_BITS))
    normal = code.convert("bitcast", rebiased, F32)
    least_subnormal = 2.0 ** (1 - layout.bias - layout.fraction_bits)
    subnormal = code.fmul(code.convert("sitofp", magnitude, F32), code.like(normal, least_subnormal))
    is_subnormal = code.icmp_signed("<", magnitude, number(1 << layout.fraction_bits))
    value = code.select(is_subnormal, subnormal, normal)

    if layout.specials is _Specials.IEEE:
        is_infinite = code.icmp_signed("==", magnitude, number(layout.overflow))
        value = code.select(is_infinite, code.like(value, math.inf), value)
    is_positive = code.icmp_signed("==", code.and_(word, number(layout.sign_mask)), number(0))
    value = code.select(is_positive, value, code.fneg(value))

    match layout.specials:
        case _Specials.NONE:
            return value
        case _Specials.IEEE:
            is_nan = code.icmp_signed(">", magnitude, number(layout.overflow))
        case _Specials.FN:
            is_nan = code.icmp_signed(">", magnitude, number(layout.nan - 1))
        case _Specials.FNUZ:
            is_nan = code.icmp_signed("==", word, number(layout.nan))
    return code.select(is_nan, code.like(value, math.nan), value)


def encode(code: Instructions, value: Value, kind: str) -> Value:
    """Returns the bits of the narrow float nearest to an f32, with ties to even. A scale is cut off, as in IREE."""
    if kind == _SCALE:
        word = code.convert("bitcast", value, I32)
        return code.resize(code.lshr(word, code.like(word, _F32_FRACTION_BITS)), I8)
    if kind == "f16" and code.target.converts_halves:
        return code.convert("bitcast", code.convert("fptrunc", value, ir.HalfType()), I16)
    if kind == "bf16":
        return code.resize(
            code.lshr(_rounded_to_upper_half(code, value), code.number(I32, I16.width, width_of(value))), I16
        )
    return _encode_fields(code, value, _format_of(kind))


def _rounded_to_upper_half(code: Instructions, value: Value) -> Value:
    """Returns a word whose upper half is the nearest bf16. That has the exponents of f32, so a carry does the rest."""
    word = code.convert("bitcast", value, I32)
    last_kept_bit = code.and_(code.lshr(word, code.like(word, I16.width)), code.like(word, 1))
    rounded_word = code.add(word, code.add(last_kept_bit, code.like(word, (1 << I16.width - 1) - 1)))
    nan = code.like(word, _FORMATS["bf16"].nan << I16.width)
    return code.select(code.fcmp_unordered("uno", value, value), nan, rounded_word)


def _encode_fields(code: Instructions, value: Value, layout: _Format) -> Value:
    word = code.convert("bitcast", value, I32)

    def number(amount: int) -> Value:
        return code.like(word, amount)

    # Adding just under half of the last kept place, and the last kept bit, rounds ties to even.
    magnitude = code.and_(word, number(_F32_MAGNITUDE_MASK))
    last_kept_bit = code.and_(code.lshr(magnitude, number(layout.dropped_bits)), number(1))
    rounding = code.add(last_kept_bit, number((1 << (layout.dropped_bits - 1)) - 1))
    kept = code.lshr(code.add(magnitude, rounding), number(layout.dropped_bits))
    bits = code.sub(kept, number((_F32_BIAS - layout.bias) << layout.fraction_bits))

    # Adding 2^23 units of the last place leaves the rounded count of them in the low bits.
    units = 2.0 ** (_F32_FRACTION_BITS + 1 - layout.bias - layout.fraction_bits)
    shifted = code.fadd(code.intrinsic("fabs", value), code.like(value, units))
    subnormal = code.and_(code.convert("bitcast", shifted, I32), number(0xFFFF))
    least_normal = (_F32_BIAS + 1 - layout.bias) << _F32_FRACTION_BITS
    bits = code.select(code.icmp_signed("<", magnitude, number(least_normal)), subnormal, bits)
    bits = code.intrinsic("smin", bits, number(layout.overflow))
    bits = code.select(code.fcmp_unordered("uno", value, value), number(layout.nan), bits)

    sign = code.shl(code.lshr(word, number(_F32_SIGN_BIT)), number(layout.magnitude_bits))
    signed = code.or_(bits, sign)
    if layout.specials is _Specials.FNUZ:
        signed = code.select(code.icmp_signed("==", bits, number(0)), bits, signed)
    return code.resize(signed, ir.IntType(layout.magnitude_bits + 1))


def rounded(code: Instructions, value: Value, kind: str) -> Value:
    """Rounds an f32 to the nearest value of a narrow float. A value of any other kind stays as it is."""
    return decode(code, encode(code, value, kind), kind) if is_narrow(kind) else value


def to_odd_single(code: Instructions, value: Value) -> Value:
    """Returns an f64 as an f32 whose last bit is set if anything was lost, so that rounding it again is right."""
    single = code.convert("fptrunc", value, F32)
    widened = code.convert("fpext", single, F64)
    bits = code.convert("bitcast", single, I32)
    widened_magnitude = code.convert("bitcast", code.intrinsic("fabs", widened), I64)
    exact_magnitude = code.convert("bitcast", code.intrinsic("fabs", value), I64)
    was_rounded_up = code.icmp_signed(">", widened_magnitude, exact_magnitude)
    truncated = code.sub(bits, code.resize(was_rounded_up, I32))
    odd = code.or_(truncated, code.like(bits, 1))
    is_inexact = code.fcmp_ordered("!=", widened, value)
    return code.convert("bitcast", code.select(is_inexact, odd, bits), F32)
