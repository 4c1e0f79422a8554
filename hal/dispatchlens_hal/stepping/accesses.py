"""Reads and writes the elements of memrefs and tensors, and checks each access."""

import functools
from collections.abc import Sequence

import numpy as np

from dispatchlens_grammar.errors import MalformedError
from dispatchlens_grammar.tree import Op
from dispatchlens_hal.stepping.faults import Fault, FaultKind, StoppedError
from dispatchlens_hal.stepping.frames import LEFT_OUT, Frame, Unit
from dispatchlens_hal.stepping.memory import Space, Storage, View, tensor_of, windows_of
from dispatchlens_hal.stepping.races import Accesses, Race, Shadow
from dispatchlens_hal.stepping.values import (
    Array,
    Data,
    Index,
    Shape,
    counters,
    garbage,
    some_origins,
    widened,
)

Axes = Sequence[int | None]
"""For each axis of a box, the axis of the view that it runs along, or None if it repeats an element."""


def gather(
    frame: Frame,
    op: Op,
    view: View,
    indices: Sequence[Index],
    mask: Array | None = None,
    may_stray: bool = False,
    is_atomic: bool = False,
) -> Data:
    """Returns the elements at indices that broadcast against each other. Those outside the mask hold garbage.

    An op that `may_stray` past the end of a dimension is at fault only if what it finds there matters.
    """
    storage = view.storage
    positions, is_active, is_stray = _locate(frame, op, view, indices, mask, may_stray or view.is_guarded)
    if not storage.data.size:
        return Data(garbage(positions.shape, view.element), view.element)
    values = storage.data.take(positions)
    origins = None if storage.origins is None else storage.origins.take(positions)
    if is_active is not None:
        missing = np.zeros(1, values.dtype) if view.is_guarded else garbage([1], view.element)
        values = np.where(is_active, values, missing)
        origins = None if origins is None else origins * is_active
    if is_stray is not None:
        origin = frame.run.origin(op, f"a value that {op.name} read out of bounds", FaultKind.OUT_OF_BOUNDS)
        origins = np.where(np.broadcast_to(is_stray, values.shape), np.int32(origin), 0 if origins is None else origins)
    if not is_atomic and (shadow := _shadow_of(frame, storage)):
        _report_race(frame, op, storage, shadow.read(_accesses(frame, op, positions, is_active)))
    return Data(values, view.element, None if origins is None else some_origins(origins))


def scatter(
    frame: Frame,
    op: Op,
    view: View,
    indices: Sequence[Index],
    data: Data,
    mask: Array | None = None,
    is_atomic: bool = False,
) -> None:
    """Writes elements at indices that broadcast against them."""
    storage = view.storage
    _expect_element(view, data)
    if data.origins is not None and storage.space is Space.BINDING:
        mask = both(mask, data.origins != LEFT_OUT)
    positions, is_active, _ = _locate(frame, op, view, indices, mask, may_stray=False)
    shadow = None if is_atomic else _shadow_of(frame, storage)
    shape = np.broadcast_shapes(positions.shape, data.values.shape, (frame.count if shadow else 1,))

    def flat(array: Array) -> Array:
        whole = np.broadcast_to(array, shape)
        return whole.reshape(-1) if is_active is None else whole[np.broadcast_to(is_active, shape)]

    places, values = flat(positions), flat(data.values)
    if not places.size:
        return
    old = storage.data[places] if shadow else values
    storage.data[places] = values
    if data.origins is not None or storage.origins is not None:
        _origins_of(storage)[places] = 0 if data.origins is None else flat(data.origins)
    if storage.space is Space.BINDING:
        _written_of(storage)[places] = True
        if data.origins is not None:
            if storage.writers is None:
                storage.writers = np.zeros(storage.data.size, np.int32)
            storage.writers[places] = frame.run.op_number(op) + 1
    if shadow:
        accesses = _accesses(frame, op, np.broadcast_to(positions, shape), is_active)
        race = shadow.write(accesses, _differ(old, values), _differ(storage.data[places], values))
        _report_race(frame, op, storage, race)


def read_box(
    frame: Frame,
    op: Op,
    view: View,
    starts: Sequence[Index],
    axes: Axes,
    shape: Shape,
    mask: Array | None = None,
    may_stray: bool = False,
) -> Data:
    """Returns the elements of a box that starts at some indices."""
    if mask is None or mask.all():
        if window := _window(frame, view, starts, axes, shape):
            strides, start = window
            origins = view.storage.origins
            values = view.storage.windows(shape, strides)[..., start] if shape else view.storage.data[start]
            if origins is None:
                return Data(values, view.element)
            return Data(values, view.element, some_origins(windows_of(origins, shape, strides)[..., start]))
        mask = None
    data = gather(frame, op, view, box_indices(view, starts, axes, shape), mask, may_stray)
    return data.moved(lambda array: np.broadcast_to(array, (*shape, array.shape[-1])))


def write_box(
    frame: Frame, op: Op, view: View, starts: Sequence[Index], axes: Axes, data: Data, mask: Array | None = None
) -> None:
    """Writes the elements of a box that starts at some indices."""
    storage = view.storage
    shape = data.shape
    is_plain = (mask is None or mask.all()) and (data.origins is None or storage.space is not Space.BINDING)
    window = _window(frame, view, starts, axes, shape) if is_plain else None
    if window is None:
        scatter(frame, op, view, box_indices(view, starts, axes, shape), data, mask)
        return
    _expect_element(view, data)
    strides, start = window
    start = widened(start, max(len(start), data.values.shape[-1]))
    storage.windows(shape, strides)[..., start] = data.values
    if data.origins is not None or storage.origins is not None:
        windows_of(_origins_of(storage), shape, strides)[..., start] = 0 if data.origins is None else data.origins
    if storage.space is Space.BINDING:
        windows_of(_written_of(storage), shape, strides)[..., start] = True


def box_indices(view: View, starts: Sequence[Index], axes: Axes, shape: Shape) -> list[Index]:
    """Returns the indices in a view of each element of a box. The last dimensions may lack a start, which is then 0."""
    indices = [*starts, *[0] * (len(view.sizes) - len(starts))]
    for axis, counter in zip(axes, counters(shape)):
        if axis is not None:
            indices[axis] = indices[axis] + counter
    return indices


def contents(frame: Frame, op: Op, view: View) -> Data:
    """Returns all elements of a view. If its sizes differ among instances, the smaller ones are padded with garbage."""
    return read_box(frame, op, view, (), range(len(view.sizes)), view.shape, within_sizes(view.sizes))


def assign(frame: Frame, op: Op, view: View, data: Data) -> None:
    """Writes all elements of a view, from data like that of `contents`."""
    if data.shape != view.shape:
        raise MalformedError(f"its source has the shape {list(data.shape)}, and its target {list(view.shape)}")
    write_box(frame, op, view, (), range(len(view.sizes)), data, within_sizes(view.sizes))


def snapshot(frame: Frame, op: Op, view: View) -> View:
    """Returns a tensor with what a view holds now."""
    return tensor_of(contents(frame, op, view), view.sizes)


def writable(frame: Frame, op: Op, view: View) -> View:
    """Returns what an op that updates a view writes to: a memref itself, and for a tensor a copy for each instance."""
    if not view.is_tensor or (view.is_shared and frame.instances.unit is not Unit.WORKGROUP):
        return view
    return tensor_of(contents(frame, op, view).moved(lambda array: widened(array, frame.count)), view.sizes)


def within_sizes(sizes: Sequence[Index]) -> Array | None:
    """Returns which elements of the greatest shape each instance has, or None if the sizes are the same in all."""
    mask = None
    for axis, size in enumerate(sizes):
        if not isinstance(size, int):
            mask = both(mask, np.arange(size.max()).reshape((-1,) + (1,) * (len(sizes) - axis)) < size)
    return mask


def both(first: Array | None, second: Array | None) -> Array | None:
    """Returns the mask of what two masks let through. None lets all through."""
    if first is None or second is None:
        return second if first is None else first
    mask: Array = first & second
    return mask


def _window(frame: Frame, view: View, starts: Sequence[Index], axes: Axes, shape: Shape) -> tuple[Shape, Array] | None:
    """Returns the strides and the start of a box, if it needs no check beyond that it lies inside its allocation."""
    if frame.run.checks or not isinstance(view.capacity, int):
        return None
    strides = []
    last_start = view.capacity - 1
    for axis, size in zip(axes, shape):
        stride = 0 if axis is None else view.strides[axis]
        if not isinstance(stride, int) or stride < 0 or size == 0:
            return None
        strides.append(stride)
        last_start -= (size - 1) * stride
    offset = view.offset_of(starts)
    # Read as unsigned, a negative offset is the greatest. On short arrays, `argmax` is far faster than `max`.
    farthest = offset if isinstance(offset, int) else offset.item(offset.view(np.uint64).argmax())
    if not 0 <= farthest <= last_start:
        return None
    start = offset if isinstance(view.base, int) and view.base == 0 else view.base + offset
    return tuple(strides), np.array([start]) if isinstance(start, int) else start


def _locate(
    frame: Frame, op: Op, view: View, indices: Sequence[Index], mask: Array | None, may_stray: bool
) -> tuple[Array, Array | None, Array | None]:
    """Returns the positions of elements in the storage, which of them to access, and which are strays."""
    if len(indices) != len(view.sizes):
        raise MalformedError(f"it has {len(indices)} indices for {len(view.sizes)} dimensions")
    offsets = np.atleast_1d(view.offset_of(indices))
    is_inside = (offsets >= 0) & (offsets < view.capacity)
    is_active = mask
    if not is_inside.all():
        is_outside = ~is_inside if mask is None else ~is_inside & mask
        if is_outside.any() and not view.is_guarded:
            raise StoppedError(Fault(FaultKind.OUT_OF_BOUNDS, op, _overrun(op, view, offsets, is_outside)))
        is_active = both(mask, is_inside)
    is_stray = None
    if frame.run.checks:
        # What the hardware drops, or reads as 0, is how IREE masks the accesses to such a buffer.
        is_stray = _strays(frame, op, view, indices, is_active, may_stray)
    positions = offsets + view.base
    if is_active is not None:
        positions = np.where(is_active, positions, 0)
    return positions, is_active, is_stray


def _overrun(op: Op, view: View, offsets: Array, is_outside: Array) -> str:
    offset, capacity = _first_where(is_outside, offsets, view.capacity)
    return f"{op.name} accesses element {offset} of {view.storage.name}, which has {capacity}"


def _strays(
    frame: Frame, op: Op, view: View, indices: Sequence[Index], mask: Array | None, may_stray: bool
) -> Array | None:
    """Returns the accesses whose indices leave their dimensions. They are reported at once unless they may stray."""
    strays = []
    for index, size in zip(indices, view.sizes):
        is_stray = np.atleast_1d((index < 0) | (index >= size))
        if is_stray.any() and (is_stray := is_stray if mask is None else is_stray & mask).any():
            strays.append(is_stray)
            if not may_stray:
                bad_index, extent = _first_where(is_stray, index, size)
                message = f"{op.name} uses the index {bad_index} where the extent is {extent}"
                frame.run.report(FaultKind.OUT_OF_BOUNDS, op, message)
    return functools.reduce(np.logical_or, strays) if strays and may_stray else None


def _first_where(condition: Array, *indices: Index) -> list[int]:
    return [int(np.broadcast_to(index, condition.shape)[condition][0]) for index in indices]


def _expect_element(view: View, data: Data) -> None:
    if data.element != view.element:
        raise MalformedError(f"a value of type {data.element} is stored as {view.element}")


def _origins_of(storage: Storage) -> Array:
    if storage.origins is None:
        storage.origins = np.zeros(storage.data.size, np.int32)
    return storage.origins


def _written_of(storage: Storage) -> Array:
    if storage.written is None:
        if not storage.data.flags.writeable:
            raise MalformedError(f"{storage.name} cannot be written to")
        storage.written = np.zeros(storage.data.size, np.bool_)
    return storage.written


def _shadow_of(frame: Frame, storage: Storage) -> Shadow | None:
    """Returns the history of a storage, if races are looked for and other actors can reach it."""
    if not frame.run.checks:
        return None
    instances = frame.instances
    if instances.unit is Unit.WORKGROUP and not instances.is_distributed:
        return None
    if storage.shadow is None and storage.space in (Space.BINDING, Space.WORKGROUP):
        storage.shadow = Shadow(storage.data.size)
    return storage.shadow


def _accesses(frame: Frame, op: Op, positions: Array, is_active: Array | None) -> Accesses:
    instances = frame.instances
    arrays = np.broadcast_arrays(positions, instances.actors, frame.run.epochs_of(instances))
    if is_active is None:
        places, actors, epochs = (array.reshape(-1) for array in arrays)
    else:
        is_active = np.broadcast_to(is_active, arrays[0].shape)
        places, actors, epochs = (array[is_active] for array in arrays)
    return Accesses(places, actors, epochs, frame.run.op_number(op))


def _report_race(frame: Frame, op: Op, storage: Storage, race: Race | None) -> None:
    if race:
        other = frame.run.numbered_ops[race.earlier_op_number]
        frame.run.report(FaultKind.RACE, op, race.described(storage.name), other)


def _differ(first: Array, second: Array) -> Array:
    """Compares the bits of flat arrays, so that a NaN equals itself."""
    bits = f"V{first.itemsize}" if first.itemsize > 8 else f"u{first.itemsize}"
    differs: Array = first.view(bits) != second.view(bits)
    return differs
