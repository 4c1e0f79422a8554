"""Replaces the ops that IREE lacks by ops that it has, and finds the type of every value.

The two go together: an expansion needs the types of its inputs, and ONNX cannot infer types past an op that it does not
know.
"""

import inspect

import onnx
from onnx import helper

from dispatchlens.workspace.importers.onnx import (
    attention_ops,
    block_ops,
    convolutions,
    fused_ops,
    graphs,
    integer_products,
    normalization_ops,
    old_ops,
    quantized_ops,
    transposed_convolutions,
)
from dispatchlens.workspace.importers.onnx.building import Builder, Expansion, UnsupportedError, Value
from dispatchlens.workspace.importers.onnx.drafts import Draft
from dispatchlens.workspace.importers.onnx.linalg_ops import LINALG_OPS
from dispatchlens.workspace.importers.onnx.shapes import (
    InferenceError,
    Types,
    inferred_outputs,
    state_types,
    stated_types,
)
from dispatchlens.workspace.importers.onnx.tensors import WIDER_TYPES

EXPANSIONS: dict[tuple[str, str], Expansion] = {
    **attention_ops.EXPANSIONS,
    **block_ops.EXPANSIONS,
    **convolutions.EXPANSIONS,
    **fused_ops.EXPANSIONS,
    **integer_products.EXPANSIONS,
    **normalization_ops.EXPANSIONS,
    **old_ops.EXPANSIONS,
    **quantized_ops.EXPANSIONS,
    **transposed_convolutions.EXPANSIONS,
}
"""By domain and op."""


def expand(draft: Draft) -> None:
    """Leaves a model with only ops for IREE, and a type for each value. Raises `ModelError` for the first bad node."""
    for node in graphs.nodes_in(draft.graph):
        # IREE's importer ignores domains, and would take such an op for the standard op of its name.
        if node.domain and (node.domain, node.op_type) not in EXPANSIONS:
            raise graphs.node_error(node, f"neither IREE nor dispatchlens has this op of the domain {node.domain}")
    for value in graphs.described_values(draft.graph):
        tensor = value.type.tensor_type
        if tensor.elem_type in WIDER_TYPES:
            tensor.elem_type = WIDER_TYPES[tensor.elem_type]
    draft.model.opset_import.append(helper.make_opsetid(graphs.OWN_DOMAIN, 1))
    makers = {output: node for node in graphs.nodes_in(draft.graph) for output in node.output}
    while True:
        # Only the inference of a whole graph follows the sizes that the graph computes.
        draft.model = onnx.shape_inference.infer_shapes(draft.model, data_prop=True)
        sweep = _Sweep(draft, makers)
        sweep.through(draft.graph)
        if not sweep.has_progressed:
            break
    if sweep.first_problem:
        raise sweep.first_problem


class _Sweep:
    """One pass over the nodes, which expands and types each one whose inputs have types."""

    def __init__(self, draft: Draft, makers: dict[str, onnx.NodeProto]) -> None:
        self._draft = draft
        self._makers = makers
        self._types: Types = stated_types(draft)
        self._read = {output.name for output in draft.graph.output}.union(*map(graphs.names_read_by, draft.graph.node))
        self.has_progressed = False
        self.first_problem: Exception | None = None

    def through(self, graph: onnx.GraphProto) -> None:
        nodes = []
        for node in graph.node:
            for subgraph in graphs.subgraphs_of(node):
                self.through(subgraph)
            try:
                nodes += self._replacement(node)
            except (UnsupportedError, InferenceError) as error:
                self.first_problem = self.first_problem or graphs.node_error(node, str(error))
                nodes.append(node)
        graphs.replace_nodes(graph, nodes)
        state_types(graph, self._types)

    def _replacement(self, node: onnx.NodeProto) -> list[onnx.NodeProto]:
        if untyped := [name for name in node.input if name and name not in self._types]:
            raise InferenceError(f"the rank of its input '{untyped[0]}' is not known")
        if node.op_type in LINALG_OPS:
            return [node]
        expansion = EXPANSIONS.get((node.domain, node.op_type))
        if expansion and (nodes := self._expanded(node, expansion)):
            self.has_progressed = True
            return nodes
        self._infer(node)
        return [node]

    def _infer(self, node: onnx.NodeProto) -> None:
        for name, inferred in inferred_outputs(node, self._types, self._draft).items():
            if name and name not in self._types:
                self._types[name] = inferred
                self.has_progressed = True
        # IREE's importer would take a tensor of unknown rank for a scalar.
        if untyped := [name for name in node.output if name in self._read and name not in self._types]:
            raise InferenceError(
                f"the rank of its output '{untyped[0]}' cannot be inferred, and IREE needs it; give the model's "
                "dynamic dimensions sizes, or state the value's shape in the model"
            )

    def _expanded(self, node: onnx.NodeProto, expansion: Expansion) -> list[onnx.NodeProto] | None:
        builder = Builder(self._draft, self._types, self._makers, node)
        inputs = [builder.value(name) if name else None for name in node.input]
        while inputs and inputs[-1] is None:
            inputs.pop()
        attributes = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
        _refuse_unless_taken(expansion, inputs, attributes)
        try:
            results = expansion(builder, *inputs, **attributes)
        except (ValueError, IndexError, ZeroDivisionError) as error:
            raise UnsupportedError(f"its inputs and attributes do not fit each other ({error})") from None
        if results is None:
            return None
        values = dict(enumerate([results] if isinstance(results, Value) else results))
        for position, name in enumerate(node.output):
            if name not in self._read:
                continue
            if (value := values.get(position)) is None:
                raise UnsupportedError(f"its output {position} ('{name}') is not supported")
            builder.nodes.append(helper.make_node("Identity", [value.name], [name], node.name))
            self._types.setdefault(name, self._types[value.name])
        return builder.nodes


def _refuse_unless_taken(expansion: Expansion, inputs: list[Value | None], attributes: dict[str, object]) -> None:
    """Raises `UnsupportedError` unless a node's inputs and attributes are the parameters of an expansion."""
    _, *parameters = inspect.signature(expansion).parameters.values()
    keywords = {parameter.name: parameter for parameter in parameters if parameter.kind is parameter.KEYWORD_ONLY}
    positional = [parameter for parameter in parameters if parameter.kind is parameter.POSITIONAL_OR_KEYWORD]
    kinds = {parameter.kind for parameter in parameters}
    if inspect.Parameter.VAR_KEYWORD not in kinds and (unknown := sorted(attributes.keys() - keywords.keys())):
        raise UnsupportedError(f"its attribute `{unknown[0]}` is not supported")
    if len(inputs) > len(positional) and inspect.Parameter.VAR_POSITIONAL not in kinds:
        raise UnsupportedError(f"its input {len(inputs) - 1} is not supported")
    given = {parameter.name for parameter, value in zip(positional, inputs) if value} | attributes.keys()
    for parameter in (*positional, *keywords.values()):
        if parameter.default is parameter.empty and parameter.name not in given:
            raise UnsupportedError(f"it has no `{parameter.name}`")
