"""Interval arithmetic on integers, with which `nodes.bounds` works out the range of an expression."""

from __future__ import annotations

import functools
from typing import NamedTuple

from dispatchlens_grammar.values.types import bit_width

UNBOUNDED = 1 << 63
"""A magnitude that no index reaches."""


class Interval(NamedTuple):
    """The integers from `low` to `high`, both included."""

    low: int
    high: int

    def contains(self, other: Interval) -> bool:
        return self.low <= other.low and other.high <= self.high

    def plus(self, other: Interval) -> Interval:
        return Interval(self.low + other.low, self.high + other.high)

    def minus(self, other: Interval) -> Interval:
        return Interval(self.low - other.high, self.high - other.low)

    def times(self, other: Interval) -> Interval:
        corners = (self.low * other.low, self.low * other.high, self.high * other.low, self.high * other.high)
        return Interval(min(corners), max(corners))

    def floor_divided(self, divisor: Interval) -> Interval:
        if divisor.low <= 0:
            return range_of_type("index")
        low = self.low // divisor.high if self.low >= 0 else self.low
        return Interval(low, max(self.high, 0) // divisor.low)

    def minimum(self, other: Interval) -> Interval:
        return Interval(min(self.low, other.low), min(self.high, other.high))

    def maximum(self, other: Interval) -> Interval:
        return Interval(max(self.low, other.low), max(self.high, other.high))


def indices_below(limit: Interval) -> Interval:
    """Returns the range of an index that counts from 0 and stays below a limit."""
    return Interval(0, max(limit.high - 1, 0))


@functools.lru_cache(maxsize=256)
def range_of_type(scalar_type: str) -> Interval:
    """Returns the values of an integer type, read as signed. An i1 is 0 or 1, and an index is unbounded."""
    if scalar_type == "i1":
        return Interval(0, 1)
    states_its_width = scalar_type[1:].isdecimal()
    half_range = 1 << (bit_width(scalar_type) - 1) if states_its_width else UNBOUNDED
    if half_range >= UNBOUNDED:
        return Interval(-half_range, half_range)
    return Interval(-half_range, half_range - 1)
