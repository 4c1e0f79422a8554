"""The dimensions of a model's values: numbers, names, and formulas of names such as `past + 1`."""

import ast
import math
import operator
import re
from collections.abc import Callable, Mapping
from typing import Any

_OPERATORS: dict[type[ast.operator], Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "floor": math.floor,
    "ceil": math.ceil,
    "ceiling": math.ceil,
    "min": lambda *sizes: min(sizes),
    "max": lambda *sizes: max(sizes),
}
_HYPHENATED_NAME = re.compile(r"\w+(-[A-Za-z_]\w*)+")  # `batch-size` is no difference.
_NAME = re.compile(r"\b[^\W\d]\w*\b(?!\s*\()")
_LONGEST_FORMULA = 500


def names_in(dimension: int | str) -> list[str]:
    """Returns the names that a dimension depends on. Any text that is no formula is one name."""
    if isinstance(dimension, int) or not dimension:
        return []
    return list(dict.fromkeys(_NAME.findall(dimension))) if _formula(dimension) else [dimension]


def size_of(dimension: int | str, sizes: Mapping[str, int]) -> int:
    """Returns the size of a dimension, given that of each name in it."""
    if isinstance(dimension, int):
        return dimension
    if dimension in sizes or (formula := _formula(dimension)) is None:
        return sizes[dimension]
    try:
        return max(0, math.floor(_value(formula, sizes)))
    except ZeroDivisionError:
        return 0


def with_sizes(dimension: str, sizes: Mapping[str, int]) -> int | str:
    """Returns the size of a dimension, or if some of its names have none, the dimension with the others filled in."""
    if dimension in sizes or (dimension and all(name in sizes for name in names_in(dimension))):
        return size_of(dimension, sizes)
    if _formula(dimension) is None:
        return dimension
    return _NAME.sub(lambda name: str(sizes.get(name[0], name[0])), dimension)


def _formula(dimension: str) -> ast.expr | None:
    if len(dimension) > _LONGEST_FORMULA or _HYPHENATED_NAME.fullmatch(dimension):
        return None
    try:
        formula = ast.parse(dimension.strip(), mode="eval").body
    except (SyntaxError, ValueError):
        return None
    return formula if _is_arithmetic(formula) and _NAME.search(dimension) else None


def _is_arithmetic(formula: ast.expr) -> bool:
    match formula:
        case ast.Name() | ast.Constant(value=int()):
            return True
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return _is_arithmetic(operand)
        case ast.BinOp(left=left, op=op, right=right):
            return type(op) in _OPERATORS and _is_arithmetic(left) and _is_arithmetic(right)
        case ast.Call(func=ast.Name(id=name), args=[_, *others] as arguments, keywords=[]):
            fits = name.lower() in (("min", "max") if others else _FUNCTIONS)
            return fits and all(map(_is_arithmetic, arguments))
    return False


def _value(formula: ast.expr, sizes: Mapping[str, int]) -> Any:
    match formula:
        case ast.Name(id=name):
            return sizes[name]
        case ast.UnaryOp(operand=operand):
            return -_value(operand, sizes)
        case ast.BinOp(left=left, op=op, right=right):
            return _OPERATORS[type(op)](_value(left, sizes), _value(right, sizes))
        case ast.Call(func=ast.Name(id=name), args=arguments):
            return _FUNCTIONS[name.lower()](*(_value(argument, sizes) for argument in arguments))
    return ast.literal_eval(formula)
