"""The table of a capture: a FlatBuffer that lists the instrumented functions, and the function of each site."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from dispatchlens_analyses.captures.layout import TABLE_CHUNK, chunk_header, corrupt_at, padding_after

_IDENTIFIER = b"IDBD"

# The slots of the fields in IREE's schema. A function's slots are in the order of `CapturedFunction`.
_ROOT_FUNCTIONS_SLOT = 2
_ROOT_SITES_SLOT = 3
_FUNCTION_NAME_SLOT = 0
_SITE_FUNCTION_SLOT = 0
_SLOT_COUNT = 4

# A FlatBuffer's offsets, lengths and identifier take one word each, and the entries of a vtable half a word.
_WORD = 4
_VTABLE_ENTRY = 2
_VTABLE_HEADER = 2 * _VTABLE_ENTRY
_LONGEST_NAME = 4096


class CapturedFunction(NamedTuple):
    """An instrumented kernel, as the table describes it."""

    name: str
    target: str = ""
    layout: str = ""
    source: str = ""


def table_chunk(functions: Sequence[CapturedFunction], sites: Sequence[int]) -> bytes:
    """Returns the table with its header and padding. `sites` has the position in `functions` of each site's kernel."""
    writer = _FlatBufferWriter()
    function_vector = writer.vector([writer.table_of_strings(function) for function in functions])
    site_vector = writer.vector([writer.table_of_number(_SITE_FUNCTION_SLOT, number) for number in sites])
    root = writer.table_of_offsets({_ROOT_FUNCTIONS_SLOT: function_vector, _ROOT_SITES_SLOT: site_vector})
    content = writer.finish(root)
    return chunk_header(TABLE_CHUNK, len(content)) + content + bytes(padding_after(len(content)))


def read_site_names(data: bytes, start: int, end: int) -> list[str]:
    """Returns the name of each site's function, from the table that fills those bytes of a capture."""
    reader = _FlatBufferReader(data, start, end)
    if reader.bytes_at(start + _WORD, _WORD) != _IDENTIFIER:
        raise corrupt_at(start + _WORD, "its table is not marked IDBD")
    root = reader.follow(start)
    function_tables = reader.tables(root, _ROOT_FUNCTIONS_SLOT)
    function_names = [reader.string(table, _FUNCTION_NAME_SLOT) for table in function_tables]
    site_names = []
    for site_table in reader.tables(root, _ROOT_SITES_SLOT):
        number = reader.number(site_table, _SITE_FUNCTION_SLOT)
        if number >= len(function_names):
            raise corrupt_at(site_table, f"a site names function {number} of {len(function_names)}")
        site_names.append(function_names[number])
    return site_names


class _FlatBufferWriter:
    """Builds a FlatBuffer from the leaves up. Each method returns the offset of what it wrote."""

    def __init__(self) -> None:
        import flatbuffers  # It imports numpy, which reading a capture does not need.

        self._builder = flatbuffers.Builder()

    def table_of_strings(self, strings: Sequence[str]) -> int:
        offsets = [self._builder.CreateString(string) for string in strings]
        return self.table_of_offsets(dict(enumerate(offsets)))

    def table_of_offsets(self, offsets_by_slot: Mapping[int, int]) -> int:
        self._builder.StartObject(_SLOT_COUNT)
        for slot, offset in offsets_by_slot.items():
            self._builder.PrependUOffsetTRelativeSlot(slot, offset, 0)
        return int(self._builder.EndObject())

    def table_of_number(self, slot: int, number: int) -> int:
        self._builder.StartObject(_SLOT_COUNT)
        self._builder.PrependUint32Slot(slot, number, 0)
        return int(self._builder.EndObject())

    def vector(self, offsets: Sequence[int]) -> int:
        self._builder.StartVector(_WORD, len(offsets), _WORD)
        for offset in reversed(offsets):
            self._builder.PrependUOffsetTRelative(offset)
        return int(self._builder.EndVector())

    def finish(self, root: int) -> bytes:
        """Returns the whole buffer."""
        self._builder.Finish(root, _IDENTIFIER)
        return bytes(self._builder.Output())


class _FlatBufferReader:
    """Reads a FlatBuffer and checks every offset in it, which the flatbuffers package does not.

    Positions count from the start of the capture, so that an error can name the byte.
    """

    def __init__(self, data: bytes, start: int, end: int) -> None:
        self._data = data
        self._start = start
        self._end = end

    def bytes_at(self, position: int, length: int) -> bytes:
        self._check_bounds(position, length)
        return self._data[position : position + length]

    def follow(self, position: int) -> int:
        """Returns where the offset that is stored at a position points."""
        return position + self._integer_at(position)

    def number(self, table: int, slot: int) -> int:
        """Returns an unsigned field of a table. An absent one is 0."""
        field = self._field(table, slot)
        return 0 if field is None else self._integer_at(field)

    def string(self, table: int, slot: int) -> str:
        """Returns a string field of a table. An absent one is empty."""
        field = self._field(table, slot)
        if field is None:
            return ""
        string = self.follow(field)
        length = min(self._integer_at(string), _LONGEST_NAME)
        return self.bytes_at(string + _WORD, length).decode("utf-8", "replace")

    def tables(self, table: int, slot: int) -> list[int]:
        """Returns the position of each table in a vector field. An absent vector is empty."""
        field = self._field(table, slot)
        if field is None:
            return []
        vector = self.follow(field)
        count = self._integer_at(vector)
        first = vector + _WORD
        self._check_bounds(first, _WORD * count)
        return [self.follow(first + _WORD * index) for index in range(count)]

    def _field(self, table: int, slot: int) -> int | None:
        """Returns the position of a table's field, or None if the table lacks it."""
        vtable = table - self._integer_at(table, is_signed=True)
        vtable_length = self._integer_at(vtable, _VTABLE_ENTRY)
        entry = _VTABLE_HEADER + _VTABLE_ENTRY * slot
        if entry >= vtable_length:
            return None
        offset = self._integer_at(vtable + entry, _VTABLE_ENTRY)
        return table + offset if offset else None

    def _integer_at(self, position: int, size: int = _WORD, is_signed: bool = False) -> int:
        return int.from_bytes(self.bytes_at(position, size), "little", signed=is_signed)

    def _check_bounds(self, position: int, length: int) -> None:
        if position < self._start or position + length > self._end:
            nearest_inside = min(max(position, self._start), self._end)
            raise corrupt_at(nearest_inside, "its table points outside itself")
