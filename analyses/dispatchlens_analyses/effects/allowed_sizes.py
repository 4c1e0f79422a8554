"""The values that a call's dynamic sizes may take, given what the program promises of them.

A promised formula is taken to grow with the sizes in it.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Mapping, Sequence

from dispatchlens_analyses.model.promises import PromisedSize
from dispatchlens_analyses.symbolic.nodes import Index, Symbol, bounds, nodes_in
from dispatchlens_analyses.symbolic.sizes import evaluate

ALL_SIZES = range(1, 1 << 32)
_MOST_ROUNDS = 4096  # Promises that contradict each other could take a round for each size.


def dynamic_sizes_in(formulas: Iterable[Index]) -> list[Symbol]:
    """Returns the symbols that some formulas depend on, in the order of their names."""
    return sorted(nodes_in(formulas, Symbol), key=lambda symbol: symbol.name)


class AllowedSizes:
    """Finds sizes that keep a call's promises."""

    def __init__(self, promises: Sequence[PromisedSize]) -> None:
        self._on_one_size: dict[Symbol, list[PromisedSize]] = {}
        self._on_several: list[PromisedSize] = []
        for promised in promises:
            match dynamic_sizes_in([promised.size]):
                case [symbol]:
                    self._on_one_size.setdefault(symbol, []).append(promised)
                case _:
                    self._on_several.append(promised)

    def nearest(self, symbol: Symbol, wanted: int) -> int:
        """Returns the largest allowed value of a size up to `wanted`, or else the least allowed one."""
        if size := self._largest_up_to(symbol, wanted):
            return size
        return 1 + bisect_left(ALL_SIZES, True, key=lambda limit: self._largest_up_to(symbol, limit) is not None)

    def exceeds_a_limit(self, sizes: Mapping[Symbol, int]) -> bool:
        """Returns whether a formula of several of these sizes is larger than the program promises."""
        return any(
            bounds(evaluate(formula, sizes)).low > max(assumption.most for assumption in promise.alternatives)
            for formula, promise in self._on_several
        )

    def _largest_up_to(self, symbol: Symbol, size: int) -> int | None:
        promises = self._on_one_size.get(symbol, ())
        for _ in range(_MOST_ROUNDS):
            lowered = min((_lowered(promised, symbol, size) for promised in promises), default=size)
            if lowered in (size, 0):
                return lowered or None
            size = lowered
        return None


def _lowered(promised: PromisedSize, symbol: Symbol, size: int) -> int:
    """Returns `size` if it keeps a promise, or else the largest smaller size that may. That is 0 if none does."""

    def value(size: int) -> int:
        return bounds(evaluate(promised.size, {symbol: size})).low

    if promised.promise.holds_for(value(size)):
        return size
    allowed = promised.promise.largest_up_to(value(size))
    return 0 if allowed is None else bisect_right(range(1, size), allowed, key=value)
