"""Keeps track, byte by byte, of the memory that nothing has written yet."""

from typing import NamedTuple
from weakref import WeakKeyDictionary, WeakSet

import numpy as np

from dispatchlens_analyses.host.commands import Command
from dispatchlens_analyses.host.values import Allocation, Range
from dispatchlens_analyses.units import counted
from dispatchlens_hal.measure.sanitizer.touches import Mask, extent_of


class UnwrittenBytes(NamedTuple):
    """How many bytes of a range nothing has written, and the first of them from the range's start."""

    total: int
    first: int

    def described(self, holder: str) -> str:
        verb = "was" if self.total == 1 else "were"
        return f"{counted(self.total, 'byte')} of {holder} {verb} never written, first at byte {self.first}"


class Initialization:
    """A flag for each byte of the allocations that the program has made. Inputs and constants count as written."""

    def __init__(self) -> None:
        self._is_written: WeakKeyDictionary[Allocation, Mask] = WeakKeyDictionary()
        self._was_read: WeakKeyDictionary[Allocation, Mask] = WeakKeyDictionary()  # Since it was last written.
        self._placed_tensors: WeakSet[Allocation] = WeakSet()

    def allocate(self, allocation: Allocation) -> None:
        self._is_written[allocation] = np.zeros(extent_of(allocation.whole).stop, np.bool_)
        if allocation.kind == "transient" and not allocation.is_slab:
            self._was_read[allocation] = np.zeros_like(self._is_written[allocation])

    def release(self, allocation: Allocation) -> None:
        self._is_written.pop(allocation, None)
        self._was_read.pop(allocation, None)

    def place_tensors(self, command: Command) -> None:
        """Marks a tensor's bytes in our planner's slab as unwritten when a command first uses the tensor."""
        for bound in command.ranges:
            tensor = bound.range.allocation
            while tensor.home is not None and tensor.home.allocation.kind == "tensor":
                tensor = tensor.home.allocation
            if tensor.home is not None and tensor.home.allocation.is_slab and tensor not in self._placed_tensors:
                self._placed_tensors.add(tensor)
                self._flags(tensor.whole)[:] = False

    def is_written(self, where: Range) -> bool:
        """Returns whether all of a range is written."""
        return where.placed.allocation not in self._is_written or bool(self._flags(where).all())

    def write(self, where: Range, touched: Mask | None = None) -> None:
        """Notes that the touched bytes of a range, by default all, are written."""
        if where.placed.allocation in self._is_written:
            flags = self._flags(where)
            flags[:] = True if touched is None else flags | touched

    def may_hold_leftovers(self, where: Range) -> bool:
        """Returns whether a range is in a transient that IREE's tensors take turns in."""
        return where.placed.allocation in self._was_read

    def mixes_old_and_new(self, where: Range, touched: Mask | None) -> bool:
        """Returns whether some touched bytes of such a range have been read before, and some have not.

        Either a tensor was updated in place, or a new one was only partly written where a dead one lay.
        """
        was_read = self._was_read[where.placed.allocation][extent_of(where.placed)]
        flags = was_read if touched is None else was_read[touched]
        return bool(flags.any() and not flags.all())

    def note_access(self, where: Range, touched: Mask | None, is_read: bool) -> None:
        """Notes a read or a write of the touched bytes of such a range."""
        was_read = self._was_read[where.placed.allocation][extent_of(where.placed)]
        was_read[slice(None) if touched is None else touched] = is_read

    def copy(self, source: Range, target: Range) -> None:
        """Passes the flags on. It is no fault to copy unwritten bytes, as long as nothing uses them."""
        if target.placed.allocation in self._is_written:
            self._flags(target.part(0, source.length))[:] = self._flags(source)

    def unwritten_in(self, where: Range, touched: Mask | None = None) -> UnwrittenBytes | None:
        """Returns the unwritten ones among the touched bytes of a range, or None if there are none."""
        is_unwritten = ~self._flags(where)
        if touched is not None:
            is_unwritten &= touched
        if not is_unwritten.any():
            return None
        return UnwrittenBytes(int(np.count_nonzero(is_unwritten)), int(is_unwritten.argmax()))

    def unwritten_flags(self, where: Range) -> Mask:
        return ~self._flags(where)

    def _flags(self, where: Range) -> Mask:
        placed = where.placed
        extent = extent_of(placed)
        if placed.allocation not in self._is_written:
            return np.ones(extent.stop - extent.start, np.bool_)
        return self._is_written[placed.allocation][extent]
