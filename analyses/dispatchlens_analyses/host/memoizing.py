"""Lets an object keep what later analyses work out from it."""

import functools
from collections.abc import Callable
from typing import Any, Self, TypeVar

_Result = TypeVar("_Result")


class Memoizing:
    """An object that no longer changes, so that each analysis of it needs to run only once."""

    def derived(self, analysis: Callable[[Self], _Result]) -> _Result:
        """Returns `analysis(self)`, which is computed on the first call and kept for as long as this object lives.

        The function is the key, so it must be the same one each time: not a lambda or a `partial` made at the call.
        """
        results = self._results_by_analysis
        if analysis not in results:
            results[analysis] = analysis(self)
        result: _Result = results[analysis]
        return result

    @functools.cached_property
    def _results_by_analysis(self) -> dict[object, Any]:
        return {}
