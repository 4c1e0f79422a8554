"""IREE's format for dispatch instrumentation: a table of functions and sites, and a ring of records."""

import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from dispatchlens_analyses.errors import InputError
from dispatchlens_grammar.values.constants import scalar_from_bytes

RING_PADDING = 4096
TABLE_CHUNK, RING_CHUNK = 0, 1
WORKGROUP_TAG, PRINT_TAG, VALUE_TAG, LOAD_TAG, STORE_TAG = 0, 1, 2, 4, 5
VALUE_TYPES = ("i8", "u8", "i16", "u16", "i32", "u32", "i64", "u64", "index", "f16", "f32", "f64", "bf16")
_HEADER, _MAGIC, _IDENTIFIER = struct.Struct("<IHHQ"), 0x42444930, b"IDBD"
_RECORD = struct.Struct("<QQ")


class CapturedFunction(NamedTuple):
    name: str
    target: str = ""
    layout: str = ""
    source: str = ""


def check_ring_size(size: int) -> None:
    if size & (size - 1) or not 1 << 8 <= size <= 1 << 32:
        raise InputError(f"the size of the ring must be a power of two from 256 B to 4 GiB, and {size} is not")


def chunk_header(kind: int, length: int) -> bytes:
    return _HEADER.pack(_MAGIC, kind, 0, length)


def table_chunk(functions: Sequence[CapturedFunction], sites: Sequence[int]) -> bytes:
    """With its header and padding."""
    import flatbuffers

    builder = flatbuffers.Builder()

    def table(offsets: dict[int, int], numbers: dict[int, int]) -> int:
        builder.StartObject(4)
        for slot, offset in offsets.items():
            builder.PrependUOffsetTRelativeSlot(slot, offset, 0)
        for slot, number in numbers.items():
            builder.PrependUint32Slot(slot, number, 0)
        return int(builder.EndObject())

    def vector(offsets: Sequence[int]) -> int:
        builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            builder.PrependUOffsetTRelative(offset)
        return int(builder.EndVector())

    named = vector([table(dict(enumerate(map(builder.CreateString, function))), {}) for function in functions])
    builder.Finish(table({2: named, 3: vector([table({}, {0: function}) for function in sites])}, {}), _IDENTIFIER)
    content = bytes(builder.Output())
    return chunk_header(TABLE_CHUNK, len(content)) + content + bytes(-len(content) % 16)


class _Reader:
    """Reads a FlatBuffer and trusts no offset in it, which the flatbuffers package does."""

    def __init__(self, data: bytes, start: int, end: int) -> None:
        self.data, self.start, self.end = data, start, end

    def take(self, at: int, length: int) -> bytes:
        if not self.start <= at <= at + length <= self.end:
            raise InputError(
                f"the capture is corrupt at byte {min(max(at, self.start), self.end)}: its table points outside itself"
            )
        return self.data[at : at + length]

    def number(self, at: int, size: int = 4, is_signed: bool = False) -> int:
        return int.from_bytes(self.take(at, size), "little", signed=is_signed)

    def follow(self, at: int) -> int:
        return at + self.number(at)

    def field(self, table: int, slot: int) -> int | None:
        layout = table - self.number(table, is_signed=True)
        offset = self.number(layout + 4 + 2 * slot, 2) if 4 + 2 * slot < self.number(layout, 2) else 0
        return table + offset if offset else None

    def text(self, table: int, slot: int) -> str:
        at = self.field(table, slot)
        return (
            ""
            if at is None
            else self.take(self.follow(at) + 4, min(self.number(self.follow(at)), 4096)).decode("utf-8", "replace")
        )

    def tables(self, table: int, slot: int) -> list[int]:
        at = self.field(table, slot)
        first, count = (self.follow(at) + 4, self.number(self.follow(at))) if at else (self.start, 0)
        self.take(first, 4 * count)
        return [self.follow(first + 4 * place) for place in range(count)]


@dataclass
class Capture:
    names: list[str]  # Of each site's function.
    ring: bytes  # With its padding.
    start: int = 0  # Of the ring in its file.

    @property
    def size(self) -> int:
        return len(self.ring) - RING_PADDING

    @property
    def head(self) -> int:
        return int.from_bytes(self.ring[-8:], "little")

    @property
    def lost_bytes(self) -> int:
        return max(self.head - self.size, 0)

    def records(self) -> Iterator[dict[str, Any]]:
        """Oldest first. `site` is None in a record whose workgroup was overwritten."""
        workgroups: dict[int, int] = {}
        position = self._first_whole_record()
        while position < self.head:
            at, length = position % self.size, self._length(position)
            if length is None:
                raise InputError(
                    f"the capture is corrupt at byte {self.start + at}: "
                    f"no record starts with {self.ring[at : at + 8].hex()}"
                )
            header, payload = _RECORD.unpack_from(self.ring, at)
            tag, fields, key = header & 0xFF, header >> 8 & 0xFFFF, header >> 24
            position += length
            if tag == WORKGROUP_TAG:
                site, *numbers = struct.unpack_from("<8I", self.ring, at)
                workgroups[at] = site >> 8
                yield {
                    "kind": "workgroup",
                    "offset": at,
                    "site": site >> 8,
                    "id": numbers[:3],
                    "count": numbers[3:6],
                    "processor": numbers[6],
                }
                continue
            record: dict[str, Any] = {"offset": at, "site": workgroups.get(key), "workgroup": key}
            if tag == PRINT_TAG:
                yield {
                    "kind": "print",
                    **record,
                    "text": self.ring[at + 8 : at + 8 + fields].decode("utf-8", "replace"),
                }
            elif tag == VALUE_TAG:
                yield {
                    "kind": "value",
                    **record,
                    "ordinal": fields >> 8,
                    "type": VALUE_TYPES[fields & 0xFF],
                    "value": _value(payload, VALUE_TYPES[fields & 0xFF]),
                }
            else:
                yield {"kind": "load" if tag == LOAD_TAG else "store", **record, "address": payload, "length": fields}

    def _length(self, position: int) -> int | None:
        """None if no record can start there."""
        header = _RECORD.unpack_from(self.ring, position % self.size)[0]
        tag, fields, key = header & 0xFF, header >> 8 & 0xFFFF, header >> 24
        if tag == WORKGROUP_TAG:
            return 32 if header >> 8 & 0xFFFFFF < len(self.names) and position + 32 <= self.head else None
        length = (fields + 23) // 16 * 16 if tag == PRINT_TAG else 16
        is_sound = tag in (PRINT_TAG, LOAD_TAG, STORE_TAG) or (tag == VALUE_TAG and fields & 0xFF < len(VALUE_TYPES))
        return (
            length
            if is_sound
            and key % 16 == 0
            and key < self.size
            and length < RING_PADDING
            and position + length <= self.head
            else None
        )

    def _first_whole_record(self) -> int:
        """After a wrap the oldest bytes may be the tail of a record. The first place from which many parse is taken."""
        for start in (
            range(self.lost_bytes, min(self.lost_bytes + RING_PADDING, self.head), 16) if self.lost_bytes else ()
        ):
            position, steps = start, 0
            while steps < 64 and position < self.head and (length := self._length(position)):
                position, steps = position + length, steps + 1
            # The tail of a workgroup record is three small counts, which can look like a record.
            counts = struct.unpack_from("<3I", self.ring, start % self.size)
            if (steps == 64 or position == self.head) and not (
                start == self.lost_bytes and all(0 < count < 1 << 16 for count in counts) and counts[0] >> 8 == 0
            ):
                return start
        return self.lost_bytes


def _value(bits: int, kind: str) -> int | float | str:
    size = 8 if kind == "index" else int(kind.lstrip("iubf")) // 8
    data = bits.to_bytes(8, "little")[:size]
    value = int.from_bytes(data, "little") if kind[0] == "u" else scalar_from_bytes(data, kind)
    return value if value - value == 0 else str(value)


def read_capture(data: bytes) -> Capture:
    names, rings, at = None, [], 0
    while at < len(data) or not at:
        if at + _HEADER.size > len(data):
            raise InputError(f"the capture is cut short at byte {len(data)}, inside the header of a chunk")
        magic, kind, version, length = _HEADER.unpack_from(data, at)
        if magic != _MAGIC or version != 0:
            raise InputError(
                f"the capture is corrupt at byte {at}: "
                + (f"version {version} is not known" if magic == _MAGIC else "no chunk starts there")
            )
        start, at = at + _HEADER.size, at + _HEADER.size + length + -length % 16
        if start + length > len(data):
            raise InputError(
                f"the capture is cut short at byte {len(data)}: "
                f"the chunk at byte {start - _HEADER.size} claims {length} bytes"
            )
        if kind == TABLE_CHUNK:
            names = _site_names(_Reader(data, start, start + length))
        elif kind == RING_CHUNK:
            size = length - RING_PADDING
            if size < 32 or size & (size - 1) or data[start + length - 8] % 16:
                raise InputError(
                    f"the capture is corrupt at byte {start}: a ring of {length} bytes is no power of two plus "
                    "padding, or its head is off"
                )
            rings.append((data[start : start + length], start))
    if names is None or not rings:
        raise InputError(f"the capture ends at byte {len(data)} without {'its table' if names is None else 'a ring'}")
    return Capture(names, *rings[0])


def _site_names(reader: _Reader) -> list[str]:
    if reader.take(reader.start + 4, 4) != _IDENTIFIER:
        raise InputError(f"the capture is corrupt at byte {reader.start + 4}: its table is not marked IDBD")
    root = reader.follow(reader.start)
    functions = [reader.text(table, 0) for table in reader.tables(root, 2)]
    names = []
    for site in reader.tables(root, 3):
        number = reader.number(at) if (at := reader.field(site, 0)) else 0
        if number >= len(functions):
            raise InputError(
                f"the capture is corrupt at byte {site}: a site names function {number} of {len(functions)}"
            )
        names.append(functions[number])
    return names


def summarize(capture: Capture) -> dict[str, Any]:
    """Loads and stores are None in a capture that recorded none, and so is all of a site that a wrap erased."""
    keys = ("workgroups", "loads", "stores", "bytes_loaded", "bytes_stored", "values", "prints")
    sites: list[dict[str, Any]] = [
        {"id": number, "export": name, "line": None, "grid": None, **dict.fromkeys(keys, 0)}
        for number, name in enumerate(capture.names)
    ]
    orphans, has_memory = 0, False
    for record in capture.records():
        kind = record["kind"]
        has_memory |= kind in ("load", "store")
        if record["site"] is None:
            orphans += 1
            continue
        site = sites[record["site"]]
        site[kind + "s"] += 1
        if kind == "workgroup":
            site["grid"] = record["count"]
        elif "length" in record:
            site["bytes_loaded" if kind == "load" else "bytes_stored"] += record["length"]
    for site in sites:
        if capture.lost_bytes and not site["workgroups"]:
            site.update(dict.fromkeys(keys))
        elif not has_memory:
            site.update(dict.fromkeys(keys[1:5]))
    return {
        "schema": 1,
        "wrapped": capture.lost_bytes > 0,
        "lost_bytes": capture.lost_bytes,
        "records_without_site": orphans,
        "sites": sites,
    }
