"""Importers turn the model of another framework into an input program for IREE."""

import importlib
from collections.abc import Callable
from pathlib import PurePath
from typing import NamedTuple

import msgspec

from dispatchlens.workspace.access import Access
from dispatchlens.workspace.settings import Settings

WEIGHTS_SCOPE = "model"

# The module of each importer, by the suffix of its files. It has a function `import_model`, and is loaded on first use.
_IMPORTERS = {".onnx": "onnx_models"}
_BATCH_SIZE = 1
_OTHER_SIZE = 128


class ModelInput(NamedTuple):
    """An input of a model. A dynamic dimension is its name, which may be empty."""

    name: str
    dimensions: list[int | str]

    def usual_shape(self) -> tuple[int, ...]:
        """Returns the shape that synthetic data gets."""
        return tuple(_usual_size(size, axis) for axis, size in enumerate(self.dimensions))


class ImportedModel(msgspec.Struct, frozen=True, kw_only=True):
    """What an importer makes of a model."""

    text: str
    """The input program. The location of each op names the node that it came from."""
    inputs: list[ModelInput]
    weights_path: str | None
    """The file of the program's parameters, which are in the scope `WEIGHTS_SCOPE`."""
    data_files: list[str]
    """The files that were read besides the model's own."""


def importer_for(name: str) -> Callable[[str, Settings, Access], ImportedModel] | None:
    """Returns the function that imports a file of this name, or None if the file is IR."""
    module = _IMPORTERS.get(PurePath(name).suffix.lower())
    return importlib.import_module(f"{__name__}.{module}").import_model if module else None


def _usual_size(size: int | str, axis: int) -> int:
    if isinstance(size, int):
        return size
    return _BATCH_SIZE if axis == 0 or "batch" in size.lower() else _OTHER_SIZE
