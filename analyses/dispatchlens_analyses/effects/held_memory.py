"""The memory that a module's globals hold once it is loaded."""

from dispatchlens_analyses.host.dry_runs import value_after_loading
from dispatchlens_analyses.host.ssa_values import range_of
from dispatchlens_analyses.host.values import Allocation, Handle, Range, opaque_range
from dispatchlens_analyses.model.globals import GlobalKind, global_kind
from dispatchlens_analyses.model.program import Program
from dispatchlens_analyses.symbolic.nodes import Node, unknown
from dispatchlens_grammar.errors import MalformedError
from dispatchlens_grammar.tree import Op


def storage_after_loading(program: Program, variable: Op) -> Range | None:
    """Returns the bytes of a global, or None if it is null. They are opaque if its initializer was not followed."""
    try:
        value = value_after_loading(program, variable)
    except MalformedError as error:
        return opaque_range(unknown(f"the initial value of @{variable.symbol} is not understood: {error}"))
    if isinstance(value, Handle):
        return opaque_range(unknown(f"the size of @{variable.symbol} is not stated"))
    return opaque_range(value) if isinstance(value, Node) else range_of(value)


def held_allocations(program: Program, kind: GlobalKind) -> list[Allocation]:
    """Returns the memory that the globals of one kind hold once the module is loaded. Many may share one block."""
    variables = (variable for variable in program.globals if global_kind(variable) == kind)
    ranges = (storage_after_loading(program, variable) for variable in variables)
    return list(dict.fromkeys(held.placed.allocation for held in ranges if held))
