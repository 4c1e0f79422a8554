"""Affine maps, which can be applied to anything that has arithmetic operators."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from dispatchlens_grammar.errors import MalformedError
from dispatchlens_grammar.parsers import load_parser
from dispatchlens_grammar.values.attributes import as_int

if TYPE_CHECKING:
    from lark import Lark, Tree

_Operand = TypeVar("_Operand")

# By the name of their rule in `affine.lark`.
_OPERATORS: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "floordiv": operator.floordiv,
    "ceildiv": lambda left, right: (left + right - 1) // right,
    "mod": operator.mod,
    "negate": lambda value: value * -1,
}
_DIVISIONS = ("floordiv", "ceildiv", "mod")
# Expressions are read and applied by recursion, which must stay within Python's limit.
_DEEPEST_EXPRESSION = 256


class AffineExpression(NamedTuple):
    """One result of an affine map, or a part of one."""

    kind: str
    """`number`, `operand`, or the name of an operator."""
    value: int = 0
    """The number, or the position of the operand among the map's dimensions and symbols."""
    operands: tuple[AffineExpression, ...] = ()
    """What the operator is applied to."""

    def apply(self, operands: Sequence[_Operand]) -> _Operand | int:
        """Returns the value of the expression, given those of the map's dimensions and symbols."""
        if self.kind == "operand":
            return operands[self.value]
        if self.kind == "number":
            return self.value
        values = [operand.apply(operands) for operand in self.operands]
        if self.kind in _DIVISIONS and values[1] == 0 and isinstance(values[0], int):
            raise MalformedError("an affine map divides by zero")
        result: _Operand | int = _OPERATORS[self.kind](*values)
        return result


class AffineMap(NamedTuple):
    """A map such as `affine_map<(d0, d1)[s0] -> (d0 + s0, d1)>`."""

    dimension_count: int
    symbol_count: int
    results: tuple[AffineExpression, ...]

    def apply(self, operands: Sequence[_Operand]) -> list[_Operand | int]:
        """Returns the results, given the dimensions and then the symbols. Raises `MalformedError` if they differ."""
        operand_count = self.dimension_count + self.symbol_count
        if len(operands) != operand_count:
            raise MalformedError(f"an affine map takes {operand_count} operands")
        return [result.apply(operands) for result in self.results]

    @property
    def plain_dimensions(self) -> list[int | None]:
        """For each result, the dimension that it is, or None if it is anything but a lone dimension."""
        return [result.value if self._is_dimension(result) else None for result in self.results]

    def _is_dimension(self, expression: AffineExpression) -> bool:
        return expression.kind == "operand" and expression.value < self.dimension_count


@functools.lru_cache(maxsize=4096)
def affine_map(text: str) -> AffineMap:
    """Reads `affine_map<...>`. Raises `MalformedError` for any other text."""
    from lark import LarkError

    try:
        tree: Tree[Any] = _parser().parse(text)
    except LarkError:
        raise MalformedError(f"expected an affine map, not {text[:60]}") from None
    dimensions, symbols, results = (part.children for part in tree.children)
    names = [str(name) for name in (*dimensions, *symbols)]
    expressions = tuple(_expression(result, names) for result in results)
    return AffineMap(len(dimensions), len(symbols), expressions)


def map_of(dimensions: str, results: str) -> AffineMap:
    """Returns a map in a short notation: `map_of("m n k", "m, k")` keeps the first and last of three dimensions."""
    dimension_list = ", ".join(dimensions.split())
    return affine_map(f"affine_map<({dimension_list}) -> ({results})>")


@functools.cache
def _parser() -> Lark:
    grammar = Path(__file__).with_suffix(".lark").read_text(encoding="utf-8")
    return load_parser(grammar, ["start"])


def _expression(tree: Tree[Any], names: list[str], depth: int = 0) -> AffineExpression:
    """Converts what lark has parsed. `names` are those of the map's dimensions and symbols."""
    if depth > _DEEPEST_EXPRESSION:
        raise MalformedError(f"an affine map nests its operators deeper than the limit of {_DEEPEST_EXPRESSION}")
    if tree.data == "number":
        return AffineExpression("number", as_int(str(tree.children[0])))
    if tree.data == "name":
        name = str(tree.children[0])
        if name not in names:
            raise MalformedError(f"an affine map uses {name}, which it does not declare")
        return AffineExpression("operand", names.index(name))
    operands = tuple(_expression(child, names, depth + 1) for child in tree.children)
    return AffineExpression(str(tree.data), operands=operands)
