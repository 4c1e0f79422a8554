"""Weights in .irpa, .safetensors and .gguf files. They are mapped, so they take memory only as they are read."""

import struct
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np

from dispatchlens_analyses.errors import InputError
from dispatchlens_hal.arrays import Bytes
from dispatchlens_hal.protocol.jobs import ParameterFile, file_stamp

_GGUF_MAGIC = b"GGUF"
_IRPA_MAGIC = b"IRPA"
# The magic, the major version, the offset of the next header, the number of entries, and the offsets of the entries,
# the names and the stored bytes. The fields that we do not need are skipped.
_IRPA_HEADER = struct.Struct("<4sH 10x Q 8x Q Q8x Q8x Q8x")
# The size of the entry, its type, and the offset and length of its name.
_IRPA_ENTRY = struct.Struct("<QI 8x QQ 24x")
_IRPA_ENTRY_ALIGNMENT = 16
_IRPA_SPLAT_TYPE = 1
_IRPA_SPLAT = struct.Struct("<Q16sB")  # The length, the pattern, and the length of the pattern.
_IRPA_DATA_TYPE = 2
_IRPA_DATA = struct.Struct("<QQ")  # The offset and length of the stored bytes.
_SAFETENSORS_HEADER = struct.Struct("<Q")  # The length of the table.
_ELEMENT_TYPES = {
    **{name.upper(): name for name in ("f64", "f32", "f16", "bf16", "i64", "i32", "i16", "i8")},
    **{f"U{bits}": f"i{bits}" for bits in (64, 32, 16, 8)},
    "F8_E4M3": "f8E4M3FN",
    "F8_E5M2": "f8E5M2",
}


class DamagedArchiveError(ValueError):
    """A file of parameters does not follow its format."""


class StoredParameter(NamedTuple):
    """A parameter in a file."""

    length: int
    read: Callable[[], Bytes]
    element: str | None = None
    """The type of its elements, if the file says."""


class Parameters:
    """The parameters in a run's files, by scope and key."""

    def __init__(self, files: Sequence[ParameterFile]) -> None:
        self._by_scope: dict[str, dict[str, StoredParameter]] = {}
        self._stamps = {file.path: file_stamp(file.path) for file in files}
        for file in files:
            # As in IREE, the first file that has a key wins.
            self._by_scope[file.scope] = read_archive(Path(file.path)) | self._by_scope.get(file.scope, {})

    @property
    def has_files(self) -> bool:
        return bool(self._stamps)

    def check_unchanged(self) -> None:
        """Raises `InputError` if a file has been written since it was mapped, which would change the weights."""
        for path, stamp in self._stamps.items():
            if file_stamp(path) != stamp:
                raise InputError(f"{path} has changed since its parameters were loaded; load the module again")

    def find(self, scope: str, key: str) -> StoredParameter | None:
        """Returns a parameter from the files of its scope, or else from those that have no scope."""
        return self._by_scope.get(scope, {}).get(key) or self._by_scope.get("", {}).get(key)


def read_archive(path: Path) -> dict[str, StoredParameter]:
    """Returns the parameters in a file, by key. Raises `InputError` if it cannot be read or is damaged."""
    try:
        data = np.asarray(np.memmap(path, np.uint8, "c"))
    except OSError as error:
        raise InputError(f"cannot read the parameters in {path}: {error.strerror or error}") from None
    except ValueError as error:  # An empty file cannot be mapped.
        raise InputError(f"cannot read the parameters in {path}: {error}") from None
    try:
        is_gguf = data[: len(_GGUF_MAGIC)].tobytes() == _GGUF_MAGIC
        return _read_gguf(data) if is_gguf else parse_archive(data)
    except DamagedArchiveError as error:
        raise InputError(f"{path} is not a sound .irpa, .safetensors or .gguf file: {error}") from None


def archive_suffix(path: Path) -> str:
    """Returns the usual suffix of the format that a file of parameters has."""
    with path.open("rb") as file:
        return {_IRPA_MAGIC: ".irpa", _GGUF_MAGIC: ".gguf"}.get(file.read(len(_IRPA_MAGIC)), ".safetensors")


def _read_gguf(data: Bytes) -> dict[str, StoredParameter]:
    """A quantised tensor is its blocks as they are stored, which is how IREE gives it to a program."""
    from dispatchlens_hal.device.gguf_tables import read_table

    try:
        tensors = read_table(data)
    except ValueError as error:
        raise DamagedArchiveError(str(error)) from None
    return {
        tensor.name: _stored(_slice(data, tensor.start, tensor.length), _ELEMENT_TYPES.get(tensor.type_name))
        for tensor in tensors
    }


def parse_archive(data: Bytes) -> dict[str, StoredParameter]:
    """Returns the parameters in the bytes of an .irpa or .safetensors file. Raises `DamagedArchiveError`."""
    if data[: len(_IRPA_MAGIC)].tobytes() == _IRPA_MAGIC:
        return _parse_irpa(data)
    return _parse_safetensors(data)


def _slice(data: Bytes, start: int, length: int) -> Bytes:
    if not 0 <= start <= start + length <= data.size:
        raise DamagedArchiveError(f"{length} bytes at offset {start} lie outside its {data.size} bytes")
    return data[start : start + length]


def _unpack(layout: struct.Struct, data: Bytes, start: int) -> tuple[Any, ...]:
    return layout.unpack(_slice(data, start, layout.size).tobytes())


def _stored(data: Bytes, element: str | None = None) -> StoredParameter:
    return StoredParameter(data.size, lambda: data, element)


def _splat(pattern: bytes, length: int) -> StoredParameter:
    def read() -> Bytes:
        repeats = -(-length // len(pattern))
        return np.tile(np.frombuffer(pattern, np.uint8), repeats)[:length]

    return StoredParameter(length, read)


def _parse_irpa(data: Bytes) -> dict[str, StoredParameter]:
    """Reads a chain of headers, each with its entries. Offsets count from the header that gives them."""
    parameters: dict[str, StoredParameter] = {}
    header_start = 0
    while True:
        magic, version, next_header, count, entries, names, storage = _unpack(_IRPA_HEADER, data, header_start)
        if magic != _IRPA_MAGIC or version != 0:
            raise DamagedArchiveError(f"the header at offset {header_start} is not one of version 0")
        parameters |= _irpa_entries(data, count, header_start + entries, header_start + names, header_start + storage)
        if not next_header:
            return parameters
        header_start += next_header


def _irpa_entries(
    data: Bytes, count: int, entry_start: int, names_start: int, storage_start: int
) -> dict[str, StoredParameter]:
    parameters = {}
    for _ in range(count):
        entry_size, entry_type, name_offset, name_length = _unpack(_IRPA_ENTRY, data, entry_start)
        if entry_size < _IRPA_ENTRY.size:
            raise DamagedArchiveError(f"the entry at offset {entry_start} is too short")
        name = _slice(data, names_start + name_offset, name_length).tobytes().decode("utf-8", "replace")
        details_start = entry_start + _IRPA_ENTRY.size
        if entry_type == _IRPA_DATA_TYPE:
            offset, length = _unpack(_IRPA_DATA, data, details_start)
            parameters[name] = _stored(_slice(data, storage_start + offset, length))
        elif entry_type == _IRPA_SPLAT_TYPE:
            length, pattern, pattern_length = _unpack(_IRPA_SPLAT, data, details_start)
            parameters[name] = _splat(pattern[: max(pattern_length, 1)], length)
        entry_start += entry_size + -entry_size % _IRPA_ENTRY_ALIGNMENT
    return parameters


class _Tensor(msgspec.Struct):
    """An entry in the table of a .safetensors file."""

    data_offsets: tuple[int, int]
    dtype: str = ""


def _parse_safetensors(data: Bytes) -> dict[str, StoredParameter]:
    """Reads the table ourselves, because the safetensors package copies each tensor out."""
    (table_length,) = _unpack(_SAFETENSORS_HEADER, data, 0)
    table_text = _slice(data, _SAFETENSORS_HEADER.size, table_length).tobytes()
    try:
        table = msgspec.json.decode(table_text, type=dict[str, object])
        table.pop("__metadata__", None)
        tensors = msgspec.convert(table, dict[str, _Tensor])
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        raise DamagedArchiveError("its table of tensors is malformed") from None
    contents = data[_SAFETENSORS_HEADER.size + table_length :]
    parameters = {}
    for name, tensor in tensors.items():
        start, end = tensor.data_offsets
        parameters[name] = _stored(_slice(contents, start, end - start), _ELEMENT_TYPES.get(tensor.dtype))
    return parameters
