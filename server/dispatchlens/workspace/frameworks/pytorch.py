"""A program that runs an exported PyTorch program node by node, and records the value of each."""

import operator
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind
from torch.fx import Interpreter, Node

from dispatchlens.workspace.frameworks.graphs import Answer, GraphRecorder, answer, converted, require_count
from dispatchlens.workspace.importers.apart import ModelError
from dispatchlens.workspace.importers.pytorch.archives import cause_of, load_program
from dispatchlens.workspace.importers.pytorch.nodes import described, label_nodes, label_of
from dispatchlens.workspace.importers.pytorch.signatures import input_nodes, output_nodes
from dispatchlens_hal.protocol.arrays import NumpyArray
from dispatchlens_hal.protocol.drifts import GraphNode

# Views are known by their schemas.
_MOVING = (
    *("_to_copy", "_unsafe_view", "cat", "clone", "constant_pad_nd", "copy", "copy_", "dropout", "embedding", "flip"),
    *("gather", "index", "index_select", "pad", "repeat", "repeat_interleave", "roll", "stack", "type_as"),
)
_SCALAR_TYPES = {torch.SymInt: torch.int64, torch.SymFloat: torch.float64, torch.SymBool: torch.bool}


def run_model(path: Path, inputs: Sequence[NumpyArray], recorder: GraphRecorder) -> Answer:
    """Runs the program in a .pt2 archive, and returns its recording."""
    program = load_program(path)
    arguments = input_nodes(program)
    require_count([argument.name for argument in arguments], inputs)
    given = {}
    for argument, values in zip(arguments, inputs):
        example = argument.meta["val"]
        dtype = _SCALAR_TYPES.get(type(example)) or example.dtype
        array = converted(argument.name, values, _numpy_type(dtype))
        if isinstance(example, torch.Tensor):
            _require_shape(argument.name, example.shape, array.shape)
            recorder.add_argument(argument.name, array)
            given[argument.name] = torch.from_numpy(array.reshape(-1).view(np.uint8)).view(dtype).reshape(array.shape)
        else:
            given[argument.name] = array.item()

    weights = {**program.state_dict, **program.constants}
    placeholders = program.graph.find_nodes(op="placeholder")
    flat = [
        given.get(node.name, node.meta.get("val"))
        if spec.kind == InputKind.USER_INPUT
        else weights.get(spec.target or "")
        for node, spec in zip(placeholders, program.graph_signature.input_specs)
    ]
    results = [node.name for node in output_nodes(program)]
    with torch.no_grad():
        _RecordingInterpreter(program, recorder, results).run(*flat, enable_io_processing=False)
    has_bytes = any(getattr(weight, "dtype", None) in (torch.int8, torch.uint8) for weight in weights.values())
    is_quantised = has_bytes or any("quantize" in str(node.target) for node in program.graph.nodes)
    return Answer(recorder.finish(results, f"PyTorch {torch.__version__}", is_quantised))


class _RecordingInterpreter(Interpreter):  # type: ignore[misc]  # mypy does not read PyTorch.
    """Writes each tensor as soon as its node has run. The interpreter drops it after its last use."""

    def __init__(self, program: ExportedProgram, recorder: GraphRecorder, results: Sequence[str]) -> None:
        super().__init__(program.graph_module)
        self.extra_traceback = False
        self._nodes = label_nodes(program)
        self._recorder = recorder
        self._results = results

    def run_node(self, n: Node) -> Any:
        try:
            value = super().run_node(n)
        except Exception as error:  # An op may raise anything.
            raise ModelError(f"{described(n)}: {cause_of(error)}") from None
        is_result = n.name in self._results and not self._recorder.has(n.name)
        if n.op == "call_function" or is_result:
            is_size = isinstance(value, int | float)
            operands = [] if is_size else [operand.name for operand in n.all_input_nodes]
            is_tensor = isinstance(value, torch.Tensor) or (is_size and is_result)
            self._recorder.add(n.name, _array_of(value) if is_tensor else None, operands, self._described(n))
        return value

    def _described(self, node: Node) -> GraphNode | None:
        while node.target is operator.getitem:  # It only picks one of the outputs of a node.
            node = node.all_input_nodes[0]
        label = label_of(node)
        if label is None:
            return None
        kind, layer, _ = self._nodes[label]
        only_moves = getattr(node.target, "is_view", False) or kind.removeprefix("aten.").partition(".")[0] in _MOVING
        return GraphNode(name=label, kind=kind, owner=layer or node.name, only_moves=bool(only_moves))


def _require_shape(name: str, exported: Sequence[Any], given: Sequence[int]) -> None:
    """Raises `ModelError` unless an input has the rank and the fixed sizes that the program was exported with."""
    wanted = [size if isinstance(size, int) else "?" for size in exported]
    if len(wanted) != len(given) or any(size not in ("?", own) for size, own in zip(wanted, given)):
        shape = ", ".join(map(str, wanted))
        raise ModelError(f"its input {name} has the shape [{shape}], and the program's has {list(given)}")


def _numpy_type(dtype: torch.dtype) -> np.dtype[np.generic]:
    name = str(dtype).removeprefix("torch.")
    return np.dtype(getattr(ml_dtypes, name, name))


def _array_of(value: torch.Tensor | float) -> NumpyArray | None:
    """Returns the elements of a tensor, or None if it does not simply store them."""
    tensor = torch.as_tensor(value).detach()
    if tensor.layout != torch.strided or tensor.is_quantized:
        return None
    flat = tensor.resolve_conj().resolve_neg().clone(memory_format=torch.contiguous_format).reshape(-1)
    array: NumpyArray = flat.view(torch.uint8).numpy().view(_numpy_type(tensor.dtype)).reshape(tensor.shape)
    return array


if __name__ == "__main__":
    answer(run_model)
