"""Writes a file so that a failure loses nothing, and remembers which files are ours to replace."""

import contextlib
import hashlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import msgspec

from dispatchlens.errors import Error
from dispatchlens_hal.processes.children import start_guard
from dispatchlens_native import cache

Content = bytes | Path
"""What a file is to hold: these bytes, or a copy of another file, which may be too large to load."""

_LEDGER_NAME = ".written.json"
_CACHE_GROUP = "written"


def write_atomically(path: Path, content: Content) -> None:
    """Writes a file whole or not at all. Raises `Error` if it cannot be written."""
    with _reporting_failure(path):
        if is_pipe_or_device(path):
            with path.open("wb") as file:
                _pour(content, file)
        else:
            _replace(Path(os.path.realpath(path)), content)


def require_writable(path: Path) -> None:
    """Raises the `Error` that writing a file would raise, as far as that can be known. Nothing is left behind."""
    with _reporting_failure(path):
        if path.is_dir():
            raise Error(f"cannot write {path}: it is a folder")
        if not is_pipe_or_device(path):
            _try_writing_in(Path(os.path.realpath(path)).parent)


def require_writable_folder(folder: Path) -> None:
    """Raises `Error` if files cannot be written into a folder, which need not exist yet."""
    with _reporting_failure(folder):
        _try_writing_in(folder.absolute())


def _try_writing_in(folder: Path) -> None:
    nearest_existing = next(filter(Path.exists, (folder, *folder.parents)))
    with _draft_in(nearest_existing) as draft:
        draft.write_bytes(b"\0")  # A full disk may still have room for an empty file.


def is_pipe_or_device(path: Path) -> bool:
    return os.path.exists(path) and not os.path.isfile(path) and not os.path.isdir(path)


@contextlib.contextmanager
def _reporting_failure(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Error(f"cannot write {path}: {error.strerror}") from None
    except ValueError as error:  # The path has a NUL in it.
        raise Error(f"cannot write {path}: {error}") from None


@contextlib.contextmanager
def _draft_in(folder: Path) -> Iterator[Path]:
    draft = folder / f".{os.urandom(6).hex()}.tmp"
    try:
        yield draft
    finally:
        draft.unlink(missing_ok=True)


def _replace(target: Path, content: Content) -> None:
    """Writes a draft beside the target, and renames it once it is complete."""
    target.parent.mkdir(parents=True, exist_ok=True)
    with _draft_in(target.parent) as draft, contextlib.ExitStack() as guards:
        if isinstance(content, Path):  # A long copy must not stay if this process is killed.
            guards.callback(start_guard("os.unlink(sys.argv[1])", str(draft)).close)
        with draft.open("xb") as file:
            _pour(content, file)
            # Waiting for the disk is slow, and matters only where a power cut could lose an older file.
            if target.exists():
                file.flush()
                os.fsync(file.fileno())
        with contextlib.suppress(OSError):
            draft.chmod(target.stat().st_mode)
        draft.replace(target)


def _pour(content: Content, file: BinaryIO) -> None:
    if isinstance(content, Path):
        import shutil

        with content.open("rb") as original:
            shutil.copyfileobj(original, file)
    else:
        file.write(content)


class _LedgerFile(msgspec.Struct):
    version: int = 1
    files: dict[str, str] = {}


class Ledger:
    """The digest of each file that we wrote into a folder, which tells whether the user has changed it since.

    It is kept in the cache, so that it adds no file to the user's folder. It is kept in the folder itself if that
    `is_own_folder`, or if the cache cannot be written.
    """

    def __init__(self, folder: Path, is_own_folder: bool = False) -> None:
        self.folder = folder
        self._is_own_folder = is_own_folder
        self._key = cache.digest(os.path.realpath(folder))
        self._digests: dict[str, str] = {}
        with contextlib.suppress(OSError, msgspec.DecodeError, UnicodeDecodeError):  # Every file is the user's then.
            path = folder / _LEDGER_NAME
            stored = path.read_bytes() if path.exists() else cache.read_entry(_CACHE_GROUP, self._key)
            self._digests = msgspec.json.decode(stored or b"", type=_LedgerFile).files

    def may_replace(self, name: str, content: Content | None = None) -> bool:
        """Returns whether writing loses nothing: the file is missing, is as we wrote it, or has this content."""
        path = self.folder / name
        if any((self.folder / part).is_symlink() for part in (Path(name), *Path(name).parents[:-1])):
            return False
        try:
            if not path.is_file():
                return not path.exists()
            present = _digest(path)
            return present == self._digests.get(_key_of(name)) or (content is not None and present == _digest(content))
        except OSError:
            return False

    def write(self, name: str, content: Content) -> Path:
        """Writes a file of the folder. `save` must follow."""
        path = self.folder / name
        write_atomically(path, content)
        self._digests[_key_of(name)] = _digest(content)
        return path

    def save(self) -> None:
        encoded = msgspec.json.encode(_LedgerFile(files=self._digests))
        path = self.folder / _LEDGER_NAME
        if not self._is_own_folder and not path.exists():
            cache.trim(_CACHE_GROUP)
            if cache.write_entry(_CACHE_GROUP, self._key, encoded):
                return
        if not path.is_symlink():
            write_atomically(path, encoded)


def _key_of(name: str) -> str:
    """Returns a file's name as JSON can hold it, even if it is not valid UTF-8."""
    return name.encode("utf-8", "backslashreplace").decode()


def _digest(content: Content) -> str:
    if isinstance(content, Path):
        with content.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    return hashlib.sha256(content).hexdigest()
