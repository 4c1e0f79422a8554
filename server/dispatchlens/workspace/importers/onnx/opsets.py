"""Brings a model to the ops that IREE means: without functions of its own, and at a recent opset."""

import onnx
import onnx.inliner
from onnx import helper

from dispatchlens.workspace.importers.apart import ModelError
from dispatchlens.workspace.importers.onnx import graphs
from dispatchlens.workspace.importers.onnx.graphs import MICROSOFT

LEAST_OPSET = 17
"""IREE lowers the ops as they are defined from here on."""

OLD_NEAREST_RESIZE = "NearestResize"
"""What stands for opset 10's `Resize` in nearest mode, to which the converter gives another meaning."""

_FIRST_OPSET_WITH_RESIZE = 10
_LEAST_IR_VERSION = 8  # Before version 4, each initializer must be an input too.
# ONNX Runtime's optimiser puts these into the standard domain, at opsets that do not have them.
_RUNTIME_OPS = ("LayerNormalization", "SimplifiedLayerNormalization")
_CONVERSION_ERRORS = (RuntimeError, onnx.version_converter.ConvertError, onnx.shape_inference.InferenceError)


def normalize_domains(model: onnx.ModelProto) -> None:
    """Spells the standard domain one way, and moves ONNX Runtime's ops out of it."""
    model.ir_version = max(model.ir_version, _LEAST_IR_VERSION)
    nodes = list(graphs.nodes_in(model.graph))
    for entry in (*model.opset_import, *nodes):
        if entry.domain == "ai.onnx":
            entry.domain = ""
    opsets = {entry.domain: entry.version for entry in model.opset_import}
    if "" not in opsets and not all(node.domain for node in nodes):
        raise ModelError("it does not say which opset its ops are from")
    opset = opsets.setdefault("", LEAST_OPSET)
    if opset > onnx.defs.onnx_opset_version():
        raise ModelError(f"its opset {opset} is newer than onnx {onnx.__version__} knows; pip install --upgrade onnx")
    for node in nodes:
        if not node.domain and node.op_type in _RUNTIME_OPS and not onnx.defs.has(node.op_type, opset):
            node.domain = MICROSOFT
        opsets.setdefault(node.domain, 1)
    model.ClearField("opset_import")
    model.opset_import.extend(helper.make_opsetid(*entry) for entry in opsets.items())


def without_functions(model: onnx.ModelProto) -> onnx.ModelProto:
    """Returns the model with the body of each of its functions in place of the calls, under the calling node's name."""
    if not model.functions:
        return model
    makers = graphs.makers_of(model.graph)
    inner_nodes = [node for function in model.functions for node in graphs.nodes_in(function)]
    for node in inner_nodes:
        node.name = ""
    # The inliner does not know of a function's default attributes.
    defaults = {(each.domain, each.name, each.overload): each.attribute_proto for each in model.functions}
    for node in (*graphs.nodes_in(model.graph), *inner_nodes):
        given = {attribute.name for attribute in node.attribute}
        usual = defaults.get((node.domain, node.op_type, node.overload), ())
        node.attribute.extend(attribute for attribute in usual if attribute.name not in given)
    try:
        inlined = onnx.inliner.inline_local_functions(model, convert_version=True)
    except (*_CONVERSION_ERRORS, onnx.checker.ValidationError) as error:
        raise ModelError(f"its functions cannot be inlined: {cause_in(error)}") from None
    graphs.inherit_names(inlined.graph, makers)
    return inlined


def at_recent_opset(model: onnx.ModelProto) -> onnx.ModelProto:
    """Returns the model at `LEAST_OPSET` or later, with the same meaning. Raises `ModelError` if there is none."""
    opset = next(entry.version for entry in model.opset_import if not entry.domain)
    for node in graphs.nodes_in(model.graph):
        if not node.domain and not onnx.defs.has(node.op_type, opset):
            raise graphs.node_error(node, f"opset {opset} of ONNX has no such op")
    if opset >= LEAST_OPSET:
        return model
    try:
        converted = onnx.version_converter.convert_version(model, LEAST_OPSET)
    except _CONVERSION_ERRORS as error:
        node = _first_inconvertible(model)
        cause = (
            f"it cannot be converted from opset {opset} to {LEAST_OPSET}, and IREE may give its old form another "
            f"meaning; export the model at a later opset ({cause_in(error)})"
        )
        raise graphs.node_error(node, cause) from None
    graphs.inherit_names(converted.graph, graphs.makers_of(model.graph))
    if opset == _FIRST_OPSET_WITH_RESIZE:
        for node in graphs.nodes_in(converted.graph):
            modes = [attribute.s for attribute in node.attribute if attribute.name == "mode"]
            if node.op_type == "Resize" and modes in ([], [b"nearest"]):
                node.domain, node.op_type = graphs.OWN_DOMAIN, OLD_NEAREST_RESIZE
                node.ClearField("attribute")
    return converted


def cause_in(error: Exception) -> str:
    """Returns the message of one of ONNX's errors, without the place in ONNX's source."""
    lines = str(error).strip().splitlines() or [type(error).__name__]
    return lines[0].rpartition("failed: ")[2].rpartition("Error] ")[2].strip().rstrip(".")


def _first_inconvertible(model: onnx.ModelProto) -> onnx.NodeProto:
    """Bisects for the node, since the converter does not name it."""
    nodes: list[onnx.NodeProto] = list(model.graph.node)
    good, bad = 0, len(nodes)
    while bad - good > 1:
        middle = (good + bad) // 2
        start = onnx.ModelProto()
        start.CopyFrom(model)
        del start.graph.node[middle:]
        start.graph.ClearField("output")
        try:
            onnx.version_converter.convert_version(start, LEAST_OPSET)
            good = middle
        except _CONVERSION_ERRORS:
            bad = middle
    return nodes[good]
