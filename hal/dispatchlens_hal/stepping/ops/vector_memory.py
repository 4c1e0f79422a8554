"""The ops of vector and iree_vector_ext that read or write a memref or a tensor."""

from collections.abc import Callable, Sequence

import numpy as np

from dispatchlens_analyses.kernels.checks import expect_count
from dispatchlens_grammar.values.affine import AffineMap, affine_map
from dispatchlens_hal.stepping.accesses import Axes, both, box_indices, gather, read_box, scatter, writable, write_box
from dispatchlens_hal.stepping.frames import Frame
from dispatchlens_hal.stepping.memory import View
from dispatchlens_hal.stepping.ops.affine import delinearized, linearized
from dispatchlens_hal.stepping.reading import OpReader, Step, steps
from dispatchlens_hal.stepping.values import Array, Data, Index, Shape, counters, where

# Returns the indices of each lane of a vector in a view, and which lanes take part.
_Locator = Callable[[Frame, View], tuple[Sequence[Index], Array | None]]


def mask_of(frame: Frame, op: OpReader, name: str | None) -> Array | None:
    """Returns the lanes that a mask lets through, or None if there is no mask."""
    if name is None:
        return None
    mask = frame.data(name)
    frame.run.report_use(op.source_op, mask.origins, "takes its mask from")
    return mask.values


def _last_axes(view: View, shape: Shape) -> Axes:
    """Returns the axes that a vector runs along by default. One of a single element fits a memref without axes."""
    rank = len(view.sizes)
    return [axis if axis >= 0 else None for axis in range(rank - len(shape), rank)]


def _with_rows_joined(frame: Frame, view: View, starts: list[Index], shape: Shape) -> tuple[View, list[Index]]:
    """Makes one axis of the last axes that follow each other in memory. IREE lets a vector run on through those."""
    if not frame.run.checks or len(shape) != 1 or len(starts) != len(view.sizes):
        return view, starts
    sizes, strides, starts = list(view.sizes), list(view.strides), list(starts)
    while len(sizes) > 1 and np.all(strides[-2] == sizes[-1] * strides[-1]):
        starts[-2:] = [starts[-2] * sizes[-1] + starts[-1]]
        sizes[-2:] = [sizes[-2] * sizes[-1]]
        del strides[-2]
    return view.laid_out(view.offset, sizes, strides), starts


@steps("vector.load", "vector.maskedload")
def load(op: OpReader) -> Step:
    memory, padding = op.view.one("memory"), op.view.optional("padding")
    starts, shape = op.indices("index"), op.shape()

    def compute(frame: Frame) -> Data:
        view, mask = frame.view(memory), mask_of(frame, op, op.mask)
        view, indices = _with_rows_joined(frame, view, starts(frame), shape)
        data = read_box(frame, op.source_op, view, indices, _last_axes(view, shape), shape, mask, may_stray=True)
        return data if mask is None or padding is None else where(mask, data, frame.data(padding))

    return op.gives(compute)


@steps("vector.store", "vector.maskedstore")
def store(op: OpReader) -> Step:
    memory, source = op.view.one("memory"), op.view.one("source")
    starts = op.indices("index")

    def step(frame: Frame) -> None:
        data = frame.data(source)
        view, indices = _with_rows_joined(frame, frame.view(memory), starts(frame), data.shape)
        write_box(frame, op.source_op, view, indices, _last_axes(view, data.shape), data, mask_of(frame, op, op.mask))

    return step


class _Transfer:
    """Where the lanes of a `transfer_read` or `transfer_write` lie, and which of them take part."""

    def __init__(self, op: OpReader, shape: Shape) -> None:
        self._op = op
        self._shape = shape
        self._starts = op.indices("index")
        stated_map = op.view.attribute("permutation_map")
        self._axes = affine_map(stated_map).plain_dimensions if stated_map else None
        in_bounds = op.view.integers("in_bounds") or [0] * len(shape)
        self._unsure = [position for position, is_in_bounds in enumerate(in_bounds) if not is_in_bounds]

    def locate(self, frame: Frame, view: View) -> tuple[list[Index], Axes, Array | None]:
        axes = _last_axes(view, self._shape) if self._axes is None else self._axes
        expect_count(axes, len(self._shape), "results of its map")
        starts = self._starts(frame)
        mask = mask_of(frame, self._op, self._op.mask)
        if mask is not None and self._axes is not None:
            # The mask has the axes in the order of the memory, and lacks those that repeat an element.
            used = sorted(axis for axis in axes if axis is not None)
            mask = mask.reshape(mask.shape[-len(used) - 1 :])
            mask = mask.transpose([*(used.index(axis) for axis in axes if axis is not None), len(used)])
            mask = np.expand_dims(mask, [position for position, axis in enumerate(axes) if axis is None])
        if self._unsure:
            indices = box_indices(view, starts, axes, self._shape)
            for axis in (axes[position] for position in self._unsure):
                if axis is not None:
                    mask = both(mask, np.less(indices[axis], view.sizes[axis]))
        return starts, axes, mask


@steps("vector.transfer_read")
def transfer_read(op: OpReader) -> Step:
    memory, padding = op.view.one("memory"), op.view.one("padding")
    shape = op.shape()
    transfer = _Transfer(op, shape)

    def compute(frame: Frame) -> Data:
        view = frame.view(memory)
        starts, axes, mask = transfer.locate(frame, view)
        data = read_box(frame, op.source_op, view, starts, axes, shape, mask)
        return data if mask is None else where(mask, data, frame.data(padding))

    return op.gives(compute)


@steps("vector.transfer_write")
def transfer_write(op: OpReader) -> Step:
    memory, source = op.view.one("memory"), op.view.one("source")
    transfer = _Transfer(op, op.shape("source"))

    def compute(frame: Frame) -> View:
        view = writable(frame, op.source_op, frame.view(memory))
        starts, axes, mask = transfer.locate(frame, view)
        write_box(frame, op.source_op, view, starts, axes, frame.data(source), mask)
        return view

    return op.gives(compute)


def _lane_indices(frame: Frame, op: OpReader, data: Data, mask: Array | None) -> Array:
    """Returns a vector of indices. Those of the lanes that are masked off may be anything."""
    if data.origins is not None:
        frame.run.report_use(op.source_op, data.origins if mask is None else data.origins * mask, "takes an index from")
    return data.values.astype(np.int64, copy=False)


def _by_offsets(op: OpReader) -> _Locator:
    """Locates lanes by how many elements after the start they lie, which may be in another row."""
    starts = op.indices("index")
    offsets = op.view.optional("offsets")

    def locate(frame: Frame, view: View) -> tuple[Sequence[Index], Array | None]:
        mask = both(mask_of(frame, op, op.view.one("mask")), mask_of(frame, op, op.mask))
        assert mask is not None
        if offsets is None:  # The lanes that take part lie next to each other.
            distances = np.cumsum(mask, axis=0) - 1
        else:
            distances = _lane_indices(frame, op, frame.data(offsets), mask)
        return delinearized(linearized(starts(frame), view.sizes) + distances, view.sizes), mask

    return locate


def _by_maps(op: OpReader, shape: Shape) -> _Locator:
    """Locates lanes by a map whose symbols are looked up in vectors of indices."""
    starts = op.indices("index")
    lookups = op.view.all("lookup")
    maps = [affine_map(text) for text in op.view.listed("indexing_maps")]
    expect_count(maps, 1 + len(lookups) + (op.mask is not None), "indexing maps")
    lanes: list[Index] = [*counters(shape), *[0] * len(lookups)]

    def spread(data: Data, stated: AffineMap) -> Data:
        indices = [np.asarray(index).reshape(np.shape(index)[:-1]) for index in stated.apply(lanes)]
        return data.moved(lambda array: array[tuple(indices)])

    def locate(frame: Frame, view: View) -> tuple[Sequence[Index], Array | None]:
        mask = None if op.mask is None else spread(frame.data(op.mask), maps[-1]).values
        found = [
            _lane_indices(frame, op, spread(frame.data(name), each), mask) for name, each in zip(lookups, maps[1:])
        ]
        distances = maps[0].apply([*lanes[: len(shape)], *found])
        return [start + distance for start, distance in zip(starts(frame), distances)], mask

    return locate


@steps("vector.gather", "vector.expandload", "iree_vector_ext.transfer_gather")
def gather_lanes(op: OpReader) -> Step:
    memory, padding = op.view.one("memory"), op.view.one("padding")
    shape = op.shape()
    locate = _by_offsets(op) if op.name.startswith("vector.") else _by_maps(op, shape)

    def compute(frame: Frame) -> Data:
        view = frame.view(memory)
        indices, mask = locate(frame, view)
        data = gather(frame, op.source_op, view, indices, mask)
        data = data if mask is None else where(mask, data, frame.data(padding))
        return data.moved(lambda array: np.broadcast_to(array, (*shape, array.shape[-1])))

    return op.gives(compute)


@steps("vector.scatter", "vector.compressstore", "iree_vector_ext.transfer_scatter")
def scatter_lanes(op: OpReader) -> Step:
    memory, source = op.view.one("memory"), op.view.one("source")
    locate = _by_offsets(op) if op.name.startswith("vector.") else _by_maps(op, op.shape("source"))

    def compute(frame: Frame) -> View:
        view = writable(frame, op.source_op, frame.view(memory))
        indices, mask = locate(frame, view)
        scatter(frame, op.source_op, view, indices, frame.data(source), mask)
        return view

    return op.gives(compute)
