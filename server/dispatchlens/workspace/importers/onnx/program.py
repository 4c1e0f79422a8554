"""A program that imports an ONNX model with IREE's importer. It runs apart, since that may crash or take long.

Its arguments are the model, the file for the weights, and the sizes of named dimensions as JSON. It prints an
`ImportedModel` as JSON.
"""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import onnx
from iree.compiler.extras import onnx_importer
from iree.compiler.ir import Context
from iree.compiler.tools.import_onnx.importer_externalization_overrides import IREENodeImporter, ParamData

from dispatchlens.workspace.importers import WEIGHTS_SCOPE, ImportedModel, ModelNode, ModelValue
from dispatchlens.workspace.importers.apart import answer

_LEAST_OPSET = 17  # IREE lowers the ops as they are defined from here on.
_LEAST_WEIGHT_ELEMENTS = 100  # Smaller tensors, such as shapes and scales, must be known while compiling.
_LARGEST_IN_MEMORY = 2_000_000_000  # Protocol buffers hold no more.


def import_model(path: Path, weights_path: str, sizes: Mapping[str, int]) -> ImportedModel:
    """Returns the model's text, with the name of each node as a location, and writes its weights."""
    outline = onnx.load(path, load_external_data=False)
    data_files = {
        str(path.parent / entry.value)
        for tensor in _tensors_in(outline)
        for entry in tensor.external_data
        if entry.key == "location"
    }
    _set_sizes(outline.graph, sizes)
    model = _with_shapes(outline, path.parent, sum(Path(file).stat().st_size for file in data_files))

    info = onnx_importer.ModelInfo(model)
    module = info.create_module(context=Context()).operation
    weights = ParamData(None, _LEAST_WEIGHT_ELEMENTS, WEIGHTS_SCOPE, str(path.parent), weights_path, None)
    importer = IREENodeImporter.define_function(info.main_graph, module, weights)
    importer.import_all()
    module.verify()
    if importer.globals:
        importer.save_params()
    return ImportedModel(
        framework="onnx",
        outputs=list(map(_value_of, model.graph.output)),
        nodes={node.name: ModelNode(node.op_type, "", list(node.output)) for node in model.graph.node},
        text=module.get_asm(enable_debug_info=True),
        inputs=[_value_of(value) for value in info.main_graph.input_map.values()],
        data_files=sorted(data_files),
        weights_path=weights_path if importer.globals else None,
    )


def _tensors_in(message: Any) -> Iterator[onnx.TensorProto]:
    """Yields every tensor in a part of a model, also those in attributes, subgraphs and functions."""
    if isinstance(message, onnx.TensorProto):
        yield message
        return
    for field, value in message.ListFields():
        if field.message_type:
            for part in value if isinstance(value, Sequence) else [value]:
                yield from _tensors_in(part)


def _set_sizes(graph: onnx.GraphProto, sizes: Mapping[str, int]) -> None:
    values = (*graph.input, *graph.output, *graph.value_info)
    dimensions = [dimension for value in values for dimension in value.type.tensor_type.shape.dim]
    names = {dimension.dim_param for dimension in dimensions} - {""}
    if missing := sorted(sizes.keys() - names):
        raise ValueError(f"it has no dimension '{missing[0]}'; it names {', '.join(sorted(names)) or 'none'}")
    for dimension in dimensions:
        if dimension.dim_param in sizes:
            dimension.dim_value = sizes[dimension.dim_param]


def _with_shapes(outline: onnx.ModelProto, data_folder: Path, data_bytes: int) -> onnx.ModelProto:
    """Returns the model at an opset that IREE lowers, with the shape of each value inferred."""
    if data_bytes > _LARGEST_IN_MEMORY:
        return onnx.shape_inference.infer_shapes(outline, data_prop=True)
    onnx.load_external_data_for_model(outline, str(data_folder))
    opset = next((entry.version for entry in outline.opset_import if entry.domain in ("", "ai.onnx")), _LEAST_OPSET)
    if opset < _LEAST_OPSET:
        # The converter lacks some ops, and IREE may well know their older forms.
        with contextlib.suppress(RuntimeError, onnx.version_converter.ConvertError):
            outline = onnx.version_converter.convert_version(outline, _LEAST_OPSET)
    return onnx.shape_inference.infer_shapes(outline, data_prop=True)


def _value_of(value: onnx.ValueInfoProto) -> ModelValue:
    tensor = value.type.tensor_type
    dimensions = [size.dim_value if size.HasField("dim_value") else size.dim_param for size in tensor.shape.dim]
    return ModelValue(value.name, dimensions, onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type).name)


if __name__ == "__main__":
    answer(import_model)
