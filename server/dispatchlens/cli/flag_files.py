"""Reads the flag files of IREE's tools."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from dispatchlens.errors import UsageError
from dispatchlens.workspace.files import Files
from dispatchlens_grammar.decoding import to_utf8

_FLAG = "--flagfile"
_COMMENT_STARTS = ("#", "//")
_DEEPEST_NESTING = 8


def with_flag_files_read(
    words: Sequence[str], foreign_flags: Sequence[str], files: Files, depth: int = 0
) -> Iterator[str]:
    """Yields the words with the flags of each file in its place, but for those that only IREE's tools take."""
    remaining = iter(words)
    for word in remaining:
        name, equals, path = word.partition("=")
        if name != _FLAG:
            yield word
            continue
        if depth == _DEEPEST_NESTING:
            raise UsageError(f"flag files name each other in a circle, at {path}")
        flags = _flags_in(Path(path if equals else next(remaining, "")), files)
        own_flags = [flag for flag in flags if flag.partition("=")[0] not in foreign_flags]
        yield from with_flag_files_read(own_flags, foreign_flags, files, depth + 1)


def _flags_in(path: Path, files: Files) -> Iterator[str]:
    for line in map(str.strip, to_utf8(files.read(path)).decode().splitlines()):
        if line and not line.startswith(_COMMENT_STARTS):
            name, equals, value = line.partition("=")
            is_quoted = len(value) > 1 and value[0] == value[-1] and value[0] in "\"'"
            yield f"{name}{equals}{value[1:-1] if is_quoted else value}"
