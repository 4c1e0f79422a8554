"""Has IREE's importer turn a finished draft into MLIR, and writes the weights."""

import re
import traceback
from collections.abc import Iterator
from typing import Any

import onnx
from iree.compiler import ir
from iree.compiler.dialects import util
from iree.compiler.extras import onnx_importer

from dispatchlens.workspace.importers import WEIGHTS_SCOPE
from dispatchlens.workspace.importers.apart import ModelError
from dispatchlens.workspace.importers.onnx import graphs
from dispatchlens.workspace.importers.onnx.drafts import Draft
from dispatchlens.workspace.importers.onnx.linalg_ops import LINALG_OPS, TensorType
from dispatchlens.workspace.importers.onnx.tensors import Tensor, type_name

_TORCH_TENSOR = re.compile(r"!torch\.vtensor<\[(.*)\],(?:([su])(?=i))?(.+)>")
_UNFIT_FOR_KEY = re.compile(r'[:"\\\x00-\x1f]')  # IREE prints a parameter's key without escapes.
_ATTRIBUTE_PREFIX = "torch.onnx."


def program_text(draft: Draft, weights_path: str) -> str:
    """Returns the input program, and writes the file of weights if there are any."""
    _refuse_foreign_types(draft.graph)
    draft.graph.name = draft.graph.name or "main"
    with ir.Context(), ir.Location.unknown():
        info = onnx_importer.ModelInfo(draft.model)
        module = info.create_module(context=ir.Context.current).operation
        importer = onnx_importer.NodeImporter.define_function(info.main_graph, module)
        function = module.regions[0].blocks[0].operations[0]
        try:
            importer.import_all()
        except onnx_importer.OnnxImportError as error:
            raise _at_failing_node(error) from None
        weights = _load_weights(draft, function)
        for op in list(_ops_in(function)):
            if op.name == "torch.operator" and _op_type(op) in LINALG_OPS:
                _replace_by_linalg(op)
        module.verify()
        text: str = module.get_asm(enable_debug_info=True)
    if weights:
        _write(weights, weights_path)
    return text


def _refuse_foreign_types(graph: onnx.GraphProto) -> None:
    elements = {value.name: value.type.tensor_type.elem_type for value in graphs.described_values(graph)}
    elements |= {tensor.name: tensor.data_type for tensor in graph.initializer}
    known = onnx_importer.ELEM_TYPE_TO_IR_TYPE_CB.keys() - {onnx.TensorProto.STRING}
    for node in graphs.nodes_in(graph):
        for name in (*node.input, *node.output):
            if elements.get(name) and elements[name] not in known:
                raise graphs.node_error(node, f"'{name}' is of type {type_name(elements[name])}, which IREE lacks")


def _at_failing_node(error: Exception) -> ModelError:
    """Returns an error of IREE's importer with the node that it was at, which only its stack knows."""
    cause = str(error).partition("\n")[0]
    found = [frame.f_locals.get("node") for frame, _ in traceback.walk_tb(error.__traceback__)]
    nodes = [node for node in found if isinstance(node, onnx.NodeProto)]
    return graphs.node_error(nodes[-1], cause) if nodes else ModelError(cause)


def _load_weights(draft: Draft, function: Any) -> dict[str, Tensor]:
    """Replaces the function's arguments that are weights by parameters, and returns those by their keys."""
    block = function.entry_block
    start = ir.InsertionPoint.at_block_begin(block)
    keys = graphs.Names([draft.graph.name])
    weights = {}
    positions = [position for position, value in enumerate(draft.graph.input) if value.name in draft.weights]
    for position in positions:
        value, argument = draft.graph.input[position], block.arguments[position]
        tensor = draft.constants[value.name]
        key = keys.fresh(_UNFIT_FOR_KEY.sub("_", tensor.name))
        weights[key] = tensor if tensor.element == value.type.tensor_type.elem_type else tensor.widened()
        builtin = ir.Type.parse(str(_tensor_type(argument)))
        parameter = f'#stream.parameter.named<"{WEIGHTS_SCOPE}"::{ir.StringAttr.get(key)}> : {builtin}'
        with ir.InsertionPoint(function):
            initial_value = ir.Attribute.parse(parameter)
            util.GlobalOp(key, ir.TypeAttr.get(builtin), sym_visibility="private", initial_value=initial_value)
        with start, ir.Location.name(tensor.name):
            loaded = util.GlobalLoadOp(builtin, key).result
            argument.replace_all_uses_with(_converted("from", loaded, argument.type))
    for position in reversed(positions):
        block.erase_argument(position)
    signature = ir.FunctionType.get([argument.type for argument in block.arguments], function.type.results)
    function.attributes["function_type"] = ir.TypeAttr.get(signature)
    return weights


def _op_type(operator: Any) -> str:
    return str(operator.attributes["name"].value).removeprefix("onnx.")


def _replace_by_linalg(op: Any) -> None:
    inputs, results = (list(map(_tensor_type, values)) for values in (op.operands, op.results))
    names = (name for name in op.attributes if name.startswith(_ATTRIBUTE_PREFIX))
    attributes = {name.removeprefix(_ATTRIBUTE_PREFIX): op.attributes[name].value for name in names}
    module = ir.Module.parse(LINALG_OPS[_op_type(op)](inputs, results, **attributes))
    kernel = module.body.operations[0]
    for inner in _ops_in(kernel):
        inner.location = op.location
    with ir.InsertionPoint(op), op.location:
        for argument, operand in zip(kernel.arguments, op.operands):
            argument.replace_all_uses_with(_converted("to", operand, argument.type))
        *steps, end = kernel.entry_block.operations
        for step in steps:
            step.move_before(op)
        for result, value in zip(op.results, end.operands):
            result.replace_all_uses_with(_converted("from", value, result.type))
    end.erase()
    op.erase()


def _converted(direction: str, value: Any, result_type: Any) -> Any:
    return ir.Operation.create(f"torch_c.{direction}_builtin_tensor", [result_type], [value]).result


def _tensor_type(value: Any) -> TensorType:
    """Returns the builtin type of a torch tensor."""
    match = _TORCH_TENSOR.fullmatch(str(value.type))
    assert match
    return TensorType(match[1].split(",") if match[1] else [], match[3], is_signed=match[2] == "s")


def _ops_in(op: Any) -> Iterator[Any]:
    for inner in (inner for region in op.regions for block in region.blocks for inner in block.operations):
        yield inner.operation
        yield from _ops_in(inner)


def _write(weights: dict[str, Tensor], path: str) -> None:
    import iree.runtime

    index = iree.runtime.ParameterIndex()
    for key, tensor in weights.items():
        index.add_buffer(key, tensor.data)
    index.create_archive_file(path)
