"""The program that imports an ONNX model. It rewrites the model until IREE's importer takes it as ONNX means it."""

from collections.abc import Mapping
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]

from dispatchlens.workspace.importers import ImportedModel, ModelNode, ModelValue
from dispatchlens.workspace.importers.apart import ModelError, answer
from dispatchlens.workspace.importers.onnx import graphs, opsets, shapes
from dispatchlens.workspace.importers.onnx.drafts import Draft
from dispatchlens.workspace.importers.onnx.emitting import program_text
from dispatchlens.workspace.importers.onnx.expanding import expand
from dispatchlens.workspace.importers.onnx.tensors import NARROW_BITS, TensorReader, numpy_type, type_name


def import_model(path: Path, weights_path: str, sizes: Mapping[str, int]) -> ImportedModel:
    """Returns the model in a file, and writes its weights. Raises `ModelError`."""
    model = _read(path)
    graphs.name_nodes(model.graph)
    nodes = {node.name: ModelNode(node.op_type, graphs.layer_of(node), list(node.output)) for node in model.graph.node}
    model = opsets.without_functions(model)
    opsets.normalize_domains(model)
    shapes.set_sizes(model.graph, sizes)
    graphs.separate_scopes(model.graph)

    reader = TensorReader(path)
    draft = Draft(model)
    draft.lift_constants(reader)
    inputs = [value for value in draft.graph.input if value.name not in draft.weights]
    for value in (*inputs, *draft.graph.output):
        _refuse_unless_tensor(value, needs_rank=value in inputs)
    graphs.sort_nodes(draft.graph)
    draft.prune()
    draft.model = opsets.at_recent_opset(draft.model)
    draft.lift_constants(reader)  # The conversion turns attributes into constants.
    expand(draft)
    draft.prune()

    return ImportedModel(
        framework="onnx",
        text=program_text(draft, weights_path),
        inputs=list(map(_described, inputs)),
        outputs=list(map(_described, draft.graph.output)),
        nodes=nodes,
        weights_path=weights_path if draft.weights else None,
        data_files=sorted(map(str, reader.files)),
    )


def _read(path: Path) -> onnx.ModelProto:
    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
    except DecodeError:
        with path.open("rb") as file:
            if file.read(64).startswith(b"version https://git-lfs"):
                raise ModelError("it is a pointer of Git LFS; fetch the model with `git lfs pull`") from None
        raise ModelError("it is not an ONNX model, or it is cut short") from None
    if not model.graph.output:
        raise ModelError("it has no graph with outputs")
    return model


def _refuse_unless_tensor(value: onnx.ValueInfoProto, needs_rank: bool) -> None:
    kind, element = value.type.WhichOneof("value"), value.type.tensor_type.elem_type
    if kind not in ("tensor_type", None):
        raise ModelError(f"'{value.name}' is a {kind.removesuffix('_type')}, and inputs and outputs must be tensors")
    if element in (*NARROW_BITS, onnx.TensorProto.STRING):
        raise ModelError(f"'{value.name}' is of type {type_name(element)}, which no input or output can have")
    if needs_rank and not shapes.is_known(value.type):
        raise ModelError(f"its input '{value.name}' states no shape, and IREE needs at least its rank")


def _described(value: onnx.ValueInfoProto) -> ModelValue:
    tensor = value.type.tensor_type
    dimensions = [size.dim_value if size.HasField("dim_value") else size.dim_param for size in tensor.shape.dim]
    return ModelValue(value.name, dimensions, numpy_type(tensor.elem_type).name)


if __name__ == "__main__":
    answer(import_model)
