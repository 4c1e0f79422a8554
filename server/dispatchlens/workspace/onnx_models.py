"""An ONNX model as an input program: its text in IREE's torch dialect, and its weights in a file of their own.

Both are kept in the cache for as long as the model's files stay the same.
"""

import importlib.util
import json
import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import msgspec

from dispatchlens.errors import Error, UsageError
from dispatchlens.workspace.access import Access
from dispatchlens.workspace.files import unreadable
from dispatchlens.workspace.settings import Settings
from dispatchlens_hal.processes.folders import TemporaryFolder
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


def onnx_model(name: str, settings: Settings, access: Access) -> OnnxModel:
    """Returns the model in a file. Raises `Error` if it cannot be imported."""
    access.require_trust()
    access.files.note(name)
    path = Path(name).absolute()
    try:
        path.open("rb").close()
    except (OSError, ValueError) as error:
        raise unreadable(name, error) from None
    if any(importlib.util.find_spec(module) is None for module in _NEEDED_PACKAGES):
        raise UsageError(f"to read {name}, install what our `iree` extra has: pip install onnx iree-base-compiler")
    sizes = json.dumps(dimension_sizes(settings), sort_keys=True)
    importer = Path(__file__).with_name("onnx_importer.py").read_bytes()
    versions = map(installed_version, _NEEDED_PACKAGES.values())
    key = digest(str(path), repr(file_stamp(name)), sizes, importer, *versions)
    stored = read_entry(_CACHE_GROUP, key)
    model = msgspec.json.decode(stored, type=OnnxModel) if stored else None
    if model is None or not model.is_current():
        trim(_CACHE_GROUP, _CACHE_BYTES)
        model = _imported(name, key, sizes, settings.timeout, access)
    for data_file in model.imported.data_files:
        access.files.note(data_file)
    if model.weights_path:
        access.files.protect(model.weights_path)
    return model


def dimension_sizes(settings: Settings) -> dict[str, int]:
    """Returns the sizes in the setting `dims`, by name."""
    return {name: int(size) for name, _, size in (entry.rpartition("=") for entry in settings.dims)}


def _imported(name: str, key: str, sizes: str, timeout: float, access: Access) -> OnnxModel:
    """Imports a model into the cache or, if that cannot be written, into a folder that lasts as long as `access`."""
    try:
        (cache_folder() / _CACHE_GROUP).mkdir(parents=True, exist_ok=True)
        drafts = TemporaryFolder(cache_folder() / _CACHE_GROUP)
    except OSError:
        return _run_importer(name, access.temporary_folder() / "weights.irpa", sizes, timeout, access)
    with drafts as folder:
        model = _run_importer(name, folder / "weights.irpa", sizes, timeout, access)
        if model.weights_path:
            weights = Path(model.weights_path).replace(folder.with_name(f"{key}.irpa"))
            model = msgspec.structs.replace(model, weights_path=str(weights))
    write_entry(_CACHE_GROUP, key, msgspec.json.encode(model))
    return model


def _run_importer(name: str, weights: Path, sizes: str, timeout: float, access: Access) -> OnnxModel:
    program = [sys.executable, "-P", "-m", "dispatchlens.workspace.onnx_importer"]
    try:
        process = access.processes.run([*program, str(Path(name).absolute()), str(weights), sizes], b"", timeout)
    except subprocess.TimeoutExpired:
        raise Error(f"importing {name} was stopped at the time limit of {timeout:g} s") from None
    if process.returncode != 0:
        last_line = process.stderr.decode("utf-8", "replace").strip().rpartition("\n")[2]
        raise UsageError(f"{name} cannot be imported: {last_line or 'the importer crashed'}")
    imported = msgspec.json.decode(process.stdout, type=OnnxImport)
    return OnnxModel(
        imported, str(weights) if imported.has_weights else None, list(map(file_stamp, imported.data_files))
    )
