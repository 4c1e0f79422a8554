"""Recognizes formulas of f32 that have a cheaper form as a whole: the logistic function, GELU, softmax and the norms.

The ops that it makes are those of `emit/functions.py`.
"""

import math
from collections.abc import Iterator

from dispatchlens_analyses.kernels.folds import Update, reorderable_updates
from dispatchlens_analyses.kernels.ir import Nest
from dispatchlens_analyses.symbolic.building import build, rewrite, substitute
from dispatchlens_analyses.symbolic.nodes import Constant, Index, Node, Operation, Variable, constant, nodes_in
from dispatchlens_analyses.symbolic.value_nodes import Fold, Result

_ZERO = constant(0, "f32")
_ONE = constant(1, "f32")
_HALF = constant(0.5, "f32")
_SATURATING_OPS = ("erf", "tanh")
_LARGEST_DIVISOR = 1e30  # Its reciprocal is still a normal f32.
_ROUNDING_ERROR = 2.0**-24


def with_cheaper_formulas(nest: Nest) -> Nest:
    """Returns the nest with each formula that is recognized in its cheaper form."""
    extents: dict[Variable, Index] = nest.loops
    for loop in nodes_in(nest.roots, Fold):
        extents |= loop.loops

    def cheaper(_original: Node, value: Node) -> Node:
        if value.type != "f32":
            return value
        if value.op == "divf":
            return _as_logistic(value) or _with_reciprocal(value) or value
        if value.op == "mulf":
            return _as_gelu(value) or value
        if value.op == "exp" and _is_distance_below_maximum(value.args[0], extents):
            # Fused with a product, the difference would miss the rounding that the maximum has had.
            return Operation("exp_of_nonpositive", "f32", Operation("unfused_subf", "f32", *value.args[0].args))
        return _without_quotient(value) if value.op in _SATURATING_OPS else value

    return nest.with_roots(rewrite(nest.roots, cheaper))


def _operand_orders(value: Node, op: str) -> Iterator[tuple[Node, Node]]:
    """Yields the operands of a commutative op in both orders, and nothing if the value is another op."""
    if value.op == op:
        left, right = value.args
        yield from ((left, right), (right, left))


def _operand_beside(known: Node, value: Node, op: str) -> Node | None:
    """Returns x if the value is `op(known, x)` or `op(x, known)`."""
    return next((other for first, other in _operand_orders(value, op) if first is known), None)


def _without_quotient(function: Node) -> Node:
    """Multiplies where an `erf` or a `tanh` takes a quotient by a constant. Neither enlarges the rounding."""
    (argument,) = function.args
    if argument.op != "divf":
        return function
    dividend, divisor = argument.args
    if not isinstance(divisor, Constant) or not 1 / _LARGEST_DIVISOR < abs(divisor.value) < _LARGEST_DIVISOR:
        return function
    return build(function.op, "f32", build("mulf", "f32", dividend, constant(1 / divisor.value, "f32")))


def _as_logistic(quotient: Node) -> Node | None:
    """Returns `c / (1 + exp(-x))` as `c * logistic(x)`."""
    numerator, denominator = quotient.args
    power = _operand_beside(_ONE, denominator, "addf")
    if power is None or power.op != "exp":
        return None
    (exponent,) = power.args
    x = exponent.args[0] if exponent.op == "negf" else build("negf", "f32", exponent)
    logistic = Operation("logistic", "f32", x)
    return logistic if numerator is _ONE else build("mulf", "f32", numerator, logistic)


def _as_gelu(product: Node) -> Node | None:
    """Returns `x * (1 + erf(x / √2))` as one op, also if either factor is halved."""
    for factor, gate in _operand_orders(product, "mulf"):
        if _is_gate_of(factor, gate):
            return Operation("doubled_gelu", "f32", factor)
        whole_gate, whole_factor = (_operand_beside(_HALF, half, "mulf") for half in (gate, factor))
        if whole_gate and _is_gate_of(factor, whole_gate):
            return Operation("gelu", "f32", factor)
        if whole_factor and _is_gate_of(whole_factor, gate):
            return Operation("gelu", "f32", whole_factor)
    return None


def _is_gate_of(x: Node, gate: Node) -> bool:
    """Returns whether a value is `1 + erf(x / √2)`, but for the rounding of that constant."""
    erf = _operand_beside(_ONE, gate, "addf")
    slope = _operand_beside(x, erf.args[0], "mulf") if erf and erf.op == "erf" else None
    return isinstance(slope, Constant) and math.isclose(slope.value, math.sqrt(0.5), rel_tol=_ROUNDING_ERROR)


def _only_update(value: Node) -> Update | None:
    """Returns the step of a reduction along one loop, if the value is its result."""
    if not isinstance(value, Result) or len(value.loop.counters) != 1:
        return None
    updates = reorderable_updates(value.loop)
    return updates[value.position] if updates else None


def _is_distance_below_maximum(difference: Node, extents: dict[Variable, Index]) -> bool:
    """Returns whether a value is an element less the maximum of its row, and so is at most 0 unless it is NaN."""
    if difference.op != "subf":
        return False
    element, maximum = difference.args
    update = _only_update(maximum)
    if update is None or update.op not in ("maxnumf", "maximumf"):
        return False
    ((counter, length),) = maximum.expect(Result).loop.loops.items()
    columns = (column for column in element.free if extents.get(column) == length)
    return any(substitute([update.term], {counter: column}) == [element] for column in columns)


def _with_reciprocal(quotient: Node) -> Node | None:
    """Returns `x / d` as `x * (1 / d)`, if d is a norm or a softmax's sum that many x share.

    The reciprocal of such a d neither overflows nor vanishes, so 0, Inf and NaN come out as from the quotient.
    """
    dividend, divisor = quotient.args
    if not divisor.free < quotient.free:
        return None
    is_tame = (divisor.op == "sqrt" and bool(nodes_in([divisor], Fold))) or _is_sum_of_fractions(divisor)
    return build("mulf", "f32", dividend, build("divf", "f32", _ONE, divisor)) if is_tame else None


def _is_sum_of_fractions(value: Node) -> bool:
    """Returns whether a value is a sum of terms between 0 and 1."""
    update = _only_update(value)
    if update is None or update.op != "addf" or update.term.op != "exp_of_nonpositive":
        return False
    return all(start is _ZERO for start in value.expect(Result).loop.initial)
