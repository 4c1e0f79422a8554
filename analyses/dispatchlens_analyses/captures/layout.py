"""The constants of the capture format, and the framing of its chunks."""

import struct

from dispatchlens_analyses.errors import InputError

# A chunk is a header (magic, kind, version and length), its content, and zeros up to a multiple of `ALIGNMENT`.
CHUNK_HEADER = struct.Struct("<IHHQ")
CHUNK_MAGIC = 0x42444930
CHUNK_VERSION = 0
TABLE_CHUNK = 0
RING_CHUNK = 1

# Chunks and records both start at multiples of this.
ALIGNMENT = 16

# A record that starts near the end of the ring runs on into the padding. The padding ends with the ring's head, which
# counts all bytes that were ever written.
RING_PADDING = 4096
HEAD_BYTES = 8

# The first byte of a record says what kind it is.
WORKGROUP_TAG = 0
PRINT_TAG = 1
VALUE_TAG = 2
LOAD_TAG = 4
STORE_TAG = 5

# A value record gives its type as a position in this list.
VALUE_TYPES = ("i8", "u8", "i16", "u16", "i32", "u32", "i64", "u64", "index", "f16", "f32", "f64", "bf16")

_SMALLEST_RING = 1 << 8
_LARGEST_RING = 1 << 32


def check_ring_size(size: int) -> None:
    """Raises `InputError` unless a ring can have that many bytes, not counting its padding."""
    if not is_power_of_two(size) or not _SMALLEST_RING <= size <= _LARGEST_RING:
        raise InputError(f"the size of the ring must be a power of two from 256 B to 4 GiB, and {size} is not")


def is_power_of_two(size: int) -> bool:
    return size > 0 and size.bit_count() == 1


def chunk_header(kind: int, length: int) -> bytes:
    """Returns the header of a chunk whose content has that length."""
    return CHUNK_HEADER.pack(CHUNK_MAGIC, kind, CHUNK_VERSION, length)


def padding_after(length: int) -> int:
    """Returns how many bytes lead from that length to the next multiple of the alignment."""
    return -length % ALIGNMENT


def corrupt_at(offset: int, problem: str) -> InputError:
    """Returns the error for a capture that is damaged at an offset in its file."""
    return InputError(f"the capture is corrupt at byte {offset}: {problem}")
