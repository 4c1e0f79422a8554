"""Weights in .irpa and .safetensors files. They are mapped, so they take memory only as they are read."""

import json
import struct
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from dispatchlens_analyses.errors import InputError
from dispatchlens_hal.device.storage import Bytes

_IRPA_HEADER = struct.Struct("<4sHHQQQQ6Q")
_IRPA_ENTRY = struct.Struct("<QIQQQQQQ")
_SPLAT, _DATA = 1, 2
# The length of a parameter, and a function that gives its bytes.
Entry = tuple[int, Callable[[], Bytes]]


class Parameters:
    def __init__(self, files: Sequence[tuple[str, str]]) -> None:
        """Each file comes with its scope. One with no scope serves every scope."""
        self.entries: dict[tuple[str, str], Entry] = {}
        for scope, path in files:
            self.entries.update({(scope, key): entry for key, entry in read_archive(Path(path)).items()})

    def find(self, scope: str, key: str) -> Entry | None:
        return self.entries.get((scope, key)) or self.entries.get(("", key))


def read_archive(path: Path) -> dict[str, Entry]:
    try:
        data = np.asarray(np.memmap(path, np.uint8, "c"))
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read the parameters in {path}: {getattr(error, 'strerror', None) or error}") from None
    try:
        return parse_archive(data)
    except ValueError as error:
        raise InputError(f"{path} is not a sound .irpa or .safetensors file: {error}") from None


def parse_archive(data: Bytes) -> dict[str, Entry]:
    return _irpa(data) if data[:4].tobytes() == b"IRPA" else _safetensors(data)


def _part(data: Bytes, start: int, length: int) -> Bytes:
    if not 0 <= start <= start + length <= data.size:
        raise ValueError(f"{length} bytes at offset {start} lie outside its {data.size} bytes")
    return data[start : start + length]


def _unpacked(layout: struct.Struct, data: Bytes, start: int) -> tuple[Any, ...]:
    return layout.unpack(_part(data, start, layout.size).tobytes())


def _stored(data: Bytes) -> Entry:
    return data.size, lambda: data


def _repeated(pattern: bytes, length: int) -> Entry:
    return length, lambda: np.tile(np.frombuffer(pattern, np.uint8), -(-length // len(pattern)))[:length]


def _irpa(data: Bytes) -> dict[str, Entry]:
    entries: dict[str, Entry] = {}
    base = 0
    while True:
        magic, major, _, _, following, _, count, *segments = _unpacked(_IRPA_HEADER, data, base)
        if magic != b"IRPA" or major != 0:
            raise ValueError(f"the header at offset {base} is not one of version 0")
        at, names, storage = (base + offset for offset in segments[::2])
        for _ in range(count):
            size, kind, _, name_start, name_length, *_ = _unpacked(_IRPA_ENTRY, data, at)
            if size < _IRPA_ENTRY.size:
                raise ValueError(f"the entry at offset {at} is too short")
            name = _part(data, names + name_start, name_length).tobytes().decode("utf-8", "replace")
            if kind == _DATA:
                start, length = _unpacked(struct.Struct("<QQ"), data, at + _IRPA_ENTRY.size)
                entries[name] = _stored(_part(data, storage + start, length))
            elif kind == _SPLAT:
                length, pattern, used = _unpacked(struct.Struct("<Q16sB"), data, at + _IRPA_ENTRY.size)
                entries[name] = _repeated(pattern[: max(used, 1)], length)
            at += size + -size % 16
        if not following:
            return entries
        base += following


def _safetensors(data: Bytes) -> dict[str, Entry]:
    """The safetensors package copies each tensor out, so we read the table ourselves."""
    (length,) = _unpacked(struct.Struct("<Q"), data, 0)
    try:
        table = json.loads(_part(data, 8, length).tobytes())
        spans = {name: entry["data_offsets"] for name, entry in table.items() if name != "__metadata__"}
        return {name: _stored(_part(data[8 + length :], start, end - start)) for name, (start, end) in spans.items()}
    except (TypeError, KeyError, AttributeError, RecursionError):
        raise ValueError("its table of tensors is malformed") from None
