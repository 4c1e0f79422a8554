"""The limits that a device sets on buffers."""

from typing import NamedTuple


class BufferConstraints(NamedTuple):
    """The limits of one device, in bytes. A limit of None means that there is none."""

    max_allocation: int | None
    max_range: int | None
    alignment: int
    """What the offset and length of a range must be a multiple of."""


# What IREE assumes of a device that states nothing else.
IREE_CONSTRAINTS = BufferConstraints(max_allocation=1 << 30, max_range=1 << 30, alignment=16)
