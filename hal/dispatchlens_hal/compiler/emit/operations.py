"""Scalar ops, on scalars or lane by lane. No operand traps or gives poison."""

import functools

from llvmlite import ir

from dispatchlens_analyses.symbolic.nodes import Node, bounds
from dispatchlens_hal.compiler.emit import narrow_floats
from dispatchlens_hal.compiler.emit.functions import FUNCTIONS
from dispatchlens_hal.compiler.emit.instructions import (
    F32,
    F64,
    I1,
    I8,
    I16,
    I32,
    Instructions,
    Value,
    element_of,
    register_type,
    width_of,
)

_INSTRUCTIONS = {
    "addi": "add",
    "subi": "sub",
    "muli": "mul",
    "andi": "and_",
    "ori": "or_",
    "xori": "xor",
    "negf": "fneg",
}
_FLOAT_INSTRUCTIONS = {"addf": "fadd", "subf": "fsub", "mulf": "fmul", "divf": "fdiv"}
_SHIFTS = {"shli": "shl", "shrui": "lshr", "shrsi": "ashr"}
_INTRINSICS = {
    **{name: name for name in ("sqrt", "ceil", "floor", "trunc", "round", "roundeven", "copysign", "fma", "ctpop")},
    "minsi": "smin",
    "maxsi": "smax",
    "minui": "umin",
    "maxui": "umax",
    "absf": "fabs",
    "maximumf": "maximum",
    "minimumf": "minimum",
    "maxnumf": "maxnum",
    "minnumf": "minnum",
}
_LIBRARY_NAMES = {"powf": "pow", "remf": "fmod"}
_SIGNS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_DIVISIONS = ("divsi", "divui", "remsi", "remui", "floordivsi", "ceildivsi", "ceildivui", "floordiv", "mod")


def operate(code: Instructions, expression: Node, operands: list[Value]) -> Value:
    op, kind = expression.op, expression.type
    if op in _DIVISIONS:
        return _divide(code, expression, *operands)
    if op in ("cmpi", "cmpf"):
        return _compare(code, op, expression.detail, *operands)
    if (converted := _convert(code, op, expression.args[0].type, kind, operands[0])) is not None:
        return converted
    is_exact = op in ("select", "negf", "absf") or op[:3] in ("max", "min")
    result = combine(code, op, *operands, may_fuse=not narrow_floats.is_narrow(kind))
    return result if is_exact else narrow_floats.rounded(code, result, kind)


def combine(code: Instructions, op: str, *operands: Value, may_fuse: bool = True) -> Value:
    """An op whose result has the type of its last operand, with no rounding to a narrow float."""
    first = operands[0]
    if op in _INSTRUCTIONS or op == "select":
        return getattr(code, _INSTRUCTIONS.get(op, op))(*operands)
    if op in _FLOAT_INSTRUCTIONS:
        return getattr(code, _FLOAT_INSTRUCTIONS[op])(
            *operands, flags=("contract",) if may_fuse and not code.target.is_scalar else ()
        )
    if op in _SHIFTS:
        return getattr(code, _SHIFTS[op])(
            first, code.intrinsic("umin", operands[1], code.like(first, element_of(first).width - 1))
        )
    if op in _INTRINSICS:
        return code.intrinsic(_INTRINSICS[op], *operands)
    if op in ("absi", "ctlz", "cttz"):
        return code.intrinsic(op.replace("absi", "abs"), first, I1(0))
    if op == "rsqrt":
        return code.fdiv(code.like(first, 1), code.intrinsic("sqrt", first))
    if op == "multiply_add":
        return (
            code.multiply_add(*operands)
            if element_of(first) in (F32, F64)
            else code.add(code.mul(*operands[:2]), operands[2])
        )
    if op == "dot2":
        return code.add(_paired_products(code, *operands[:2]), operands[2])
    if op == "dot4":
        quads = (code.bitcast(each, ir.VectorType(I8, 4 * width_of(first))) for each in operands[:2])
        return code.external("llvm.x86.avx512.vpdpbusd.512", first.type, operands[2], *quads)
    if op == "ipowi":
        return _integer_power(code, *operands)
    kind = element_of(first)
    if op in FUNCTIONS and kind == F32 and not code.target.is_scalar:
        return FUNCTIONS[op](code, first)
    return code.by_lane(
        functools.partial(code.external, _LIBRARY_NAMES.get(op, op) + ("f" if kind == F32 else ""), kind), *operands
    )


def _compare(code: Instructions, op: str, predicate: str, left: Value, right: Value) -> Value:
    if op == "cmpi":
        return (code.icmp_unsigned if predicate[0] == "u" else code.icmp_signed)(_SIGNS[predicate[-2:]], left, right)
    if predicate in ("true", "false"):
        return code.number(I1, predicate == "true", width_of(left))
    return (code.fcmp_unordered if predicate[0] == "u" else code.fcmp_ordered)(
        _SIGNS.get(predicate[1:], predicate), left, right
    )


def _convert(code: Instructions, op: str, source: str, kind: str, value: Value) -> Value | None:
    wanted = register_type(kind)
    if op in ("extsi", "extui", "trunci", "index_cast", "index_castui"):
        return code.resize(value, wanted, is_signed=not op.endswith("ui"))
    if op in ("fptosi", "fptoui"):
        result = ir.VectorType(wanted, width_of(value)) if width_of(value) else wanted
        return code.intrinsic(f"{op}.sat", value, result=result, overloads=[result, value.type])
    if op in ("sitofp", "uitofp"):
        return narrow_floats.rounded(code, code.convert(op, value, wanted), kind)
    if op == "bitcast":
        bits = narrow_floats.encode(code, value, source) if narrow_floats.is_narrow(source) else value
        return (
            narrow_floats.decode(code, bits, kind) if narrow_floats.is_narrow(kind) else code.convert(op, bits, wanted)
        )
    if op not in ("extf", "truncf", "convertf"):
        return None
    if source == "f64" and narrow_floats.is_narrow(kind):
        value = narrow_floats.to_odd_single(code, value)
    return narrow_floats.rounded(code, code.convert("fpext" if wanted == F64 else "fptrunc", value, wanted), kind)


def _divide(code: Instructions, expression: Node, left: Value, right: Value) -> Value:
    """A divisor of 0, or of -1 under the least integer, would end the process, so both divide by 1."""
    op, one, zero = expression.op, code.like(left, 1), code.like(left, 0)
    is_positive = bounds(expression.args[1])[0] > 0
    if op.endswith("ui") or (is_positive and bounds(expression.args[0])[0] >= 0 and "ceil" not in op):
        right = right if is_positive else code.intrinsic("umax", right, one)
        quotient, remainder = code.udiv(left, right), code.urem(left, right)
        if op == "ceildivui":
            return code.add(quotient, code.resize(code.icmp_signed("!=", remainder, zero), element_of(left)))
        return quotient if "div" in op else remainder
    if not is_positive:
        least = code.like(left, 1 << element_of(left).width - 1)
        overflows = code.and_(code.icmp_signed("==", left, least), code.icmp_signed("==", right, code.like(left, -1)))
        right = code.select(code.or_(overflows, code.icmp_signed("==", right, zero)), one, right)
    quotient, remainder = code.sdiv(left, right), code.srem(left, right)
    if op in ("divsi", "remsi"):
        return quotient if op == "divsi" else remainder
    is_inexact = code.icmp_signed("!=", remainder, zero)
    moves = code.and_(
        is_inexact, code.icmp_signed(">=" if op == "ceildivsi" else "<", code.xor(remainder, right), zero)
    )
    if op == "mod":
        return code.select(moves, code.add(remainder, right), remainder)
    return code.select(moves, code.add(quotient, code.like(left, 1 if op == "ceildivsi" else -1)), quotient)


def _paired_products(code: Instructions, left: Value, right: Value) -> Value:
    """Each lane holds two 16-bit integers. Gives the sum of their two products."""
    width, target = width_of(left), code.target
    if target.is_x86 and width == target.lanes:
        name = {16: "avx512.pmaddw.d.512", 8: "avx2.pmadd.wd", 4: "sse2.pmadd.wd"}[width]
        halves = (code.bitcast(each, ir.VectorType(I16, 2 * width)) for each in (left, right))
        return code.external(f"llvm.x86.{name}", left.type, *halves)
    low = (code.resize(code.resize(each, I16), I32, is_signed=True) for each in (left, right))
    high = (code.ashr(each, code.like(each, 16)) for each in (left, right))
    return code.add(code.mul(*low), code.mul(*high))


def _integer_power(code: Instructions, base: Value, exponent: Value) -> Value:
    one, zero = code.like(base, 1), code.like(base, 0)
    result, square = one, base
    for bit in range(element_of(base).width):
        is_set = code.resize(code.lshr(exponent, code.like(base, bit)), I1)
        result, square = code.select(is_set, code.mul(result, square), result), code.mul(square, square)
    vanishes = code.and_(
        code.icmp_signed("<", exponent, zero), code.icmp_signed("!=", code.intrinsic("abs", base, I1(0)), one)
    )
    return code.select(vanishes, zero, result)
