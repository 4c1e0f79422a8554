"""Decomposes the ops of an exported program until IREE lowers them all, or no decomposition is left.

Every other op stays whole, as it does with iree-turbine, so that IREE makes of a model what it would for the user.
"""

import functools
import re
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import torch
from iree.compiler import ir
from iree.compiler.tools import CompilerToolError, compile_str
from iree.turbine.aot import current_aot_decompositions
from torch._decomp import decomposition_table
from torch.export import ExportedProgram
from torch.fx import Node

from dispatchlens.workspace.importers.apart import ModelError
from dispatchlens.workspace.importers.pytorch.archives import cause_of
from dispatchlens.workspace.importers.pytorch.nodes import kind_of, label_of
from dispatchlens.workspace.importers.pytorch.translating import NodeError, translate
from dispatchlens.workspace.importers.pytorch.weights import Weights

Decompositions = dict[Any, Callable[..., Any]]

_LABEL_OF_ERROR = re.compile(r'error: loc\((?:\w+[(\[])*"([^"]+)"')
_LEGALIZED_OP = re.compile(r"failed to legalize operation '([\w.]+)'")
_LAST_PASS = "Failed: torch-finalizing-backend-type-conversion"
_OP_IN_DUMP = re.compile(r' = (torch\.(?:aten\.|prims\.|operator)[\w.]*) .* loc\((?:\w+[(\[])*"([^"]+)"')
_PROBE_FLAGS = (
    "--compile-to=input",
    "--mlir-print-ir-after-failure",
    "--mlir-print-debuginfo",
    "--mlir-print-local-scope",
)
# The dialect has these common ops, but no lowering. Finding that out would cost a second tracing.
_NOT_LOWERED = ("aten.__and__.Tensor", "aten.upsample_bicubic2d.vec")
# They check what the export has already established, and IREE has no lowering for most.
_ASSERTIONS = re.compile(r"aten\.(_assert_tensor_metadata|_assert_scalar|sym_constrain_range\w*)\.")


class Translation(NamedTuple):
    """A program as far decomposed as IREE needs it, and its text and weights."""

    program: ExportedProgram
    text: str
    weights: Weights
    unlowered: list[Node]
    """What IREE still refuses. The text has these nodes, since the user's own build of IREE may take them."""


def lowerable(program: ExportedProgram) -> Translation:
    """Returns the translation of a program. Raises `ModelError`."""
    table: Decompositions = current_aot_decompositions()
    more = _decompositions_of(_unknown_to_iree(program), table)
    while True:
        table |= more
        decomposed = _decomposed(program, table)
        if more := _decompositions_of(_unknown_to_iree(decomposed), table):
            continue
        try:
            text, weights = translate(decomposed)
        except NodeError as error:
            if more := _decompositions_of([error.node], table):
                continue
            raise
        refused = _refused_by_iree(decomposed, text)
        if not (more := _decompositions_of(refused, table)):
            return Translation(decomposed, text, weights, refused)


def _decomposed(program: ExportedProgram, table: Decompositions) -> ExportedProgram:
    """Returns the program traced again, which also turns writes in place into new values."""
    try:
        with torch.backends.mkldnn.flags(enabled=False, allow_tf32=None):  # Or an LSTM becomes an op of oneDNN.
            decomposed = program.run_decompositions(dict(table))
    except Exception as error:  # Tracing raises many kinds.
        raise ModelError(f"PyTorch cannot decompose it: {cause_of(error)}") from None
    for node in list(decomposed.graph.nodes):
        if _ASSERTIONS.match(kind_of(node)):
            decomposed.graph.erase_node(node)
    decomposed.graph.eliminate_dead_code()
    return decomposed


def _decompositions_of(nodes: Iterable[Node], used: Decompositions) -> Decompositions:
    """Returns PyTorch's decompositions of the nodes' ops, less those that are used already."""
    ops = {node.target for node in nodes if isinstance(node.target, torch._ops.OpOverload)} - used.keys()
    tables = (decomposition_table, _core_decompositions()) if ops else ()
    return {op: table[op] for table in tables for op in ops if op in table}


@functools.cache
def _core_decompositions() -> Any:
    return torch.export.default_decompositions()


def _unknown_to_iree(program: ExportedProgram) -> list[Node]:
    """Returns the nodes whose ops the torch dialect lacks."""
    context = ir.Context()
    context.load_all_available_dialects()
    return [
        node
        for node in program.graph.nodes
        if isinstance(node.target, torch._ops.OpOverload)
        and not node.target._schema.is_mutable  # Tracing replaces those.
        and node.target.overloadpacket not in (torch.ops.aten.sym_size, torch.ops.aten.sym_numel)
        and (kind_of(node) in _NOT_LOWERED or not context.is_registered_operation(_name_in_dialect(node)))
    ]


def _refused_by_iree(program: ExportedProgram, text: str) -> list[Node]:
    """Returns the nodes at which IREE stops while it lowers the torch dialect."""
    try:
        compile_str(text, extra_args=_PROBE_FLAGS)
    except CompilerToolError as error:
        output = str(error)
        labels, names = set(_LABEL_OF_ERROR.findall(output)), set(_LEGALIZED_OP.findall(output))
        # The last pass stops at one op, which may be a constant. Its dump has all that were not lowered.
        for name, label in _OP_IN_DUMP.findall(output.partition(_LAST_PASS)[2]):
            names.add(name)
            labels.add(label)
        nodes = [node for node in program.graph.nodes if label_of(node) in labels]
        return [node for node in nodes if _name_in_dialect(node) in names] or nodes
    return []


def _name_in_dialect(node: Node) -> str:
    return f"torch.{kind_of(node).removesuffix('.default')}"
