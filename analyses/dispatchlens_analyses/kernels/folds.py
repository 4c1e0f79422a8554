"""Folds, the loops inside expressions: building them, and recognizing reductions and sums of products among them."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from dispatchlens_analyses.kernels.checks import expect_types
from dispatchlens_analyses.kernels.elements import from_parts, part_type, parts_of
from dispatchlens_analyses.kernels.ir import counters_for
from dispatchlens_analyses.symbolic.building import build
from dispatchlens_analyses.symbolic.nodes import Index, Node, Variable, free_in, nodes_in, variable
from dispatchlens_analyses.symbolic.value_nodes import Complex, Fold

_ASSOCIATIVE_FLOAT_OPS = ("addf", "mulf", "maximumf", "minimumf", "maxnumf", "minnumf")
_ASSOCIATIVE_INTEGER_OPS = ("addi", "muli", "andi", "ori", "xori", "maxsi", "minsi", "maxui", "minui")
_ASSOCIATIVE_OPS = frozenset(_ASSOCIATIVE_FLOAT_OPS + _ASSOCIATIVE_INTEGER_OPS)


class Update(NamedTuple):
    """One step of an accumulator, of the form `accumulator = op(accumulator, term)`."""

    op: str
    term: Node


def accumulator_of(element: str) -> Node:
    """Returns a fresh variable that stands for a fold's value so far."""
    part = part_type(element)
    if part is None:
        return variable(kind=element)
    return Complex(variable(kind=part), variable(kind=part))


def fold_values(
    counters: Sequence[Variable],
    extents: Sequence[Index],
    accumulators: Sequence[Node],
    initial: Sequence[Node],
    following: Sequence[Node],
) -> list[Node]:
    """Returns the accumulators after loops that take them from `initial` through `following`. Any may be complex."""
    elements = [accumulator.type for accumulator in accumulators]
    expect_types(following, elements, "the yielded values")
    variables = [part.expect(Variable) for part in parts_of(accumulators)]
    return from_parts(elements, Fold(counters, extents, variables, parts_of(initial), parts_of(following)).results())


def reduction(combiner: str, start: Node, extents: Sequence[Index], term_at: Callable[[list[Variable]], Node]) -> Node:
    """Returns `start` combined with the term at every point of a box, by a scalar op such as `addf`."""
    counters = counters_for(extents)
    accumulator = accumulator_of(start.type)
    following = build(combiner, start.type, accumulator, term_at(counters))
    return fold_values(counters, extents, [accumulator], [start], [following])[0]


def folds_in(roots: Iterable[Index]) -> list[Fold]:
    """Returns every fold under the roots, inner ones first."""
    return nodes_in(roots, Fold)


def reorderable_updates(loop: Fold) -> list[Update]:
    """Returns each accumulator's update if the fold's steps may run in any order, and otherwise an empty list."""
    updates = []
    for accumulator, following in zip(loop.accumulators, loop.following):
        if following.op not in _ASSOCIATIVE_OPS or accumulator not in following.args:
            return []
        left, right = following.args
        term = right if left is accumulator else left
        if not term.free.isdisjoint(loop.accumulators):
            return []
        updates.append(Update(following.op, term))
    return updates


def product_operands(loop: Fold) -> tuple[Node, Node] | None:
    """Returns the two factors of a fold that sums products, and None for any other fold."""
    match reorderable_updates(loop):
        case [Update("addf" | "addi", term)]:
            product = term.args[0] if term.op == "extf" else term
            if product.op in ("mulf", "muli"):
                left, right = product.args
                return left, right
    return None


def is_contraction(loop: Fold) -> bool:
    """Returns whether a fold is a sum of products that reuses one factor for several results, as a matmul does."""
    factors = product_operands(loop)
    if factors is None:
        return False
    left, right = factors
    counters_of_one_factor = free_in(left) ^ free_in(right)
    return not counters_of_one_factor.isdisjoint(loop.free)
