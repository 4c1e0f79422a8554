"""An ONNX model as an input program: its text in IREE's torch dialect, and its weights in a file of their own.

Both are kept in the cache for as long as the model's files stay the same.
"""

import importlib.util
import json
import os
import subprocess
import sys
from pathlib import Path

import msgspec

from dispatchlens.errors import Error, UsageError
from dispatchlens.workspace.access import Access
from dispatchlens.workspace.files import reading
from dispatchlens.workspace.importers import ImportedModel
from dispatchlens.workspace.settings import Settings
from dispatchlens_hal.processes.folders import TemporaryFolder
from dispatchlens_hal.protocol.jobs import FileStamp, file_stamp
from dispatchlens_native.cache import cache_folder, digest, read_entry, trim, write_entry
from dispatchlens_native.versions import installed_version

_CACHE_GROUP = "models"
_CACHE_BYTES = 8 << 30
_NEEDED_PACKAGES = ("onnx", "iree", "iree.compiler")
_PROGRAM = Path(__file__).with_name("onnx_program.py")


class _CacheEntry(msgspec.Struct, frozen=True):
    model: ImportedModel
    data_stamps: list[FileStamp | None]

    def is_current(self) -> bool:
        has_weights = self.model.weights_path is None or os.path.exists(self.model.weights_path)
        return has_weights and self.data_stamps == list(map(file_stamp, self.model.data_files))


def import_model(name: str, settings: Settings, access: Access) -> ImportedModel:
    """Returns the model in a file. Raises `Error` if it cannot be imported."""
    path = Path(name).absolute()
    with reading(name):
        path.open("rb").close()
    if not all(map(importlib.util.find_spec, _NEEDED_PACKAGES)):
        raise UsageError(f"to read {name}, install what our `iree` extra has: pip install onnx iree-base-compiler")
    dimensions = (entry.rpartition("=") for entry in settings.dims)
    sizes = json.dumps({dimension: int(size) for dimension, _, size in dimensions}, sort_keys=True)
    versions = map(installed_version, _NEEDED_PACKAGES)
    key = digest(str(path), repr(file_stamp(name)), sizes, _PROGRAM.read_bytes(), *versions)
    if stored := read_entry(_CACHE_GROUP, key):
        entry = msgspec.json.decode(stored, type=_CacheEntry)
        if entry.is_current():
            return entry.model
    trim(_CACHE_GROUP, _CACHE_BYTES)
    return _imported(name, key, sizes, settings.timeout, access)


def _imported(name: str, key: str, sizes: str, timeout: float, access: Access) -> ImportedModel:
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
    write_entry(_CACHE_GROUP, key, msgspec.json.encode(_CacheEntry(model, list(map(file_stamp, model.data_files)))))
    return model


def _run_importer(name: str, weights: Path, sizes: str, timeout: float, access: Access) -> ImportedModel:
    program = [sys.executable, "-P", "-m", f"{__package__}.{_PROGRAM.stem}"]
    try:
        process = access.processes.run([*program, str(Path(name).absolute()), str(weights), sizes], b"", timeout)
    except subprocess.TimeoutExpired:
        raise Error(f"importing {name} was stopped at the time limit of {timeout:g} s") from None
    if process.returncode != 0:
        last_line = process.stderr.decode("utf-8", "replace").strip().rpartition("\n")[2]
        raise UsageError(f"{name} cannot be imported: {last_line or 'the importer crashed'}")
    return msgspec.json.decode(process.stdout, type=ImportedModel)
