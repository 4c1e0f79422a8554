"""Skips the zeros of transposed convolutions.

IREE spreads the input out among zeros, and convolves all of that. But with a stride `s`, only every `s`th tap of the
filter meets an element of the input, and which taps those are depends on the output's position modulo `s`, its *phase*.
So the input can stay dense, and each phase is a plain convolution with some of the taps.
"""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from dispatchlens_analyses.host.segments import Role
from dispatchlens_analyses.kernels.folds import folds_in, product_operands
from dispatchlens_analyses.kernels.ir import Buffer, Load, Nest, Store, counters_for, loads_in
from dispatchlens_analyses.symbolic.building import rewrite, substitute
from dispatchlens_analyses.symbolic.nodes import (
    Constant,
    Index,
    Node,
    Variable,
    free_in,
    from_terms,
    stride_along,
    terms_of,
    variable,
)
from dispatchlens_analyses.symbolic.value_nodes import Fold, Result
from dispatchlens_grammar.values.types import is_float
from dispatchlens_hal.compiler.nests import with_loops, with_replaced
from dispatchlens_hal.graph.graphs import Task, Tensor, Users, View, tensor_of, users_by_tensor, with_nest_accesses
from dispatchlens_hal.graph.indexing import fitted, indices_in, with_loops_in_order
from dispatchlens_hal.graph.traits import is_of_weights
from dispatchlens_hal.graph.transfers import filled_value, with_borders_filled

_MOST_NESTS = 64  # For one convolution. Each is a kernel to compile.


class _Grid(NamedTuple):
    """The indices of one axis at which elements lie: `first`, and every `stride`th after it."""

    first: int
    stride: int


class _Spread(NamedTuple):
    """A tensor that holds one value, but for the points of a grid."""

    view: View
    grids: Sequence[_Grid]
    between: Constant
    dense: View
    """A new tensor, which holds only those points."""

    def holds(self, access: Load) -> bool:
        return tensor_of(access) is self.view.tensor

    def in_dense(self, access: Load) -> Load:
        """Returns an access to a point of the grid as one to the dense tensor, and that of another tensor as it is."""
        if not self.holds(access):
            return access
        indices = zip(indices_in(self.view.shape, access), self.grids)
        return self.dense.load([(index - first) // stride for index, (first, stride) in indices])


class _Phases(NamedTuple):
    """Neighbouring phases of one axis that read the same window of the input, and so are one product."""

    loops: dict[Variable, dict[Variable, Index]]
    """The loops that take the place of the output's loop, and of the filter's."""
    counters: dict[Variable, Index]
    """The values that those two had."""
    has_taps: bool


def with_spread_fills_shaped(tasks: Sequence[Task]) -> list[Task]:
    """Gives the fill of each tensor that is spread out the axes of that tensor, so that its layout can be changed."""
    shaped = {
        own.writers[0]: Task([_filling(spread.view, spread.between)], own.writers[0].commands)
        for tensor, own in users_by_tensor(tasks).items()
        if (spread := _as_spread(tensor, own))
    }
    return [shaped.get(task, task) for task in tasks]


def with_zeros_skipped(tasks: Sequence[Task]) -> list[Task]:
    """Returns the tasks with each convolution of a tensor that is spread out among zeros split into its phases."""
    current = list(tasks)
    users = users_by_tensor(current)
    # From the last to the first, so that a convolution whose result is spread out in turn is still one nest then.
    for tensor in reversed([tensor for task in tasks for tensor in task.writes]):
        if tensor in users and (changed := _without_spreading(tensor, users, current)):
            current = [new for task in current for new in changed.get(task, [task])]
            users = users_by_tensor(current)
    return current


def _without_spreading(
    tensor: Tensor, users: Mapping[Tensor, Users], tasks: Sequence[Task]
) -> dict[Task, list[Task]] | None:
    """Returns what takes the place of each user of a tensor, or None unless it is spread out and all can do without."""
    own = users[tensor]
    spread = _as_spread(tensor, own)
    if spread is None or any(tasks.index(reader) <= tasks.index(own.writers[1]) for reader in own.readers):
        return None
    phased = {reader: _in_phases(reader.nest, spread) if reader.nest else [] for reader in own.readers}
    if not all(phased.values()):
        return None
    for written in (written for reader in own.readers for written in reader.writes):
        written.has_disjoint_writes |= len(users[written].writers) == 1

    fill, writer = own.writers
    assert writer.nest
    writers = [
        Task([_filling(spread.dense, spread.between)], fill.commands),
        Task([with_nest_accesses(writer.nest, spread.in_dense)], writer.commands),
    ]
    readers = {reader: [Task([nest], reader.commands) for nest in nests] for reader, nests in phased.items()}
    return {fill: [], writer: with_borders_filled(writers), **readers}


def _as_spread(tensor: Tensor, own: Users) -> _Spread | None:
    if tensor.role is not Role.INTERNAL or len(own.writers) != 2:
        return None
    fill, writer = own.writers
    place, *others = writer.accesses(tensor)
    view = place.buffer
    if writer.nest is None or others or not isinstance(view, View) or not view.is_whole:
        return None
    between = filled_value(fill, view)
    grids = list(map(_grid_of, place.args))
    if not isinstance(between, Constant) or all(grid.stride == 1 for grid in grids):
        return None
    shape = tuple(_count_from(first, stride, size) for size, (first, stride) in zip(view.shape, grids))
    return _Spread(view, grids, between, Tensor(Buffer(view.element, shape).byte_length).view(view.element, shape))


def _filling(view: View, value: Constant) -> Nest:
    counters = counters_for(view.shape)
    return Nest(counters, view.shape, [Store(view.load(counters), value)])


def _grid_of(index: Node) -> _Grid:
    terms = terms_of(index)
    start = terms.pop((), 0)
    stride = math.gcd(*terms.values()) or 1
    return _Grid(start % stride, stride)


def _in_phases(reader: Nest, spread: _Spread) -> list[Nest]:
    """Returns the nests that do a convolution's work from the dense tensor. There are none for any other reader."""
    nest = fitted(reader, spread.view.shape, spread.holds)
    loads = list(filter(spread.holds, loads_in(nest.roots))) if nest else []
    if nest is None or len(loads) != 1 or loads[0].type != spread.view.element:
        return []
    (load,) = loads
    sums = [loop for loop in folds_in(nest.roots) if load in loads_in(loop.following)]
    if len(sums) != 1 or load.free.isdisjoint(sums[0].counters) or not _adds_nothing(sums[0], load, spread.between):
        return []
    (loop,) = sums
    axes = [pair for pair in zip(indices_in(spread.view.shape, load), spread.grids) if pair[1].stride > 1]
    moving = [counter for index, _ in axes for counter in free_in(index)]
    phases = [list(_phases_along(index, grid, nest, loop)) for index, grid in axes]
    if len(set(moving)) < len(moving) or free_in(*nest.extents) or math.prod(map(len, phases)) > _MOST_NESTS:
        return []
    return [_phase_nest(nest, loop, spread, each) for each in itertools.product(*phases)]


def _adds_nothing(loop: Fold, load: Load, between: Constant) -> bool:
    """Returns whether a sum of products may leave out the terms in which a load has some value.

    Zero times an infinity is NaN. That is given up for weights, but not for a float that the caller can choose.
    """
    factors = product_operands(loop) or ()
    filters = [factor for factor in factors if load not in loads_in([factor])]
    if len(filters) != 1 or (is_float(filters[0].type) and not is_of_weights(filters[0])):
        return False
    values = rewrite(factors, lambda original, rebuilt: between if original is load else rebuilt)
    return any(isinstance(value, Constant) and value.value == 0 for value in values)


def _phases_along(index: Index, grid: _Grid, nest: Nest, loop: Fold) -> Iterator[_Phases]:
    """Yields the phases of an axis that is read at `output + dilation * tap + start`, and none if it is not."""
    outputs = [counter for counter in nest.variables if counter in free_in(index)]
    taps = [counter for counter in loop.counters if counter in free_in(index)] or [variable(1)]
    if len(outputs) != 1 or len(taps) != 1:
        return
    (output,), (tap,) = outputs, taps
    dilation, side = stride_along(index, tap), loop.loops.get(tap, 1)
    if not isinstance(dilation, int) or not isinstance(side, int):
        return
    start = index - output - dilation * tap - grid.first
    if not isinstance(start, int):
        return
    stride = grid.stride
    tap_step = stride // math.gcd(dilation, stride)

    def taps_of(phase: int) -> list[int]:
        return [number for number in range(side) if (phase + dilation * number + start) % stride == 0]

    def reach(phase: int) -> tuple[Index, list[int]]:
        """Returns how many outputs a phase has, and where the first of them reads."""
        return _count_from(phase, stride, nest.loops[output]), [phase + dilation * each for each in taps_of(phase)]

    for (count, window), group in itertools.groupby(range(stride), reach):
        first, *later = group
        if count == 0:
            continue
        outer, phase, step = counters_for([count, 1 + len(later), len(window)])
        # The next phase meets the same element with the tap before.
        first_tap = taps_of(first)[0] - phase * dilation if window else 0
        yield _Phases(
            loops={output: {outer: count, phase: 1 + len(later)}, tap: {step: len(window)}},
            counters={output: stride * outer + first + phase, tap: first_tap + tap_step * step},
            has_taps=bool(window),
        )


def _count_from(first: int, stride: int, end: Index) -> Index:
    """Returns the length of `range(first, end, stride)`, in a form that is the same for phases of equal lengths."""
    terms = terms_of(end - first + stride - 1)
    whole, terms[()] = divmod(terms.get((), 0), stride)
    return whole + from_terms(terms) // stride


def _phase_nest(nest: Nest, loop: Fold, spread: _Spread, axes: Sequence[_Phases]) -> Nest:
    new_loops = {old: new for axis in axes for old, new in axis.loops.items()}
    values = {old: value for axis in axes for old, value in axis.counters.items()}
    single = {counter: 0 for new in new_loops.values() for counter, extent in new.items() if extent == 1}

    def split(loops: Mapping[Variable, Index]) -> dict[Variable, Index]:
        parts = (new_loops.get(counter, {counter: extent}) for counter, extent in loops.items())
        return {counter: extent for part in parts for counter, extent in part.items() if counter not in single}

    steps = split(loop.loops) or {variable(1): 1}
    (following,) = substitute(substitute(loop.following, values), single)
    shorter = Fold(list(steps), list(steps.values()), loop.accumulators, loop.initial, [following])
    total = Result(shorter, 0) if all(axis.has_taps for axis in axes) else loop.initial[0]
    outputs = {counter: value for counter, value in values.items() if counter in nest.loops}
    phased = with_replaced(nest, [(Result(loop, 0), total)]).substituted(outputs).substituted(single)
    return with_loops_in_order(with_nest_accesses(with_loops(phased, split(nest.loops)), spread.in_dense))
