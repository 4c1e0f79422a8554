"""The ops of vector that make vectors and masks, or move their elements."""

import functools
import math
from typing import Any

import numpy as np

from dispatchlens_analyses.kernels.checks import expect_count
from dispatchlens_grammar.errors import MalformedError
from dispatchlens_grammar.values.types import bit_width
from dispatchlens_hal.stepping.frames import Frame
from dispatchlens_hal.stepping.reading import OpReader, Step, prepare, steps
from dispatchlens_hal.stepping.scalars import bits_of, from_bits
from dispatchlens_hal.stepping.values import (
    VSCALE,
    Array,
    Data,
    Index,
    counters,
    dtype_of,
    garbage,
    index_data,
    rearranged,
    side_by_side,
    where,
    widened,
)

MASKABLE = (
    "vector.transfer_read",
    "vector.transfer_write",
    "vector.contract",
    "vector.outerproduct",
    "vector.reduction",
    "vector.multi_reduction",
    "vector.gather",
)
_POISON_INDEX = -1


def poison_like(frame: Frame, op: OpReader, data: Data, description: str = "poison") -> Data:
    """Returns one undefined element of some data's type."""
    origin = frame.run.origin(op.source_op, description)
    return Data(garbage([1], data.element), data.element, np.array([origin], np.int32) if origin else None)


@steps("vector.broadcast", "vector.splat")
def broadcast(op: OpReader) -> Step:
    shape = op.shape()

    def move(array: Array) -> Array:
        # For small arrays, a copy is several times faster than `broadcast_to`.
        result = np.empty((*shape, array.shape[-1]), array.dtype)
        result[...] = array
        return result

    return op.rearranges(move, "source")


@steps("vector.shape_cast")
def shape_cast(op: OpReader) -> Step:
    shape = op.shape()
    return op.rearranges(lambda array: array.reshape((*shape, array.shape[-1])), "source")


@steps("vector.transpose")
def transpose(op: OpReader) -> Step:
    permutation = op.view.integers("permutation")
    order = (*permutation, len(permutation))
    return op.rearranges(lambda array: array.transpose(order), "source")


def _static_position(op: OpReader) -> tuple[int, ...] | None:
    """Returns the position of an extract or an insert, unless a part of it is a value or poison."""
    if any(text.startswith(("%", "-")) for text in op.view.all("static_position")):
        return None
    return tuple(map(int, op.view.all("static_position")))


def _is_at(position: list[Index], shape: tuple[int, ...]) -> Array:
    """Returns whether a position lies inside a vector. An extract or an insert anywhere else gives poison."""
    is_inside: Array = np.all(np.broadcast_arrays(*((n >= 0) & (n < size) for n, size in zip(position, shape))), axis=0)
    return np.atleast_1d(is_inside)


@steps("vector.extract")
def extract(op: OpReader) -> Step:
    static = _static_position(op)
    if static is not None:
        return op.rearranges(lambda array: array[static], "source")
    source = op.view.one("source")
    positions = op.indices("static_position")

    def compute(frame: Frame) -> Data:
        data, position = frame.data(source), positions(frame)
        is_inside = _is_at(position, data.shape)
        count = max(len(is_inside), data.values.shape[-1])
        indices: tuple[Any, ...] = (*(np.where(is_inside, index, 0) for index in position), Ellipsis, np.arange(count))
        picked = data.moved(lambda array: np.moveaxis(widened(array, count)[indices], 0, -1))
        return picked if is_inside.all() else where(is_inside, picked, poison_like(frame, op, data))

    return op.gives(compute)


def _inserter(op: OpReader, place: tuple[int | slice, ...]) -> Step:
    def move(part: Array, whole: Array) -> Array:
        result = widened(whole, max(part.shape[-1], whole.shape[-1])).copy()
        result[place] = part
        return result

    return op.rearranges(move, "source", "target")


@steps("vector.insert")
def insert(op: OpReader) -> Step:
    static = _static_position(op)
    if static is not None:
        return _inserter(op, static)
    source, target = op.view.one("source"), op.view.one("target")
    positions = op.indices("static_position")

    def compute(frame: Frame) -> Data:
        whole, position = frame.data(target), positions(frame)
        is_there = functools.reduce(np.logical_and, map(np.equal, counters(whole.shape), position))
        result = where(is_there, frame.data(source), whole)
        is_inside = _is_at(position, whole.shape)
        return result if is_inside.all() else where(is_inside, result, poison_like(frame, op, whole))

    return op.gives(compute)


def _slices(offsets: list[int], sizes: list[int], strides: list[int]) -> tuple[slice, ...]:
    expect_count(sizes, len(offsets), "sizes")
    expect_count(strides, len(offsets), "strides")
    return tuple(slice(start, start + size * stride, stride) for start, size, stride in zip(offsets, sizes, strides))


@steps("vector.extract_strided_slice")
def extract_slice(op: OpReader) -> Step:
    offsets = op.view.integers("offsets")
    place = _slices(offsets, list(op.shape()[: len(offsets)]), op.view.integers("strides"))
    if any(each.start < 0 or each.stop - each.step >= size for each, size in zip(place, op.shape("source"))):
        raise MalformedError("its slice leaves its source")
    return op.rearranges(lambda array: array[place], "source")


@steps("vector.insert_strided_slice")
def insert_slice(op: OpReader) -> Step:
    offsets = op.view.integers("offsets")
    sizes = list(op.shape("source"))
    outer_rank = len(offsets) - len(sizes)
    return _inserter(op, (*offsets[:outer_rank], *_slices(offsets[outer_rank:], sizes, op.view.integers("strides"))))


@steps("vector.scalable.extract", "vector.scalable.insert")
def scalable_part(op: OpReader) -> Step:
    is_insert = op.mnemonic.endswith("insert")
    part_type = op.view.one("source_type") if is_insert else op.view.result_types[0]
    (start,) = op.view.integers("pos") or op.view.integers("static_position")
    start *= VSCALE if "[" in part_type else 1
    place = (slice(start, start + op.shape("source" if is_insert else "result")[0]),)
    return _inserter(op, place) if is_insert else op.rearranges(lambda array: array[place], "source")


@steps("vector.shuffle")
def shuffle(op: OpReader) -> Step:
    picks = np.array(op.view.integers("picks") or op.view.integers("mask"))
    left, right = op.view.one("left"), op.view.one("right")
    rank = len(op.shape("left"))
    is_defined = (picks != _POISON_INDEX).reshape((-1,) + (1,) * max(rank, 1))
    has_poison = not is_defined.all()

    def move(first: Array, second: Array) -> Array:
        arrays = side_by_side(first, second)
        picked: Array = (np.concatenate(arrays) if rank else np.stack(arrays)).take(picks, axis=0)
        return picked

    def compute(frame: Frame) -> Data:
        result = rearranged(move, [frame.data(left), frame.data(right)])
        return where(is_defined, result, poison_like(frame, op, result)) if has_poison else result

    return op.gives(compute)


@steps("vector.interleave")
def interleave(op: OpReader) -> Step:
    shape = op.shape()
    return op.rearranges(lambda *arrays: np.stack(side_by_side(*arrays), -2).reshape((*shape, -1)), "left", "right")


@steps("vector.deinterleave")
def deinterleave(op: OpReader) -> Step:
    source = op.view.one("source")
    halves = [lambda array: array[..., 0::2, :], lambda array: array[..., 1::2, :]]
    return op.gives_all(lambda frame: [frame.data(source).moved(half) for half in halves])


@steps("vector.from_elements")
def from_elements(op: OpReader) -> Step:
    shape = op.shape()
    return op.rearranges(lambda *arrays: np.array(side_by_side(*arrays)).reshape((*shape, -1)), "element")


@steps("vector.to_elements")
def to_elements(op: OpReader) -> Step:
    source = op.view.one("source")

    def compute(frame: Frame) -> list[Data]:
        data = frame.data(source).moved(lambda array: array.reshape(-1, array.shape[-1]))
        if data.origins is None:
            return [Data(row, data.element) for row in data.values]
        return [Data(row, data.element, each if each.any() else None) for row, each in zip(data.values, data.origins)]

    return op.gives_all(compute)


@steps("vector.step")
def step_vector(op: OpReader) -> Step:
    element = op.type().element
    data = Data(np.arange(op.shape()[0]).astype(dtype_of(element))[:, None], element)
    return op.gives(lambda frame: data)


@steps("vector.vscale")
def vscale(op: OpReader) -> Step:
    return op.gives(lambda frame: index_data(VSCALE))


@steps("vector.bitcast")
def bitcast(op: OpReader) -> Step:
    """Reads the bits along the last axis as other elements. The first narrow element is the lowest of a wide one."""
    source = op.view.one("source")
    element, shape = op.type().element, op.shape()
    old_width, width = bit_width(op.type("source").element), bit_width(element)
    piece_width = math.gcd(old_width, width)
    old_shifts, shifts = (np.arange(0, each, piece_width, dtype=np.uint64)[:, None] for each in (old_width, width))

    def regrouped(pieces: Array) -> Array:
        return pieces.reshape((*shape, len(shifts), pieces.shape[-1]))

    def compute(frame: Frame) -> Data:
        data = frame.data(source)
        bits = bits_of(data.values, data.element).astype(np.uint64)[..., None, :]
        pieces = bits >> old_shifts & np.uint64((1 << piece_width) - 1)
        values = from_bits(np.bitwise_or.reduce(regrouped(pieces) << shifts, axis=-2), element)
        if data.origins is None:
            return Data(values, element)
        return Data(values, element, regrouped(np.broadcast_to(data.origins[..., None, :], pieces.shape)).max(axis=-2))

    return op.gives(compute)


def _leading_mask(shape: tuple[int, ...], sizes: list[Index]) -> Data:
    """Returns the mask of the first `sizes` elements along each axis."""
    if not shape:
        return Data(np.atleast_1d(np.greater(sizes[0], 0)), "i1")
    expect_count(sizes, len(shape), "sizes")
    return Data(functools.reduce(np.logical_and, map(np.less, counters(shape), sizes)), "i1")


@steps("vector.create_mask")
def create_mask(op: OpReader) -> Step:
    shape = op.shape()
    sizes = op.indices("element")
    return op.gives(lambda frame: _leading_mask(shape, sizes(frame)))


@steps("vector.constant_mask")
def constant_mask(op: OpReader) -> Step:
    stated_sizes = op.view.result_types[0].removeprefix("vector<").split("x")
    scales = [VSCALE if size.startswith("[") else 1 for size in stated_sizes]
    mask = _leading_mask(op.shape(), [size * scale for size, scale in zip(op.view.integers("mask_dim_sizes"), scales)])
    return op.gives(lambda frame: mask)


@steps("vector.mask")
def masked(op: OpReader) -> Step:
    inner = [each for each in op.source_op.body if each.name != "vector.yield"]
    if not inner:
        return op.gives_all(op.body())
    if len(inner) > 1 or inner[0].name not in MASKABLE or op.view.all("padding"):
        raise MalformedError(
            f"a mask around {inner[0].name}{' with a passthru' * len(op.view.all('padding'))} is not supported"
        )
    return prepare(inner[0], masking=op)
