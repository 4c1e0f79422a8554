"""Finds the name that a file had before it was renamed or moved, and brings its results to the new name.

A move keeps a file's size and date, so those lead to the old name even if no editor has seen the move.
"""

import bisect
import dataclasses
import os
import re

from msgspec.structs import replace

from dispatchlens.lsp.results import Basis, Compilation, Result
from dispatchlens_grammar.values.patterns import quote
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


class Rename:
    """Puts a file's new name where its results have the old one."""

    def __init__(self, old: str, new: str, compilation: Compilation | None) -> None:
        self._old, self._new = old, new
        self.compilation = None
        # IREE writes the name into each location, which moves the sites after it.
        old_quoted, new_quoted = (quote(os.path.abspath(name)).encode() for name in (old, new))
        self._growth = len(new_quoted) - len(old_quoted)
        self._places: list[int] = []
        if compilation:
            text = compilation.stream_text
            self._places = [match.start() for match in re.finditer(re.escape(old_quoted), text)]
            renamed = text.replace(old_quoted, new_quoted)
            self.compilation = replace(compilation, basis=self._basis(compilation.basis), stream_text=renamed)

    def result(self, result: Result) -> Result:
        measurements = []
        for measurement in result.measurements:
            claims = (
                claim._replace(message=claim.message._replace(site_offset=self._offset(claim.message.site_offset)))
                for claim in measurement.claims
            )
            measurements.append(measurement._replace(claims=tuple(claims)))
        return dataclasses.replace(result, basis=self._basis(result.basis), measurements=measurements)

    def _basis(self, basis: Basis) -> Basis:
        files = (file._replace(path=self._new) if file.path == self._old else file for file in basis.files)
        return basis._replace(files=tuple(files))

    def _offset(self, offset: int | None) -> int | None:
        return None if offset is None else offset + self._growth * bisect.bisect_left(self._places, offset)
