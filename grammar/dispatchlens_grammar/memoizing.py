"""Keeps the result of an analysis with the object that it is about."""

import functools
from collections.abc import Callable, Hashable
from typing import Any, TypeVar, TypeVarTuple


class Memoizing:
    """An object on which each `memoized` analysis runs only once. If it changes, it must clear `memos`."""

    @functools.cached_property
    def memos(self) -> dict[Hashable, Any]:
        return {}


_Owner = TypeVar("_Owner", bound=Memoizing)
_Arguments = TypeVarTuple("_Arguments")
_Result = TypeVar("_Result")


def memoized(analysis: Callable[[_Owner, *_Arguments], _Result]) -> Callable[[_Owner, *_Arguments], _Result]:
    """Makes a function keep its results on its first argument. Any other arguments must be hashable."""

    @functools.wraps(analysis)
    def remembered(owner: _Owner, *arguments: *_Arguments) -> _Result:
        key = (analysis, *arguments)
        if key not in owner.memos:
            owner.memos[key] = analysis(owner, *arguments)
        result: _Result = owner.memos[key]
        return result

    return remembered
