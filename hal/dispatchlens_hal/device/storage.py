"""The bytes behind allocations, within a memory limit."""

import weakref
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dispatchlens_analyses.errors import InputError
from dispatchlens_analyses.remedies import Remedy, Setting
from dispatchlens_analyses.units import byte_size
from dispatchlens_grammar.tree import Op
from dispatchlens_grammar.values.constants import Part
from dispatchlens_hal.arrays import Bytes

Words = NDArray[np.int64]
LOAD_TIME = 0  # The number of the "call" in which a module's initializers run.
_ALIGNMENT = 64
# Spare blocks may take this many times the most that was ever needed at once, and always this many bytes.
_SPARE_FACTOR = 3
_SPARE_BYTES = 4 << 20


def aligned_bytes(size: int) -> Bytes:
    """Returns zeroed, aligned memory. There is room behind it for a load that was hoisted out of an empty loop."""
    block = np.zeros(size + 2 * _ALIGNMENT, np.uint8)
    start = -block.ctypes.data % _ALIGNMENT
    return block[start : start + size]


class Gap(NamedTuple):
    """A run of bytes whose contents we do not have, such as elided weights."""

    start: int
    end: int


class Weight(NamedTuple):
    """The bytes of a storage that hold a parameter whose type its file states."""

    start: int
    end: int
    key: str
    element: str


class Storage:
    """The memory of one allocation."""

    def __init__(self, data: Bytes, call: int = LOAD_TIME) -> None:
        self.data = data
        self.address: int = data.ctypes.data
        self.call = call  # The call that made it. What an earlier call made is state that a replay must restore.
        self.gaps: list[Gap] = []
        self.missing_part: Part | None = None  # The constant whose absence left the gaps.
        self.weights: list[Weight] = []  # The parameters in it that have a type.
        self.uncount: Callable[[], object] | None = None  # Takes a transient off its call's meter, at most once.
        self.recycle: Callable[[], object] | None = None  # Gives its block back to the allocator, at most once.

    def take_gaps(self, start: int, end: int) -> list[Gap]:
        """Returns the gaps inside a range and forgets them, since the caller is about to fill them."""
        taken = [
            Gap(max(gap.start, start), min(gap.end, end)) for gap in self.gaps if gap.start < end and start < gap.end
        ]
        if taken:
            remainders: list[Gap] = []
            for gap in self.gaps:
                remainders += Gap(gap.start, min(gap.end, start)), Gap(max(gap.start, end), gap.end)
            self.gaps = [gap for gap in remainders if gap.start < gap.end]
        return taken


class Allocator:
    """Hands out memory up to a limit, and reuses the blocks that are given back."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.in_use = 0
        self.recycles = False
        """Whether launches are being recorded. They keep their blocks alive, so even dropped blocks are reused."""
        self._spare_by_size: dict[int, list[Bytes]] = {}
        self._spare_bytes = 0
        self._most_needed = 0
        self._on_shortage: list[weakref.WeakMethod[Callable[[], None]]] = []

    @property
    def is_wasteful(self) -> bool:
        """Whether spare blocks have piled up, as they do when no size is asked for twice."""
        return self._spare_bytes > max(_SPARE_FACTOR * self._most_needed, _SPARE_BYTES)

    def call_on_shortage(self, make_room: Callable[[], None]) -> None:
        """Has a method called before memory is refused, for as long as its object lives."""
        self._on_shortage = [*(method for method in self._on_shortage if method()), weakref.WeakMethod(make_room)]

    def check(self, size: int, op: Op | None) -> None:
        """Raises `InputError`, at `op`, unless that many more bytes fit within the limit."""
        if size < 0:
            raise InputError(f"an allocation has the size {size}", op)
        if self.in_use + size > self.limit:
            self.free_spare_blocks()
        for method in self._on_shortage:
            if self.in_use + size > self.limit and (make_room := method()):
                make_room()
                self.free_spare_blocks()
        if self.in_use + size > self.limit:
            needed = byte_size(self.in_use + size)
            raise InputError(
                f"the run needs at least {needed} of memory, and the limit is {byte_size(self.limit)}",
                op,
                remedy=Remedy(Setting.MEMORY_LIMIT),
            )

    def take(self, size: int, op: Op | None) -> Bytes:
        """Returns a block, which counts against the limit until nothing refers to it. A reused one is not zeroed."""
        if spare_blocks := self._spare_by_size.get(size):
            self._spare_bytes -= size
            return spare_blocks.pop()
        if self.is_wasteful and not self.recycles:
            self.free_spare_blocks()
        return self.take_new(size, op)

    def take_new(self, size: int, op: Op | None) -> Bytes:
        """Returns a block for data that must last. A spare one may still serve a recorded call as a transient."""
        self.check(size, op)
        data = aligned_bytes(size)
        self.in_use += size
        self._most_needed = max(self._most_needed, self.in_use - self._spare_bytes)
        finalizer = weakref.finalize(data.base, _count_as_free, weakref.ref(self), size)
        finalizer.atexit = False
        return data

    def give_back(self, data: Bytes) -> None:
        """Keeps a block for the next request of its size."""
        self._spare_bytes += data.size
        self._spare_by_size.setdefault(data.size, []).append(data)

    def free_spare_blocks(self) -> None:
        """Lets go of the spare blocks, which lowers `in_use` unless a recorded launch holds them."""
        self._spare_by_size.clear()
        self._spare_bytes = 0


def _count_as_free(owner: weakref.ref[Allocator], size: int) -> None:
    if allocator := owner():
        allocator.in_use -= size
