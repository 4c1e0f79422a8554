"""Rewrites of a nest that keep its meaning and make it easier to schedule."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from dispatchlens_analyses.kernels.ir import Buffer, Nest, Store, counters_for, loads_in, reads_of
from dispatchlens_analyses.kernels.tensors import is_contraction
from dispatchlens_analyses.symbolic.building import fold, rewrite, substitute
from dispatchlens_analyses.symbolic.nodes import (
    Index,
    Node,
    free_in,
    lift,
    node,
    plain,
    product,
    stride_along,
    terms_of,
    variable,
    walk,
)
from dispatchlens_grammar.values.types import storage_bits

ASSOCIATIVE = (
    *("addf", "mulf", "maximumf", "minimumf", "maxnumf", "minnumf"),
    *("addi", "muli", "andi", "ori", "xori", "maxsi", "minsi", "maxui", "minui"),
)
COSTLY = ("exp", "tanh", "erf", "log", "powf", "exp2", "sin", "cos")
_EFFECTS = ("watch", "effect")


class Flattener:
    """Turns accesses into ones with a single index, in which reshapes cancel out."""

    def __init__(self) -> None:
        self._flat: dict[Buffer, Buffer] = {}

    def __call__(self, roots: Sequence[Index]) -> list[Node]:
        return rewrite(roots, lambda _, each: self._flattened(each) if each.op == "load" else each)

    def _flattened(self, load: Node) -> Node:
        buffer = load.detail
        if buffer.strides != (1,) and buffer not in self._flat:
            self._flat[buffer] = replace(buffer, shape=(product(buffer.shape),), stated_strides=None)
        position = buffer.position(load.args)
        # x == x // d * d + x % d
        while True:
            factors = {factor for each in terms_of(position) for factor in each}
            mod = next(
                (each for each in factors if each.op == "mod" and node("floordiv", "index", each.args) in factors), None
            )
            if mod is None:
                return self._flat.get(buffer, buffer).load([position])
            expanded = mod.args[0] - node("floordiv", "index", mod.args) * plain(mod.args[1])
            position = sum(
                (
                    product(expanded if each is mod else each for each in term) * scale
                    for term, scale in terms_of(position).items()
                ),
                0,
            )


def replaced(nest: Nest, replacements: dict[Node, Node]) -> Nest:
    """Replaces whole expressions."""
    return nest.with_roots(rewrite(nest.roots, lambda old, new: replacements.get(old, new)))


def without_unit_loops(nest: Nest) -> Nest:
    units = {counter: 0 for counter, extent in zip(nest.variables, nest.extents) if extent == 1}
    kept = [(counter, extent) for counter, extent in zip(nest.variables, nest.extents) if counter not in units]
    return replace(
        nest.substituted(dict(units)), variables=[each for each, _ in kept], extents=[each for _, each in kept]
    )


def split_divided(nest: Nest) -> Nest:
    """A counter that indices divide by a constant becomes two, so that the accesses are strided again."""
    for found in walk(nest.roots):
        if (
            found.op in ("floordiv", "mod")
            and found.args[0] in nest.variables
            and isinstance(size := plain(found.args[1]), int)
        ):
            place = list(nest.variables).index(found.args[0])
            extent = nest.extents[place]
            if size > 2 and extent % size == 0:
                outer, inner = counters_for([extent // size, size])
                variables, extents = list(nest.variables), list(nest.extents)
                variables[place : place + 1], extents[place : place + 1] = [outer, inner], [extent // size, size]
                split = nest.substituted({found.args[0]: outer * size + inner})
                return split_divided(without_unit_loops(replace(split, variables=variables, extents=extents)))
    return nest


def collapsed(nest: Nest) -> Nest:
    """Joins neighbouring loops that every access runs through as one."""
    for place in range(len(nest.variables) - 2, -1, -1):
        (outer, inner), length = nest.variables[place : place + 2], nest.extents[place + 1]
        if _run_as_one(nest.roots, outer, inner, length):
            joined = variable(nest.extents[place] * length)
            variables, extents = list(nest.variables), list(nest.extents)
            variables[place : place + 2], extents[place : place + 2] = [joined], [nest.extents[place] * length]
            nest = replace(nest.substituted({outer: 0, inner: joined}), variables=variables, extents=extents)
    return nest


def _run_as_one(roots: Sequence[Node], outer: Node, inner: Node, length: Index) -> bool:
    seen, pending = set(), list(roots)
    while pending:
        current = pending.pop()
        if current in seen or current.free.isdisjoint((outer, inner)):
            continue
        seen.add(current)
        if current.op == "variable":
            return False
        if current.op == "load" and (stride := stride_along(current.args[0], inner)) is not None:
            if stride_along(current.args[0], outer) != stride * length or inner in free_in(stride):
                return False
        else:
            pending += current.args
    return True


def isolated(nest: Nest, flatten: Flattener) -> list[Nest]:
    """Gives a fold a nest of its own where the loops around it would repeat it, or keep it from the micro-kernel."""
    extents = dict(zip(nest.variables, nest.extents))
    seen: set[Node] = set()
    contractions: list[Node] = []

    def misplaced(current: Node, around: tuple[Node, ...]) -> tuple[Node, list[Node]] | None:
        if current in seen:
            return None
        seen.add(current)
        if current.op == "fold":
            used = [counter for counter in around if counter in current.free]
            is_closed = not any(each.type != "index" for each in current.free) and not free_in(
                *(extents[each] for each in used)
            ) & set(around)
            is_own = used == list(around) == list(nest.variables)
            if is_contraction(current):
                contractions.append(current)
            if is_closed and (
                used != list(around[: len(used)]) or (is_contraction(current) and (not is_own or len(contractions) > 1))
            ):
                return current, used
            extents.update(zip(current.detail.variables, current.detail.split(current.args)[0]))
            around = (*used, *current.detail.variables)
        return next(filter(None, (misplaced(arg, around) for arg in current.args)), None)

    found = next(filter(None, (misplaced(root, tuple(nest.variables)) for root in nest.roots)), None)
    if found is None:
        return [nest]
    loop, used = found
    results = [each for each in walk(nest.roots) if each.op == "result" and each.args[0] is loop]
    shape = tuple(extents[counter] for counter in used)
    places = flatten([Buffer(result.type, shape).load(used) for result in results])
    own = Nest(used, shape, list(map(Store, places, results)), nest.origin)
    return isolated(own, flatten) + isolated(replaced(nest, dict(zip(results, places))), flatten)


def combining_op(loop: Node) -> list[tuple[str, Node]] | None:
    """For a fold whose steps may be reordered: each accumulator's op, and the term that it takes in."""
    steps = []
    for accumulator, following in zip(loop.detail.accumulators, loop.detail.split(loop.args)[2]):
        if following.op not in ASSOCIATIVE or accumulator not in following.args:
            return None
        term = following.args[following.args[0] is accumulator]
        if not term.free.isdisjoint(loop.detail.accumulators):
            return None
        steps.append((following.op, term))
    return steps


def unrolled(loop: Node, budget: int) -> list[Node]:
    """The results of a fold whose innermost loops, up to `budget` steps in all, are written out."""
    variables, accumulators = list(loop.detail.variables), loop.detail.accumulators
    extents, initial, following = loop.detail.split(loop.args)
    written: dict[Node, int] = {}
    while variables and isinstance(extent := extents[-1], int) and 0 < extent * math.prod(written.values()) <= budget:
        written = {variables.pop(): extent, **written}
        extents.pop()
    state = list(accumulators if variables else initial)
    for point in itertools.product(*map(range, written.values())):
        state = substitute(following, dict(zip((*written, *accumulators), (*point, *state))))
    return fold(variables, extents, accumulators, initial, state) if variables else state


def map_folds(nest: Nest, change: Callable[[Node], Sequence[Node] | None]) -> Nest:
    done: dict[Node, Sequence[Node] | None] = {}

    def rule(_: Node, each: Node) -> Node:
        if each.op != "result":
            return each
        if each.args[0] not in done:
            done[each.args[0]] = change(each.args[0])
        results = done[each.args[0]]
        return results[each.detail] if results else each

    return nest.with_roots(rewrite(nest.roots, rule))


def with_kept_terms(nest: Nest) -> Nest:
    """A costly term that a fold along the row has just computed, as in softmax, is read back instead of recomputed."""
    nodes = set(walk(nest.roots))
    for loop in (each for each in walk(nest.roots) if each.op == "fold" and nest.variables):
        extents, steps, last = loop.detail.split(loop.args)[0], combining_op(loop), nest.variables[-1]
        if (
            not steps
            or len(steps) > 1
            or extents != [nest.extents[-1]]
            or last in loop.free
            or steps[0][1].op not in COSTLY
        ):
            continue
        (counter,), (name, term) = loop.detail.variables, steps[0]
        again = substitute([term], {counter: last})[0]
        if again in nodes and counter in term.free:
            row, (accumulator,) = Buffer(term.type, (extents[0],)), loop.detail.accumulators
            following = node(name, term.type, (accumulator, node("keep", term.type, (term, row.load([counter])))))
            (result,) = fold([counter], extents, [accumulator], loop.detail.split(loop.args)[1], [following])
            return replaced(
                nest,
                {
                    again: node("after", term.type, (result, row.load([last]))),
                    node("result", term.type, (loop,), 0): result,
                },
            )
    return nest


def is_repeatable(nest: Nest) -> bool:
    """Whether visiting a point twice does no harm, which lets a last vector overlap the one before it."""
    written = {store.place.detail.storage for store in nest.stores}
    if any(load.detail.storage in written for load in reads_of(nest)):
        return False
    return not any(
        each.op in _EFFECTS or (each.op == "load" and storage_bits(each.type) < 8) for each in walk(nest.roots)
    )


def strides_along(roots: Sequence[Node], counter: Node) -> list[Index | None]:
    """Of the accesses that move with the counter."""
    return [stride_along(load.args[0], counter) for load in loads_in(roots) if counter in load.free]


def work_per_point(roots: Sequence[Node]) -> Index:
    """A rough count of the instructions for one point of a nest."""
    work: Index = 0
    for found in walk(roots):
        if found.op == "fold":
            work += (
                product(
                    each if not free_in(each) and not lift(each).is_data else 64
                    for each in found.detail.split(found.args)[0]
                )
                * 2
            )
        elif found.type != "index":
            work += 12 if found.op in COSTLY else 1
    return work
