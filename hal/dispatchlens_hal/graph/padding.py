"""Lets a tensor that is copied into padded ones be written inside the padding from the start."""

import functools
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from dispatchlens_analyses.host.segments import Role
from dispatchlens_analyses.kernels.ir import Buffer, Load, Nest, Store, counters_for
from dispatchlens_analyses.symbolic.nodes import Constant, Index, plain
from dispatchlens_grammar.values.types import storage_bits
from dispatchlens_hal.graph.graphs import Task, Tensor, Users, View, users_by_tensor
from dispatchlens_hal.graph.indexing import order_in_memory, with_tensor_moved, written_box
from dispatchlens_hal.graph.transfers import filled_value


class _Pad(NamedTuple):
    """A tensor that holds another, with one value all around it."""

    view: View
    fill: Task
    copy: Task
    value: Constant
    source: Tensor
    shape: tuple[Index, ...]  # Of the source.
    low: Sequence[int]
    high: Sequence[int]


def with_pads_absorbed(tasks: Sequence[Task]) -> list[Task]:
    """Returns the tasks without the copies that only pad. All pads of one tensor become parts of the widest."""
    users = users_by_tensor(tasks)
    groups: dict[Tensor, list[_Pad]] = defaultdict(list)
    positions = {task: position for position, task in enumerate(tasks)}
    for pad in filter(None, (_as_pad(tensor, own, users) for tensor, own in users.items())):
        is_read_early = any(positions[task] < positions[pad.copy] for task in users[pad.view.tensor].readers)
        first = next(iter(groups.get(pad.source, ())), pad)
        if not is_read_early and (first.value, first.shape) == (pad.value, pad.shape):
            groups[pad.source].append(pad)

    current: dict[Task, list[Task]] = {task: [task] for task in tasks}  # What stands in the place of each.
    for source, pads in groups.items():
        _absorb(source, pads, users, current)
    return [task for group in current.values() for task in group]


def _as_pad(tensor: Tensor, own: Users, users: Mapping[Tensor, Users]) -> _Pad | None:
    if tensor.role is not Role.INTERNAL or len(own.writers) != 2:
        return None
    fill, copy = own.writers
    nest = copy.nest
    if nest is None or len(nest.stores) != 1:
        return None
    ((place, load),) = nest.stores
    view = place.buffer
    if not isinstance(view, View) or not view.is_whole or storage_bits(view.element) < 8 or not isinstance(load, Load):
        return None
    source = load.buffer
    if not isinstance(source, View) or source.tensor.role is not Role.INTERNAL or not source.is_whole:
        return None
    box = written_box(nest, place)
    value = filled_value(fill, view)
    writers = users[source.tensor].writers
    if box is None or not isinstance(value, Constant) or len(writers) != 1 or writers[0] is copy:
        return None

    # The copy must keep the order of the elements.
    shape = tuple(span.length for span in box)
    inside = Buffer(view.element, shape).load([plain(index) - span.start for index, span in zip(place.args, box)])
    order = order_in_memory(nest, load)
    low = [span.start for span in box if isinstance(span.start, int)]
    high = [gap for span, size in zip(box, view.shape) if isinstance(gap := size - span.end, int)]
    if order is None or order != order_in_memory(nest, inside) or not len(low) == len(high) == len(box):
        return None
    return _Pad(view, fill, copy, value, source.tensor, shape, low, high)


def _absorb(
    source: Tensor, pads: Sequence[_Pad], users: Mapping[Tensor, Users], current: dict[Task, list[Task]]
) -> None:
    """Moves a tensor and its pads into one new tensor, unless a task could not follow."""
    first = pads[0]
    low = [max(sizes) for sizes in zip(*(pad.low for pad in pads))]
    high = [max(sizes) for sizes in zip(*(pad.high for pad in pads))]
    shape = [before + size + after for before, size, after in zip(low, first.shape, high)]
    padded = Tensor(Buffer(first.view.element, tuple(shape)).byte_length).view(first.view.element, shape)

    changed: dict[Task, list[Task]] = {task: [] for pad in pads for task in (pad.fill, pad.copy)}
    moves = [(source, first.shape, low)]
    moves += [(pad.view.tensor, pad.view.shape, [a - b for a, b in zip(low, pad.low)]) for pad in pads]
    for tensor, old_shape, shift in moves:
        for task in users[tensor].tasks:
            if group := changed.get(task, current[task]):
                view = tensor.view(padded.element, old_shape)
                moved = with_tensor_moved(group[-1], view, functools.partial(_shifted, padded, shift))
                if moved is None:
                    return
                changed[task] = [*group[:-1], moved]

    counters = counters_for(shape)
    fill = Task([Nest(counters, shape, [Store(padded.load(counters), first.value)])], first.fill.commands)
    (writer,) = users[source].writers
    *before, producer = changed[writer]
    copies = [command for pad in pads for command in pad.copy.commands]
    changed[writer] = [*before, fill, Task(producer.statements, [*producer.commands, *copies])]
    current |= changed


def _shifted(view: View, shift: Sequence[int], indices: Sequence[Index]) -> Load:
    return view.load([index + distance for index, distance in zip(indices, shift)])
