"""Chooses the innermost axis of each internal tensor, which keeps a chain of convolutions channels-last.

A convolution then has whole vectors of channels at any image size, and needs no copy of its windows.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from dispatchlens_analyses.host.segments import Role
from dispatchlens_analyses.kernels.folds import folds_in, is_contraction, product_operands, reorderable_updates
from dispatchlens_analyses.kernels.ir import Load, Nest, flat_position, loads_in
from dispatchlens_analyses.symbolic.nodes import Index, Node, Variable, free_in, product, stride_along
from dispatchlens_analyses.symbolic.value_nodes import Fold
from dispatchlens_hal.compiler.folds import map_folds
from dispatchlens_hal.graph.graphs import Task, Tensor, Users, View, tensor_of, users_by_tensor
from dispatchlens_hal.graph.indexing import nominal, order_in_memory, with_tensor_moved
from dispatchlens_hal.graph.traits import is_heavy, is_of_weights, window_axes

_LEAST_CHANNELS = 8  # Fewer would leave most lanes of a vector idle.
_WINDOW_WEIGHT = 4  # A window loses much more than a contraction does in the wrong layout.


class _Wish(NamedTuple):
    """A task would like one axis of a view to be innermost."""

    view: View
    axis: int
    weight: int

    @property
    def layout(self) -> tuple[Index, Index]:
        """The extent and the stride of the axis, which do not depend on how a view groups the other axes."""
        return self.view.shape[self.axis], product(self.view.shape[self.axis + 1 :])


def with_layouts_chosen(tasks: Sequence[Task]) -> list[Task]:
    """Returns the tasks with each internal tensor in the layout that its heaviest users want."""
    current = {task: task for task in tasks}
    moved: set[Tensor] = set()

    def grant(wishes: Sequence[_Wish], users: Users) -> None:
        wish = _strongest(wishes)
        if wish is None or wish.layout[1] == 1:
            return
        changed = {task: _with_axis_last(current[task], wish) for task in users.tasks}
        if all(changed.values()):
            current.update({task: new for task, new in changed.items() if new})
            moved.add(wish.view.tensor)

    # A tensor that no user has a wish for follows its writers' inputs, or else its readers' results.
    indifferent = {}
    for tensor, users in users_by_tensor(tasks).items():
        if tensor.role is not Role.INTERNAL:
            continue
        wishes = [wish for task in users.tasks for wish in _wishes(current[task], tensor)]
        wishes = wishes or [wish for task in users.writers for wish in _as_the_others(current[task], tensor, moved)]
        grant(wishes, users)
        if not wishes:
            indifferent[tensor] = users
    for tensor, users in reversed(indifferent.items()):
        grant([wish for task in users.readers for wish in _as_the_others(current[task], tensor, moved)], users)
    return list(current.values())


def _strongest(wishes: Sequence[_Wish]) -> _Wish | None:
    weights: Counter[tuple[Index, Index]] = Counter()
    for wish in wishes:
        weights[wish.layout] += wish.weight
    # Of the views that agree, the one with the most axes can express the others.
    return max(wishes, key=lambda wish: (weights[wish.layout], len(wish.view.shape)), default=None)


def _wishes(task: Task, tensor: Tensor) -> Iterator[_Wish]:
    nest = task.nest
    if nest is None:
        return
    for loop in folds_in(nest.roots):
        weight = nominal(product([*(nest.loops[each] for each in loop.free if each in nest.loops), *loop.extents]))
        if is_contraction(loop) and not _is_depthwise(loop):
            wanted = _for_contraction(nest, loop)
        else:
            wanted = _for_window(nest, loop) or _for_row(nest, loop)
            weight *= _WINDOW_WEIGHT
        channels = free_in(*filter(is_of_weights, product_operands(loop) or ()))
        for access, counter in wanted:
            if tensor_of(access) is tensor:
                yield from _wish_for(access, counter, weight, channels)


def _is_depthwise(loop: Fold) -> bool:
    """Returns whether a sum of products has a window, and each channel has an input and a filter of its own."""
    factors = product_operands(loop) or ()
    has_channels = any(all(counter in factor.free for factor in factors) for counter in loop.free)
    inputs = (load for load in loads_in(factors) if load.free >= free_in(*factors))
    return has_channels and any(window_axes(load, loop) for load in inputs)


def _wish_for(
    access: Load, counter: Variable, weight: int, channels: frozenset[Variable] = frozenset()
) -> Iterator[_Wish]:
    """Yields the wish for a counter's axis. Axes of `channels` just before it, such as a group's, move with it."""
    view = access.buffer
    axes = [axis for axis, index in enumerate(access.args) if counter in index.free]
    if not isinstance(view, View) or not view.is_whole or len(axes) != 1:
        return
    first = last = axes[0]
    while first and (free := access.args[first - 1].free) and free <= channels:
        first -= 1
    extent = product(view.shape[first : last + 1])
    if nominal(extent) >= _LEAST_CHANNELS:
        yield _Wish(
            view.tensor.view(view.element, [*view.shape[:first], extent, *view.shape[last + 1 :]]), first, weight
        )


def _for_contraction(nest: Nest, loop: Fold) -> list[tuple[Load, Variable]]:
    """A product with weights wants its input channels innermost in what it reads, and its output channels elsewhere."""
    factors = product_operands(loop) or ()
    weights = [factor for factor in factors if is_of_weights(factor)]
    if len(weights) != 1:
        return []
    (data,) = (factor for factor in factors if factor is not weights[0])
    columns = (weights[0].free - data.free) & set(nest.variables)
    wanted = [(place, counter) for place in nest.places if (counter := _innermost(place, columns))]
    for load in loads_in([data]):
        windows = {counter for axis in window_axes(load, loop) for counter in load.args[axis].free}
        if counter := _innermost(load, set(loop.counters) - windows):
            wanted.append((load, counter))
    return wanted


def _for_window(nest: Nest, loop: Fold) -> list[tuple[Load, Variable]]:
    """A depthwise convolution or a pooling wants its channels innermost, if both of its tensors can have that."""
    for load in loads_in(loop.following):
        windows = window_axes(load, loop)
        accesses = [load, *nest.places]
        if windows and all((tensor := tensor_of(access)) and tensor.role is Role.INTERNAL for access in accesses):
            others = {index for axis, index in enumerate(load.args) if axis not in windows}
            channel = _innermost(load, others & set(nest.variables))
            return [(access, channel) for access in accesses] if channel else []
    return []


def _for_row(nest: Nest, loop: Fold) -> list[tuple[Load, Variable]]:
    """A norm or a softmax wants each of its rows to be contiguous. One over a whole tensor takes any layout."""
    row = {counter for counter, extent in nest.loops.items() if counter not in loop.free and extent != 1}
    if not row or not loop.free:
        return []
    accesses = [(load, set(loop.counters)) for load in loads_in(loop.following)]
    accesses += [(place, row) for place in nest.places]
    return [(access, counter) for access, counters in accesses if (counter := _innermost(access, counters))]


def _innermost(access: Load, counters: frozenset[Variable] | set[Variable] | set[Node]) -> Variable | None:
    """Returns one of the counters that moves the last axis which any of them moves, and that is long enough."""
    for index, size in reversed(list(zip(access.args, access.buffer.shape))):
        moving = [counter for counter in index.free if counter in counters]
        if moving and nominal(size) >= _LEAST_CHANNELS:
            return moving[0]
    return None


def _as_the_others(task: Task, tensor: Tensor, moved: set[Tensor]) -> Iterator[_Wish]:
    """A task with no wish of its own would go through a tensor in the order of those that have a new layout."""
    nest = task.nest
    for other in (*task.loads, *task.places):
        if nest and tensor_of(other) in moved and len(other.args[-1].free) == 1:
            (counter,) = other.args[-1].free
            for access in task.accesses(tensor):
                unflattened = _with_an_axis_for_each_loop(access, tensor, nest)
                yield from _wish_for(unflattened, counter, nominal(other.buffer.byte_length))


def _with_an_axis_for_each_loop(access: Load, tensor: Tensor, nest: Nest) -> Load:
    """Returns an access in a view that shows its loops, since IREE flattens the tensors of elementwise work."""
    order = order_in_memory(nest, access)
    if not order or access.buffer.byte_length != tensor.size or access.buffer.stated_strides:
        return access
    return tensor.view(access.type, [nest.loops[counter] for counter in order]).load(order)


def _with_axis_last(task: Task, wish: _Wish) -> Task | None:
    """Returns a task that sees a tensor in its new layout, or None if it would need divisions for that."""
    old, axis, _ = wish
    order = [*range(axis), *range(axis + 1, len(old.shape)), axis]
    new = old.tensor.view(old.element, [old.shape[position] for position in order])
    moved = with_tensor_moved(task, old, lambda indices: new.load([indices[position] for position in order]))
    return Task([map_folds(moved.nest, _in_order_of_memory)], moved.commands) if moved and moved.nest else moved


def _in_order_of_memory(loop: Fold) -> list[Node] | None:
    """Returns the results of a plain reduction whose loops go through its input in order, or None for another fold."""
    inputs = [load for load in loads_in(loop.following) if load.free >= set(loop.counters)]
    if not inputs or is_heavy(loop) or not reorderable_updates(loop) or free_in(*loop.extents):
        return None
    position = flat_position(inputs[0])
    counters = sorted(loop.counters, key=lambda counter: -nominal(stride_along(position, counter) or 0))
    extents = [loop.loops[counter] for counter in counters]
    return Fold(counters, extents, loop.accumulators, loop.initial, loop.following).results()
