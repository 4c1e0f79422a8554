"""Keeps the tensors that the user has looked at in the session's folder, within a limit on the disk that they take."""

import functools
import itertools
import shutil
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from dispatchlens.errors import Error, UsageError
from dispatchlens.lsp.results import Basis
from dispatchlens.operations.drift import RecordedReference
from dispatchlens.operations.tensor_slices import Shown, TensorReader
from dispatchlens.operations.view_tensors import MOST_CAPTURED_BYTES
from dispatchlens_hal.protocol.captures import Capture

_MOST_ENTRIES = 16


@dataclass
class TensorView:
    """A capture, what it was made from, and what has been worked out about its tensors."""

    capture: Capture
    basis: Basis
    chunk: int
    program_digest: str
    _readers: dict[tuple[int, Shown, bool], TensorReader] = field(default_factory=dict)

    def reader(self, number: int, shown: Shown = "values", is_unsigned: bool | None = None) -> TensorReader:
        if number >= len(self.capture.tensors):
            raise UsageError(f"there is no tensor {number}")
        tensor = self.capture.tensors[number]
        key = (number, shown, tensor.is_unsigned if is_unsigned is None else is_unsigned)
        if key not in self._readers:
            self._readers[key] = TensorReader(tensor, shown, is_unsigned=key[-1])
        return self._readers[key]


class _Entry(NamedTuple):
    content: TensorView | RecordedReference
    folder: Path
    size: int


class TensorStore:
    """The latest views, and the recordings of their references. Only the message loop uses it."""

    def __init__(self, session_folder: Callable[[], Path], most_bytes: int = MOST_CAPTURED_BYTES) -> None:
        self._session_folder = session_folder
        self._most_bytes = most_bytes
        self._entries: dict[Hashable, _Entry] = {}  # The one that was used last comes last.
        self._numbers = itertools.count()

    def new_folder(self) -> Path:
        """Returns an empty folder, which the caller must `keep` or `discard`."""
        folder = self._session_folder() / f"tensors-{next(self._numbers)}"
        try:
            folder.mkdir()
        except OSError as error:
            raise Error(f"cannot make a folder for the tensors: {error.strerror}") from None
        return folder

    discard = staticmethod(functools.partial(shutil.rmtree, ignore_errors=True))

    def keep(self, key: Hashable, content: TensorView | RecordedReference, folder: Path) -> None:
        """Takes over a folder, and removes those that were used longest ago until the rest fit."""
        self._remove(key)
        self._entries[key] = _Entry(content, folder, sum(file.stat().st_size for file in folder.iterdir()))
        for oldest in list(self._entries)[:-1]:
            size = sum(entry.size for entry in self._entries.values())
            if size > self._most_bytes or len(self._entries) > _MOST_ENTRIES:
                self._remove(oldest)

    def get(self, key: Hashable) -> TensorView | RecordedReference | None:
        entry = self._entries.pop(key, None)
        if entry:
            self._entries[key] = entry
        return entry.content if entry else None

    def _remove(self, key: Hashable) -> None:
        if entry := self._entries.pop(key, None):
            self.discard(entry.folder)
