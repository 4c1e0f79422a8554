"""An ONNX model as an input program: its text in IREE's torch dialect, and its weights in a file of their own.

Both are kept in the cache for as long as the model's files stay the same.
"""

import contextlib
import importlib.util
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import msgspec

from dispatchlens.errors import Error, UsageError
from dispatchlens.workspace.files import unreadable
from dispatchlens.workspace.settings import Settings
from dispatchlens_hal.protocol.jobs import FileStamp, file_stamp
from dispatchlens_native.cache import cache_folder, digest, read_entry, trim, write_entry
from dispatchlens_native.versions import installed_version

WEIGHTS_SCOPE = "model"

_CACHE_GROUP = "models"
_CACHE_BYTES = 8 << 30
_NEEDED_PACKAGES = {"onnx": "onnx", "iree": "iree-base-compiler"}
_BATCH_SIZE = 1
_OTHER_SIZE = 128


class OnnxInput(NamedTuple):
    """An input of a graph. A dynamic dimension is its name, which may be empty."""

    name: str
    dimensions: list[int | str]

    def usual_shape(self) -> tuple[int, ...]:
        """Returns the shape that synthetic data gets."""
        return tuple(_usual_size(size, axis) for axis, size in enumerate(self.dimensions))


def _usual_size(size: int | str, axis: int) -> int:
    if isinstance(size, int):
        return size
    return _BATCH_SIZE if axis == 0 or "batch" in size.lower() else _OTHER_SIZE


class OnnxImport(msgspec.Struct, frozen=True, kw_only=True):
    """What the importer made of a model."""

    text: str
    inputs: list[OnnxInput]
    data_files: list[str]
    """The files beside the model that hold its tensors."""
    has_weights: bool


class OnnxModel(msgspec.Struct, frozen=True):
    """An import, and where its weights are."""

    imported: OnnxImport
    weights_path: str | None
    data_stamps: list[FileStamp | None]

    def is_current(self) -> bool:
        has_weights = self.weights_path is None or os.path.exists(self.weights_path)
        return has_weights and self.data_stamps == list(map(file_stamp, self.imported.data_files))


def onnx_model(name: str, settings: Settings) -> OnnxModel:
    """Returns the model in a file. Raises `Error` if it cannot be imported."""
    path = Path(name).absolute()
    try:
        path.open("rb").close()
    except (OSError, ValueError) as error:
        raise unreadable(name, error) from None
    if any(importlib.util.find_spec(module) is None for module in _NEEDED_PACKAGES):
        raise UsageError(f"to read {name}, install our `iree` extra: pip install 'dispatchlens[iree]'")
    sizes = json.dumps(dimension_sizes(settings), sort_keys=True)
    importer = Path(__file__).with_name("onnx_importer.py").read_bytes()
    versions = map(installed_version, _NEEDED_PACKAGES.values())
    key = digest(str(path), repr(file_stamp(name)), sizes, importer, *versions)
    if stored := read_entry(_CACHE_GROUP, key):
        model = msgspec.json.decode(stored, type=OnnxModel)
        if model.is_current():
            return model
    trim(_CACHE_GROUP, _CACHE_BYTES)
    model = _imported(name, path, _weights_folder() / f"{key}.irpa", sizes, settings.timeout)
    write_entry(_CACHE_GROUP, key, msgspec.json.encode(model))
    return model


def dimension_sizes(settings: Settings) -> dict[str, int]:
    """Returns the sizes in the setting `dims`, by name."""
    return {name: int(size) for name, _, size in (entry.rpartition("=") for entry in settings.dims)}


def _weights_folder() -> Path:
    folder = cache_folder() / _CACHE_GROUP
    with contextlib.suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    return folder if os.access(folder, os.W_OK) else Path(tempfile.mkdtemp(prefix="dispatchlens-"))


def _imported(name: str, path: Path, weights: Path, sizes: str, timeout: float) -> OnnxModel:
    draft = weights.with_suffix(f".{os.getpid()}.irpa")
    command = [sys.executable, "-P", "-m", "dispatchlens.workspace.onnx_importer", str(path), str(draft), sizes]
    try:
        process = subprocess.run(command, capture_output=True, timeout=timeout, check=False)
        if process.returncode != 0:
            last_line = process.stderr.decode("utf-8", "replace").strip().rpartition("\n")[2]
            raise UsageError(f"{name} cannot be imported: {last_line or 'the importer crashed'}")
        imported = msgspec.json.decode(process.stdout, type=OnnxImport)
        if imported.has_weights:
            draft.replace(weights)
    except subprocess.TimeoutExpired:
        raise Error(f"importing {name} was stopped at the time limit of {timeout:g} s") from None
    finally:
        draft.unlink(missing_ok=True)
    return OnnxModel(
        imported, str(weights) if imported.has_weights else None, list(map(file_stamp, imported.data_files))
    )
