"""Folds, the loops inside expressions: building them, and recognizing the sums of products among them."""

from collections.abc import Callable, Sequence

from dispatchlens_analyses.kernels.checks import expect_types
from dispatchlens_analyses.kernels.elements import complex_of, from_parts, part_type, parts_of
from dispatchlens_analyses.kernels.ir import counters_for
from dispatchlens_analyses.symbolic.building import build, fold
from dispatchlens_analyses.symbolic.nodes import Index, Node, free_in, variable, walk


def accumulator_of(element: str) -> Node:
    """Returns a fresh variable that stands for a fold's value so far."""
    part = part_type(element)
    if part is None:
        return variable(kind=element)
    return complex_of(variable(kind=part), variable(kind=part))


def fold_values(
    counters: Sequence[Node],
    extents: Sequence[Index],
    accumulators: Sequence[Node],
    initial: Sequence[Node],
    following: Sequence[Node],
) -> list[Node]:
    """Returns the accumulators after loops that take them from `initial` through `following`. Any may be complex."""
    elements = [accumulator.type for accumulator in accumulators]
    expect_types(following, elements, "the yielded values")
    parts = fold(counters, extents, parts_of(accumulators), parts_of(initial), parts_of(following))
    return from_parts(elements, parts)


def reduction(combiner: str, start: Node, extents: Sequence[Index], term_at: Callable[[list[Node]], Node]) -> Node:
    """Returns `start` combined with the term at every point of a box, by a scalar op such as `addf`."""
    counters = counters_for(extents)
    accumulator = accumulator_of(start.type)
    following = build(combiner, start.type, accumulator, term_at(counters))
    return fold_values(counters, extents, [accumulator], [start], [following])[0]


def folds_in(value: Node) -> list[Node]:
    return [expression for expression in walk([value]) if expression.op == "fold"]


def product_operands(loop: Node) -> tuple[Node, Node] | None:
    """Returns the two factors of a fold that sums products, and None for any other fold."""
    term = _summed_term(loop)
    if term is None:
        return None
    if term.op == "extf":
        term = term.args[0]
    if term.op not in ("mulf", "muli") or loop.detail.accumulators[0] in term.free:
        return None
    left, right = term.args
    return left, right


def _summed_term(loop: Node) -> Node | None:
    """Returns what each step adds to a fold's only accumulator, or None if the fold does anything else."""
    if len(loop.detail.accumulators) != 1:
        return None
    (accumulator,) = loop.detail.accumulators
    following = loop.args[-1]
    if following.op not in ("addf", "addi") or accumulator not in following.args:
        return None
    left, right = following.args
    return right if left is accumulator else left


def is_contraction(loop: Node) -> bool:
    """Returns whether a fold is a sum of products that reuses one factor for several results, as a matmul does."""
    factors = product_operands(loop)
    if factors is None:
        return False
    left, right = factors
    counters_of_one_factor = free_in(left) ^ free_in(right)
    return not counters_of_one_factor.isdisjoint(loop.free)
