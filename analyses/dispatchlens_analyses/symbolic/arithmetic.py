"""MLIR's scalar ops on Python numbers. Integers are held signed, and i1 as 0 or 1."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

from dispatchlens_grammar.values.constants import Number, scalar_bytes, scalar_from_bytes, wrap
from dispatchlens_grammar.values.types import bit_width, is_float

INTEGER_PREDICATES = ("eq", "ne", "slt", "sle", "sgt", "sge", "ult", "ule", "ugt", "uge")
FLOAT_PREDICATES = (
    *("false", "oeq", "ogt", "oge", "olt", "ole", "one", "ord"),
    *("ueq", "ugt", "uge", "ult", "ule", "une", "uno", "true"),
)
INTEGER_CASTS = ("extsi", "extui", "trunci", "index_cast", "index_castui")
CASTS = (*INTEGER_CASTS, "extf", "truncf", "convertf", "fptosi", "fptoui", "sitofp", "uitofp", "bitcast")
_READ_UNSIGNED = ("divui", "remui", "ceildivui", "shrui", "minui", "maxui", "extui", "index_castui", "uitofp", "ctpop")


def _toward_zero(left: int, right: int) -> int:
    return abs(left) // abs(right) * (1 if (left < 0) == (right < 0) else -1)


def _divide(left: float, right: float) -> float:
    return left / right if right else math.copysign(math.inf, right) * left if left else math.nan


def _extreme(pick: Callable[..., float], prefers_nan: bool) -> Callable[[float, float], float]:
    def choose(left: float, right: float) -> float:
        if math.isnan(left) or math.isnan(right):
            return left if math.isnan(left) == prefers_nan else right
        return pick(left, right, key=lambda value: (value, math.copysign(1, value)))

    return choose


def _rounding(to_integer: Callable[[float], float]) -> Callable[[float], float]:
    return lambda value: math.copysign(to_integer(value), value) if math.isfinite(value) else value


_OPERATIONS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("addi", "addf"), operator.add),
    **dict.fromkeys(("subi", "subf"), operator.sub),
    **dict.fromkeys(("muli", "mulf"), operator.mul),
    **dict.fromkeys(("divui", "floordivsi"), operator.floordiv),
    **dict.fromkeys(("ceildivsi", "ceildivui"), lambda left, right: -(-left // right)),
    **dict.fromkeys(("shrsi", "shrui"), lambda value, count: value >> (count % 128)),
    **dict.fromkeys(("minsi", "minui"), min),
    **dict.fromkeys(("maxsi", "maxui"), max),
    **dict.fromkeys(("absi", "absf"), abs),
    **dict.fromkeys((*INTEGER_CASTS, "fptosi", "fptoui"), int),
    **dict.fromkeys(("extf", "truncf", "convertf", "sitofp", "uitofp"), float),
    "divsi": _toward_zero,
    "remsi": lambda left, right: left - right * _toward_zero(left, right),
    "remui": operator.mod,
    "andi": operator.and_,
    "ori": operator.or_,
    "xori": operator.xor,
    "shli": lambda value, count: value << (count % 128),
    "ctpop": int.bit_count,
    "divf": _divide,
    "remf": lambda left, right: math.fmod(left, right) if right and math.isfinite(left) else math.nan,
    "negf": operator.neg,
    "maximumf": _extreme(max, True),
    "minimumf": _extreme(min, True),
    "maxnumf": _extreme(max, False),
    "minnumf": _extreme(min, False),
    "floor": _rounding(math.floor),
    "ceil": _rounding(math.ceil),
    "trunc": _rounding(math.trunc),
    "roundeven": _rounding(round),
    "round": _rounding(lambda value: math.floor(abs(value)) + (abs(value) % 1 >= 0.5)),
    "fma": lambda left, right, addend: left * right + addend,
    "powf": math.pow,
    "rsqrt": lambda value: _divide(1.0, math.sqrt(value)),
    **{name: getattr(math, name) for name in ("sqrt", "exp", "exp2", "log", "log2", "log10", "copysign", "atan2")},
    **{name: getattr(math, name) for name in ("sin", "cos", "tan", "atan", "tanh", "erf", "expm1", "log1p")},
}


def calculate(op: str, kind: str, operand_kind: str, operands: Sequence[Any], predicate: str = "") -> Number | None:
    """None where the op is not one of ours, or its result is undefined."""
    if op == "select":
        return operands[1] if operands[0] else operands[2]  # type: ignore[no-any-return]
    if op == "bitcast":
        return scalar_from_bytes(scalar_bytes(operands[0], operand_kind), kind)
    if op == "cmpf":
        return int(_compare_floats(predicate, *operands))
    if op in _READ_UNSIGNED or predicate.startswith("u"):
        operands = [value % (1 << bit_width(operand_kind)) for value in operands]
    elif operand_kind == "i1":
        operands = [-value for value in operands]
    if op == "cmpi":
        return int(getattr(operator, predicate[-2:])(*operands))
    try:
        result = _OPERATIONS[op](*operands)
    except (KeyError, ArithmeticError, ValueError):
        return None
    return scalar_from_bytes(scalar_bytes(result, kind), kind) if is_float(kind) else wrap(result, bit_width(kind))


def predicate_name(op: str, spelled: str) -> str:
    """The generic form numbers the predicates."""
    names = INTEGER_PREDICATES if op == "cmpi" else FLOAT_PREDICATES
    number = spelled.partition(":")[0].strip()
    name = names[int(number)] if number.isdigit() and int(number) < len(names) else spelled
    if name not in names:
        raise ValueError(f"'{spelled}' is not a predicate of arith.{op}")
    return name


def _compare_floats(predicate: str, left: float, right: float) -> bool:
    if predicate in ("true", "false"):
        return predicate == "true"
    if math.isnan(left) or math.isnan(right):
        return predicate[0] == "u"
    return predicate == "ord" or (predicate != "uno" and bool(getattr(operator, predicate[1:])(left, right)))
