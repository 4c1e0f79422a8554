"""Checks the outputs that a command's flags name before it runs, and writes them afterwards."""

import contextlib
import os
import sys
from argparse import Namespace
from collections.abc import Mapping, Sequence
from pathlib import Path

from dispatchlens.cli.flags import Command
from dispatchlens.workspace.writing import Content, write_atomically

STANDARD_OUTPUT = "-"
_REPRODUCER_FILES = ("reproducer.mlir", "input[0-9].npy", "expected[0-9].npy")


def reserve_outputs(command: Command, options: Namespace) -> None:
    """Raises `Error` if an output cannot be written. From here on, reading one as an input is refused."""
    files = options.access.files
    for flag in command.flags:
        path = getattr(options, flag.attribute) if flag.writes else None
        if path and flag.writes == "folder":
            files.reserve_folder(Path(path))
        elif path and path != STANDARD_OUTPUT and not (command.is_rewrite and _is_in_place(options)):
            files.reserve(Path(path))


def reserve_reproducers(options: Namespace, subfolders: Sequence[str] = ("",)) -> None:
    """Raises `UsageError` now if a reproducer in the folder of `--output` would replace a file of the user's."""
    if options.output:
        patterns = [subfolder + name for subfolder in subfolders for name in _REPRODUCER_FILES]
        options.access.files.reserve_folder(Path(options.output), patterns)


def deliver(options: Namespace, path: str | None, content: bytes) -> None:
    """Writes to a file, or for `-` and None to standard output."""
    if path is None or path == STANDARD_OUTPUT:
        sys.stdout.flush()
        sys.stdout.buffer.write(content)
    else:
        options.access.files.write(Path(path), content)


def deliver_folder(options: Namespace, contents: Mapping[str, Content]) -> list[Path]:
    """Writes files into the folder that `--output` names, and returns their paths."""
    paths: list[Path] = options.access.files.write_folder(Path(options.output), contents)
    return paths


def refuse_in_place_if(is_another_program: bool, options: Namespace) -> None:
    """Raises `UsageError` if FILE is the output of a rewrite that makes another program of it, as compiling does."""
    if is_another_program and _is_in_place(options):
        options.access.files.reserve(Path(options.output))


def deliver_rewrite(options: Namespace, text: bytes) -> None:
    """Writes FILE in its new form, which may take its place."""
    if _is_in_place(options):
        write_atomically(Path(options.output), text)
    else:
        deliver(options, options.output, text)


def _is_in_place(options: Namespace) -> bool:
    with contextlib.suppress(OSError, ValueError):
        return STANDARD_OUTPUT not in (options.file, options.output) and os.path.samefile(options.file, options.output)
    return False
