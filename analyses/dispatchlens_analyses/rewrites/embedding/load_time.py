"""Finds the values of a function that are the same on every call, so that an initializer can compute them too."""

import re
from collections.abc import Iterable

from dispatchlens_analyses.model.caching import own_cache
from dispatchlens_analyses.model.functions import enclosing_function, globals_stored_by
from dispatchlens_analyses.model.program import Program
from dispatchlens_grammar.ops.tokens import without_noise
from dispatchlens_grammar.tree import Op
from dispatchlens_grammar.values.patterns import symbol_text

_VALUE = re.compile(r"%[\w$.-]+")
_TIMEPOINT = "!stream.timepoint"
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


def weights_are_loaded(program: Program, submission: Op, prefix: str) -> list[str]:
    """Returns the ops for `<prefix>loaded`, a timepoint by which weights that load asynchronously are there."""
    timepoints = (op for op in program.globals if _TIMEPOINT in op.own_text())
    variables = [op.symbol for op in timepoints if op.symbol and _is_set_before(program, op, submission)]
    names = [f"{prefix}timepoint{number}" for number in range(len(variables))]
    loads = [
        f"{name} = util.global.load {symbol_text(variable)} : {_TIMEPOINT}" for name, variable in zip(names, variables)
    ]
    return [*loads, f"{prefix}loaded = {joined(names)}"]


def joined(timepoints: Iterable[str]) -> str:
    """Returns the op that gives the latest of any number of timepoints."""
    names = ", ".join(timepoints)
    return f"stream.timepoint.{f'join max({names})' if names else 'immediate'} => {_TIMEPOINT}"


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
    return _is_set_before(program, variable, op)


def _is_set_before(program: Program, variable: Op, user: Op) -> bool:
    """Returns whether a global has its value once the initializers above an op's function have run."""
    function = enclosing_function(user)
    assert function
    later = (initializer for initializer in program.initializers if initializer.start >= function.start)
    return variable.start < function.start and not any(variable.symbol in globals_stored_by(other) for other in later)
