"""Sums a window of small integers in f32, where that is exact. A float takes one instruction for each product."""

from dispatchlens_analyses.kernels.elements import cast
from dispatchlens_analyses.kernels.folds import product_operands
from dispatchlens_analyses.kernels.ir import Nest
from dispatchlens_analyses.symbolic.building import build, rewrite
from dispatchlens_analyses.symbolic.intervals import Interval
from dispatchlens_analyses.symbolic.nodes import Constant, Node, bounds, constant, product, variable
from dispatchlens_analyses.symbolic.value_nodes import Fold, Result

_EXACT_IN_F32 = Interval(-(1 << 24), 1 << 24)
_MOST_STEPS = 128  # A longer sum may run across the lanes, where integers are as fast.


def with_small_sums_in_floats(nest: Nest) -> Nest:
    """Returns the nest with each sum of integer products that f32 holds exactly as a sum of floats."""
    converted: set[Node] = set()

    def in_floats(_original: Node, value: Node) -> Node:
        if value.op == "sitofp" and value.type == "f32" and value.args[0] in converted:
            return value.args[0].args[0]
        total = _as_float_sum(value.loop) if isinstance(value, Result) and value.type == "i32" else None
        if not isinstance(value, Result) or total is None:
            return value
        converted.add(whole := cast(total, "i32"))
        (initial,) = value.loop.initial
        return whole if isinstance(initial, Constant) and initial.value == 0 else build("addi", "i32", initial, whole)

    return nest.with_roots(rewrite(nest.roots, in_floats))


def _as_float_sum(loop: Fold) -> Node | None:
    factors = product_operands(loop)
    steps = bounds(product(loop.extents))
    if factors is None or steps.high > _MOST_STEPS:
        return None
    left, right = map(bounds, factors)
    if not all(map(_EXACT_IN_F32.contains, (left, right, left.times(right).times(steps)))):
        return None
    so_far = variable(kind="f32")
    term = build("mulf", "f32", *(cast(factor, "f32") for factor in factors))
    following = build("addf", "f32", so_far, term)
    return Fold(loop.counters, loop.extents, [so_far], [constant(0, "f32")], [following]).results()[0]
