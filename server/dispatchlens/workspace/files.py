"""Reads the files that a user names, and writes files so that a failure loses nothing."""

import contextlib
import io
import os
import stat
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from dispatchlens.errors import Error, UsageError

if TYPE_CHECKING:
    import numpy as np

_STANDARD_INPUT_DESCRIPTOR = 0


def unreadable(path: Path | str, cause: Exception) -> UsageError:
    """Returns the error for a file that could not be read."""
    reason = cause.strerror if isinstance(cause, OSError) else None
    return UsageError(f"cannot read {path}: {reason or cause}")


def read_file(path: Path) -> bytes:
    """Returns a file's content. Raises `UsageError` if it cannot be read."""
    try:
        return path.read_bytes()
    except (OSError, ValueError) as error:  # A path with a NUL in it is a ValueError.
        raise unreadable(path, error) from None


def write_atomically(path: Path, content: bytes) -> None:
    """Writes a file whole or not at all. Raises `Error` if it cannot be written."""
    try:
        is_pipe_or_device = path.exists() and not path.is_file() and not path.is_dir()
        if is_pipe_or_device:
            path.write_bytes(content)
        else:
            _replace(path.resolve(), content)
    except OSError as error:
        raise Error(f"cannot write {path}: {error.strerror}") from None


def _replace(target: Path, content: bytes) -> None:
    """Writes a draft beside the target, and renames it once it is complete."""
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{os.urandom(6).hex()}.tmp")
    try:
        with draft.open("xb") as file:
            file.write(content)
            # Waiting for the disk is slow, and matters only where a power cut could lose an older file.
            if target.exists():
                file.flush()
                os.fsync(file.fileno())
        with contextlib.suppress(OSError):
            draft.chmod(target.stat().st_mode)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def write_folder(folder: Path, files: Mapping[str, bytes]) -> list[Path]:
    """Writes files into a folder by name, and returns their paths."""
    for name, content in files.items():
        write_atomically(folder / name, content)
    return [folder / name for name in files]


def npy_bytes(array: "np.ndarray") -> bytes:
    """Returns the content of a .npy file that holds the array."""
    import numpy as np

    buffer = io.BytesIO()
    np.save(buffer, array, allow_pickle=False)
    return buffer.getvalue()


def refuse_overwriting(outputs: Iterable[str], inputs: Iterable[str]) -> None:
    """Raises `UsageError` if any of the outputs is the same file as any of the inputs."""
    input_statuses = [_status(_STANDARD_INPUT_DESCRIPTOR if path == "-" else path) for path in inputs]
    for output in outputs:
        status = _status(output)
        if status and any(os.path.samestat(status, other) for other in input_statuses if other):
            raise UsageError(f"{output} is an input of this command, so it is not written over; name another output")


def _status(file: str | int) -> os.stat_result | None:
    """Returns the status of a regular file. Nothing is lost by writing to anything else."""
    try:
        status = os.stat(file)
    except (OSError, ValueError):  # A path with a NUL in it is a ValueError.
        return None
    return status if stat.S_ISREG(status.st_mode) else None
