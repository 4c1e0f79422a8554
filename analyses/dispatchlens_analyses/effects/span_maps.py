"""Remembers a value for each run of bytes in each allocation."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable
from typing import Generic, TypeVar

from dispatchlens_analyses.host.values import Allocation, ByteSpan, Range, typical_span

_Value = TypeVar("_Value")


class SpanMap(Generic[_Value]):
    """An interval map over the bytes of allocations. Dynamic sizes take a typical value."""

    def __init__(self) -> None:
        # The runs of one allocation are sorted, and do not overlap.
        self._runs: dict[Allocation, list[tuple[ByteSpan, _Value]]] = {}

    def at(self, buffer_range: Range) -> list[_Value]:
        """Returns the values that any byte of a range has."""
        runs = self._runs.get(buffer_range.allocation)
        if not runs:
            return []
        return [value for _, value in runs[_overlapping(runs, typical_span(buffer_range))]]

    def assign(self, buffer_range: Range, value: _Value) -> None:
        """Gives a value to all bytes of a range."""
        self._assign(buffer_range.allocation, typical_span(buffer_range), value)

    def update(self, buffer_range: Range, default: _Value, change: Callable[[_Value], _Value]) -> None:
        """Changes the value of each byte of a range. One that has none starts from `default`."""
        allocation = buffer_range.allocation
        span = typical_span(buffer_range)
        runs = self._runs.get(allocation, [])
        old_runs = runs[_overlapping(runs, span)]
        self._assign(allocation, span, change(default))
        for old, value in old_runs:
            self._assign(allocation, ByteSpan(max(old.start, span.start), min(old.end, span.end)), change(value))

    def _assign(self, allocation: Allocation, span: ByteSpan, value: _Value) -> None:
        if span.start >= span.end:
            return
        runs = self._runs.setdefault(allocation, [])
        replaced = _overlapping(runs, span)
        old_runs = runs[replaced]
        before = [(ByteSpan(old.start, span.start), kept) for old, kept in old_runs[:1] if old.start < span.start]
        after = [(ByteSpan(span.end, old.end), kept) for old, kept in old_runs[-1:] if span.end < old.end]
        runs[replaced] = [*before, (span, value), *after]


def _overlapping(runs: list[tuple[ByteSpan, _Value]], span: ByteSpan) -> slice:
    first = bisect_right(runs, span.start, key=lambda run: run[0].end)
    return slice(first, bisect_left(runs, span.end, first, key=lambda run: run[0].start))
