"""Gives each fold along a row a nest of its own, over a few rows, as for the maximum and the sum of a softmax.

Within one row, each fold waits for the one before it, and for its lanes to be combined. The rows of a phase do not
depend on each other, so one loop takes several side by side. A term that is needed again, such as an `exp`, is kept.
"""

from collections.abc import Sequence

from dispatchlens_analyses.kernels.effect_nodes import Keep, PrefetchHint
from dispatchlens_analyses.kernels.folds import folds_in, reorderable_updates
from dispatchlens_analyses.kernels.ir import Buffer, Load, Nest, Statement, Store, loads_in
from dispatchlens_analyses.symbolic.building import substitute
from dispatchlens_analyses.symbolic.nodes import (
    Index,
    Node,
    Operation,
    Variable,
    bounds,
    ceil_div,
    descend,
    lift,
    variable,
    walk,
)
from dispatchlens_analyses.symbolic.value_nodes import Comparison, Fold, Result
from dispatchlens_hal.compiler.nests import (
    COSTLY_OPS,
    is_contiguous_along,
    is_sub_byte,
    stride_of,
    with_loops,
    with_replaced,
)
from dispatchlens_hal.compiler.schedules.tiles import cut
from dispatchlens_hal.compiler.steps import RowPhases, require
from dispatchlens_hal.compiler.target import Target

_MOST_ROWS = 16
_ROWS_OF_UNKNOWN_LENGTH = 8
_ROWS_ABREAST = 4
_BYTES_IN_L1_PER_ELEMENT = 16  # Of the input, the kept terms and the result, with room to spare.
_WIDEST_VECTOR = 64  # Lanes. A row of kept terms has room for whole vectors.
_OPS_WORTH_KEEPING = 3  # Fewer cost no more than a store and a load.


def _row_folds(nest: Nest) -> list[Fold]:
    """Returns the folds that all points of a row share, inner ones first."""
    folds = folds_in(nest.roots)
    if not nest.variables or any(lift(extent).is_data for extent in nest.extents):
        return []
    varying = {nest.variables[-1], *(bound for loop in folds for bound in (*loop.counters, *loop.accumulators))}
    return [loop for loop in folds if loop.free.isdisjoint(varying)]


def _repetitions(loop: Fold, nest: Nest) -> dict[Node, Variable]:
    """Returns where the nest computes a fold's term again, with the counter that then runs along the row.

    A term that is cheap to compute has none.
    """
    updates = reorderable_updates(loop)
    if len(updates) != 1 or loop.extents != [nest.extents[-1]] or is_sub_byte(updates[0].term.type):
        return {}
    term, (counter,) = updates[0].term, loop.counters
    parts = descend([term], lambda part: () if isinstance(part, Load) else part.args)
    ops = [part.op for part in parts if isinstance(part, Operation | Comparison) and counter in part.free]
    if len(ops) < _OPS_WORTH_KEEPING and set(ops).isdisjoint(COSTLY_OPS):
        return {}
    later_folds = [other for other in _row_folds(nest) if other is not loop and other.extents == loop.extents]
    columns = [nest.variables[-1], *(other.counters[0] for other in later_folds if other.counters != loop.counters)]
    present = set(walk(nest.roots))
    repetitions = {substitute([term], {counter: column})[0]: column for column in columns}
    return {repetition: column for repetition, column in repetitions.items() if repetition in present}


def _may_run_abreast(loop: Fold, row: Variable) -> bool:
    """Returns whether a fold is a plain reduction that reads along its row, and is equally long in all rows."""
    if len(loop.counters) != 1 or len(reorderable_updates(loop)) != 1 or row in lift(loop.extents[0]).free:
        return False
    own_parts = descend(loop.following, lambda part: part.args if loop.counters[0] in part.free else ())
    if any(isinstance(part, Fold) for part in own_parts):
        return False
    return is_contiguous_along(loop.following, loop.counters[0])


def _row_operands(nest: Nest) -> list[Load]:
    """Returns the loads from bindings that run along the nest's rows, where those lie a fixed distance apart.

    Finding the next row of a gather would take a load of its index, which may lie past the end.
    """
    row, column = nest.variables[-2:]
    loads = [load for load in loads_in([store.value for store in nest.stores]) if load.buffer.binding is not None]
    runs = [load for load in loads if stride_of(load, column) == 1 and not is_sub_byte(load.type)]
    return [load for load in runs if stride_of(load, row) not in (None, 0)]


def choose(nest: Nest, target: Target) -> RowPhases | None:
    """Returns how many rows go through each phase together, or None if phases would gain nothing."""
    folds = _row_folds(nest)
    if not folds:
        return None
    rows = 1
    if len(nest.variables) > 1 and all(nest.variables[-2] in loop.free for loop in folds):
        length = nest.extents[-1]
        fitting = target.caches.l1_bytes // _BYTES_IN_L1_PER_ELEMENT // length if isinstance(length, int) else None
        rows = max(
            min(_ROWS_OF_UNKNOWN_LENGTH if fitting is None else fitting, _MOST_ROWS, bounds(nest.extents[-2]).high), 1
        )
    fills_lanes = all(bounds(extent).high >= target.lanes for loop in folds for extent in loop.extents)
    if rows >= _ROWS_ABREAST and fills_lanes and all(_may_run_abreast(loop, nest.variables[-2]) for loop in folds):
        sizes = (bounds(load.buffer.byte_length).high for load in _row_operands(nest))
        is_large = any(size >= target.caches.streamed_bytes for size in sizes)
        return RowPhases(rows=rows - rows % _ROWS_ABREAST, abreast=_ROWS_ABREAST, prefetches=is_large)
    return RowPhases(rows=rows) if rows > 1 or any(_repetitions(loop, nest) for loop in folds) else None


def apply(step: RowPhases, nest: Nest) -> list[Statement]:
    """Returns a loop over groups of rows, with nests for each fold and last one for the nest's own stores."""
    require(bool(_row_folds(nest)), "the nest has no fold along its rows")
    require(step.abreast > 0, "a loop must take at least one row")
    if len(nest.variables) == 1:
        nest = with_loops(nest, {variable(1): 1, **nest.loops})
    length = ceil_div(nest.extents[-1], _WIDEST_VECTOR) * _WIDEST_VECTOR
    group = cut(nest, len(nest.variables) - 2, step.rows)
    rest = group.nest
    row = rest.variables[0]
    phases: list[Statement] = []
    while folds := _row_folds(rest):
        loop = folds[0]
        require(step.abreast == 1 or _may_run_abreast(loop, row), "the fold cannot take several rows at once")
        values = _row_values(loop, rest)
        places = [Buffer(value.type, (step.rows,)).load([row]) for value in values]
        phase = Nest([row], rest.extents[:1], list(map(Store, places, values)), rest.origin)
        replacements: list[tuple[Node, Node]] = list(zip(values, places))
        if loop.extents == rest.extents[1:] and len(updates := reorderable_updates(loop)) == 1:
            term, (counter,) = updates[0].term, loop.counters
            if repetitions := _repetitions(loop, rest):
                terms = Buffer(term.type, (step.rows * length,))
                term = Keep(term, terms.load([row * length + counter]))
                replacements += [(again, terms.load([row * length + at])) for again, at in repetitions.items()]
            if step.prefetches and len(folds) == 1:
                term = _with_prefetches(term, group.nest, counter, step.rows)
            phase = with_replaced(phase, [(loop, _with_term(loop, term))])
        phases += _with_rows_abreast(phase, step.abreast)
        rest = with_replaced(rest, replacements)
    return group.around([*phases, rest])


def _row_values(loop: Fold, nest: Nest) -> list[Node]:
    """Returns what the nest needs of a fold: its results, or what follows from them alone, as a reciprocal does."""
    finished: set[Node] = {loop}
    for part in walk(nest.roots):
        if finished.isdisjoint(part.args) or not part.free <= loop.free:
            continue
        is_arithmetic = isinstance(part, Operation) and part.type in ("f32", "f64")
        if isinstance(part, Result) or (is_arithmetic and all(arg in finished or not arg.args for arg in part.args)):
            finished.add(part)
    outside = descend(nest.roots, lambda part: () if part in finished else part.args)
    return [part for part in outside if part in finished]


def _with_prefetches(term: Node, nest: Nest, counter: Variable, rows: int) -> Node:
    """Returns a term that also prefetches for the next group, whose first phase would only wait for memory."""
    row, column = nest.variables
    for operand in substitute(_row_operands(nest), {row: row + rows, column: counter}):
        term = PrefetchHint(term, operand.expect(Load))
    return term


def _with_term(loop: Fold, term: Node) -> Fold:
    """Returns a reduction with another term."""
    (update,) = reorderable_updates(loop)
    following = Operation(update.op, term.type, *loop.accumulators, term)
    return Fold(loop.counters, loop.extents, loop.accumulators, loop.initial, [following])


def _with_rows_abreast(phase: Nest, abreast: int) -> list[Nest]:
    """Returns a nest whose fold takes several rows at once, and then one for the rows that are left over."""
    if abreast == 1:
        return [phase]
    ((row, count),) = phase.loops.items()
    (loop,) = folds_in(phase.roots)
    bundles, left_over = count // abreast, count % abreast
    bundle, single = variable(bundles), variable(left_over)
    rows = [bundle * abreast + offset for offset in range(abreast)]
    stores: list[Store] = []
    for position, result in zip(rows, _joined(loop, row, rows)):
        placeholder = variable(kind=result.type)
        one_row = with_replaced(phase, [(loop.results()[0], placeholder)])
        stores += one_row.substituted({row: position, placeholder: result}).stores
    last_rows = with_loops(phase.substituted({row: bundles * abreast + single}), {single: left_over})
    return [nest for nest in (Nest([bundle], [bundles], stores, phase.origin), last_rows) if nest.extents != [0]]


def _joined(loop: Fold, row: Variable, rows: Sequence[Index]) -> list[Node]:
    """Returns the result of a reduction for each of several rows, from one fold with an accumulator for each."""
    (accumulator,) = loop.accumulators
    accumulators = [variable(kind=accumulator.type) for _ in rows]
    copies = [
        substitute([*loop.initial, *loop.following], {row: position, accumulator: own})
        for position, own in zip(rows, accumulators)
    ]
    initial, following = zip(*copies)
    return Fold(loop.counters, loop.extents, accumulators, initial, following).results()
