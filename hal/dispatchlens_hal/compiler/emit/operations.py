"""Emits the ops of `arith` and `math`, on scalars or lane by lane. No operand traps or gives poison."""

import functools
import math
from collections.abc import Callable, Sequence

from dispatchlens_analyses.symbolic.nodes import Constant, Node
from dispatchlens_analyses.symbolic.value_nodes import Comparison
from dispatchlens_grammar.values.types import bit_width
from dispatchlens_hal.compiler.dot_products import DOT_OPS
from dispatchlens_hal.compiler.emit import dot_products, integers, narrow_floats
from dispatchlens_hal.compiler.emit.functions import FUNCTIONS
from dispatchlens_hal.compiler.emit.instructions import (
    F32,
    F64,
    I1,
    Instructions,
    Value,
    element_of,
    register_type,
    vector_of,
    width_of,
)
from dispatchlens_hal.compiler.emit.library import emit_function
from dispatchlens_hal.compiler.emit.lockstep import in_lockstep
from dispatchlens_native.objects import EMBEDDED_ELF

# The builder's method for each op that is one instruction.
_INSTRUCTIONS = {
    "addi": "add",
    "subi": "sub",
    "muli": "mul",
    "andi": "and_",
    "ori": "or_",
    "xori": "xor",
    "negf": "fneg",
    "unfused_subf": "fsub",
    "select": "select",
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
# These take a flag that says whether their one awkward operand gives poison.
_FLAGGED_INTRINSICS = {"absi": "abs", "ctlz": "ctlz", "cttz": "cttz"}
# Without its feature, LLVM calls the C library for one of these.
_X86_FEATURES = {**dict.fromkeys(("ceil", "floor", "trunc", "round", "roundeven"), "sse4.1"), "fma": "fma"}
_C_LIBRARY_NAMES = {"powf": "pow", "remf": "fmod"}
_COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}

_EXTREMES = {"maximumf": ">", "minimumf": "<"}

_SIGNED_RESIZES = ("extsi", "trunci", "index_cast")
_UNSIGNED_RESIZES = ("extui", "index_castui")
_FLOAT_RESIZES = ("extf", "truncf", "convertf")
# The result of these is one of their operands, but for its sign, so it needs no rounding.
_EXACT_OPS = ("select", "negf", "absf", "maximumf", "minimumf", "maxnumf", "minnumf")


def operate(code: Instructions, expression: Node, operands: Sequence[Value]) -> Value:
    """Returns the result of an op on the values of its operands, rounded to its type."""
    op = expression.op
    kind = expression.type
    if op in integers.DIVISIONS:
        return integers.divide(code, expression, *operands)
    if isinstance(expression, Comparison):
        return (compare_integers if op == "cmpi" else _compare_floats)(code, expression.predicate, *operands)
    if op == "fptosi" and kind == "i32" and (whole := integers.from_floats(code, operands[0])) is not None:
        return whole
    converted = _convert(code, op, operands[0], source_kind=expression.args[0].type, kind=kind)
    if converted is not None:
        return converted
    if op in _EXTREMES and isinstance(bound := expression.args[1], Constant) and not math.isnan(bound.value):
        return _bounded(code, op, operands[0], operands[1], bound.value)
    result = combine(code, op, *operands, may_fuse=not narrow_floats.is_narrow(kind))
    return result if op in _EXACT_OPS else narrow_floats.rounded(code, result, kind)


def _bounded(code: Instructions, op: str, value: Value, bound: Value, number: float) -> Value:
    """Returns the `maximumf` or `minimumf` of a value and a number. One comparison decides it, and lets NaN through."""
    # Of two zeros, the greater is +0.
    wins_ties = number == 0 and (math.copysign(1, number) > 0) == (op == "maximumf")
    return code.select(code.fcmp_ordered(_EXTREMES[op] + "=" * wins_ties, bound, value), bound, value)


def combine(code: Instructions, op: str, *operands: Value, may_fuse: bool = True) -> Value:
    """Returns the result of an op that keeps the type of its last operand, with no rounding to a narrow float."""
    if op in _INSTRUCTIONS:
        return getattr(code, _INSTRUCTIONS[op])(*operands)
    if op in _FLOAT_INSTRUCTIONS:
        flags = ("contract",) if may_fuse and not code.target.is_scalar else ()
        return getattr(code, _FLOAT_INSTRUCTIONS[op])(*operands, flags=flags)
    if op in _SHIFTS:
        value, distance = operands
        longest_distance = code.like(value, element_of(value).width - 1)
        return getattr(code, _SHIFTS[op])(value, code.intrinsic("umin", distance, longest_distance))
    if op in _X86_FEATURES and code.target.is_x86 and not (code.target.has(_X86_FEATURES[op]) or _has_c_library(code)):
        return emit_function(code, op, operands)
    if op in _INTRINSICS:
        return code.intrinsic(_INTRINSICS[op], *operands)
    if op in _FLAGGED_INTRINSICS:
        return code.intrinsic(_FLAGGED_INTRINSICS[op], *operands, I1(0))
    if op in _COMPOUND_OPS:
        return _COMPOUND_OPS[op](code, *operands)
    return _math_function(code, op, operands)


def _reciprocal_root(code: Instructions, value: Value) -> Value:
    return code.fdiv(code.like(value, 1), code.intrinsic("sqrt", value))


def _multiply_add(code: Instructions, left: Value, right: Value, addend: Value) -> Value:
    if element_of(left) in (F32, F64):
        return code.multiply_add(left, right, addend)
    return code.add(code.mul(left, right), addend)


_COMPOUND_OPS: dict[str, Callable[..., Value]] = {
    "rsqrt": _reciprocal_root,
    "multiply_add": _multiply_add,
    **{op: functools.partial(dot_products.dot, op) for op in DOT_OPS},
    "ipowi": integers.power,
}


def _has_c_library(code: Instructions) -> bool:
    return not code.target.triple.endswith(EMBEDDED_ELF)


def _math_function(code: Instructions, op: str, operands: Sequence[Value]) -> Value:
    """Emits our own version of a function. Scalar code calls the C library, where there is one, as a second opinion."""
    element = element_of(operands[0])
    if op in FUNCTIONS and element == F32 and not code.target.is_scalar:
        return in_lockstep(code, FUNCTIONS[op], operands)[0]
    if not code.target.is_scalar or not _has_c_library(code):
        return emit_function(code, op, operands)
    name = _C_LIBRARY_NAMES.get(op, op) + ("f" if element == F32 else "")
    return code.by_lane(functools.partial(code.external, name, element), *operands)


def compare_integers(code: Instructions, predicate: str, left: Value, right: Value) -> Value:
    """Emits a predicate such as `eq`, `slt` or `uge`."""
    compare = code.icmp_unsigned if predicate.startswith("u") else code.icmp_signed
    return compare(_COMPARISONS[predicate[-2:]], left, right)


def _compare_floats(code: Instructions, predicate: str, left: Value, right: Value) -> Value:
    """Emits a predicate such as `olt`, `une` or `uno`."""
    if predicate in ("true", "false"):
        return code.number(I1, predicate == "true", width_of(left))
    compare = code.fcmp_unordered if predicate.startswith("u") else code.fcmp_ordered
    return compare(_COMPARISONS.get(predicate[1:], predicate), left, right)


def _convert(code: Instructions, op: str, value: Value, source_kind: str, kind: str) -> Value | None:
    """Returns the result of a cast, or None if the op is no cast."""
    element = register_type(kind)
    if op in _SIGNED_RESIZES or op in _UNSIGNED_RESIZES:
        return code.resize(value, element, is_signed=op in _SIGNED_RESIZES)
    if op in ("fptosi", "fptoui"):
        return _to_integer(code, op, value, kind)
    if op in ("sitofp", "uitofp"):
        return narrow_floats.rounded(code, code.convert(op, value, element), kind)
    if op in ("bitcast", "subnormal"):
        return _bitcast(code, value, source_kind, kind)
    if op in _FLOAT_RESIZES:
        return _resize_float(code, value, source_kind, kind)
    return None


def _to_integer(code: Instructions, op: str, value: Value, kind: str) -> Value:
    """Converts a float as IREE does on x86, where MLIR leaves the result open and quantised models rely on it.

    A narrow type gets the low bits of an i32. What does not fit that, or an i64, becomes the least integer.
    """
    bits = max(bit_width(kind), 32)
    if op == "fptoui" and bits == bit_width(kind):
        result_type = vector_of(register_type(kind), width_of(value))
        return code.intrinsic("fptoui.sat", value, result=result_type, overloads=[result_type, value.type])
    wide_type = register_type(f"i{bits}")
    limit = code.number(element_of(value), 2.0 ** (bits - 1), width_of(value))
    fits = code.fcmp_ordered("<", code.intrinsic("fabs", value), limit)
    least = code.number(wide_type, -(1 << (bits - 1)), width_of(value))
    converted = code.select(fits, code.convert("fptosi", value, wide_type), least)
    return code.resize(converted, register_type(kind), is_signed=True)


def _bitcast(code: Instructions, value: Value, source_kind: str, kind: str) -> Value:
    if narrow_floats.is_narrow(source_kind):
        value = narrow_floats.encode(code, value, source_kind)
    if narrow_floats.is_narrow(kind):
        return narrow_floats.decode(code, value, kind)
    return code.convert("bitcast", value, register_type(kind))


def _resize_float(code: Instructions, value: Value, source_kind: str, kind: str) -> Value:
    if source_kind == "f64" and narrow_floats.is_narrow(kind):
        value = narrow_floats.to_odd_single(code, value)
    resized = code.convert("fpext" if kind == "f64" else "fptrunc", value, register_type(kind))
    return narrow_floats.rounded(code, resized, kind)
