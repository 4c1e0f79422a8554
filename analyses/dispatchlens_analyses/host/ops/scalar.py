"""Numbers, globals and the other util ops."""

import functools
from typing import Any

from dispatchlens_analyses.errors import InputError, ProgramError
from dispatchlens_analyses.host.evaluator import Host, evaluates
from dispatchlens_analyses.host.values import Allocation, Array, Handle, byte_length
from dispatchlens_analyses.symbolic.arithmetic import predicate_name
from dispatchlens_analyses.symbolic.nodes import Node, ceil_div, first_unknown, is_unknown, maximum, minimum
from dispatchlens_analyses.symbolic.sizes import compute
from dispatchlens_grammar.ops.view import View
from dispatchlens_grammar.tree import Op
from dispatchlens_grammar.values.affine import affine_map
from dispatchlens_grammar.values.constants import constant_parts, scalar_value, split_constant, storage_size
from dispatchlens_grammar.values.patterns import unquote
from dispatchlens_grammar.values.types import is_scalar, shaped_type, signless


def constant_value(text: str, kind: str, op: Op) -> Any:
    """An attribute as a value of the given type."""
    if is_scalar(kind) and not text.startswith("#"):
        return scalar_value(text, signless(kind))
    shaped = split_constant(text)[1]
    if shaped is None:
        return frozenset() if "timepoint" in kind else Handle(kind)
    shape = [size or 0 for size in shaped.shape]
    place = Allocation(byte_length(shape, shaped.element), "constant", op, constant_parts(text, op)).whole
    return Array(place, shape, shaped.element) if shaped_type(kind) else place


def declared_value(variable: Op) -> Any:
    """What a global holds before anything is stored to it."""
    text, view = variable.view.attribute("initial_value"), variable.view
    kind = view.attribute("type") or view.optional("initial_value_type") or (text or "").rpartition(": ")[2]
    if text is not None:
        return constant_value(text, "i1" if text in ("true", "false") else kind, variable)
    return scalar_value("0", signless(kind)) if is_scalar(kind) else None


@functools.lru_cache(maxsize=4096)
def _scalar_constant(view: View) -> Any:
    kind = view.result_types[0]
    return scalar_value(view.require("value"), signless(kind)) if is_scalar(kind) else None


@evaluates("arith.constant", "util.unfoldable_constant", "flow.tensor.constant", "flow.tensor.dynamic_constant")
def literal(host: Host, op: Op) -> Any:
    number = _scalar_constant(op.view)
    return constant_value(op.view.require("value"), op.view.result_types[0], op) if number is None else number


@evaluates("util.buffer.constant")
def buffer_constant(host: Host, op: Op) -> Any:
    text = op.view.require("value")
    return Allocation(storage_size(text), "constant", op, constant_parts(text, op)).whole


@evaluates("arith.*", "math.*")
def arithmetic(host: Host, op: Op) -> Any:
    name, view = op.name.partition(".")[2], op.view
    operands = host.fields("condition") + host.fields("operand")
    if name != "select" and any(isinstance(operand, Array) for operand in operands):
        raise ProgramError(f"{op.name} on tensors is not supported in host code; compile to the flow phase first", op)
    predicate = predicate_name(name, view.word("predicate") or "") if name.startswith("cmp") else ""
    result = compute(name, signless(view.result_types[0]), signless(view.all("operand_type")[0]), operands, predicate)
    if host.machine.is_exact and is_unknown(result):
        raise ProgramError(result.detail, op)
    return result


@evaluates("affine.apply", "affine.min", "affine.max")
def affine(host: Host, op: Op) -> Any:
    results = affine_map(op.view.require("map")).apply(host.sizes("operand"))
    return functools.reduce(maximum if op.name == "affine.max" else minimum, results)


@evaluates("util.align")
def align(host: Host, op: Op) -> Any:
    value, alignment = host.sizes("operand")
    return ceil_div(value, alignment) * alignment


@evaluates("util.assume.int", "util.optimization_barrier", "hal.tensor.barrier")
def unchanged(host: Host, op: Op) -> Any:
    return host.fields("operand")


@evaluates("util.null", "flow.tensor.trace", "stream.tensor.trace", "hal.buffer_view.trace")
def nothing(host: Host, op: Op) -> None:
    """Tracing prints tensors. `sanitize` gives their ranges instead."""
    return


@evaluates("util.cmp.eq", "util.cmp.ne")
def same_object(host: Host, op: Op) -> Any:
    first, second = host.fields("operand")
    return first_unknown((first, second)) or int((first == second) == op.name.endswith("eq"))


@evaluates("cf.assert", "util.status.check_ok")
def assertion(host: Host, op: Op) -> None:
    is_status = op.name != "cf.assert"
    value = host.field("status" if is_status else "condition")
    if not isinstance(value, Node) and bool(value) == is_status and host.times == 1:
        message = unquote(op.view.attribute("message" if is_status else "msg") or '"no message"')
        raise (InputError if host.machine.is_exact else ProgramError)(f"the program's own check failed: {message}", op)


def _variable(host: Host, op: Op) -> Op:
    variable = host.program.lookup(op.view.require("global"), op)
    if variable is None:
        raise ProgramError(f"{op.view.require('global')} is not defined", op)
    return variable


@evaluates("util.global.load")
def load(host: Host, op: Op) -> Any:
    variable = _variable(host, op)
    if variable not in host.globals:
        host.globals[variable] = host.initial_value(host, variable)
    return host.globals[variable]


@evaluates("util.global.store")
def store(host: Host, op: Op) -> None:
    host.globals[_variable(host, op)] = host.field("source")
