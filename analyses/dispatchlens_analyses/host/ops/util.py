"""The util dialect, and the ops of other dialects that only pass values on, print them or check them."""

import functools
from collections.abc import Sequence

from dispatchlens_analyses.errors import InputError, ProgramError
from dispatchlens_analyses.host.evaluator import Host, evaluates
from dispatchlens_analyses.host.formulas import within_limits
from dispatchlens_analyses.host.operands import require_count, result_type
from dispatchlens_analyses.host.ssa_values import Value, merged
from dispatchlens_analyses.host.values import Allocation
from dispatchlens_analyses.model.promises import PromisedSize, promises_of
from dispatchlens_analyses.symbolic.nodes import Node, ceil_div, first_unknown
from dispatchlens_analyses.symbolic.sizes import Scalar, compute
from dispatchlens_grammar.errors import MalformedError
from dispatchlens_grammar.tree import Op
from dispatchlens_grammar.values.constants import constant_parts, storage_size
from dispatchlens_grammar.values.patterns import unquote
from dispatchlens_grammar.values.types import bit_width, signless


@evaluates("util.global.load")
def load_global(host: Host, op: Op) -> Value:
    variable = host.definition_of("global")
    if variable not in host.globals:
        host.globals[variable] = host.initial_value(host, variable)
    return host.globals[variable]


@evaluates("util.global.store")
def store_global(host: Host, op: Op) -> None:
    host.globals[host.definition_of("global")] = host.operand("source")


@evaluates("util.buffer.constant")
def buffer_constant(host: Host, op: Op) -> Value:
    attribute = op.view.require("value")
    return Allocation(storage_size(attribute), "constant", op, constant_parts(attribute, op)).whole


@evaluates("util.null")
def null(host: Host, op: Op) -> None:
    return None


@evaluates("util.align")
def align(host: Host, op: Op) -> Value:
    operands = host.sizes("operand")
    require_count(operands, 2, "operand")
    size, alignment = operands
    if alignment == 0:
        raise ProgramError("nothing can be aligned to a multiple of zero", op)
    return within_limits(ceil_div(size, alignment) * alignment)


@evaluates("util.range.min", "util.range.max")
def extreme(host: Host, op: Op) -> Value:
    return _extreme("minui" if op.name == "util.range.min" else "maxui", host.sizes("operand"), op)


@evaluates("util.range.extents")
def extents(host: Host, op: Op) -> list[Value]:
    """Gives the first and the last position that any of some ranges covers."""
    offsets = host.sizes("offset")
    lengths = host.sizes("length")
    require_count(lengths, len(offsets), "length")
    element = signless(result_type(op))
    lasts = [compute("addi", element, element, [offset, length - 1]) for offset, length in zip(offsets, lengths)]
    return [_extreme("minui", offsets, op), _extreme("maxui", lasts, op)]


def _extreme(comparison: str, sizes: Sequence[Scalar], op: Op) -> Scalar:
    """Returns the least or the greatest of some sizes, which are unsigned."""
    if not sizes:
        raise MalformedError("it has no operand")
    element = signless(result_type(op))
    return functools.reduce(lambda left, right: compute(comparison, element, element, [left, right]), sizes)


@evaluates("util.switch")
def switch(host: Host, op: Op) -> Value:
    selector = host.operand("selector")
    choices = host.operands("operand")
    if not isinstance(selector, int):
        return functools.reduce(merged, choices, host.operand("default"))
    return choices[selector] if 0 <= selector < len(choices) else host.operand("default")


@evaluates("util.cmp.eq", "util.cmp.ne")
def compare_references(host: Host, op: Op) -> Value:
    operands = host.operands("operand")
    require_count(operands, 2, "operand")
    if missing := first_unknown(operands):
        return missing
    are_equal = operands[0] == operands[1]
    return int(are_equal if op.name == "util.cmp.eq" else not are_equal)


@evaluates("util.assume.int")
def assume(host: Host, op: Op) -> list[Value]:
    """Checks the promises about numbers, and keeps those about dynamic sizes that hold on every path."""
    values = host.operands("operand")
    for (name, stated_type), value, promise in zip(op.view.typed_operands(), values, promises_of(op)):
        if isinstance(value, int) and not promise.holds_for(value % (1 << bit_width(stated_type))):
            host.machine.note_broken_promise(op, f"{name} is {value}, but the program promises {promise}")
        elif isinstance(value, Node) and not first_unknown([value, host.times]):
            host.promises.append(PromisedSize(value, promise))
    return values


@evaluates("util.optimization_barrier", "hal.tensor.barrier", "hal.tensor.transients")
def pass_through(host: Host, op: Op) -> list[Value]:
    return host.operands("operand")


@evaluates("flow.tensor.trace", "stream.tensor.trace", "hal.buffer_view.trace")
def trace(host: Host, op: Op) -> None:
    """Does nothing. IREE prints the tensors here, and `sanitize` gives their ranges instead."""


@evaluates("cf.assert")
def assertion(host: Host, op: Op) -> None:
    condition = host.operand("condition")
    if not isinstance(condition, Node) and not condition:
        _fail_check(host, op.view.attribute("msg"))


@evaluates("util.status.check_ok")
def check_status(host: Host, op: Op) -> None:
    status = host.operand("status")
    if not isinstance(status, Node) and status:
        _fail_check(host, op.view.attribute("message"))


def _fail_check(host: Host, quoted_message: str | None) -> None:
    """Raises the error of a failed check, unless it is in summarised code, which may never run."""
    if host.times != 1:
        return
    stated = unquote(quoted_message) if quoted_message else "no message"
    message = f"the program's own check failed: {stated}"
    if host.machine.is_exact:
        raise InputError(message, host.op)
    raise ProgramError(message, host.op)
