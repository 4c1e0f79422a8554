"""Finds reads of memory that nothing has written, by a marker that fresh memory is filled with."""

import numpy as np
from numpy.typing import NDArray

from dispatchlens_analyses.statistics.costs import Access
from dispatchlens_hal.device.storage import Bytes

# It is finite as any float, and as an integer it is no likely value.
_MARKER = np.uint32(0x4DA531C7)
_MARKER_BYTES = _MARKER.itemsize


def mark_unwritten(data: Bytes) -> None:
    _whole_words(data).fill(_MARKER)


def describe_unwritten(access: Access, data: Bytes) -> str | None:
    """Returns a sentence on the unwritten bytes that a read finds in `data`, or None if it finds none."""
    misalignment = -data.ctypes.data % _MARKER_BYTES
    is_unwritten = _whole_words(data[misalignment:]) == _MARKER
    # A kernel that reads only part of the range is at fault only if none of it was written.
    is_at_fault = is_unwritten.any() if access.is_exact else is_unwritten.all()
    if not is_unwritten.size or not is_at_fault:
        return None
    count = _MARKER_BYTES * int(is_unwritten.sum())
    first = misalignment + _MARKER_BYTES * int(is_unwritten.argmax())
    return f"{count} bytes of the {access.type} in binding {access.binding} were never written, first at byte {first}"


def _whole_words(data: Bytes) -> NDArray[np.uint32]:
    return data[: data.size - data.size % _MARKER_BYTES].view(np.uint32)
