"""Memory that a client and its worker both map, so that large arrays need not squeeze through the pipe."""

import mmap
import os
from typing import Self

_LEAST_SIZE = 1 << 20


class SharedMemory:
    """It holds the arrays of one message at a time. Requests and their answers take turns, so one block serves both."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self._mapped = memoryview(b"")

    @classmethod
    def create(cls) -> Self | None:
        """Returns new memory, or None on a system that has none without a name."""
        return cls(os.memfd_create("dispatchlens")) if hasattr(os, "memfd_create") else None

    def at(self, start: int, length: int) -> memoryview:
        """Returns a part of the memory, which grows as needed."""
        if start + length > len(self._mapped):
            size = os.fstat(self.descriptor).st_size
            if size < start + length:
                size = max(start + length, 2 * size, _LEAST_SIZE)
                os.ftruncate(self.descriptor, size)
            self._mapped = memoryview(mmap.mmap(self.descriptor, size))
        return self._mapped[start : start + length]

    def close(self) -> None:
        self._mapped = memoryview(b"")
        os.close(self.descriptor)
