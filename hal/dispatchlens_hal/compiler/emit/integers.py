"""The integer ops that are not simply one of LLVM's instructions: divisions, powers, and conversions from floats."""

from llvmlite import ir

from dispatchlens_analyses.symbolic.nodes import Node, bounds
from dispatchlens_hal.compiler.emit.instructions import (
    F32,
    I1,
    I32,
    Instructions,
    Value,
    element_of,
    vector_of,
    width_of,
)

_UNSIGNED_DIVISIONS = ("divui", "remui", "ceildivui")
DIVISIONS = (*_UNSIGNED_DIVISIONS, "divsi", "remsi", "floordivsi", "ceildivsi", "floordiv", "mod")
_REMAINDERS = ("remui", "remsi", "mod")
_CURRENT_ROUNDING = 4  # To the nearest, as an operand of AVX-512.
# x86's conversions of f32 to i32 by their lanes. A `t` after `cvt` makes one truncate, where it would round.
_CONVERSIONS = {4: "sse2.cvt{}ps2dq", 8: "avx.cvt{}.ps2dq.256", 16: "avx512.mask.cvt{}ps2dq.512"}


def from_floats(code: Instructions, value: Value) -> Value | None:
    """Returns `fptosi` to i32 of one x86 register, or None for any other value.

    What does not fit becomes the least integer by itself. A value that was just rounded needs no rounding of its own.
    """
    width = width_of(value)
    if not code.target.is_x86 or element_of(value) != F32 or width not in _CONVERSIONS or width > code.target.lanes:
        return None
    is_rounded = isinstance(value, ir.CallInstr) and value.callee.name.startswith("llvm.roundeven.")
    operands = [value.args[0] if is_rounded else value]
    if "mask" in _CONVERSIONS[width]:
        operands += [code.number(I32, 0, width), code.number(ir.IntType(width), -1), I32(_CURRENT_ROUNDING)]
    name = _CONVERSIONS[width].format("" if is_rounded else "t")
    return code.external(f"llvm.x86.{name}", vector_of(I32, width), *operands)


def divide(code: Instructions, division: Node, dividend: Value, divisor: Value) -> Value:
    """Returns a quotient or a remainder. Operands on which the processor would trap are divided by 1 instead."""
    op = division.op
    divisor_is_positive = bounds(division.args[1]).low > 0
    has_no_signs = divisor_is_positive and bounds(division.args[0]).low >= 0
    if op in _UNSIGNED_DIVISIONS or (has_no_signs and op != "ceildivsi"):
        if not divisor_is_positive:
            divisor = code.intrinsic("umax", divisor, code.like(divisor, 1))
        return _divide_unsigned(code, op, dividend, divisor)
    if not divisor_is_positive:
        divisor = _safe_signed_divisor(code, dividend, divisor)
    return _divide_signed(code, op, dividend, divisor)


def _divide_unsigned(code: Instructions, op: str, dividend: Value, divisor: Value) -> Value:
    quotient = code.udiv(dividend, divisor)
    remainder = code.urem(dividend, divisor)
    if op == "ceildivui":
        is_inexact = code.icmp_signed("!=", remainder, code.like(remainder, 0))
        return code.add(quotient, code.resize(is_inexact, element_of(quotient)))
    return remainder if op in _REMAINDERS else quotient


def _safe_signed_divisor(code: Instructions, dividend: Value, divisor: Value) -> Value:
    least_integer = code.like(dividend, 1 << (element_of(dividend).width - 1))
    is_least = code.icmp_signed("==", dividend, least_integer)
    overflows = code.and_(is_least, code.icmp_signed("==", divisor, code.like(divisor, -1)))
    traps = code.or_(overflows, code.icmp_signed("==", divisor, code.like(divisor, 0)))
    return code.select(traps, code.like(divisor, 1), divisor)


def _divide_signed(code: Instructions, op: str, dividend: Value, divisor: Value) -> Value:
    quotient = code.sdiv(dividend, divisor)
    remainder = code.srem(dividend, divisor)
    if op == "divsi":
        return quotient
    if op == "remsi":
        return remainder

    # The processor rounds toward zero, which is the wrong way for an inexact quotient of one sign.
    rounds_up = op == "ceildivsi"
    zero = code.like(dividend, 0)
    is_inexact = code.icmp_signed("!=", remainder, zero)
    has_that_sign = code.icmp_signed(">=" if rounds_up else "<", code.xor(remainder, divisor), zero)
    is_off_by_one = code.and_(is_inexact, has_that_sign)
    if op == "mod":
        return code.select(is_off_by_one, code.add(remainder, divisor), remainder)
    corrected = code.add(quotient, code.like(quotient, 1 if rounds_up else -1))
    return code.select(is_off_by_one, corrected, quotient)


def power(code: Instructions, base: Value, exponent: Value) -> Value:
    """Returns a power, by squaring. With a negative exponent it is 0, unless the base is 1 or -1."""
    zero = code.like(base, 0)
    one = code.like(base, 1)
    result = one
    square = base
    for bit in range(element_of(base).width):
        is_set = code.resize(code.lshr(exponent, code.like(base, bit)), I1)
        result = code.select(is_set, code.mul(result, square), result)
        square = code.mul(square, square)
    is_reciprocal = code.icmp_signed("<", exponent, zero)
    is_not_unit = code.icmp_signed("!=", code.intrinsic("abs", base, I1(0)), one)
    return code.select(code.and_(is_reciprocal, is_not_unit), zero, result)
