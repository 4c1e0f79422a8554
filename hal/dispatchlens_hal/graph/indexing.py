"""Reads the accesses of a nest in other shapes, and says which elements a store writes."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from dispatchlens_analyses.kernels.folds import folds_in
from dispatchlens_analyses.kernels.ir import Buffer, Load, Nest, counters_for, flat_position, loads_in
from dispatchlens_analyses.symbolic.building import rewrite
from dispatchlens_analyses.symbolic.nodes import (
    Index,
    Node,
    Variable,
    bounds,
    divide,
    free_in,
    lift,
    plain,
    product,
    stride_along,
    terms_of,
    total,
    walk,
)
from dispatchlens_analyses.symbolic.sizes import typical
from dispatchlens_analyses.symbolic.value_nodes import Fold
from dispatchlens_grammar.values.types import storage_bits
from dispatchlens_hal.compiler.nests import with_loops
from dispatchlens_hal.graph.graphs import Task, View, tensor_of, with_nest_accesses

_DIVISIONS = ("floordiv", "mod")


def nominal(size: Index) -> int:
    """Returns a size that serves to weigh choices, for which each dynamic size is taken to be a middling one."""
    return max(typical(size) or 1, 1)


def is_at_most(small: Index, large: Index) -> bool:
    """Returns whether `small <= large` is certain."""
    return _is_natural(large - small)


@functools.lru_cache(maxsize=1 << 14)
def _is_natural(gap: Index) -> bool:
    return bounds(gap).low >= 0 or bounds(_without_rounding_down(gap)).low >= 0


def _without_rounding_down(size: Index) -> Index:
    """Applies `a // d * d == a - a % d`, after which a size and its aligned size can be compared."""
    terms: list[Index] = []
    for factors, coefficient in terms_of(size).items():
        divisor = plain(factors[0].args[1]) if len(factors) == 1 and factors[0].op == "floordiv" else None
        if isinstance(divisor, int) and coefficient % divisor == 0:
            dividend = plain(factors[0].args[0])
            terms.append((dividend - dividend % divisor) * (coefficient // divisor))
        else:
            terms.append(product(factors) * coefficient)
    return total(terms)


class Span(NamedTuple):
    """The indices of one axis from `start` on."""

    start: Index
    length: Index

    @property
    def end(self) -> Index:
        return self.start + self.length


Box = Sequence[Span]


def written_box(nest: Nest, place: Load) -> Box | None:
    """Returns the elements of its buffer that a store writes, if they are a box."""
    box = []
    seen: set[Variable] = set()
    for index in place.args:
        if index.is_data or not index.free <= set(nest.variables) or not seen.isdisjoint(index.free):
            return None
        seen |= index.free
        order = _dense_order(plain(index), nest)
        if order is None:
            return None
        start = total(product(factors) * scale for factors, scale in terms_of(index).items() if not free_in(*factors))
        box.append(Span(start, product(nest.loops[counter] for counter in order)))
    is_data = any(lift(extent).is_data or free_in(extent) for extent in nest.extents)
    runs = all(counter in seen or bounds(extent).low > 0 for counter, extent in nest.loops.items())
    return box if runs and not is_data else None


def are_disjoint(first: Box, second: Box) -> bool:
    """Returns whether two boxes surely share no element."""
    return any(is_at_most(a.end, b.start) or is_at_most(b.end, a.start) for a, b in zip(first, second))


def order_in_memory(nest: Nest, place: Load) -> list[Variable] | None:
    """Returns the loops, outermost first, in whose order a store fills its buffer. It is None for any other store."""
    order = loops_through(flat_position(place), product(place.buffer.shape), nest)
    is_once = order is not None and all(extent == 1 or counter in order for counter, extent in nest.loops.items())
    return order if is_once else None


def loops_through(position: Index, length: Index, nest: Nest) -> list[Variable] | None:
    """Returns the loops, outermost first, in which a position counts from 0 up to a length, if that is all it does."""
    order = None if lift(position).is_data else _dense_order(position, nest)
    if order is None or product(map(nest.loops.__getitem__, order)) != length:
        return None
    return order if all(free_in(*factors) for factors in terms_of(position)) else None


def _dense_order(position: Index, nest: Nest) -> list[Variable] | None:
    """Returns the counters of a position, outermost first, if together they go through a range without gaps."""
    loops = nest.loops
    if not free_in(position) <= loops.keys():
        return None
    strides = {counter: stride_along(position, counter) for counter in loops if counter in free_in(position)}
    if None in strides.values():
        return None
    strides = {counter: stride for counter, stride in strides.items() if loops[counter] != 1}
    order: list[Variable] = []
    length: Index = 1
    while strides:
        inner = next((counter for counter, stride in strides.items() if stride == length), None)
        if inner is None:
            return None
        del strides[inner]
        order.insert(0, inner)
        length *= loops[inner]
    return order


def indices_in(shape: Sequence[Index], access: Load) -> list[Index]:
    """Returns the indices of an access in a dense array of another shape, which starts where its tensor does."""
    view = access.buffer
    if 0 in shape:
        return [0] * len(shape)
    if view.offset != 0 or view.stated_strides or product(view.shape) != product(shape):
        start = view.offset * 8 // storage_bits(view.element)
        return _delinearized(flat_position(access) + start, shape)

    # Axes that hold the same elements are converted together, which keeps symbolic sizes from being divided.
    axes = [(size, plain(index)) for size, index in zip(view.shape, access.args) if size != 1]
    sizes = list(shape)
    indices: list[Index] = []
    while axes and sizes:
        counts = itertools.product(range(1, len(axes) + 1), range(1, len(sizes) + 1))
        own, other = next((a, b) for a, b in counts if product(size for size, _ in axes[:a]) == product(sizes[:b]))
        group_shape, group_indices = zip(*axes[:own])
        indices += _delinearized(flat_position(Buffer(view.element, group_shape).load(group_indices)), sizes[:other])
        axes, sizes = axes[own:], sizes[other:]
    return indices + [0] * len(sizes)


def _delinearized(position: Index, shape: Sequence[Index]) -> list[Index]:
    first = next((axis for axis, size in enumerate(shape) if size != 1), 0)
    indices: list[Index] = [0] * len(shape)
    for axis in range(len(shape) - 1, first, -1):
        size = shape[axis]
        # The whole rows in the constant term go to the quotient, or the rest would not be known to be below `size`.
        rows = terms_of(position).get((), 0) // size if isinstance(size, int) and size > 0 else 0
        position, indices[axis] = divide(position - rows * size, size)
        position += rows
    if shape:
        indices[first] = position
    return indices


def fitted(nest: Nest, shape: Sequence[Index], is_meant: Callable[[Load], bool]) -> Nest | None:
    """Returns a nest with its loops split such that `indices_in` a shape need no division, or None if they must."""
    for access in filter(is_meant, loads_in(nest.roots)):
        if access.buffer.offset * 8 % storage_bits(access.type) != 0:
            return None
        known = set(walk(access.args))
        divisions = [part for part in walk(indices_in(shape, access)) if part.op in _DIVISIONS and part not in known]
        if divisions:
            split = next(filter(None, (_split_for(division, nest) for division in divisions)), None)
            return split and fitted(split, shape, is_meant)
    return nest


def _split_for(division: Node, nest: Nest) -> Nest | None:
    """Returns the nest with the loop that is divided made two, since `(i * d + j) // d == i` when `0 <= j < d`."""
    dividend, divisor = map(plain, division.args)
    loops = nest.loops
    for loop in folds_in(nest.roots):
        loops |= loop.loops
    if not isinstance(dividend, Variable) or dividend not in loops or free_in(divisor):
        return None
    outer_extent, remainder = divide(loops[dividend], divisor)
    if remainder != 0 or free_in(outer_extent):
        return None
    outer, inner = counters_for([outer_extent, divisor])

    def split_loops(old: dict[Variable, Index]) -> dict[Variable, Index]:
        new: dict[Variable, Index] = {}
        for counter, extent in old.items():
            new |= {outer: outer_extent, inner: divisor} if counter is dividend else {counter: extent}
        return new

    def rule(original: Node, rebuilt: Node) -> Node:
        if original is dividend:
            return lift(outer * divisor + inner)
        if not isinstance(rebuilt, Fold) or dividend not in rebuilt.counters:
            return rebuilt
        new = split_loops(rebuilt.loops)
        return Fold(list(new), list(new.values()), rebuilt.accumulators, rebuilt.initial, rebuilt.following)

    return with_loops(nest.with_roots(rewrite(nest.roots, rule)), split_loops(nest.loops))


def with_loops_in_order(nest: Nest) -> Nest:
    """Returns a nest that stores in the order of memory, as far as its folds are then still computed only once."""
    position = flat_position(nest.places[0])
    folds = [loop for loop in folds_in(nest.roots) if not loop.free.isdisjoint(nest.variables)]

    def rank(counter: Variable) -> tuple[int, int]:
        stride = stride_along(position, counter)
        return sum(counter not in loop.free for loop in folds), -nominal(stride or 0)

    if any(free_in(extent) for extent in nest.extents):
        return nest
    return with_loops(nest, {counter: nest.loops[counter] for counter in sorted(nest.variables, key=rank)})


def with_tensor_moved(task: Task, old: View, new_place: Callable[[Sequence[Index]], Load]) -> Task | None:
    """Returns a task that finds each element of a tensor at a new place, or None if it would need divisions for that.

    `new_place` gets the element's indices in the view `old`.
    """

    def is_meant(access: Load) -> bool:
        return tensor_of(access) is old.tensor

    def moved(access: Load) -> Load:
        return new_place(indices_in(old.shape, access)) if is_meant(access) else access

    if storage_bits(old.element) < 8 or any(access.type != old.element for access in task.accesses(old.tensor)):
        return None
    nests = [fitted(each, old.shape, is_meant) if isinstance(each, Nest) else None for each in task.statements]
    if None in nests:
        return None
    return Task([with_loops_in_order(with_nest_accesses(nest, moved)) for nest in nests if nest], task.commands)
