"""Gives fills and copies the types of the tensors that they move, and fills only what is not overwritten."""

import itertools
from collections.abc import Iterator, Sequence

from dispatchlens_analyses.host.segments import Role
from dispatchlens_analyses.kernels.ir import Buffer, Load, Nest, Store, counters_for
from dispatchlens_analyses.symbolic.nodes import Constant, Node, constant
from dispatchlens_grammar.values.scalars import scalar_bytes, scalar_from_bytes
from dispatchlens_grammar.values.types import storage_bits
from dispatchlens_hal.graph.graphs import Task, Tensor, Users, View, tensor_of, users_by_tensor
from dispatchlens_hal.graph.indexing import Box, Span, are_disjoint, is_at_most, written_box


def with_transfers_typed(tasks: Sequence[Task]) -> list[Task]:
    """Returns the tasks with each fill and copy in the element type that other tasks see in its tensors."""
    elements = {
        tensor: access.type
        for task in tasks
        if not task.is_transfer
        for access in (*task.loads, *task.places)
        if (tensor := tensor_of(access)) and storage_bits(access.type) >= 8
    }
    typed = []
    for task in tasks:
        element = next((elements[tensor] for tensor in (*task.writes, *task.reads) if tensor in elements), None)
        nest = _retyped(task.nest, element) if task.is_transfer and task.nest and element else None
        if nest and element:
            elements = dict.fromkeys([*task.writes, *task.reads], element) | elements
        typed.append(Task([nest], task.commands) if nest else task)
    return typed


def _retyped(transfer: Nest, element: str) -> Nest | None:
    ((place, value),) = transfer.stores
    element_bytes = storage_bits(element) // 8
    length = place.buffer.byte_length
    views = [access.buffer for access in (place, value) if isinstance(access, Load)]
    if any(size % element_bytes != 0 for size in (length, *(view.offset for view in views))):
        return None
    shape = [length // element_bytes]
    counters = counters_for(shape)
    target, *source = (view.tensor.view(element, shape, view.offset) for view in views if isinstance(view, View))
    typed = source[0].load(counters) if source else _pattern_as(value, element)
    return None if typed is None else Nest(counters, shape, [Store(target.load(counters), typed)])


def _pattern_as(pattern: Node, element: str) -> Node | None:
    """Returns the element whose repetition gives the same bytes as that of a pattern, if there is one."""
    if not isinstance(pattern, Constant):
        return pattern if pattern.type == element else None
    element_bytes = storage_bits(element) // 8
    content = scalar_bytes(pattern.value, pattern.type) * element_bytes
    value = scalar_from_bytes(content[:element_bytes], element)
    is_same = scalar_bytes(value, element) * (len(content) // element_bytes) == content
    return constant(value, element) if is_same else None


def with_borders_filled(tasks: Sequence[Task]) -> list[Task]:
    """Returns the tasks with each padded tensor filled only around its interior, beside the task that writes that."""
    borders: dict[Task, list[Task]] = {}
    dropped: set[Task] = set()
    positions = {task: position for position, task in enumerate(tasks)}
    for tensor, users in users_by_tensor(tasks).items():
        if tensor.role is Role.GIVEN or len(users.writers) < 2:
            continue
        tensor.has_disjoint_writes = _write_disjoint_boxes(tensor, users)
        fill, interior = users.writers[:2]
        is_read_first = any(positions[reader] <= positions[interior] for reader in users.readers)
        if len(users.writers) > 2 or is_read_first:
            continue
        nests = _border_nests(tensor, fill, interior)
        if nests is not None:
            tensor.has_disjoint_writes = True
            dropped.add(fill)
            borders.setdefault(interior, []).extend([Task(nests, fill.commands)] if nests else [])
    return [each for task in tasks if task not in dropped for each in (*borders.get(task, ()), task)]


def _write_disjoint_boxes(tensor: Tensor, users: Users) -> bool:
    places = [(task.nest, place) for task in users.writers for place in task.places if tensor_of(place) is tensor]
    boxes = [box for nest, place in places if nest and (box := written_box(nest, place)) is not None]
    views = {place.buffer for _, place in places}
    if len(boxes) < len(places) or len(views) > 1 or storage_bits(views.pop().element) < 8:
        return False
    return all(are_disjoint(*pair) for pair in itertools.combinations(boxes, 2))


def filled_value(task: Task, view: Buffer) -> Node | None:
    """Returns the one value that a task writes to all of a view's bytes, if that is all that it does."""
    if task.nest is None or len(task.nest.stores) > 1 or view.stated_strides or storage_bits(view.element) < 8:
        return None
    ((place, value),) = task.nest.stores
    filled = place.buffer
    is_uniform = not value.free and not value.is_data and value.type == view.element
    covers_view = (filled.offset, filled.byte_length) == (view.offset, view.byte_length) and not filled.stated_strides
    is_whole = written_box(task.nest, place) == [Span(0, size) for size in filled.shape]
    return value if is_uniform and covers_view and is_whole else None


def _border_nests(tensor: Tensor, fill: Task, interior: Task) -> list[Nest] | None:
    """Returns the nests that fill what a task leaves unwritten, or None unless it writes a box into a filled tensor."""
    places = interior.accesses(tensor)
    if interior.nest is None or len(places) > 1:
        return None
    view = places[0].buffer
    box = written_box(interior.nest, places[0])
    value = filled_value(fill, view)
    if box is None or value is None:
        return None
    nests = []
    for slab in _around(box, [Span(0, size) for size in view.shape]):
        counters = counters_for([span.length for span in slab])
        place = view.load([span.start + counter for span, counter in zip(slab, counters)])
        nests.append(Nest(counters, [span.length for span in slab], [Store(place, value)]))
    return nests


def _around(inner: Box, outer: Box) -> Iterator[Box]:
    """Yields boxes that together hold what lies in the outer box and not in the inner one."""
    for axis, (span, whole) in enumerate(zip(inner, outer)):
        for side in (Span(0, span.start), Span(span.end, whole.end - span.end)):
            if not is_at_most(side.length, 0):
                yield [*inner[:axis], side, *outer[axis + 1 :]]
