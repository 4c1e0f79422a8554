"""Affine maps, which can be applied to anything that has arithmetic operators."""

import functools
import operator
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from dispatchlens_grammar.parsers import load_parser
from dispatchlens_grammar.values.patterns import MalformedError

_OPERATORS: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "floordiv": operator.floordiv,
    "ceildiv": lambda left, right: (left + right - 1) // right,
    "mod": operator.mod,
    "negate": lambda value: value * -1,
}


class AffineExpression(NamedTuple):
    kind: str  # An operator, `number`, or `operand` with its position among the dimensions and symbols.
    value: int = 0
    operands: tuple["AffineExpression", ...] = ()

    def apply(self, operands: Sequence[Any]) -> Any:
        if self.kind == "operand":
            return operands[self.value]
        if self.kind == "number":
            return self.value
        return _OPERATORS[self.kind](*(operand.apply(operands) for operand in self.operands))


class AffineMap(NamedTuple):
    dimension_count: int
    symbol_count: int
    results: tuple[AffineExpression, ...]

    def apply(self, operands: Sequence[Any]) -> list[Any]:
        if len(operands) != self.dimension_count + self.symbol_count:
            raise MalformedError(f"an affine map takes {self.dimension_count + self.symbol_count} operands")
        return [result.apply(operands) for result in self.results]

    @property
    def plain_dimensions(self) -> list[int | None]:
        """For each result, the dimension that it is, if it is just one."""
        return [result.value if result.kind == "operand" else None for result in self.results]


@functools.cache
def _parser() -> Any:
    return load_parser(Path(__file__).with_suffix(".lark").read_text(encoding="utf-8"), ["start"])


@functools.lru_cache(maxsize=4096)
def affine_map(text: str) -> AffineMap:
    from lark import LarkError

    try:
        dimensions, symbols, results = _parser().parse(text).children
    except LarkError:
        raise MalformedError(f"expected an affine map, not {text[:60]}") from None
    names = [*dimensions.children, *symbols.children]

    def convert(tree: Any) -> AffineExpression:
        if tree.data == "number":
            return AffineExpression("number", int(tree.children[0]))
        if tree.data != "name":
            return AffineExpression(str(tree.data), 0, tuple(map(convert, tree.children)))
        if tree.children[0] not in names:
            raise MalformedError(f"an affine map uses {tree.children[0]}, which it does not declare")
        return AffineExpression("operand", names.index(tree.children[0]))

    return AffineMap(len(dimensions.children), len(symbols.children), tuple(map(convert, results.children)))


def map_of(dimensions: str, results: str) -> AffineMap:
    """`map_of("m n k", "m, k")` is the map from three dimensions to the first and the last."""
    return affine_map(f"affine_map<({', '.join(dimensions.split())}) -> ({results})>")
