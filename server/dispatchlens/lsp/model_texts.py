"""The read-only texts in which an editor shows a model or bytecode.

Each is a file in the cache, beside a record of its origin, so that any editor can open it, in any later session too.
"""

import contextlib
import os
import shutil
import stat
from pathlib import Path

import msgspec

from dispatchlens.errors import Error
from dispatchlens.workspace.importers import ImportedModel
from dispatchlens.workspace.settings import Settings
from dispatchlens.workspace.sources import Source
from dispatchlens.workspace.writing import write_atomically
from dispatchlens_hal.protocol.jobs import FileStamp, file_stamp
from dispatchlens_native.cache import digest

FOLDER_NAME = "models-as-text"  # The extension's manifest makes the files in it read-only by this name.
_ORIGIN_FILE = "origin.msgpack"
_TEXTS_KEPT = 50


class Origin(msgspec.Struct, frozen=True, kw_only=True):
    """The file that a text was made of, as it was then."""

    path: bytes
    stamp: FileStamp | None
    dims: tuple[str, ...]
    model: ImportedModel | None
    """Without its text. Bytecode has none."""

    @property
    def file(self) -> Path:
        return Path(os.fsdecode(self.path))

    def why_old(self, settings: Settings) -> str | None:
        """Returns why the file might now give another text, or None if it would not."""
        if file_stamp(str(self.file)) != self.stamp:
            return f"{self.file.name} has changed since this text was made of it; open it again"
        if self.model and settings.dims != self.dims:
            return f"the setting dims has changed since this text was made; open {self.file.name} again"
        return None


def origin_of(source: Source, stamp: FileStamp | None, settings: Settings) -> Origin:
    """Returns the origin of a source that was read from a file with this stamp."""
    model = source.model and msgspec.structs.replace(source.model, text="")
    return Origin(path=os.fsencode(source.name), stamp=stamp, dims=settings.dims, model=model)


def write_text(origin: Origin, text: bytes, root: Path) -> Path:
    """Writes a text and its origin below `root`, and returns the text's path. Raises `Error` if that fails."""
    folder = root.absolute() / FOLDER_NAME / digest(origin.path)[:12]
    path = folder / f"{origin.file.name}.mlir"
    write_atomically(folder / _ORIGIN_FILE, msgspec.msgpack.encode(origin))
    try:
        # An editor would ask to reload a file that was written again.
        if not path.is_file() or path.read_bytes() != text:
            with contextlib.suppress(FileNotFoundError):
                path.chmod(stat.S_IRUSR | stat.S_IWUSR)  # Windows replaces no read-only file.
            write_atomically(path, text)
        path.chmod(stat.S_IRUSR)
        for old in sorted(folder.parent.iterdir(), key=os.path.getmtime)[:-_TEXTS_KEPT]:
            shutil.rmtree(old, ignore_errors=True)
    except OSError as error:
        raise Error(f"cannot write {path}: {error.strerror}") from None
    return path


def read_origin(path: Path, root: Path) -> Origin | None:
    """Returns the origin of a file that `write_text` has put below `root`, or None for any other file."""
    with contextlib.suppress(OSError, ValueError, msgspec.DecodeError):
        if path.parent.parent.samefile(root / FOLDER_NAME):
            return msgspec.msgpack.decode(path.with_name(_ORIGIN_FILE).read_bytes(), type=Origin)
    return None
