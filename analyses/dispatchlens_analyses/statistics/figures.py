"""Figures that may not be numbers.

In a result, such a figure is a field that is None. The same entry then has the figure's key under `expressions`, with a
formula of the dynamic sizes, or under `unknown`, with the reason. `entry.flops_figure` gathers the three for `flops`.
"""

from __future__ import annotations

from typing import Any, NamedTuple, overload

from msgspec import UNSET, Struct, UnsetType

from dispatchlens_analyses.symbolic.approximating import brief_text
from dispatchlens_analyses.symbolic.nodes import Index, Node, is_unknown
from dispatchlens_analyses.symbolic.printing import expression_text
from dispatchlens_analyses.symbolic.sizes import typical

TextByKey = dict[str, str] | UnsetType


class Formula(str):
    """The exact text of a figure that depends on dynamic sizes. It keeps the expression, for a shorter form."""

    expression: Node

    @classmethod
    def of(cls, expression: Node) -> Formula:
        formula = cls(expression_text(expression))
        formula.expression = expression
        return formula


class Figure(NamedTuple):
    """One figure of a result. At most one of the three fields is set."""

    number: int | None
    formula: str | None = None
    reason: str | None = None

    @classmethod
    def of(cls, value: Index) -> Figure:
        if isinstance(value, int):
            return cls(value)
        return cls(None, reason=value.reason) if is_unknown(value) else cls(None, Formula.of(value))

    @property
    def brief_formula(self) -> str | None:
        """The formula, or its leading terms if it is long."""
        return brief_text(self.formula.expression) if isinstance(self.formula, Formula) else self.formula

    @property
    def magnitude(self) -> int:
        """What to rank by: the number, or the formula's value at typical sizes. What is not known ranks last."""
        size = typical(self.formula.expression) if isinstance(self.formula, Formula) else self.number
        return -1 if size is None else size


class Explained(Struct, frozen=True, kw_only=True):
    """An entry of a result that explains those of its figures that are not numbers."""

    expressions: TextByKey = UNSET
    """The formula of each figure here that depends on a dynamic size."""
    unknown: TextByKey = UNSET
    """The reason for each figure here that is neither a number nor a formula."""


def figure_fields(**values: Index) -> dict[str, Any]:
    """Returns the keyword arguments that put these figures, with their formulas and reasons, in an `Explained`."""
    figures = {key: Figure.of(value) for key, value in values.items()}
    formulas = {key: figure.formula for key, figure in figures.items() if figure.formula}
    reasons = {key: figure.reason for key, figure in figures.items() if figure.reason}
    numbers = {key: figure.number for key, figure in figures.items()}
    return {**numbers, "expressions": formulas or UNSET, "unknown": reasons or UNSET}


class FigureOf:
    """A read-only property that gives one field of an entry as a `Figure`."""

    def __init__(self, key: str) -> None:
        self._key = key

    @overload
    def __get__(self, entry: None, owner: type) -> FigureOf: ...

    @overload
    def __get__(self, entry: Explained, owner: type) -> Figure: ...

    def __get__(self, entry: Explained | None, owner: type) -> FigureOf | Figure:
        if entry is None:
            return self
        return Figure(getattr(entry, self._key), self._text_in(entry.expressions), self._text_in(entry.unknown))

    def _text_in(self, texts: TextByKey) -> str | None:
        return None if texts is UNSET else texts.get(self._key)
