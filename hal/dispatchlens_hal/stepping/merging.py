"""Joins the values of instances that have gone separate ways."""

import numpy as np

from dispatchlens_grammar.errors import MalformedError
from dispatchlens_grammar.tree import Op
from dispatchlens_hal.stepping.accesses import contents
from dispatchlens_hal.stepping.frames import Frame
from dispatchlens_hal.stepping.memory import Value, View, tensor_of
from dispatchlens_hal.stepping.values import Array, Data, Index, rearranged, settled, widened


def merged(frame: Frame, op: Op, old: Value | None, new: Value, chosen: Array) -> Value:
    """Returns a value that is `new` in the chosen instances and `old` in the others, which may have none yet."""
    if len(chosen) == frame.count:
        return new
    if isinstance(new, Data):
        is_alike = isinstance(old, Data) and old.shape == new.shape and old.element == new.element
        return _merged_data(old if is_alike and isinstance(old, Data) else _first_of(new), new, chosen, frame.count)
    if not isinstance(new, View):
        return new
    if not isinstance(old, View):
        old = new.taken(np.zeros(1, np.int64))
    if len(old.sizes) != len(new.sizes):
        raise MalformedError("its values differ in rank")

    def merged_index(first: Index, second: Index) -> Index:
        indices = np.full(frame.count, first)
        indices[chosen] = second
        return settled(indices)

    sizes = tuple(map(merged_index, old.sizes, new.sizes))
    if old.storage is new.storage:
        return new._replace(
            base=merged_index(old.base, new.base),
            capacity=merged_index(old.capacity, new.capacity),
            offset=merged_index(old.offset, new.offset),
            sizes=sizes,
            strides=tuple(map(merged_index, old.strides, new.strides)),
        )
    if not new.is_tensor:
        raise MalformedError("a memref that is another allocation from instance to instance is not supported")
    shape = np.maximum(old.shape, new.shape).astype(np.int64)

    def padded(data: Data) -> Data:
        return data.moved(lambda array: np.pad(array, [*((0, n) for n in shape - data.shape), (0, 0)]))

    pieces = padded(contents(frame, op, old)), padded(contents(frame.part(chosen), op, new))
    return tensor_of(_merged_data(*pieces, chosen, frame.count), sizes)


def _first_of(data: Data) -> Data:
    return data.moved(lambda array: array[..., :1])


def _merged_data(old: Data, new: Data, chosen: Array, count: int) -> Data:
    def overlaid(below: Array, above: Array) -> Array:
        array = widened(below, count).copy()
        array[..., chosen] = above
        return array

    return rearranged(overlaid, [old, new])
