"""The ring of a capture, and how its records are decoded.

A record starts with a 64-bit header, whose lowest byte is its tag. A workgroup record has its site in the next 24 bits.
Every other record has 16 bits of detail there (a length, or a type and an ordinal), and then the offset of its
workgroup's record.

A *position* counts all bytes that were ever written, and an *offset* is a position modulo the size of the ring.
"""

import math
import struct
from collections.abc import Iterator
from dataclasses import dataclass

from dispatchlens_analyses.captures.layout import (
    ALIGNMENT,
    HEAD_BYTES,
    LOAD_TAG,
    PRINT_TAG,
    RING_PADDING,
    STORE_TAG,
    VALUE_TAG,
    VALUE_TYPES,
    WORKGROUP_TAG,
    corrupt_at,
    padding_after,
)
from dispatchlens_analyses.captures.records import (
    LoadRecord,
    PrintRecord,
    Record,
    StoreRecord,
    ValueRecord,
    WorkgroupRecord,
)
from dispatchlens_grammar.values.scalars import scalar_from_bytes

_HEADER = struct.Struct("<Q")
_HEADER_AND_PAYLOAD = struct.Struct("<QQ")
_WORKGROUP = struct.Struct("<8I")  # The tag and site, three ids, three counts, and the processor.
_THREE_WORDS = struct.Struct("<3I")

_BYTE_MASK = 0xFF
_TAG_BITS = 8
_SITE_MASK = 0xFFFFFF
_DETAIL_MASK = 0xFFFF
_WORKGROUP_OFFSET_SHIFT = 24
_VALUE_ORDINAL_SHIFT = 8

# A position is taken to be the start of a record if this many records in a row can be read from it.
_CONVINCING_RUN = 64


@dataclass
class Capture:
    """A ring of records, with the names that its sites have in the table."""

    names: list[str]  # The name of each site's function.
    ring: bytes  # With its padding.
    start: int = 0  # Where the ring starts in its file.

    @property
    def size(self) -> int:
        """The size of the ring without its padding."""
        return len(self.ring) - RING_PADDING

    @property
    def head(self) -> int:
        """The position after the last record."""
        return int.from_bytes(self.ring[-HEAD_BYTES:], "little")

    @property
    def lost_bytes(self) -> int:
        """How many bytes of old records were overwritten when the ring wrapped."""
        return max(self.head - self.size, 0)

    def decode(self) -> Iterator[Record]:
        """Yields the records, oldest first. Raises `InputError` on reaching bytes that are no record."""
        return _Decoder(self).records()


class _Decoder:
    """Reads the records of one capture, and remembers the site of each workgroup on the way."""

    def __init__(self, capture: Capture) -> None:
        self._capture = capture
        self._ring = capture.ring
        self._size = capture.size
        self._head = capture.head
        self._site_of_workgroup: dict[int, int] = {}

    def records(self) -> Iterator[Record]:
        position = self._first_whole_record()
        while position < self._head:
            offset = position % self._size
            length = self._record_length(position)
            if length is None:
                header = self._ring[offset : offset + _HEADER.size]
                raise corrupt_at(self._capture.start + offset, f"no record starts with {header.hex()}")
            yield self._record_at(offset)
            position += length

    def _record_at(self, offset: int) -> Record:
        header, payload = _HEADER_AND_PAYLOAD.unpack_from(self._ring, offset)
        tag = header & _BYTE_MASK
        if tag == WORKGROUP_TAG:
            return self._workgroup_at(offset)
        detail = (header >> _TAG_BITS) & _DETAIL_MASK
        workgroup = header >> _WORKGROUP_OFFSET_SHIFT
        site = self._site_of_workgroup.get(workgroup)
        if tag == LOAD_TAG:
            return LoadRecord(offset=offset, site=site, workgroup=workgroup, address=payload, length=detail)
        if tag == STORE_TAG:
            return StoreRecord(offset=offset, site=site, workgroup=workgroup, address=payload, length=detail)
        if tag == PRINT_TAG:
            text_start = offset + _HEADER.size
            text = self._ring[text_start : text_start + detail].decode("utf-8", "replace")
            return PrintRecord(offset=offset, site=site, workgroup=workgroup, text=text)
        value_type = VALUE_TYPES[detail & _BYTE_MASK]
        return ValueRecord(
            offset=offset,
            site=site,
            workgroup=workgroup,
            ordinal=detail >> _VALUE_ORDINAL_SHIFT,
            type=value_type,
            value=_decode_value(payload, value_type),
        )

    def _workgroup_at(self, offset: int) -> WorkgroupRecord:
        tag_and_site, *ids_and_counts, processor = _WORKGROUP.unpack_from(self._ring, offset)
        site = tag_and_site >> _TAG_BITS
        self._site_of_workgroup[offset] = site
        return WorkgroupRecord(
            offset=offset, site=site, id=ids_and_counts[:3], count=ids_and_counts[3:], processor=processor
        )

    def _record_length(self, position: int) -> int | None:
        """Returns the length of the record at a position, or None if no record can start there."""
        (header,) = _HEADER.unpack_from(self._ring, position % self._size)
        length = self._stated_length(header)
        if length is None or position + length > self._head:
            return None
        return length

    def _stated_length(self, header: int) -> int | None:
        """Returns the length of the record that has this header, or None if no record can have it."""
        tag = header & _BYTE_MASK
        if tag == WORKGROUP_TAG:
            site = (header >> _TAG_BITS) & _SITE_MASK
            return _WORKGROUP.size if site < len(self._capture.names) else None
        workgroup = header >> _WORKGROUP_OFFSET_SHIFT
        if workgroup % ALIGNMENT or workgroup >= self._size:
            return None
        if tag in (LOAD_TAG, STORE_TAG):
            return _HEADER_AND_PAYLOAD.size
        detail = (header >> _TAG_BITS) & _DETAIL_MASK
        if tag == VALUE_TAG:
            return _HEADER_AND_PAYLOAD.size if (detail & _BYTE_MASK) < len(VALUE_TYPES) else None
        if tag == PRINT_TAG:
            length = _HEADER.size + detail
            length += padding_after(length)
            return length if length < RING_PADDING else None
        return None

    def _first_whole_record(self) -> int:
        """Returns the position of the oldest whole record. After a wrap, the oldest bytes may be the tail of one."""
        oldest = self._capture.lost_bytes
        if not oldest:
            return 0
        # No record is longer than the padding.
        search_end = min(oldest + RING_PADDING, self._head)
        for position in range(oldest, search_end, ALIGNMENT):
            if position == oldest and self._looks_like_workgroup_tail(position):
                continue
            if self._starts_run_of_records(position):
                return position
        return oldest

    def _starts_run_of_records(self, position: int) -> bool:
        """Returns whether many records, or all that are left, can be read from a position on."""
        for _ in range(_CONVINCING_RUN):
            if position == self._head:
                break
            length = self._record_length(position)
            if length is None:
                return False
            position += length
        return True

    def _looks_like_workgroup_tail(self, position: int) -> bool:
        """Returns whether three small workgroup counts lie at a position. The first of them can pass for a tag."""
        counts = _THREE_WORDS.unpack_from(self._ring, position % self._size)
        return counts[0] <= _BYTE_MASK and all(0 < count <= _DETAIL_MASK for count in counts)


def _decode_value(payload: int, value_type: str) -> int | float | str:
    """Returns the scalar in the low bytes of a payload. NaN and the infinities become text, since JSON lacks them."""
    bits = 64 if value_type == "index" else int(value_type.lstrip("iubf"))
    data = payload.to_bytes(8, "little")[: bits // 8]
    if value_type.startswith("u"):
        return int.from_bytes(data, "little")
    value = scalar_from_bytes(data, value_type)
    return value if math.isfinite(value) else str(value)
