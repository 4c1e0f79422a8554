"""Keeps the formulas of dynamic sizes short enough to compute with and to print.

A loop that squares or hashes a size can double the length of its formula on every turn.
"""

import functools

from dispatchlens_analyses.symbolic.nodes import Index, Node, Sum, unknown

_MOST_PARTS = 4096
_LARGEST_COEFFICIENT = 1 << 64  # Beyond this a real index has wrapped around, which no formula says.


def within_limits(size: Index) -> Index:
    """Returns a size as it is, or an unknown if its formula is too long or overflows."""
    if isinstance(size, int):
        return size
    if isinstance(size, Sum) and any(abs(coefficient) > _LARGEST_COEFFICIENT for coefficient in size.terms.values()):
        return unknown("its formula overflows 64 bits")
    if _part_count(size) > _MOST_PARTS:
        return unknown("its formula is too long")
    return size


@functools.lru_cache(maxsize=4096)
def _part_count(formula: Node) -> int:
    """Returns how many nodes a formula has when it is written out, so that a shared part counts each time."""
    parts = formula.args
    if isinstance(formula, Sum):
        parts = tuple(factor for factors in formula.terms for factor in factors)
    return 1 + sum(map(_part_count, parts))
