"""Constants and arithmetic: the arith, math and affine dialects."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

from dispatchlens_analyses.errors import ProgramError
from dispatchlens_analyses.host.constants import constant_value
from dispatchlens_analyses.host.evaluator import Host, evaluates
from dispatchlens_analyses.host.formulas import within_limits
from dispatchlens_analyses.host.operands import require_count, result_type
from dispatchlens_analyses.host.ssa_values import Value
from dispatchlens_analyses.host.values import Array
from dispatchlens_analyses.symbolic.arithmetic import predicate_name
from dispatchlens_analyses.symbolic.nodes import Index, Node, first_unknown, maximum, minimum, unknown
from dispatchlens_analyses.symbolic.sizes import Scalar, compute
from dispatchlens_grammar.errors import MalformedError
from dispatchlens_grammar.ops.view import View
from dispatchlens_grammar.tree import Op
from dispatchlens_grammar.values.affine import affine_map
from dispatchlens_grammar.values.scalars import Number, scalar_value, wrap
from dispatchlens_grammar.values.types import bit_width, is_scalar, signless


class _Arithmetic(NamedTuple):
    """An op of the arith or math dialect. Its name is without the dialect."""

    name: str
    result_type: str
    operand_type: str
    predicate: str


@evaluates("arith.constant", "util.unfoldable_constant", "flow.tensor.constant", "flow.tensor.dynamic_constant")
def constant(host: Host, op: Op) -> Value:
    number = _scalar_constant(op.view)
    if number is not None:
        return number
    return constant_value(op.view.require("value"), result_type(op), op)


@evaluates("arith.*", "math.*")
def arithmetic(host: Host, op: Op) -> Value:
    operands = host.operands("condition") + host.operands("operand")
    result = _selected(operands) if op.name == "arith.select" else _computed(op, operands)
    if host.machine.is_exact and (missing := first_unknown([result])):
        raise ProgramError(missing.reason, op)
    return result


@evaluates("affine.apply", "affine.min", "affine.max")
def affine(host: Host, op: Op) -> Value:
    try:
        results: list[Index] = affine_map(op.view.require("map")).apply(host.sizes("operand"))
    except ZeroDivisionError:
        raise ProgramError(f"{op.name} divides by zero", op) from None
    if not results:
        raise MalformedError("its map has no result")
    result = functools.reduce(maximum if op.name == "affine.max" else minimum, results)
    return wrap(result, bit_width("index")) if isinstance(result, int) else within_limits(result)


@functools.lru_cache(maxsize=4096)
def _scalar_constant(view: View) -> Number | None:
    """Returns the number that a constant op gives, or None if it gives anything else. Equal ops share one view."""
    if not view.result_types or not is_scalar(view.result_types[0]):
        return None
    return scalar_value(view.require("value"), signless(view.result_types[0]))


def _selected(operands: Sequence[Value]) -> Value:
    """Returns the result of `arith.select`, which chooses between values of any type."""
    require_count(operands, 3, "operand")
    condition, if_true, if_false = operands
    if isinstance(condition, int):
        return if_true if condition else if_false
    if if_true == if_false:
        return if_true
    return first_unknown(operands) or unknown("it depends on a dynamic size")


def _computed(op: Op, operands: Sequence[Value]) -> Scalar:
    """Returns the result of an op on numbers and sizes."""
    scalars = [operand for operand in operands if isinstance(operand, (int, float, Node))]
    if len(scalars) < len(operands) and any(isinstance(operand, Array) for operand in operands):
        raise ProgramError(f"{op.name} on tensors is not supported in host code; compile to the flow phase first", op)
    if missing := first_unknown(scalars):
        return missing
    if len(scalars) < len(operands):
        return unknown("an operand is no number")

    stated = _stated_arithmetic(op.view)
    if any(isinstance(operand, float) for operand in scalars):
        return _result_of(stated, *scalars)  # A cache would take -0.0 for 0.0.
    return _remembered_result_of(stated, *scalars)


def _result_of(stated: _Arithmetic, *operands: Scalar) -> Scalar:
    result: Scalar = compute(stated.name, stated.result_type, stated.operand_type, operands, stated.predicate)
    return within_limits(result) if isinstance(result, Node) else result


_remembered_result_of = functools.lru_cache(maxsize=1 << 14)(_result_of)


@functools.lru_cache(maxsize=4096)
def _stated_arithmetic(view: View) -> _Arithmetic:
    """Returns what an op computes. Whether its operands and types fit that is for `compute` to check."""
    name = view.name.partition(".")[2]
    operand_types = view.all("operand_type")
    if not operand_types or not view.result_types:
        raise MalformedError("it does not state its types")
    predicate = predicate_name(name, view.word("predicate") or "") if name.startswith("cmp") else ""
    return _Arithmetic(name, signless(view.result_types[0]), signless(operand_types[0]), predicate)
