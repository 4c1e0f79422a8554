"""Writing files so that a failure loses nothing."""

import contextlib
import hashlib
import io
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from dispatchlens.errors import Error

_LEDGER = ".written.json"  # The digests of what we wrote, to tell which files the user has changed since.


def write_atomically(path: Path, content: bytes) -> None:
    try:
        if path.exists() and not path.is_file() and not path.is_dir():
            path.write_bytes(content)  # A pipe or a device, which must not be replaced.
            return
        target = path.resolve()
        target.parent.mkdir(parents=True, exist_ok=True)
        draft = target.with_name(f".{os.urandom(6).hex()}.tmp")
        try:
            with draft.open("xb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno()) if target.exists() else None
            with contextlib.suppress(OSError):
                draft.chmod(target.stat().st_mode)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise Error(f"cannot write {path}: {error.strerror}") from None


def as_bytes(content: Any) -> bytes:
    """An array becomes a .npy file."""
    if isinstance(content, bytes):
        return content
    import numpy as np

    buffer = io.BytesIO()
    np.save(buffer, content, allow_pickle=False)
    return buffer.getvalue()


def json_bytes(report: Any) -> bytes:
    return json.dumps(report, indent=1, allow_nan=False).encode() + b"\n"


def write_folder(folder: Path, files: Mapping[str, Any]) -> list[Path]:
    for name, content in files.items():
        write_atomically(folder / name, as_bytes(content))
    return [folder / name for name in files]


def write_beside(document: Path, files: Mapping[str, Any], group: str = "") -> list[Path]:
    """Into `<stem>.dispatchlens/`. What the user has changed is kept, and the new file or group is numbered."""
    folder = document.with_name(f"{document.stem}.dispatchlens")
    if folder.is_symlink():
        raise Error(f"{folder} is a link, so nothing is written there")
    try:
        ledger = dict(json.loads((folder / _LEDGER).read_bytes())["files"])
    except (OSError, ValueError, KeyError, TypeError):
        ledger = {}
    contents = {name: as_bytes(content) for name, content in files.items()}

    def is_free(name: str) -> bool:
        path = folder / name
        if path.is_symlink() or path.parent.is_symlink():
            return False
        return not path.exists() or (
            path.is_file() and hashlib.sha256(path.read_bytes()).hexdigest() == ledger.get(name)
        )

    def numbered(name: str, number: int) -> str:
        stem, dot, suffix = (group or name).partition(".")
        first = f"{stem}_{number}{dot}{suffix}" if number > 1 else group or name
        return f"{first}/{name}" if group else first

    written = []
    for names in [list(contents)] if group else [[name] for name in contents]:
        number = next(number for number in range(1, 1 << 20) if all(is_free(numbered(name, number)) for name in names))
        for name in names:
            write_atomically(folder / numbered(name, number), contents[name])
            ledger[numbered(name, number)] = hashlib.sha256(contents[name]).hexdigest()
            written.append(folder / numbered(name, number))
    if not (folder / _LEDGER).is_symlink():
        write_atomically(folder / _LEDGER, json_bytes({"version": 1, "files": ledger}))
    return written
