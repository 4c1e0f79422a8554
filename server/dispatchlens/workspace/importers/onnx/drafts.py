"""A model on its way to IREE, with its weights kept out of the protocol buffer."""

import numpy as np
import onnx
from onnx import TensorProto, helper

from dispatchlens.workspace.importers.onnx import graphs
from dispatchlens.workspace.importers.onnx.tensors import WIDER_TYPES, Tensor, TensorReader

_LEAST_WEIGHT_ELEMENTS = 100  # Smaller tensors, such as shapes and scales, must be known while compiling.
_LONGEST_LIST_OF_SIZES = 1024  # So must the sizes of the parts of a `Split`.


class Draft:
    """A model whose constants are all in its main graph.

    A small constant is an initializer. A weight is an input of the graph, so that ONNX's passes never copy its data,
    and a model of any size fits into a protocol buffer.
    """

    def __init__(self, model: onnx.ModelProto) -> None:
        self.model = model
        self.constants: dict[str, Tensor] = {}
        self.weights: set[str] = set()
        self.names = graphs.Names(graphs.value_names(model.graph))

    @property
    def graph(self) -> onnx.GraphProto:
        return self.model.graph

    @property
    def opsets(self) -> dict[str, int]:
        return {entry.domain: entry.version for entry in self.model.opset_import}

    def is_small_constant(self, name: str) -> bool:
        return name in self.constants and name not in self.weights

    def add_constant(self, name: str, tensor: Tensor, stays_packed: bool = False) -> onnx.TypeProto:
        """Adds a constant, and returns its type in the graph. A narrow type is widened unless it `stays_packed`."""
        self.constants[name] = tensor
        element = tensor.element if stays_packed else WIDER_TYPES.get(tensor.element, tensor.element)
        value = helper.make_tensor_value_info(name, element, tensor.shape)
        if stays_packed or _is_weight(tensor):
            self.weights.add(name)
            self.graph.input.append(value)
        else:
            self.graph.initializer.append(tensor.widened().proto(name))
        return value.type

    def lift_constants(self, reader: TensorReader) -> None:
        """Takes over the initializers and `Constant` nodes of every graph."""
        tensors = []
        for graph in list(graphs.graphs_in(self.graph))[::-1]:
            own = [reader.read(tensor, tensor.name) for tensor in graph.initializer]
            own += [reader.read_sparse(tensor, tensor.values.name) for tensor in graph.sparse_initializer]
            own += [_value_of(node, reader) for node in graph.node if _is_constant(node)]
            graph.ClearField("initializer")
            graph.ClearField("sparse_initializer")
            graphs.replace_nodes(graph, [node for node in graph.node if not _is_constant(node)])
            # Old models list their initializers among their inputs.
            for values in (graph.input, graph.value_info):
                graphs.remove_named(values, {tensor.name for tensor in own})
            tensors += own
        for node in graphs.nodes_in(self.graph):
            for attribute in node.attribute:
                if attribute.HasField("t"):
                    attribute.t.CopyFrom(reader.read(attribute.t, node.name).widened().proto("value"))
        for tensor in tensors:
            earlier = self.constants.get(tensor.name)  # Its initializer may have been widened.
            self.add_constant(tensor.name, earlier if earlier and earlier.element in WIDER_TYPES else tensor)

    def prune(self) -> None:
        """Removes the nodes and constants that no output depends on."""
        unused = self.weights - graphs.prune(self.graph)
        graphs.remove_named(self.graph.input, unused)
        self.weights -= unused


def _is_weight(tensor: Tensor) -> bool:
    may_be_sizes = tensor.element == TensorProto.INT64 and len(tensor.shape) == 1
    return tensor.size > _LONGEST_LIST_OF_SIZES if may_be_sizes else tensor.size >= _LEAST_WEIGHT_ELEMENTS


def _is_constant(node: onnx.NodeProto) -> bool:
    return node.op_type == "Constant" and not node.domain


def _value_of(node: onnx.NodeProto, reader: TensorReader) -> Tensor:
    match list(node.attribute), list(node.output):
        case [attribute], [name] if attribute.name == "value":
            return reader.read(attribute.t, name)
        case [attribute], [name] if attribute.name == "sparse_value":
            return reader.read_sparse(attribute.sparse_tensor, name)
        case [attribute], [name] if attribute.name.startswith(("value_float", "value_int")):
            dtype = np.float32 if "float" in attribute.name else np.int64
            return Tensor.of(name, np.array(helper.get_attribute_value(attribute), dtype))
    raise graphs.node_error(node, "it must have one value, of numbers")
