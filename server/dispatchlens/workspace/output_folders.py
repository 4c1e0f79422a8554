"""The folder `<stem>.dispatchlens/` beside a document, where the editor's commands leave their files."""

import hashlib
import itertools
from collections.abc import Mapping
from pathlib import Path

import msgspec

from dispatchlens.errors import Error
from dispatchlens.workspace.files import write_atomically

_LEDGER_NAME = ".written.json"


class _Ledger(msgspec.Struct):
    """The digest of each file that we wrote, which tells whether the user has changed it since."""

    version: int = 1
    files: dict[str, str] = {}


def write_beside(document: Path, files: Mapping[str, bytes], group: str = "") -> list[Path]:
    """Writes files into the document's output folder, and returns their paths.

    With a `group`, they go into a subfolder of that name. A file that the user has changed is kept, and the new file
    or group gets a number.
    """
    folder = _OutputFolder(document.with_name(f"{document.stem}.dispatchlens"))
    if group:
        paths = folder.write_group(group, files)
    else:
        paths = [folder.write_file(name, content) for name, content in files.items()]
    folder.save_ledger()
    return paths


class _OutputFolder:
    def __init__(self, path: Path) -> None:
        if path.is_symlink():
            raise Error(f"{path} is a link, so nothing is written there")
        self._path = path
        try:
            self._ledger = msgspec.json.decode((path / _LEDGER_NAME).read_bytes(), type=_Ledger)
        except (OSError, msgspec.DecodeError, UnicodeDecodeError):
            self._ledger = _Ledger()  # Every file then counts as the user's.

    def write_file(self, name: str, content: bytes) -> Path:
        candidates = (_numbered(name, number) for number in itertools.count(1))
        return self._write(next(filter(self._is_free, candidates)), content)

    def write_group(self, group: str, files: Mapping[str, bytes]) -> list[Path]:
        def has_room(subfolder: str) -> bool:
            return all(self._is_free(f"{subfolder}/{name}") for name in files)

        candidates = (_numbered(group, number) for number in itertools.count(1))
        subfolder = next(filter(has_room, candidates))
        return [self._write(f"{subfolder}/{name}", content) for name, content in files.items()]

    def save_ledger(self) -> None:
        path = self._path / _LEDGER_NAME
        if not path.is_symlink():
            write_atomically(path, msgspec.json.encode(self._ledger))

    def _is_free(self, name: str) -> bool:
        """Returns whether writing under this name would lose nothing of the user's."""
        path = self._path / name
        if path.is_symlink() or path.parent.is_symlink():
            return False
        if not path.exists():
            return True
        return path.is_file() and _digest(path.read_bytes()) == self._ledger.files.get(name)

    def _write(self, name: str, content: bytes) -> Path:
        write_atomically(self._path / name, content)
        self._ledger.files[name] = _digest(content)
        return self._path / name


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _numbered(name: str, number: int) -> str:
    """Returns `a.mlir` for the first file of that name, and `a_2.mlir` for the second."""
    if number == 1:
        return name
    stem, dot, suffix = name.partition(".")
    return f"{stem}_{number}{dot}{suffix}"
