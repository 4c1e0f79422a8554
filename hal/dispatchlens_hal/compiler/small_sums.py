"""Gives a sum of integer products a cheaper type, where its result stays exactly the same."""

from collections.abc import Sequence

from dispatchlens_analyses.kernels.elements import cast
from dispatchlens_analyses.kernels.folds import product_operands
from dispatchlens_analyses.kernels.ir import Nest
from dispatchlens_analyses.symbolic.building import build, rewrite
from dispatchlens_analyses.symbolic.intervals import Interval
from dispatchlens_analyses.symbolic.nodes import Constant, Node, bounds, constant, product, variable, walk
from dispatchlens_analyses.symbolic.value_nodes import Fold, Result
from dispatchlens_grammar.values.types import bit_width
from dispatchlens_hal.compiler.target import LANE_BITS

_EXACT_IN_F32 = Interval(-(1 << 24), 1 << 24)
_MOST_STEPS = 128  # A longer sum may run across the lanes, where integers are as fast.


def with_truncated_sums_narrowed(nest: Nest) -> Nest:
    """Returns the nest with each i64 sum of products that is only used cut to 32 bits or fewer as a sum in i32."""
    nodes = list(walk(nest.roots))
    whole = {*nest.roots, *(arg for node in nodes if not _is_cut(node) for arg in node.args)}

    def narrowed(original: Node, value: Node) -> Node:
        if not _is_cut(original) or original.args[0] in whole or not isinstance(total := value.args[0], Result):
            return value
        factors = product_operands(total.loop) if total.type == "i64" else None
        if factors is None:
            return value
        if total not in sums:
            sums[total] = _sum_of_products(total.loop, _low_half(total.loop.initial[0]), [*map(_low_half, factors)])
        return cast(sums[total], value.type)

    sums: dict[Node, Node] = {}
    return nest.with_roots(rewrite(nest.roots, narrowed))


def _is_cut(value: Node) -> bool:
    return value.op == "trunci" and bit_width(value.type) <= LANE_BITS


def _low_half(value: Node) -> Node:
    """Returns the low 32 bits of an i64, by way of the narrower values that it is made of."""
    if value.op in ("addi", "subi"):
        return build(value.op, "i32", *map(_low_half, value.args))
    if value.op in ("extsi", "extui"):
        (source,) = value.args
        return build(value.op, "i32", source) if bit_width(source.type) < LANE_BITS else cast(source, "i32")
    return cast(value, "i32")


def _sum_of_products(loop: Fold, initial: Node, factors: Sequence[Node]) -> Node:
    """Returns a sum over the loops of a fold, in the type of `initial`."""
    kind = initial.type
    add, multiply = ("addf", "mulf") if kind == "f32" else ("addi", "muli")
    so_far = variable(kind=kind)
    following = build(add, kind, so_far, build(multiply, kind, *factors))
    return Fold(loop.counters, loop.extents, [so_far], [initial], [following]).results()[0]


def with_small_sums_in_floats(nest: Nest) -> Nest:
    """Returns the nest with each short sum that f32 holds exactly in floats, whose products take one instruction."""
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
    return _sum_of_products(loop, constant(0, "f32"), [cast(factor, "f32") for factor in factors])
