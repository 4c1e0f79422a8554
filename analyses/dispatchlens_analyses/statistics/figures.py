"""Figures that may not be numbers.

In a result, such a figure is a field that is None. The same entry then has the figure's key under `expressions`, with a
formula of the dynamic sizes, or under `unknown`, with the reason. `entry.flops_figure` gathers the three for `flops`.
"""

from __future__ import annotations

from typing import NamedTuple, Protocol, overload

from msgspec import UNSET, UnsetType

from dispatchlens_analyses.symbolic.nodes import Index, Node, is_unknown
from dispatchlens_analyses.symbolic.printing import expression_text

TextByKey = dict[str, str] | UnsetType


class Figure(NamedTuple):
    """One figure of a result. At most one of the three fields is set."""

    number: int | None
    formula: str | None = None
    reason: str | None = None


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
            reasons[key] = value.detail
        else:
            formulas[key] = expression_text(value)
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
