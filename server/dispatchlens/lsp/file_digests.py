"""Digests of the files that results were made from."""

import functools
import os
import stat
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from dispatchlens_hal.protocol.jobs import FileStamp, file_stamp
from dispatchlens_native.cache import digest

_LARGEST_HASHED_DATA = 4 << 20
_LARGEST_HASHED_PROGRAM = 64 << 20  # Up to here a program may be opened, and is then compared by its text.


class FileRead(NamedTuple):
    """A file as an operation found it."""

    path: str
    digest: str | None
    """None if there was no such file."""
    is_program: bool = False
    """Whether the editor's text stands in for the file while that is open."""


def digest_on_disk(path: str, is_program: bool = False) -> str | None:
    """Returns a digest of a file's content, or None if it is missing. A large file is known by its size and date."""
    stamp = file_stamp(path)
    largest_hashed = _LARGEST_HASHED_PROGRAM if is_program else _LARGEST_HASHED_DATA
    return _digest(path, stamp, largest_hashed) if stamp else None


def as_read(path: str, stamp: FileStamp | None) -> FileRead:
    """Returns a file that had `stamp` when it was read. If it has changed since, no file has the digest."""
    current = digest_on_disk(path)
    return FileRead(path, current if file_stamp(path) == stamp else "changed while in use")


def all_as_read(stamps: Mapping[str, FileStamp | None]) -> list[FileRead]:
    return [as_read(path, stamp) for path, stamp in stamps.items()]


@functools.lru_cache(maxsize=1024)
def _digest(path: str, stamp: FileStamp, largest_hashed: int) -> str | None:
    try:
        mode = os.stat(path).st_mode
        # A tool that was built again may have the same bytes, and load another library.
        is_tool = mode & stat.S_IXUSR and not Path(path).suffix.removesuffix(".exe")
        is_hashed = stat.S_ISREG(mode) and not is_tool and stamp.size <= largest_hashed
        return digest(Path(path).read_bytes() if is_hashed else repr(stamp))
    except OSError:
        return None
