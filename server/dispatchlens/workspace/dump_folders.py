"""Reads a folder that `--mlir-print-ir-tree-dir` wrote as one pass log."""

import re
from bisect import bisect_right
from pathlib import Path
from typing import NamedTuple

from dispatchlens.errors import UsageError
from dispatchlens.workspace.files import Files
from dispatchlens_grammar.decoding import to_utf8

_DUMP_NAME = re.compile(r"(?P<counters>(?:\d+_)+)(?P<name>.+)\.mlir")


class DumpFolder(NamedTuple):
    """The dumps of a folder, one after the other."""

    text: bytes
    paths: list[Path]
    first_lines: list[int]

    def place_of(self, log_line: int) -> str:
        """Returns the file and the line in it that a line of the text stands for."""
        index = bisect_right(self.first_lines, log_line) - 1
        return f"{self.paths[index]}:{log_line - self.first_lines[index] + 1}"


def read_dump_folder(folder: Path, files: Files) -> DumpFolder:
    """Raises `UsageError` if the folder has no dumps."""
    paths = [path for path in folder.rglob("*.mlir") if _DUMP_NAME.fullmatch(path.name) and path.is_file()]
    if not paths:
        raise UsageError(f"{folder} has no files such as those that --mlir-print-ir-tree-dir writes")
    paths.sort(key=lambda path: _order_of(path.relative_to(folder)))
    texts = [to_utf8(files.read(path)).rstrip() + b"\n\n" for path in paths]
    first_lines = [1]
    for text in texts[:-1]:
        first_lines.append(first_lines[-1] + text.count(b"\n"))
    return DumpFolder(b"".join(texts), paths, first_lines)


def _order_of(path: Path) -> list[tuple[int, str]]:
    """A name starts with a counter for each op around the one that was dumped, and last that op's own.

    Each says which dump of that op came last. The folders, one for each op, keep the dumps of a kernel together.
    """
    match = _DUMP_NAME.fullmatch(path.name)
    counters = [int(counter) for counter in match["counters"].split("_")[:-1]] if match else []
    inner_ops = [*path.parent.parts[::-1][: len(counters) - 1][::-1], ""]
    inner_ops = [""] * (len(counters) - len(inner_ops)) + inner_ops
    return list(zip(counters, inner_ops))
