"""Finds the name that a file had before it was renamed or moved, and brings its results to the new name.

A move keeps a file's size and date, so those lead to the old name even if no editor has seen the move.
"""

import os

from dispatchlens.lsp.results import Basis
from dispatchlens_hal.protocol.jobs import file_stamp
from dispatchlens_native.cache import digest, read_entry, trim, write_entry

_GROUP = "names"
_GROUP_LIMIT_BYTES = 16 << 20


def note_name(path: str, name: str) -> None:
    """Notes that the results of the file at a path are stored under a name."""
    write_entry(_GROUP, _key(path), os.fsencode(name))
    trim(_GROUP, _GROUP_LIMIT_BYTES)


def former_name(path: str) -> str | None:
    """Returns the other name that a file's results are stored under, if the file has gone from there."""
    content = read_entry(_GROUP, _key(path))
    name = os.fsdecode(content) if content else path
    return name if _key(name) != _key(path) else None


def _key(path: str) -> str:
    stamp = file_stamp(path)
    return digest(f"{stamp.size} {stamp.modified_ns}" if stamp else path)


def renamed(basis: Basis, old: str, new: str) -> Basis:
    """Returns a basis with a file's new name in place of its old one."""
    return basis._replace(files=tuple(file._replace(path=new) if file.path == old else file for file in basis.files))
