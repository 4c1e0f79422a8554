"""MLIR's scalar ops on Python numbers. Integers are held signed, and i1 as 0 or 1."""

import math
import operator
from collections.abc import Callable, Sequence

from dispatchlens_grammar.errors import MalformedError
from dispatchlens_grammar.values.attributes import without_type
from dispatchlens_grammar.values.scalars import Number, scalar_bytes, scalar_from_bytes, wrap
from dispatchlens_grammar.values.types import bit_width, is_float

# In the order in which the generic form numbers them.
INTEGER_PREDICATES = ("eq", "ne", "slt", "sle", "sgt", "sge", "ult", "ule", "ugt", "uge")
FLOAT_PREDICATES = (
    *("false", "oeq", "ogt", "oge", "olt", "ole", "one", "ord"),
    *("ueq", "ugt", "uge", "ult", "ule", "une", "uno", "true"),
)
INTEGER_CASTS = ("extsi", "extui", "trunci", "index_cast", "index_castui")

_READ_UNSIGNED = ("divui", "remui", "ceildivui", "shrui", "minui", "maxui", "extui", "index_castui", "uitofp", "ctpop")
# By the last two letters of a predicate.
_RELATIONS: dict[str, Callable[[Number, Number], bool]] = {
    "eq": operator.eq,
    "ne": operator.ne,
    "lt": operator.lt,
    "le": operator.le,
    "gt": operator.gt,
    "ge": operator.ge,
}
# A shift by the width or more is poison, so any result will do, but a huge count must not fill the memory.
_SHIFT_MODULUS = 128

_MATH_MODULE_OPS = (
    *("sqrt", "cbrt", "exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "erf", "erfc"),
    *("sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh", "asinh", "acosh", "atanh"),
)
_NUMPY_NAMES = {"powf": "power", "asin": "arcsin", "acos": "arccos", "acosh": "arccosh", "atanh": "arctanh"}

_Operations = dict[str, Callable[..., Number]]


def _divide_toward_zero(left: int, right: int) -> int:
    magnitude = abs(left) // abs(right)
    return magnitude if (left < 0) == (right < 0) else -magnitude


def _signed_remainder(left: int, right: int) -> int:
    return left - right * _divide_toward_zero(left, right)


def _divide_upward(left: int, right: int) -> int:
    return -(-left // right)


def _shift_left(value: int, count: int) -> int:
    return value << (count % _SHIFT_MODULUS)


def _shift_right(value: int, count: int) -> int:
    return value >> (count % _SHIFT_MODULUS)


def _divide_floats(left: float, right: float) -> float:
    if right != 0:
        return left / right
    if left == 0:
        return math.nan
    return math.copysign(math.inf, right) * left


def _float_remainder(left: float, right: float) -> float:
    if right == 0 or not math.isfinite(left):
        return math.nan
    return math.fmod(left, right)


def _negative_zero_first(value: float) -> tuple[float, float]:
    """Returns a sort key under which -0.0 is less than 0.0."""
    return value, math.copysign(1, value)


def _float_extreme(pick: Callable[..., float], propagates_nan: bool) -> Callable[[float, float], float]:
    """Returns a minimum or maximum that gives NaN if either operand is, or else only if both are."""

    def extreme(left: float, right: float) -> float:
        if math.isnan(left):
            return left if propagates_nan else right
        if math.isnan(right):
            return right if propagates_nan else left
        return pick(left, right, key=_negative_zero_first)

    return extreme


def _rounding(to_integer: Callable[[float], float]) -> Callable[[float], float]:
    """Returns a rounding that keeps infinities, NaN and the sign of zero."""

    def rounded(value: float) -> float:
        if not math.isfinite(value):
            return value
        return math.copysign(to_integer(value), value)

    return rounded


def _magnitude_with_halves_up(value: float) -> float:
    whole, fraction = divmod(abs(value), 1)
    return whole + 1 if fraction >= 0.5 else whole


_UNARY_INTEGER_OPS: _Operations = {
    **dict.fromkeys(INTEGER_CASTS, int),
    "sitofp": float,
    "uitofp": float,
    "absi": abs,
    "ctpop": int.bit_count,
}
_BINARY_INTEGER_OPS: _Operations = {
    "addi": operator.add,
    "subi": operator.sub,
    "muli": operator.mul,
    "divsi": _divide_toward_zero,
    "divui": operator.floordiv,
    "floordivsi": operator.floordiv,
    "ceildivsi": _divide_upward,
    "ceildivui": _divide_upward,
    "remsi": _signed_remainder,
    "remui": operator.mod,
    "minsi": min,
    "minui": min,
    "maxsi": max,
    "maxui": max,
    "andi": operator.and_,
    "ori": operator.or_,
    "xori": operator.xor,
    "shli": _shift_left,
    "shrsi": _shift_right,
    "shrui": _shift_right,
}
_UNARY_FLOAT_OPS: _Operations = {
    "extf": float,
    "truncf": float,
    "convertf": float,
    "fptosi": int,
    "fptoui": int,
    "absf": abs,
    "negf": operator.neg,
    "floor": _rounding(math.floor),
    "ceil": _rounding(math.ceil),
    "trunc": _rounding(math.trunc),
    "roundeven": _rounding(round),
    "round": _rounding(_magnitude_with_halves_up),
    "rsqrt": lambda value: _divide_floats(1.0, math.sqrt(value)),
    **{name: getattr(math, name) for name in _MATH_MODULE_OPS},
}
_BINARY_FLOAT_OPS: _Operations = {
    "addf": operator.add,
    "subf": operator.sub,
    "mulf": operator.mul,
    "divf": _divide_floats,
    "remf": _float_remainder,
    "maximumf": _float_extreme(max, propagates_nan=True),
    "minimumf": _float_extreme(min, propagates_nan=True),
    "maxnumf": _float_extreme(max, propagates_nan=False),
    "minnumf": _float_extreme(min, propagates_nan=False),
    "powf": math.pow,
    "copysign": math.copysign,
    "atan2": math.atan2,
}
_INTEGER_OPS = _UNARY_INTEGER_OPS | _BINARY_INTEGER_OPS
_OPERATIONS: _Operations = {
    **_INTEGER_OPS,
    **_UNARY_FLOAT_OPS,
    **_BINARY_FLOAT_OPS,
    "fma": lambda left, right, addend: left * right + addend,
}
_OPERAND_COUNTS = {
    **dict.fromkeys((*_UNARY_INTEGER_OPS, *_UNARY_FLOAT_OPS, "bitcast"), 1),
    **dict.fromkeys((*_BINARY_INTEGER_OPS, *_BINARY_FLOAT_OPS, "cmpi", "cmpf", "floordiv", "mod"), 2),
    **dict.fromkeys(("fma", "select"), 3),
}


def check_operand_count(op: str, count: int) -> None:
    """Raises `MalformedError` if an op is known to take another number of operands."""
    expected = _OPERAND_COUNTS.get(op, count)
    if count != expected:
        raise MalformedError(f"{op} does not take {count} operands, but {expected}")


def calculate(op: str, kind: str, operand_kind: str, operands: Sequence[Number], predicate: str = "") -> Number | None:
    """Returns the result of a scalar op, whose type is `kind`, on operands of the type `operand_kind`.

    It is None where the op is not one of ours, or its result is undefined. Raises `MalformedError` if the operands or
    the types do not fit the op.
    """
    check_operand_count(op, len(operands))
    if op == "select":
        condition, if_true, if_false = operands
        return if_true if condition else if_false
    if op == "bitcast":
        return scalar_from_bytes(scalar_bytes(operands[0], operand_kind), kind)
    if op == "cmpf":
        return int(_compare_floats(predicate_name(op, predicate), *operands))
    if op == "cmpi":
        return int(_compare_integers(predicate_name(op, predicate), operands, operand_kind))
    if op not in _OPERATIONS:
        return None
    if op in _INTEGER_OPS:
        operands = _read_integers(op, operands, operand_kind, is_unsigned=op in _READ_UNSIGNED)
    try:
        result = _OPERATIONS[op](*operands)
    except (ArithmeticError, ValueError):  # Python raises where IEEE 754 has a NaN or an infinity, as for `log(0)`.
        if not is_float(kind):
            return None
        result = _at_edge(op, operands)
    return _as_type(op, result, kind)


def _at_edge(op: str, operands: Sequence[Number]) -> float:
    """Returns the NaN or the infinity that a float function gives outside its domain or its range."""
    import numpy as np

    function = getattr(np, _NUMPY_NAMES.get(op, op), None)
    if function is None:
        return math.nan
    with np.errstate(all="ignore"):
        return float(function(*map(np.float64, operands)))


def predicate_name(op: str, spelled: str) -> str:
    """Returns the predicate of a `cmpi` or `cmpf` by name, though the generic form gives its number."""
    names = INTEGER_PREDICATES if op == "cmpi" else FLOAT_PREDICATES
    if spelled in names:
        return spelled
    names_by_number = {str(number): name for number, name in enumerate(names)}
    name = names_by_number.get(without_type(spelled))
    if name is None:
        raise MalformedError(f"'{spelled}' is not a predicate of arith.{op}")
    return name


def _read_integers(op: str, operands: Sequence[Number], operand_kind: str, is_unsigned: bool) -> Sequence[Number]:
    """Returns the numbers that an op takes the bits of its operands for."""
    for operand in operands:
        if isinstance(operand, float):
            raise MalformedError(f"{op} takes integers, not {operand}")
    if is_unsigned:
        modulus = 1 << bit_width(operand_kind)
        return [operand % modulus for operand in operands]
    if operand_kind == "i1":
        return [-operand for operand in operands]  # The only bit is the sign.
    return operands


def _as_type(op: str, result: Number, kind: str) -> Number:
    """Rounds or wraps an exact result to its type."""
    if is_float(kind):
        return scalar_from_bytes(scalar_bytes(result, kind), kind)
    bits = bit_width(kind)
    if isinstance(result, float):
        raise MalformedError(f"{op} gives a float, not {kind}")
    return wrap(result, bits)


def _compare_integers(predicate: str, operands: Sequence[Number], operand_kind: str) -> bool:
    left, right = _read_integers("cmpi", operands, operand_kind, is_unsigned=predicate.startswith("u"))
    return _RELATIONS[predicate[-2:]](left, right)


def _compare_floats(predicate: str, left: float, right: float) -> bool:
    if predicate in ("true", "false"):
        return predicate == "true"
    if math.isnan(left) or math.isnan(right):
        return predicate.startswith("u")  # The unordered predicates hold for NaN.
    if predicate in ("ord", "uno"):
        return predicate == "ord"
    return _RELATIONS[predicate[-2:]](left, right)
