"""Finds the values of a function that are the same on every call, so that an initializer can compute them too."""

import re
from collections.abc import Iterable

from dispatchlens_analyses.model.caching import own_cache
from dispatchlens_analyses.model.functions import enclosing_function, globals_stored_by
from dispatchlens_analyses.model.program import Program
from dispatchlens_grammar.ops.tokens import without_noise
from dispatchlens_grammar.tree import Op

_VALUE = re.compile(r"%[\w$.-]+")
_PURE_OPS = ("util.align", "stream.resource.size", "stream.resource.subview")


def ops_behind(program: Program, names: Iterable[str], submission: Op) -> list[Op] | None:
    """Returns the ops that compute values which a submission uses, each after its operands.

    It is None if one of the values may differ from call to call.
    """
    definitions = own_cache(submission, "definitions around it", lambda: _definitions_around(submission))
    ordered: dict[Op, None] = {}

    def add(name: str) -> bool:
        op = definitions.get(name)
        if op is None or not _is_repeatable(program, op):
            return False
        if op not in ordered and not all(map(add, _VALUE.findall(without_noise(op.own_text())))):
            return False
        ordered[op] = None
        return True

    return list(ordered) if all(map(add, names)) else None


def as_in_initializer(op: Op) -> str:
    """Returns the text of one of those ops. While the module is loading, no global is immutable yet."""
    return op.source.decode().replace("util.global.load immutable ", "util.global.load ")


def _definitions_around(submission: Op) -> dict[str, Op]:
    definitions: dict[str, Op] = {}
    inner = submission
    for holder in submission.ancestors():
        region = next(region for region in holder.regions if region.start <= inner.start < region.end)
        definitions |= {name: op for block in region.blocks for op in block.ops for name in op.results}
        inner = holder
    return definitions


def _is_repeatable(program: Program, op: Op) -> bool:
    if op.name != "util.global.load":
        return op.name.startswith("arith.") or op.name in _PURE_OPS
    variable = program.lookup(op.view.require("global"), op)
    if variable is None or variable.view.attribute("is_mutable") is not None:
        return False
    return is_set_before(program, variable, op)


def is_set_before(program: Program, variable: Op, user: Op) -> bool:
    """Returns whether a global has its value once the initializers above an op's function have run."""
    function = enclosing_function(user)
    assert function
    later = (initializer for initializer in program.initializers if initializer.start >= function.start)
    return variable.start < function.start and not any(variable.symbol in globals_stored_by(other) for other in later)
