"""What kind of work a nest does, as far as fusing and layouts depend on it."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from dispatchlens_analyses.host.segments import Role
from dispatchlens_analyses.kernels.folds import folds_in, is_contraction, product_operands
from dispatchlens_analyses.kernels.ir import Load, Nest, loads_in
from dispatchlens_analyses.symbolic.nodes import INDEX, Index, Node, Operation, Variable, descend, product
from dispatchlens_analyses.symbolic.value_nodes import Comparison, Fold
from dispatchlens_hal.compiler.nests import COSTLY_OP_WORK, COSTLY_OPS
from dispatchlens_hal.graph.graphs import tensor_of
from dispatchlens_hal.graph.indexing import nominal

_COSTLY_OPS = (*COSTLY_OPS, "divf", "sqrt", "rsqrt")


def is_of_weights(value: Node) -> bool:
    """Returns whether a value reads memory, and only such as is the same in every call."""
    loads = loads_in([value])
    return bool(loads) and all(
        load.buffer.data or ((tensor := tensor_of(load)) and tensor.role is Role.WEIGHT) for load in loads
    )


def window_axes(load: Load, loop: Fold) -> list[int]:
    """Returns the axes of a load along which a fold moves a window, as a convolution or a pooling does."""
    counters = set(loop.counters)
    return [axis for axis, index in enumerate(load.args) if index.free & counters and index.free - counters]


def is_heavy(loop: Fold) -> bool:
    """Returns whether a fold is a contraction or has a window. Such a fold decides how its nest is scheduled."""
    return is_contraction(loop) or any(window_axes(load, loop) for load in loads_in(loop.following))


def heavy_folds(roots: Sequence[Node]) -> list[Fold]:
    return list(filter(is_heavy, folds_in(roots)))


def reuse_extents(nest: Nest) -> list[int]:
    """Returns, for each factor of the nest's contractions, how far a register tile can go that moves only that factor.

    Beside weights, a tile's rows may span several loops. Its columns never do.
    """
    extents = []
    for left, right in filter(None, map(product_operands, filter(is_contraction, folds_in(nest.roots)))):
        for own, other in ((left, right), (right, left)):
            moved = (extent for counter, extent in nest.loops.items() if counter in own.free - other.free)
            are_rows = is_of_weights(other) and not is_of_weights(own)
            extents.append(nominal(product(moved)) if are_rows else max(map(nominal, moved), default=1))
    return extents


def work_at_each_point(value: Node) -> int:
    """Returns a rough count of the instructions for one element, but for folds and for what a whole row shares."""
    parts = descend([value], lambda node: () if isinstance(node, Fold | Load) else node.args)
    operations = (part for part in parts if isinstance(part, Operation | Comparison) and part.type != INDEX)
    return sum(COSTLY_OP_WORK if part.op in _COSTLY_OPS else 1 for part in operations if part.free == value.free)


class Read(NamedTuple):
    """A load at one place in a nest."""

    load: Load
    times: int
    """How often it is made, at nominal sizes."""
    folds: tuple[Fold, ...]
    """The folds around it, outermost first."""


def reads_in(nest: Nest) -> list[Read]:
    """Returns the loads of a nest. Each counts as made in the innermost loop that it depends on."""
    roots = [root for store in nest.stores for root in (*store.place.args, store.value)]
    return list(_reads_under(roots, nest.loops, (), set()))


def _reads_under(
    roots: Sequence[Node], loops: dict[Variable, Index], folds: tuple[Fold, ...], seen: set[Node]
) -> Iterator[Read]:
    for node in descend(roots, lambda node: () if isinstance(node, Fold) else node.args):
        if node in seen or not isinstance(node, Load | Fold):
            continue
        seen.add(node)
        if isinstance(node, Fold):
            used = {counter: extent for counter, extent in loops.items() if counter in node.free}
            yield from _reads_under(node.args, used | node.loops, (*folds, node), seen)
        else:
            depth = max((depth for depth, counter in enumerate(loops, 1) if counter in node.free), default=0)
            inside = tuple(loop for loop in folds if not node.free.isdisjoint(loop.counters))
            yield Read(node, nominal(product(list(loops.values())[:depth])), inside)
