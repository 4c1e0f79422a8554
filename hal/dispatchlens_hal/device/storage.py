"""The bytes behind allocations, within a memory limit."""

import weakref
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from dispatchlens_analyses.errors import InputError
from dispatchlens_analyses.units import byte_size
from dispatchlens_grammar.tree import Op

Bytes = NDArray[np.uint8]
_ALIGNMENT = 64


def aligned_bytes(size: int) -> Bytes:
    """Zeroed, and with room behind it for a load that was hoisted out of an empty loop."""
    block = np.zeros(size + 2 * _ALIGNMENT, np.uint8)
    start = -block.ctypes.data % _ALIGNMENT
    return block[start : start + size]


@dataclass(eq=False)
class Storage:
    data: Bytes
    call: int  # The call during which it was made. One from an earlier call is state that a replay must restore.
    missing: list[tuple[int, int]] = field(default_factory=list)  # The ranges of weights that we do not have.
    why_missing: str = ""

    def __post_init__(self) -> None:
        self.address: int = self.data.ctypes.data

    def take_missing(self, start: int, end: int) -> list[tuple[int, int]]:
        """The missing parts of a range, which the caller is about to fill."""
        taken = [(max(low, start), min(high, end)) for low, high in self.missing if low < end and start < high]
        if taken:
            pieces = (piece for low, high in self.missing for piece in ((low, min(high, start)), (max(low, end), high)))
            self.missing = [(low, high) for low, high in pieces if low < high]
        return taken


class Allocator:
    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.in_use = 0
        self._spare: dict[int, list[Bytes]] = {}

    def check(self, size: int, op: Op | None) -> None:
        if size < 0:
            raise InputError(f"an allocation has the size {size}", op)
        if self.in_use + size > self.limit:
            self._spare.clear()
        if self.in_use + size > self.limit:
            needed = f"{byte_size(self.in_use + size)} of memory"
            raise InputError(
                f"the run needs at least {needed}, and the limit is {byte_size(self.limit)} (--memory-limit)", op
            )

    def take(self, size: int, op: Op | None) -> Bytes:
        if self._spare.get(size):
            return self._spare[size].pop()
        self.check(size, op)
        data = aligned_bytes(size)
        self.in_use += size
        weakref.finalize(data.base, Allocator._freed, weakref.ref(self), size).atexit = False
        return data

    def give_back(self, data: Bytes) -> None:
        self._spare.setdefault(data.size, []).append(data)

    @staticmethod
    def _freed(owner: "weakref.ref[Allocator]", size: int) -> None:
        if allocator := owner():
            allocator.in_use -= size
