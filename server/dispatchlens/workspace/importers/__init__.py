"""Importers turn the model of another framework into an input program for IREE."""

import importlib
from collections.abc import Callable
from pathlib import PurePath
from typing import Literal, NamedTuple

import msgspec

from dispatchlens.workspace.access import Access
from dispatchlens.workspace.importers.sizes import names_in, size_of
from dispatchlens.workspace.settings import Settings

WEIGHTS_SCOPE = "model"

# The module of each importer, by the suffix of its files. It has a function `import_model`, and is loaded on first use.
_IMPORTERS = {".onnx": "onnx", ".pt2": "pytorch"}
_BATCH_SIZE = 1
_OTHER_SIZE = 128


class ModelValue(NamedTuple):
    """An input or an output of a model."""

    name: str
    dimensions: list[int | str]
    """A dynamic dimension is its name, which may be empty, or a formula of names, such as `past + 1`."""
    dtype: str
    """The framework's type of the elements, by its name in numpy and ml_dtypes: `uint8`, `bool`, `bfloat16`."""


class ModelNode(NamedTuple):
    """A node of the framework's graph."""

    kind: str
    """Its operator, such as `MatMul` or `aten.linear.default`."""
    layer: str
    """The path of the module that it belongs to, or empty if the model does not say."""
    outputs: list[str]
    """The framework's names of the values that it makes."""


class SizeRange(NamedTuple):
    """The values of a dynamic size for which a model was exported, and the one that its example inputs had."""

    least: int
    most: int | None
    example: int

    def why_not(self, name: str, size: int) -> str | None:
        """Returns why the size of this name cannot have a value, or None if it can."""
        if size < self.least:
            return f"{name} is {size}, but the model was exported for at least {self.least}"
        if self.most is not None and size > self.most:
            return f"{name} is {size}, but the model was exported for at most {self.most}"
        return None


class ImportedModel(msgspec.Struct, frozen=True, kw_only=True):
    """What an importer makes of a model."""

    framework: Literal["onnx", "pytorch", "stablehlo"]
    text: str
    """The input program. The location of each op is the name of the node that it came from."""
    inputs: list[ModelValue]
    """The arguments of the program's function, in order."""
    outputs: list[ModelValue]
    """Its results, in order."""
    nodes: dict[str, ModelNode]
    """The nodes in the order of the graph, by the names that locations have."""
    weights_path: str | None
    """The file of the program's parameters, which are in the scope `WEIGHTS_SCOPE`."""
    data_files: list[str]
    """The files that were read besides the model's own."""
    size_ranges: dict[str, SizeRange] = {}
    """What the model says of the names among its dimensions."""
    unlowered: list[str] = []
    """The nodes that the importer saw IREE refuse, and could do nothing about."""

    def usual_sizes(self) -> dict[str, int]:
        """Returns the size that synthetic data takes for each name among the dimensions of the inputs."""
        sizes = {name: size_range.example for name, size_range in self.size_ranges.items()}
        for value in self.inputs:
            for axis, dimension in enumerate(value.dimensions):
                for name in names_in(dimension):
                    sizes.setdefault(name, _usual_size(name, axis))
        return sizes

    def usual_shapes(self) -> list[tuple[int, ...]]:
        """Returns the shape that synthetic data gets for each input."""
        sizes = self.usual_sizes()
        return [
            tuple(
                _usual_size("", axis) if dimension == "" else size_of(dimension, sizes)
                for axis, dimension in enumerate(value.dimensions)
            )
            for value in self.inputs
        ]


def importer_for(name: str) -> Callable[[str, Settings, Access], ImportedModel] | None:
    """Returns the function that imports a file of this name, or None if the file is IR."""
    module = _IMPORTERS.get(PurePath(name).suffix.lower())
    return importlib.import_module(f"{__name__}.{module}").import_model if module else None


def _usual_size(name: str, axis: int) -> int:
    return _BATCH_SIZE if axis == 0 or "batch" in name.lower() else _OTHER_SIZE
