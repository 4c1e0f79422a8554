"""The folder `<stem>.dispatchlens/` beside a document, where the editor's commands leave their files."""

import itertools
from collections.abc import Mapping
from pathlib import Path

from dispatchlens.errors import Error
from dispatchlens.workspace.files import Files
from dispatchlens.workspace.writing import Content, Ledger


def output_folder(document: Path) -> Path:
    """Returns the folder for a document's files. Raises `Error` if it is a link."""
    folder = document.with_name(f"{document.stem}.dispatchlens")
    if folder.is_symlink():
        raise Error(f"{folder} is a link, so nothing is written there")
    return folder


def write_beside(document: Path, contents: Mapping[str, Content], files: Files, group: str = "") -> list[Path]:
    """Writes files into the document's output folder, and returns their paths.

    With a `group`, they go into a subfolder of that name. A file that the user has changed, or that the command has
    read, is kept, and the new file or group gets a number.
    """
    folder = output_folder(document)
    ledger = Ledger(folder, is_own_folder=True)

    def is_free(name: str) -> bool:
        return ledger.may_replace(name) and not files.is_input(folder / name)

    if group:
        subfolders = (_numbered(group, number) for number in itertools.count(1))
        subfolder = next(each for each in subfolders if all(is_free(f"{each}/{name}") for name in contents))
        paths = [ledger.write(f"{subfolder}/{name}", content) for name, content in contents.items()]
    else:
        paths = []
        for name, content in contents.items():
            candidates = (_numbered(name, number) for number in itertools.count(1))
            paths.append(ledger.write(next(filter(is_free, candidates)), content))
    ledger.save()
    return paths


def _numbered(name: str, number: int) -> str:
    """Returns `a.mlir` for the first file of that name, and `a_2.mlir` for the second."""
    if number == 1:
        return name
    stem, dot, suffix = name.partition(".")
    return f"{stem}_{number}{dot}{suffix}"
