"""Saves a live `torch.nn.Module` as a .pt2 archive, which is then imported, and run as a reference, like any other.

This runs in the caller's process, which has the module and so has loaded PyTorch already.
"""

import copy
import inspect
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.export import ExportedProgram
from torch.utils import _pytree as pytree

from dispatchlens.errors import Error, UsageError
from dispatchlens.workspace.importers.pytorch.archives import cause_of
from dispatchlens.workspace.importers.pytorch.signatures import SIZE_NAMES, input_nodes


def save_module(
    module: torch.nn.Module | ExportedProgram,
    folder: Path,
    example_inputs: object,
    example_kwargs: Mapping[str, Any] | None,
    dynamic_shapes: Any,
) -> Path:
    """Writes a module, as it is now, to an archive in a folder, and returns its path. Raises `Error`."""
    if isinstance(module, ExportedProgram):
        if not (example_inputs is example_kwargs is dynamic_shapes is None):
            raise UsageError("an exported program already has its example inputs and dynamic shapes")
        program = copy.copy(module)
    elif example_inputs is None and example_kwargs is None:
        raise UsageError("to load a torch.nn.Module, give example_inputs: a tuple of the arguments of its forward")
    else:
        program = _exported(module, example_inputs, example_kwargs, dynamic_shapes)
    _forget_classes(program)
    path = folder / f"{type(module).__name__}.pt2"
    try:
        torch.export.save(program, path)
    except Exception as error:  # The serializer raises many kinds.
        raise Error(f"PyTorch cannot save the {type(module).__name__}: {cause_of(error)}") from error
    return path


def _exported(
    module: torch.nn.Module, inputs: object, keywords: Mapping[str, Any] | None, dynamic_shapes: Any
) -> ExportedProgram:
    listed = () if inputs is None else tuple(inputs) if isinstance(inputs, tuple | list) else (inputs,)
    # Copies, since PyTorch takes a tensor that is given twice for one input.
    arguments, named = pytree.tree_map_only((np.ndarray, torch.Tensor), _own_tensor, (listed, dict(keywords or {})))
    try:
        program = torch.export.export(module, arguments, named, dynamic_shapes=dynamic_shapes)
    except Exception as error:  # It runs the user's code.
        raise Error(f"torch.export cannot export the {type(module).__name__}: {cause_of(error)}") from error
    if isinstance(dynamic_shapes, tuple | list):
        names = inspect.signature(module.forward).bind(*arguments, **named).arguments
        dynamic_shapes = dict(zip(names, dynamic_shapes))
    if isinstance(dynamic_shapes, dict):
        _keep_size_names(program, {name.lower(): shape for name, shape in dynamic_shapes.items()})
    return program


def _own_tensor(value: Any) -> torch.Tensor:
    return value.detach().clone() if isinstance(value, torch.Tensor) else torch.tensor(value)


def _keep_size_names(program: ExportedProgram, shapes: Mapping[str, Any]) -> None:
    names = {}
    for node in input_nodes(program):
        shape = shapes.get(node.name)
        axes = shape.items() if isinstance(shape, dict) else enumerate(shape if isinstance(shape, tuple | list) else ())
        names[node.name] = {str(axis): size.__name__ for axis, size in axes if isinstance(size, torch.export.Dim)}
    program.graph_module.meta.setdefault("custom", {})[SIZE_NAMES] = names


def _forget_classes(program: ExportedProgram) -> None:
    """Leaves out the classes that hold the inputs and results. PyTorch saves only those that have registered a name."""
    root, *others = program.module_call_graph
    signature = copy.copy(root.signature)
    if signature:
        signature.in_spec, signature.out_spec = _plain(signature.in_spec), _plain(signature.out_spec)
    program._module_call_graph = [type(root)(root.fqn, signature), *others]
    program._example_inputs = None


def _plain(nesting: pytree.TreeSpec) -> pytree.TreeSpec:
    if nesting.is_leaf():
        return nesting
    kind, context = (dict, nesting.context) if nesting.type is dict else (tuple, None)
    return pytree.TreeSpec(kind, context, [_plain(child) for child in nesting.children()])
