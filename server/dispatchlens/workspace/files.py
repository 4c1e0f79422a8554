"""Records the files that a command reads, and keeps its outputs from replacing them or any other file of the user's."""

import contextlib
import io
import os
import stat
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Self

from dispatchlens.errors import UsageError
from dispatchlens.workspace.writing import (
    Content,
    Ledger,
    is_pipe_or_device,
    require_writable,
    require_writable_folder,
    write_atomically,
)
from dispatchlens_hal.protocol.jobs import FileStamp, file_stamp

if TYPE_CHECKING:
    import numpy as np


class _Identity(NamedTuple):
    """A regular file, by whatever spelling or link it is reached."""

    device: int
    inode: int


class Files:
    """The inputs and outputs of one command. No file can be both, whichever of the two is named first."""

    def __init__(self, unsaved_texts: Mapping[str, bytes] | None = None) -> None:
        self.unsaved_texts = unsaved_texts or {}
        """An editor's texts by their real paths, which take the place of those programs' files."""
        self.stamps: dict[str, FileStamp | None] = {}
        """What each input was like when it was first read, by absolute path. A result is stale once one differs."""
        self._inputs: set[_Identity] = set()
        self._outputs: dict[str, Path] = {}  # As the user named them, by their real paths.

    def note(self, path: Path | str) -> None:
        """Records an input before it is read, here or by a child process. Raises `UsageError` if it is an output."""
        self.protect(path)
        self.stamps.setdefault(str(Path(path).absolute()), file_stamp(str(path)))

    def protect(self, file: Path | str | int) -> None:
        """Keeps outputs from replacing a file, given by its path or descriptor, on which no result depends."""
        if identity := _identity_of(file):
            self._inputs.add(identity)
            for output in self._outputs.values():
                if _identity_of(output) == identity:
                    raise _input_as_output(output)

    def read(self, path: Path) -> bytes:
        """Returns the content of an input. Raises `UsageError` if it cannot be read."""
        self.note(path)
        return read_file(path)

    def is_input(self, path: Path) -> bool:
        return _identity_of(path) in self._inputs

    def reserve(self, path: Path) -> None:
        """Claims a file that the user has named as an output, before the work that fills it.

        Raises `UsageError` if it is an input or another output, and `Error` if it cannot be written.
        """
        self._refuse_if_taken(path)
        require_writable(path)
        if not is_pipe_or_device(path):
            self._outputs[os.path.realpath(path)] = path

    def write(self, path: Path, content: Content) -> None:
        """Writes a file that the user has named, whole or not at all. It is reserved now if it was not before."""
        if not self.is_reserved(path):
            self.reserve(path)
        write_atomically(path, content)

    def is_reserved(self, path: Path) -> bool:
        return os.path.realpath(path) in self._outputs

    @contextlib.contextmanager
    def releasing_outputs(self) -> Iterator[Self]:
        """Lets the outputs of a block be read or written again after it, by a later command of the same `Module`."""
        try:
            yield self
        finally:
            self._outputs.clear()

    def reserve_folder(
        self, folder: Path, patterns: Iterable[str] = (), known: Mapping[str, Content] | None = None
    ) -> None:
        """Raises now what `write_folder` would raise later, for the `known` files and any that match the globs."""
        contents: dict[str, Content | None] = {
            path.relative_to(folder).as_posix(): None for pattern in patterns for path in folder.glob(pattern)
        }
        contents.update(known or {})
        require_writable_folder(folder)
        self._refuse_losses(Ledger(folder), contents)

    def write_folder(self, folder: Path, contents: Mapping[str, Content]) -> list[Path]:
        """Writes files whose names we chose, and returns their paths.

        Raises `UsageError`, and writes none, if one would replace anything but an unchanged file of ours.
        """
        ledger = Ledger(folder)
        self._refuse_losses(ledger, contents)
        paths = []
        try:
            for name, content in contents.items():
                paths.append(ledger.write(name, content))
        finally:
            if paths:
                ledger.save()
        return paths

    def _refuse_losses(self, ledger: Ledger, contents: Mapping[str, Content | None]) -> None:
        for name, content in contents.items():
            path = ledger.folder / name
            self._refuse_if_taken(path)
            if not ledger.may_replace(name, content):
                raise UsageError(
                    f"{path} is in the way: dispatchlens did not write it, or it has changed since; "
                    "move it, or name another output"
                )

    def _refuse_if_taken(self, path: Path) -> None:
        if self.is_input(path):
            raise _input_as_output(path)
        if self.is_reserved(path):
            raise UsageError(f"{path} is named for 2 outputs, and would keep only the last")


@contextlib.contextmanager
def reading(path: Path | str) -> Iterator[None]:
    """Turns a failure to read a file into a `UsageError`."""
    try:
        yield
    except (OSError, ValueError) as error:  # A path with a NUL in it is a ValueError.
        raise unreadable(path, error) from None


def unreadable(path: Path | str, cause: Exception) -> UsageError:
    """Returns the error for a file that could not be read."""
    reason = cause.strerror if isinstance(cause, OSError) else None
    return UsageError(f"cannot read {path}: {reason or cause}")


def read_file(path: Path) -> bytes:
    """Returns the content of a file that is not an input. Raises `UsageError` if it cannot be read."""
    with reading(path):
        return path.read_bytes()


def npy_bytes(array: "np.ndarray") -> bytes:
    """Returns the content of a .npy file that holds the array."""
    import numpy as np

    buffer = io.BytesIO()
    np.save(buffer, array, allow_pickle=False)
    return buffer.getvalue()


def _input_as_output(path: Path) -> UsageError:
    return UsageError(f"{path} is an input of this command, so it is not written over; name another output")


def _identity_of(file: Path | str | int) -> _Identity | None:
    """Returns None for anything but a regular file, since nothing is lost by writing to a pipe or a device."""
    try:
        status = os.stat(file)
    except (OSError, ValueError):  # A path with a NUL in it is a ValueError.
        return None
    return _Identity(status.st_dev, status.st_ino) if stat.S_ISREG(status.st_mode) else None


def npz_bytes(arrays: Mapping[str, "np.ndarray"]) -> bytes:
    """Returns arrays as a .npz file. Unlike with `np.savez`, any name will do."""
    import zipfile

    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, array in arrays.items():
            archive.writestr(f"{name}.npy", npy_bytes(array))
    return content.getvalue()
