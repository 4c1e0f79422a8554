"""Translates a functional exported program to IREE's torch dialect, node by node."""

import operator
from typing import Any

import torch
from iree.compiler import ir
from iree.compiler.extras.fx_importer import ContextCache, FxImporter, GraphNodeImporter
from torch.export import ExportedProgram
from torch.export.graph_signature import ConstantArgument, InputKind, OutputKind, TensorArgument
from torch.fx import Node

from dispatchlens.workspace.importers.apart import ModelError
from dispatchlens.workspace.importers.pytorch import FIX_SIZES, WHAT_TO_DO
from dispatchlens.workspace.importers.pytorch.archives import cause_of
from dispatchlens.workspace.importers.pytorch.nodes import described, label_of
from dispatchlens.workspace.importers.pytorch.weights import Weights

_MUTATIONS = (OutputKind.BUFFER_MUTATION, OutputKind.USER_INPUT_MUTATION)
_UNUSABLE_INPUTS = (InputKind.CUSTOM_OBJ, InputKind.TOKEN)
# Python's functions on dynamic sizes that IREE's importer lacks, by the function and the types of its operands.
_SIZE_ARITHMETIC = {
    (torch.sym_float, int): torch.ops.aten.Float.Scalar,
    (torch.sym_max, int, int): torch.ops.prim.max.int,
    (torch.sym_min, int, int): torch.ops.prim.min.int,
    (operator.mod, int, int): torch.ops.aten.remainder.int,
}


class NodeError(ModelError):
    """IREE's importer cannot translate a node."""

    def __init__(self, node: Node, cause: str) -> None:
        is_of_sizes = isinstance(node.meta.get("val"), torch.SymInt | torch.SymFloat | torch.SymBool)
        advice = FIX_SIZES if is_of_sizes else WHAT_TO_DO
        super().__init__(f"IREE's importer cannot translate {described(node)} ({cause}). {advice}")
        self.node = node


def translate(program: ExportedProgram) -> tuple[str, Weights]:
    """Returns the text of a program, whose function is `main`, and its weights. Raises `ModelError`.

    It changes the program's graph and signature.
    """
    _refuse_unusable_state(program)
    _write_mutations_last(program)
    _replace_size_arithmetic(program)
    specs = program.graph_signature.output_specs
    specs[:] = [spec for spec in specs if not isinstance(spec.arg, ConstantArgument)]
    weights = Weights(program)
    importer = FxImporter(context=ir.Context(), hooks=weights, graph_node_importer_cls=_NodeImporter)
    importer._cc = _LabelledLocations(importer._c, py_attr_tracker=importer._py_attr_tracker)
    importer.import_program(program, func_name="main").location = ir.Location.unknown(importer._c)
    return importer.module_op.get_asm(enable_debug_info=True), weights


class _LabelledLocations(ContextCache):  # type: ignore[misc]
    def get_node_location(self, node: Node) -> Any:
        label = label_of(node) if node.op == "call_function" else None
        return ir.Location.name(label, context=self._c) if label else ir.Location.unknown(self._c)


class _NodeImporter(GraphNodeImporter):  # type: ignore[misc]
    def import_nodes(self, nodes: Any, **options: Any) -> None:
        for node in nodes:
            try:
                super().import_nodes([node], **options)
            except Exception as error:  # The importer asserts, and raises many kinds.
                raise NodeError(node, cause_of(error).removeprefix("FIX ME: ").partition(", {")[0]) from None


def _refuse_unusable_state(program: ExportedProgram) -> None:
    for given in program.graph_signature.input_specs:
        if given.kind in _UNUSABLE_INPUTS:
            raise ModelError(f"it uses {given.target or 'an op with side effects'}, which is no tensor")
    for made in program.graph_signature.output_specs:
        if made.kind == OutputKind.PARAMETER_MUTATION:
            raise ModelError(f"it changes its parameter {made.target}; make that a buffer with register_buffer")


def _write_mutations_last(program: ExportedProgram) -> None:
    """Gives the new value of each changed buffer or input a node of its own, at the end of the graph.

    IREE's importer writes a value back when it meets its node. It misses a value that is an input, or has two places.
    """
    graph = program.graph
    nodes = {node.name: node for node in graph.nodes}
    for spec in program.graph_signature.output_specs:
        if spec.kind in _MUTATIONS:
            value = nodes[spec.arg.name]
            with graph.inserting_before(graph.output_node()):
                copy = graph.call_function(torch.ops.aten.clone.default, (value,))
            copy.meta = dict(value.meta)
            spec.arg = TensorArgument(copy.name)


def _replace_size_arithmetic(program: ExportedProgram) -> None:
    def type_of(operand: Any) -> type:
        value = operand.meta.get("val") if isinstance(operand, Node) else operand
        return {torch.SymInt: int, torch.SymFloat: float}.get(type(value), type(value))

    for node in program.graph.nodes:
        if node.op == "call_function":
            node.target = _SIZE_ARITHMETIC.get((node.target, *map(type_of, node.args)), node.target)
