"""Takes the file of a capture apart into its table and its ring."""

from collections.abc import Iterator
from typing import NamedTuple

from dispatchlens_analyses.captures.layout import (
    ALIGNMENT,
    CHUNK_HEADER,
    CHUNK_MAGIC,
    CHUNK_VERSION,
    HEAD_BYTES,
    RING_CHUNK,
    RING_PADDING,
    TABLE_CHUNK,
    corrupt_at,
    is_power_of_two,
    padding_after,
)
from dispatchlens_analyses.captures.ring import Capture
from dispatchlens_analyses.captures.site_table import read_site_names
from dispatchlens_analyses.errors import InputError

# A ring must at least have room for one workgroup record.
_SMALLEST_READABLE_RING = 32


class _Chunk(NamedTuple):
    """The kind of a chunk, and where its content lies in the file."""

    kind: int
    start: int
    end: int


def read_capture(data: bytes) -> Capture:
    """Returns the first ring of a capture. Raises `InputError`, which names a byte, if the file is damaged."""
    names: list[str] | None = None
    rings: list[_Chunk] = []
    for chunk in _chunks(data):
        if chunk.kind == TABLE_CHUNK:
            names = read_site_names(data, chunk.start, chunk.end)
        elif chunk.kind == RING_CHUNK:
            _check_ring(data, chunk)
            rings.append(chunk)
    if names is None:
        raise InputError(f"the capture ends at byte {len(data)} without its table")
    if not rings:
        raise InputError(f"the capture ends at byte {len(data)} without a ring")
    ring = rings[0]
    return Capture(names, data[ring.start : ring.end], ring.start)


def _chunks(data: bytes) -> Iterator[_Chunk]:
    """Yields the chunks of a file, which must have at least one."""
    offset = 0
    while True:
        chunk = _chunk_at(data, offset)
        yield chunk
        offset = chunk.end + padding_after(chunk.end)
        if offset >= len(data):
            return


def _chunk_at(data: bytes, offset: int) -> _Chunk:
    start = offset + CHUNK_HEADER.size
    if start > len(data):
        raise InputError(f"the capture is cut short at byte {len(data)}, inside the header of a chunk")
    magic, kind, version, length = CHUNK_HEADER.unpack_from(data, offset)
    if magic != CHUNK_MAGIC:
        raise corrupt_at(offset, "no chunk starts there")
    if version != CHUNK_VERSION:
        raise corrupt_at(offset, f"version {version} is not known")
    if start + length > len(data):
        raise InputError(
            f"the capture is cut short at byte {len(data)}: the chunk at byte {offset} claims {length} bytes"
        )
    return _Chunk(kind, start, start + length)


def _check_ring(data: bytes, chunk: _Chunk) -> None:
    length = chunk.end - chunk.start
    size = length - RING_PADDING
    lowest_byte_of_head = data[chunk.end - HEAD_BYTES]
    if size < _SMALLEST_READABLE_RING or not is_power_of_two(size) or lowest_byte_of_head % ALIGNMENT:
        raise corrupt_at(chunk.start, f"a ring of {length} bytes is no power of two plus padding, or its head is off")
