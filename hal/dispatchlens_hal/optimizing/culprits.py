"""Finds which of our kernels makes a module wrong."""

from collections.abc import Callable, Sequence
from typing import TypeVar

_Kernel = TypeVar("_Kernel")


def first_faulty(kernels: Sequence[_Kernel], is_right: Callable[[Sequence[_Kernel]], bool | None]) -> _Kernel | None:
    """Bisects kernels that are wrong together, and returns the first that spoils those before it.

    `is_right` tries a module with some of the kernels. If it returns None, the search is given up.
    """
    right_count, wrong_count = 0, len(kernels)
    while wrong_count - right_count > 1:
        count = (right_count + wrong_count) // 2
        verdict = is_right(kernels[:count])
        if verdict is None:
            return None
        right_count, wrong_count = (count, wrong_count) if verdict else (right_count, count)
    return kernels[right_count] if kernels else None
