"""Runs an importer in a process of its own, since it may crash or take long, and caches what it makes.

A model is kept in the cache for as long as its files, and the file of weights that was made of them, stay the same.
"""

import contextlib
import importlib.util
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

import msgspec

from dispatchlens.errors import Error, UsageError
from dispatchlens.workspace.access import Access
from dispatchlens.workspace.files import reading
from dispatchlens.workspace.importers import ImportedModel
from dispatchlens.workspace.settings import Settings
from dispatchlens_analyses.records import encode_subclass
from dispatchlens_hal.processes.folders import TemporaryFolder
from dispatchlens_hal.protocol.jobs import FileStamp, file_stamp
from dispatchlens_native.cache import cache_folder, digest, read_entry, trim, write_entry
from dispatchlens_native.versions import installed_version

_CACHE_GROUP = "models"
_CACHE_BYTES = 8 << 30


class ImporterProgram(NamedTuple):
    """A module that calls `answer` when it is run."""

    module: str
    packages: tuple[str, ...]
    """What it imports, each package before its subpackages."""
    how_to_install: str


class ModelError(Exception):
    """A model cannot be imported. The message says why, and follows the words "FILE cannot be imported: "."""


class _CacheEntry(msgspec.Struct, frozen=True):
    model: ImportedModel
    stamps: dict[str, FileStamp | None]

    def is_current(self) -> bool:
        return all(file_stamp(path) == stamp for path, stamp in self.stamps.items())


def import_apart(program: ImporterProgram, name: str, settings: Settings, access: Access) -> ImportedModel:
    """Returns the model in a file. Raises `Error` if it cannot be imported."""
    path = Path(name).absolute()
    with reading(name):
        path.open("rb").close()
    if not all(map(importlib.util.find_spec, program.packages)):
        raise UsageError(f"to read {name}, {program.how_to_install}")
    dimensions = (entry.rpartition("=") for entry in settings.dims)
    sizes = json.dumps({dimension: int(size) for dimension, _, size in dimensions}, sort_keys=True)
    if access.is_temporary(path):  # No later command could ask for it.
        return _run(program, name, access.temporary_folder() / "weights.irpa", sizes, settings.timeout, access)
    our_code = (file.read_bytes() for file in sorted(Path(__file__).parent.rglob("*.py")))
    key = digest(str(path), repr(file_stamp(name)), sizes, *our_code, *map(installed_version, program.packages))
    if stored := read_entry(_CACHE_GROUP, key):
        entry = msgspec.json.decode(stored, type=_CacheEntry)
        if entry.is_current():
            return entry.model
        if entry.model.weights_path:
            with contextlib.suppress(OSError):
                os.unlink(cache_folder() / _CACHE_GROUP / Path(entry.model.weights_path).name)
    trim(_CACHE_GROUP, _CACHE_BYTES)

    def import_into(folder: Path) -> ImportedModel:
        return _run(program, name, folder / "weights.irpa", sizes, settings.timeout, access)

    try:
        (cache_folder() / _CACHE_GROUP).mkdir(parents=True, exist_ok=True)
        drafts = TemporaryFolder(cache_folder().absolute() / _CACHE_GROUP)
    except OSError:
        return import_into(access.temporary_folder())
    with drafts as folder:
        started_ns = time.time_ns()
        return _stored(import_into(folder), key, started_ns)


def answer(import_model: Callable[[Path, str, Mapping[str, int]], ImportedModel]) -> None:
    """Is the main function of an `ImporterProgram`.

    `import_model` is given the model's file, the .irpa file to write the weights to, and the sizes that the user gave
    to names. It raises `ModelError`.
    """
    model_path, weights_path, sizes = sys.argv[1:]
    print_answer(lambda: import_model(Path(model_path), weights_path, json.loads(sizes)))


def print_answer(compute: Callable[[], msgspec.Struct]) -> None:
    """Prints a child's result as JSON, or the message of its `ModelError`. What libraries print goes elsewhere."""
    with open(os.dup(sys.stdout.fileno()), "wb") as output:
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
        try:
            output.write(msgspec.json.encode(compute(), enc_hook=encode_subclass))
        except ModelError as error:
            output.write(msgspec.json.encode(str(error)))


def _stored(model: ImportedModel, key: str, started_ns: int) -> ImportedModel:
    """Puts a model into the cache, and returns it with its weights moved there from their folder of drafts."""
    stamps = {file: file_stamp(file) for file in model.data_files}
    is_settled = all(stamp and stamp.changed_ns < started_ns for stamp in stamps.values())
    if model.weights_path:
        draft = Path(model.weights_path)
        with draft.open("r+b") as file:
            os.fsync(file.fileno())  # Otherwise a crash could damage it and leave its stamp.
        # With a name of its own, it replaces no file that another process has mapped.
        weights = str(draft.replace(draft.parent.with_name(f"{key}.{os.urandom(6).hex()}.irpa")))
        model = msgspec.structs.replace(model, weights_path=weights)
        stamps[weights] = file_stamp(weights)
    if is_settled:
        write_entry(_CACHE_GROUP, key, msgspec.json.encode(_CacheEntry(model, stamps)))
    return model


def _run(
    program: ImporterProgram, name: str, weights: Path, sizes: str, timeout: float, access: Access
) -> ImportedModel:
    command = [sys.executable, "-P", "-m", program.module, str(Path(name).absolute()), str(weights), sizes]
    try:
        process = access.processes.run(command, b"", timeout)
    except subprocess.TimeoutExpired:
        raise Error(f"importing {name} was stopped at the time limit of {timeout:g} s") from None
    if process.returncode != 0:
        last_line = process.stderr.decode("utf-8", "replace").strip().rpartition("\n")[2]
        raise UsageError(f"{name} cannot be imported: {last_line or 'the importer crashed'}")
    model: ImportedModel | str = msgspec.json.decode(process.stdout, type=ImportedModel | str)
    if isinstance(model, str):
        raise UsageError(f"{name} cannot be imported: {model}")
    return model
