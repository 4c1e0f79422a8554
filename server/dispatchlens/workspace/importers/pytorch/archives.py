"""Loads a .pt2 archive. That unpickles parts of it, so only a child process does it, and only for a trusted file."""

import json
import zipfile
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torch._export.serde import serialize
from torch.export import ExportedProgram
from torch.export.pt2_archive._package import load_pt2
from torch.utils import _pytree as pytree

from dispatchlens.workspace.importers.apart import ModelError

_PLAIN_CONTAINERS = (None, "builtins.tuple", "builtins.list", "builtins.dict")  # None marks a leaf.


def load_program(path: Path) -> ExportedProgram:
    """Returns the program in an archive, without its example inputs. Raises `ModelError`.

    Arguments and results may be nested in classes that only the exporting process knew, such as the outputs of
    transformers. Tuples take their place, which keeps the order of the tensors.
    """
    _require_archive(path)
    deserialize = serialize.ExportedProgramDeserializer.deserialize

    def without_examples(deserializer: Any, program: Any, weights: Any, constants: Any, _: Any) -> Any:
        return deserialize(deserializer, program, weights, constants)

    try:
        with (
            mock.patch.object(serialize, "treespec_loads", _plain_nesting),
            mock.patch.object(serialize.ExportedProgramDeserializer, "deserialize", without_examples),
        ):
            programs = load_pt2(str(path)).exported_programs
    except Exception as error:  # The loader raises many kinds.
        raise ModelError(f"PyTorch {torch.__version__} cannot load it: {cause_of(error)}") from None
    if len(programs) > 1 and "model" not in programs:
        raise ModelError(f"it holds several programs ({', '.join(programs)}); save one with torch.export.save")
    program: ExportedProgram = programs.get("model") or next(iter(programs.values()))
    return program


def cause_of(error: BaseException) -> str:
    """Returns the first line of the innermost error. PyTorch wraps its errors in others that print whole graphs."""
    while error.__cause__:
        error = error.__cause__
    return str(error).strip().partition("\n")[0] or type(error).__name__


def _require_archive(path: Path) -> None:
    try:
        with zipfile.ZipFile(path) as archive:
            names = archive.namelist()
    except zipfile.BadZipFile:
        raise ModelError("it is not an archive of torch.export.save, or it is cut short") from None
    if "serialized_exported_program.json" in names:
        raise ModelError("it has the format of PyTorch 2.7 or older; export it again with this release")
    if not any(Path(name).parent.name == "models" for name in names):
        raise ModelError("it holds no exported program; write one with torch.export.save(torch.export.export(...))")


def _plain_nesting(serialized: str) -> pytree.TreeSpec:
    def plain(spec: dict[str, Any]) -> dict[str, Any]:
        container = spec if spec["type"] in _PLAIN_CONTAINERS else {"type": "builtins.tuple", "context": "null"}
        return {**container, "children_spec": [plain(child) for child in spec["children_spec"]]}

    protocol, spec = json.loads(serialized)
    return pytree.treespec_loads(json.dumps([protocol, plain(spec)]))
