"""Floats of 4 to 16 bits, to and from f32. Integer ops do it, as the JIT has no library for these conversions."""

import math
from typing import NamedTuple

from llvmlite import ir

from dispatchlens_analyses.errors import ProgramError
from dispatchlens_hal.compiler.emit.instructions import F32, F64, I8, I16, I32, I64, Instructions, Value


class _Format(NamedTuple):
    exponent_bits: int
    fraction_bits: int
    bias: int
    specials: str  # `ieee`; `fn` has no Inf; `fnuz` has no Inf, and NaN in place of -0; `finite` has neither.


_FORMATS = {
    "f16": _Format(5, 10, 15, "ieee"),
    "bf16": _Format(8, 7, 127, "ieee"),
    "f8E5M2": _Format(5, 2, 15, "ieee"),
    "f8E4M3": _Format(4, 3, 7, "ieee"),
    "f8E3M4": _Format(3, 4, 3, "ieee"),
    "f8E4M3FN": _Format(4, 3, 7, "fn"),
    "f8E5M2FNUZ": _Format(5, 2, 16, "fnuz"),
    "f8E4M3FNUZ": _Format(4, 3, 8, "fnuz"),
    "f8E4M3B11FNUZ": _Format(4, 3, 11, "fnuz"),
    "f6E3M2FN": _Format(3, 2, 3, "finite"),
    "f6E2M3FN": _Format(2, 3, 1, "finite"),
    "f4E2M1FN": _Format(2, 1, 1, "finite"),
}
_SCALE = "f8E8M0FNU"  # Nothing but the exponent of an f32.


def is_narrow(kind: str) -> bool:
    return kind[0] in "fb" and kind not in ("f32", "f64")


def _format(kind: str) -> _Format:
    if kind not in _FORMATS:
        raise ProgramError(f"the type {kind} is not supported")
    return _FORMATS[kind]


def decode(code: Instructions, bits: Value, kind: str) -> Value:
    if kind == _SCALE:
        exponent = code.resize(bits, I32)
        power = code.convert("bitcast", code.shl(exponent, code.like(exponent, 23)), F32)
        return code.select(code.icmp_signed("==", bits, code.like(bits, 255)), code.like(power, math.nan), power)
    exponent_bits, fraction_bits, bias, specials = _format(kind)
    if kind == "f16" and code.target.converts_halves:
        return code.convert("fpext", code.convert("bitcast", bits, ir.HalfType()), F32)
    word, size = code.resize(bits, I32), exponent_bits + fraction_bits

    def number(value: int) -> Value:
        return code.like(word, value)

    if kind == "bf16":
        return code.convert("bitcast", code.shl(word, number(16)), F32)
    magnitude = code.and_(word, number((1 << size) - 1))
    normal = code.convert(
        "bitcast", code.add(code.shl(magnitude, number(23 - fraction_bits)), number(127 - bias << 23)), F32
    )
    small = code.fmul(code.convert("sitofp", magnitude, F32), code.like(normal, 2.0 ** (1 - bias - fraction_bits)))
    value = code.select(code.icmp_signed("<", magnitude, number(1 << fraction_bits)), small, normal)
    top = (1 << size) - (1 << fraction_bits)
    if specials == "ieee":
        value = code.select(code.icmp_signed("==", magnitude, number(top)), code.like(value, math.inf), value)
    value = code.select(code.icmp_signed("==", code.and_(word, number(1 << size)), number(0)), value, code.fneg(value))
    if specials == "finite":
        return value
    if specials == "fnuz":
        is_nan = code.icmp_signed("==", word, number(1 << size))
    else:
        is_nan = code.icmp_signed(">", magnitude, number(top if specials == "ieee" else (1 << size) - 2))
    return code.select(is_nan, code.like(value, math.nan), value)


def encode(code: Instructions, value: Value, kind: str) -> Value:
    """Rounds to nearest, ties to even. A scale is cut off instead, as IREE does it."""
    if kind == _SCALE:
        word = code.convert("bitcast", value, I32)
        return code.resize(code.lshr(word, code.like(word, 23)), I8)
    exponent_bits, fraction_bits, bias, specials = _format(kind)
    if kind == "f16" and code.target.converts_halves:
        return code.convert("bitcast", code.convert("fptrunc", value, ir.HalfType()), I16)
    word, size, dropped = code.convert("bitcast", value, I32), exponent_bits + fraction_bits, 23 - fraction_bits

    def number(amount: int) -> Value:
        return code.like(word, amount)

    magnitude = code.and_(word, number(0x7FFFFFFF))
    half = code.add(code.and_(code.lshr(magnitude, number(dropped)), number(1)), number((1 << dropped - 1) - 1))
    bits = code.sub(code.lshr(code.add(magnitude, half), number(dropped)), number(127 - bias << fraction_bits))
    if bias < 127:
        # Adding 2^23 units of the last place leaves the rounded count of them in the low bits.
        shifted = code.fadd(code.intrinsic("fabs", value), code.like(value, 2.0 ** (24 - bias - fraction_bits)))
        small = code.and_(code.convert("bitcast", shifted, I32), number(0xFFFF))
        bits = code.select(code.icmp_signed("<", magnitude, number(128 - bias << 23)), small, bits)
    too_large = {"ieee": (1 << size) - (1 << fraction_bits), "fnuz": 1 << size}.get(specials, (1 << size) - 1)
    bits = code.intrinsic("smin", bits, number(too_large))
    bits = code.select(
        code.fcmp_unordered("uno", value, value), number(too_large | (specials == "ieee") << fraction_bits - 1), bits
    )
    signed = code.or_(bits, code.shl(code.lshr(word, number(31)), number(size)))
    if specials == "fnuz":
        signed = code.select(code.icmp_signed("==", bits, number(0)), bits, signed)
    return code.resize(signed, ir.IntType(size + 1))


def rounded(code: Instructions, value: Value, kind: str) -> Value:
    return decode(code, encode(code, value, kind), kind) if is_narrow(kind) else value


def to_odd_single(code: Instructions, value: Value) -> Value:
    """An f64 as an f32 whose last bit is set if anything was lost, so that rounding it again gives the right result."""
    single = code.convert("fptrunc", value, F32)
    back, bits = code.convert("fpext", single, F64), code.convert("bitcast", single, I32)
    magnitudes = (code.convert("bitcast", code.intrinsic("fabs", each), I64) for each in (back, value))
    odd = code.or_(code.sub(bits, code.resize(code.icmp_signed(">", *magnitudes), I32)), code.like(bits, 1))
    return code.convert("bitcast", code.select(code.fcmp_ordered("!=", back, value), odd, bits), F32)
