"""A program that runs an ONNX model on ONNX Runtime, and records the value of each node.

Each node gets a session of its own. Nothing is then fused, and a value can be dropped after its last use.
"""

import ctypes
import graphlib
import heapq
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper

from dispatchlens.workspace.frameworks.exact_nodes import exact_form
from dispatchlens.workspace.frameworks.graphs import Answer, GraphRecorder, answer, converted, require_count
from dispatchlens.workspace.importers.apart import ModelError
from dispatchlens.workspace.importers.onnx.graphs import name_nodes
from dispatchlens.workspace.importers.onnx.tensors import TensorReader
from dispatchlens_hal.protocol.arrays import NumpyArray
from dispatchlens_hal.protocol.drifts import GraphNode

_MOVING = (
    *("Cast", "CastLike", "Concat", "DepthToSpace", "Dropout", "Expand", "Flatten", "Gather", "GatherElements"),
    *("GatherND", "Identity", "Pad", "Reshape", "ScatterElements", "ScatterND", "Slice", "SpaceToDepth", "Split"),
    *("Squeeze", "Tile", "Transpose", "Trilu", "Unsqueeze"),
)
_READING_ONLY_SHAPES = ("Shape", "Size")
_MARKS_OF_QUANTISING = ("Quant", "Integer", "QLinear", "NBits", "QGemm", "QAttention")
_FIRST_IR_WITH_PLAIN_INITIALIZERS = 4  # Before it, an initializer had to be an input too.
_FATAL = 4  # The least severity that is logged. Errors are raised as well.


def run_model(path: Path, inputs: Sequence[NumpyArray], recorder: GraphRecorder) -> Answer:
    """Runs a model's main graph, and returns its recording."""
    try:
        model = onnx.load(path, load_external_data=False)
    except Exception as error:  # Protocol buffers have errors of their own.
        raise ModelError(f"it is not an ONNX model: {error}") from None
    graph = model.graph
    name_nodes(graph)
    runner = _NodeRunner(model, path)
    arguments = [value for value in graph.input if value.name not in runner.weights]
    require_count([argument.name for argument in arguments], inputs)
    for argument, given in zip(arguments, inputs):
        values = _as_argument(argument, given)
        recorder.add_argument(argument.name, values)
        runner.values[argument.name] = onnxruntime.OrtValue.ortvalue_from_numpy_with_onnx_type(
            values.view(f"u{values.itemsize}"), argument.type.tensor_type.elem_type
        )

    results = [value.name for value in graph.output]
    uses = Counter([*results, *(name for node in graph.node for name in _names_read(node))])
    for node in _in_order(graph.node):
        name = node.name
        described = GraphNode(name=name, kind=node.op_type, owner=name, only_moves=node.op_type in _MOVING)
        operands = _names_read(node)
        for output, value in runner.run(node, name).items():
            is_recorded = node.op_type != "Constant" or output in results
            sources = [] if node.op_type in _READING_ONLY_SHAPES else operands
            recorder.add(output, _array_of(value) if is_recorded else None, sources, described)
        uses.subtract(operands)
        for unused in (name for name in (*operands, *node.output) if not uses[name]):
            runner.values.pop(unused, None)
    for name in filter(lambda name: name in runner.weights, results):
        (value,) = runner.run(helper.make_node("Identity", [name], [f"{name} copy"]), name).values()
        recorder.add(name, _array_of(value), [], None)

    is_quantised = any(mark in node.op_type for node in graph.node for mark in _MARKS_OF_QUANTISING)
    recording = recorder.finish(results, f"ONNX Runtime {onnxruntime.__version__}", is_quantised)
    return Answer(recording, sorted(map(str, runner.reader.files)))


class _NodeRunner:
    """Runs single nodes on the values that earlier ones have made."""

    def __init__(self, model: onnx.ModelProto, path: Path) -> None:
        self.values: dict[str, Any] = {}
        self.weights = {weight.name: weight for weight in model.graph.initializer}
        self._sparse_weights = {weight.values.name: weight for weight in model.graph.sparse_initializer}
        self._types: dict[str, str] = {}  # As ONNX Runtime spells them.
        self._model = model
        self.reader = TensorReader(path)
        self._options = options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.enable_cpu_mem_arena = False
        options.intra_op_num_threads = 1  # A pool of threads for each node would cost more than it gains.
        options.log_severity_level = _FATAL
        options.add_session_config_entry("session.model_external_initializers_file_folder_path", str(path.parent))

    def run(self, node: onnx.NodeProto, name: str) -> dict[str, Any]:
        """Returns the outputs of a node by their names. Raises `ModelError`."""
        read = _names_read(node)
        fed = {operand: self.values[operand] for operand in read if operand in self.values}
        weights = [self._weight(operand) for operand in read if operand in self.weights]
        elements = {weight.name: weight.data_type for weight in weights}
        elements |= {operand: value.element_type() for operand, value in fed.items() if value.is_tensor()}
        outputs = list(filter(None, node.output))
        graph = helper.make_graph(
            exact_form(node, elements),
            "node",
            [helper.make_value_info(operand, self._type_of(operand)) for operand in fed],
            list(map(helper.make_empty_tensor_value_info, outputs)),
            weights,
            sparse_initializer=[self._sparse_weights[operand] for operand in read if operand in self._sparse_weights],
        )
        ir_version = max(self._model.ir_version, _FIRST_IR_WITH_PLAIN_INITIALIZERS)
        model = helper.make_model(
            graph, opset_imports=self._model.opset_import, functions=self._model.functions, ir_version=ir_version
        )
        try:
            session = onnxruntime.InferenceSession(model.SerializeToString(), self._options, ["CPUExecutionProvider"])
            made = dict(zip(outputs, session.run_with_ort_values(outputs, fed)))
        except Exception as error:  # ONNX Runtime's errors have no common class.
            raise ModelError(f"at the node {name} ({node.op_type}): {' '.join(str(error).split())}") from None
        self._types |= {output.name: output.type for output in session.get_outputs()}
        self.values |= made
        return made

    def _weight(self, name: str) -> onnx.TensorProto:
        """Returns a weight with its data. ONNX Runtime itself would not follow the links of a Hugging Face cache."""
        weight = self.weights[name]
        return self.reader.read(weight, name).proto(name) if weight.data_location == TensorProto.EXTERNAL else weight

    def _type_of(self, name: str) -> onnx.TypeProto:
        value = self.values[name]
        if value.is_tensor() and not self._types.get(name, "").startswith("optional"):
            return helper.make_tensor_type_proto(value.element_type(), value.shape())
        return _parsed_type(self._types[name])


def _parsed_type(text: str) -> onnx.TypeProto:
    """Returns a type such as `seq(tensor(float))`."""
    kind, _, inner = text.removesuffix(")").partition("(")
    if kind == "tensor":
        return helper.make_tensor_type_proto(TensorProto.DataType.Value(inner.upper()), None)
    make = helper.make_sequence_type_proto if kind == "seq" else helper.make_optional_type_proto
    return make(_parsed_type(inner))


def _as_argument(argument: onnx.ValueInfoProto, given: NumpyArray) -> NumpyArray:
    """Returns an input in the type of an argument. Raises `ModelError` if it does not fit."""
    if not argument.type.HasField("tensor_type"):
        raise ModelError(f"its input {argument.name} is no tensor")
    stated = argument.type.tensor_type
    wanted = [size.dim_value if size.dim_value > 0 else size.dim_param or "?" for size in stated.shape.dim]
    fits = len(wanted) == given.ndim and all(
        isinstance(size, str) or size == own for size, own in zip(wanted, given.shape)
    )
    if stated.HasField("shape") and not fits:
        shape = ", ".join(map(str, wanted))
        raise ModelError(
            f"its input {argument.name} has the shape [{shape}], and the program's has {list(given.shape)}"
        )
    return converted(argument.name, given, helper.tensor_dtype_to_np_dtype(stated.elem_type))


def _array_of(value: Any) -> NumpyArray | None:
    """Returns the elements of a value, or None unless it is a tensor of numbers that take whole bytes."""
    if not value.has_value() or not value.is_tensor() or value.element_type() == TensorProto.STRING:
        return None
    dtype = helper.tensor_dtype_to_np_dtype(value.element_type())
    if dtype.name.startswith(("int4", "uint4", "int2", "uint2", "float4")):
        return None
    # ONNX Runtime makes no arrays of the types that numpy lacks, such as bfloat16.
    length = math.prod(value.shape()) * dtype.itemsize
    return np.frombuffer(ctypes.string_at(value.data_ptr(), length) if length else b"", dtype).reshape(value.shape())


def _names_read(node: onnx.NodeProto) -> list[str]:
    """Returns the values that a node reads, also from inside its subgraphs."""
    names = list(node.input)
    for graph in (graph for attribute in node.attribute for graph in (attribute.g, *attribute.graphs)):
        own = {value.name for value in (*graph.input, *graph.initializer)}
        own.update(name for inner in graph.node for name in inner.output)
        read = [*(name for inner in graph.node for name in _names_read(inner)), *(value.name for value in graph.output)]
        names += (name for name in read if name not in own)
    return list(dict.fromkeys(filter(None, names)))


def _in_order(nodes: Sequence[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    """Yields each node after those that it reads, and otherwise as listed. Some optimisers leave a graph unsorted."""
    makers = {name: position for position, node in enumerate(nodes) for name in node.output}
    sorter = graphlib.TopologicalSorter(
        {
            position: [makers[name] for name in _names_read(node) if name in makers]
            for position, node in enumerate(nodes)
        }
    )
    sorter.prepare()
    ready: list[int] = []
    while sorter.is_active():
        for position in sorter.get_ready():
            heapq.heappush(ready, position)
        first = heapq.heappop(ready)
        yield nodes[first]
        sorter.done(first)


if __name__ == "__main__":
    answer(run_model)
