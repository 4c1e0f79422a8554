"""Decomposes the ops of an exported program until IREE lowers them all, or no decomposition is left.

Every other op stays whole, as it does with iree-turbine, so that IREE makes of a model what it would for the user.
"""

import functools
import re
from collections.abc import Callable, Iterable
from typing import Any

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
# They check what the export has already established, and IREE has no lowering for most.
_ASSERTIONS = re.compile(r"aten\.(_assert_tensor_metadata|_assert_scalar|sym_constrain_range\w*)\.")


def lowerable(program: ExportedProgram) -> tuple[ExportedProgram, str, Weights]:
    """Returns the program as far decomposed as IREE needs it, its text, and its weights. Raises `ModelError`.

    If IREE refuses an op that has no decomposition, the text has that op, for the user's own IREE to judge.
    """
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
        if not (more := _decompositions_of(_refused_by_iree(decomposed, text), table)):
            return decomposed, text, weights


def _decomposed(program: ExportedProgram, table: Decompositions) -> ExportedProgram:
    """Returns the program traced again, which also turns writes in place into new values."""
    try:
        with torch.backends.mkldnn.flags(enabled=False):  # Or a recurrent layer becomes an op of oneDNN.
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
        and not context.is_registered_operation(_name_in_dialect(node))
    ]


def _refused_by_iree(program: ExportedProgram, text: str) -> list[Node]:
    """Returns the nodes at which IREE stops while it lowers the torch dialect."""
    try:
        compile_str(text, extra_args=["--compile-to=input", "--mlir-print-op-on-diagnostic=false"])
    except CompilerToolError as error:
        labels, names = _LABEL_OF_ERROR.findall(str(error)), _LEGALIZED_OP.findall(str(error))
        nodes = [node for node in program.graph.nodes if label_of(node) in labels]
        return [node for node in nodes if _name_in_dialect(node) in names] or nodes
    return []


def _name_in_dialect(node: Node) -> str:
    return f"torch.{kind_of(node).removesuffix('.default')}"
