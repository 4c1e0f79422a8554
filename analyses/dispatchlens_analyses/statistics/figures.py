"""Figures that may not be numbers.

In a result, such a figure is a field that is None. The same entry then has the figure's key under `expressions`, with a
formula of the dynamic sizes, or under `unknown`, with the reason. `entry.flops_figure` gathers the three for `flops`.
"""

from __future__ import annotations

from typing import NamedTuple, Protocol, overload

from msgspec import UNSET, UnsetType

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


class Explanations(NamedTuple):
    """The `expressions` and `unknown` fields of an entry. Each is unset if it would be empty."""

    expressions: TextByKey
    unknown: TextByKey


def explain(**figures: Index) -> Explanations:
    """Returns the formula of each figure that is symbolic, and the reason for each that is not known at all."""
    formulas: dict[str, str] = {}
    reasons: dict[str, str] = {}
    for key, value in figures.items():
        if not isinstance(value, Node):
            continue
        if is_unknown(value):
            reasons[key] = value.reason
        else:
            formulas[key] = Formula.of(value)
    return Explanations(formulas or UNSET, reasons or UNSET)


class ExplainedEntry(Protocol):
    """An entry of a result that explains those of its figures that are not numbers."""

    @property
    def expressions(self) -> TextByKey: ...

    @property
    def unknown(self) -> TextByKey: ...


class FigureOf:
    """A read-only property that gives one field of an entry as a `Figure`."""

    def __init__(self, key: str) -> None:
        self._key = key

    @overload
    def __get__(self, entry: None, owner: type) -> FigureOf: ...

    @overload
    def __get__(self, entry: ExplainedEntry, owner: type) -> Figure: ...

    def __get__(self, entry: ExplainedEntry | None, owner: type) -> FigureOf | Figure:
        if entry is None:
            return self
        return Figure(getattr(entry, self._key), self._text_in(entry.expressions), self._text_in(entry.unknown))

    def _text_in(self, texts: TextByKey) -> str | None:
        return None if texts is UNSET else texts.get(self._key)
