"""The types and shapes of a model's values."""

from collections.abc import Mapping

import onnx
from onnx import helper

from dispatchlens.workspace.importers.apart import ModelError
from dispatchlens.workspace.importers.onnx import graphs
from dispatchlens.workspace.importers.onnx.drafts import Draft
from dispatchlens.workspace.importers.onnx.opsets import cause_in
from dispatchlens.workspace.importers.sizes import names_in, with_sizes

Types = dict[str, onnx.TypeProto]
Shape = tuple[int | None, ...]
"""None is a dynamic size."""


class InferenceError(Exception):
    """A node does not fit its op's definition, or its inputs do not fit each other."""


def set_sizes(graph: onnx.GraphProto, sizes: Mapping[str, int]) -> None:
    """Gives the user's sizes to the named dimensions, and to those that are formulas of them."""
    dimensions = [size for value in graphs.described_values(graph) for size in value.type.tensor_type.shape.dim]
    texts = {dimension.dim_param for dimension in dimensions}
    names = {name for text in texts for name in names_in(text)}
    if missing := sorted(sizes.keys() - names - texts):
        raise ModelError(f"it has no dimension '{missing[0]}'; it names {', '.join(sorted(names)) or 'none'}")
    filled = {text: with_sizes(text, sizes) for text in texts}
    for dimension in dimensions:
        if dimension.dim_value < 0:  # Some exporters write -1 for a dynamic size.
            dimension.ClearField("dim_value")
        elif dimension.dim_param:
            size = filled[dimension.dim_param]
            setattr(dimension, "dim_value" if isinstance(size, int) else "dim_param", size)


def shape_of(value_type: onnx.TypeProto) -> Shape:
    return tuple(size.dim_value if size.HasField("dim_value") else None for size in value_type.tensor_type.shape.dim)


def is_known(value_type: onnx.TypeProto | None) -> bool:
    """Returns whether a type says what IREE needs: for a tensor, its elements and its rank."""
    if value_type is None or value_type.WhichOneof("value") is None:
        return False
    tensor = value_type.tensor_type
    return not value_type.HasField("tensor_type") or bool(tensor.elem_type and tensor.HasField("shape"))


def stated_types(draft: Draft) -> Types:
    """Returns the types that a model states for its values."""
    types = {value.name: value.type for value in graphs.described_values(draft.graph) if is_known(value.type)}
    for tensor in draft.graph.initializer:
        types[tensor.name] = helper.make_tensor_type_proto(tensor.data_type, tensor.dims)
    return types


def state_types(graph: onnx.GraphProto, types: Types) -> None:
    """Makes a graph state these types for its outputs and for the values that its nodes make."""
    for output in graph.output:
        if output.name in types:
            output.type.CopyFrom(types[output.name])
    inner = (name for node in graph.node for name in node.output if name in types)
    outputs = {output.name for output in graph.output}
    stated = [helper.make_value_info(name, types[name]) for name in inner if name not in outputs]
    graph.ClearField("value_info")
    graph.value_info.extend(stated)


def inferred_outputs(node: onnx.NodeProto, types: Types, draft: Draft) -> Types:
    """Returns what can be told of the outputs of a standard op from its inputs. Raises `InferenceError`."""
    small = (name for name in node.input if name in draft.constants and name not in draft.weights)
    try:
        inferred = onnx.shape_inference.infer_node_outputs(
            onnx.defs.get_schema(node.op_type, draft.opsets[""]),
            node,
            {name: types[name] for name in graphs.names_read_by(node) if name in types},
            {name: draft.constants[name].widened().proto(name) for name in small},
            opset_imports=list(draft.model.opset_import),
        )
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError) as error:
        raise InferenceError(cause_in(error)) from None
    return _ranks_of_outputs(node, types) | {name: found for name, found in inferred.items() if is_known(found)}


def _ranks_of_outputs(node: onnx.NodeProto, types: Types) -> Types:
    """Returns types with dynamic sizes for outputs of which ONNX may not even infer the rank."""

    def like(name: str, rank: int) -> onnx.TypeProto:
        return helper.make_tensor_type_proto(types[name].tensor_type.elem_type, [None] * rank)

    if node.op_type == "Reshape":
        match shape_of(types[node.input[1]]):
            case [int(rank)]:
                return {node.output[0]: like(node.input[0], rank)}
    if node.op_type == "Loop":
        carried = zip(node.input[2:], node.output)
        return {last: types[first] for first, last in carried if _keeps_type(node, first, types)}
    return {}


def _keeps_type(loop: onnx.NodeProto, carried: str, types: Types) -> bool:
    """Returns whether the body of a loop gives a carried value back in the shape that it has before the loop."""
    (body,) = graphs.subgraphs_of(loop)
    result = types.get(body.output[list(loop.input).index(carried, 2) - 1].name)
    return result is not None and shape_of(result) == shape_of(types[carried])
