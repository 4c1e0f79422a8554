"""Storage, and the strided views of it that memrefs and tensors are."""

import math
from collections.abc import Sequence
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from dispatchlens_analyses.kernels.encodings import Tiling
from dispatchlens_grammar.errors import MalformedError
from dispatchlens_hal.stepping.races import Shadow
from dispatchlens_hal.stepping.values import (
    Array,
    Data,
    Index,
    Shape,
    dtype_of,
    garbage,
    greatest,
    settled,
    taken_index,
)


class Space(Enum):
    """Who can reach a storage."""

    BINDING = auto()
    WORKGROUP = auto()
    PRIVATE = auto()
    VALUE = auto()
    """It holds a tensor or a constant."""


class Storage:
    """A flat array of elements. That of an allocation has a row for each instance or workgroup that made one."""

    def __init__(self, data: Array, element: str, space: Space, row_size: int, origins: Array | None = None) -> None:
        self.data = data
        self.element = element
        self.space = space
        self.row_size = row_size
        self.origins = origins
        """As for `Data`."""
        self.name = "shared memory" if space is Space.WORKGROUP else "a buffer"
        self.written: Array | None = None
        """Which elements of a binding were written."""
        self.writers: Array | None = None
        """For each element of a binding, 1 more than the number of the op that last wrote an undefined value, or 0."""
        self.first_origins: Array | None = None
        """Those that a binding had before the launch."""
        self.shadow: Shadow | None = None
        self._windows: dict[tuple[Shape, Shape], Array] = {}
        self._retyped: dict[str, Storage] = {}

    @classmethod
    def unwritten(cls, element: str, space: Space, rows: int, row_size: int, origin: int) -> "Storage":
        """Returns new storage. `origin` is 0 if undefined elements are not followed."""
        size = rows * row_size
        return cls(
            garbage([size], element), element, space, row_size, np.full(size, origin, np.int32) if origin else None
        )

    def windows(self, shape: Shape, strides: Shape) -> Array:
        """Returns a view whose last index is where a box of this shape and these strides starts."""
        windows = self._windows.get((shape, strides))
        if windows is None:
            windows = self._windows[shape, strides] = windows_of(self.data, shape, strides)
        return windows

    def retyped(self, element: str) -> "Storage":
        """Returns the same bytes as other elements."""
        if element not in self._retyped:
            data = self.data.view(dtype_of(element))
            ratio = self.data.size // max(data.size, 1)
            origins = None if self.origins is None else self.origins[:: ratio or 1].copy()
            self._retyped[element] = Storage(data, element, self.space, self.row_size // (ratio or 1), origins)
        return self._retyped[element]

    def with_rows(self, rows: Array) -> "Storage":
        """Returns new storage with a copy of each of some rows."""

        def copied(array: Array) -> Array:
            return array.reshape(-1, self.row_size)[rows].reshape(-1)

        origins = None if self.origins is None else copied(self.origins)
        return Storage(copied(self.data), self.element, self.space, self.row_size, origins)


def windows_of(flat: Array, shape: Shape, strides: Shape) -> Array:
    """Returns all boxes of a flat array. The last index is the position at which a box starts."""
    count = flat.size - sum((size - 1) * stride for size, stride in zip(shape, strides))
    byte_strides = [stride * flat.itemsize for stride in (*strides, 1)]
    return np.ndarray((*shape, count), flat.dtype, flat.view(np.uint8), 0, byte_strides)


class View(NamedTuple):
    """A memref or a tensor. The element at some indices lies at `base + offset + sum(index * stride)`."""

    storage: Storage
    base: Index
    """Where its allocation starts."""
    capacity: Index
    """How many elements from there may be accessed."""
    offset: Index
    sizes: tuple[Index, ...]
    strides: tuple[Index, ...]
    is_tensor: bool = False
    is_shared: bool = False
    """Whether it is a tensor that the threads of a workgroup fill together, and therefore update in place."""
    is_scattered_to: bool = False
    """Whether it is the result of an `scf.forall`, which the `map_store` of each turn updates in place."""
    is_guarded: bool = False
    """Whether the hardware checks its bounds, so that a read beyond `capacity` gives 0 and a write is dropped."""

    @property
    def element(self) -> str:
        return self.storage.element

    @property
    def shape(self) -> Shape:
        """The greatest size along each axis that any instance has."""
        return tuple(max(greatest(size), 0) for size in self.sizes)

    @property
    def is_uniform(self) -> bool:
        """Whether it is the same in all instances."""
        return all(isinstance(index, int) for index in (self.base, self.offset, *self.sizes, *self.strides))

    def offset_of(self, indices: Sequence[Index]) -> Index:
        offset = self.offset
        for index, stride in zip(indices, self.strides):
            # Each operation on an array takes as long as twenty of these tests.
            term = index if type(stride) is int and stride == 1 else index * stride
            if type(offset) is int and offset == 0:
                offset = term
            elif type(term) is not int or term != 0:
                offset = offset + term
        return offset

    def laid_out(self, offset: Index, sizes: Sequence[Index], strides: Sequence[Index]) -> "View":
        """Returns another view of the same allocation."""
        return self._replace(offset=offset, sizes=tuple(map(settled, sizes)), strides=tuple(map(settled, strides)))

    def taken(self, chosen: Array) -> "View":
        """Returns the views of some instances."""
        return self._replace(
            base=taken_index(self.base, chosen),
            capacity=taken_index(self.capacity, chosen),
            offset=taken_index(self.offset, chosen),
            sizes=tuple(settled(taken_index(size, chosen)) for size in self.sizes),
            strides=tuple(taken_index(stride, chosen) for stride in self.strides),
        )


class Encoded(NamedTuple):
    """A dispatch tensor whose encoding says that it lies in memory in tiles."""

    packed: View
    sizes: tuple[Index, ...]
    tiling: Tiling


class Binding(NamedTuple):
    """A binding whose type or sizes are still to come."""

    ordinal: int


Value = Data | View | Encoded | Binding


def row_major(sizes: Sequence[Index]) -> tuple[Index, ...]:
    strides: list[Index] = [1]
    for size in reversed(sizes[1:]):
        strides.append(strides[-1] * size)
    return tuple(reversed(strides[: len(sizes)]))


def whole_view(storage: Storage, rows: Index, sizes: Sequence[Index], is_tensor: bool) -> View:
    """Returns the view of a row of an allocation for each instance. All rows have room for the greatest sizes."""
    sizes = tuple(map(settled, sizes))
    # A tensor's strides can be anything, and these let its storage be one array. A memref's follow from its type.
    strides = row_major([max(greatest(size), 0) for size in sizes] if is_tensor else sizes)
    return View(storage, rows * storage.row_size, storage.row_size, 0, sizes, strides, is_tensor)


def each_row(count: int) -> Index:
    return 0 if count == 1 else np.arange(count)


def tensor_of(data: Data, sizes: Sequence[Index] | None = None) -> View:
    """Returns a tensor with a copy of some data. If the sizes differ among instances, the data has the greatest."""
    order = (data.values.ndim - 1, *range(data.values.ndim - 1))
    origins = None if data.origins is None else data.origins.transpose(order).flatten()
    storage = Storage(data.values.transpose(order).flatten(), data.element, Space.VALUE, math.prod(data.shape), origins)
    return whole_view(storage, each_row(data.values.shape[-1]), data.shape if sizes is None else sizes, is_tensor=True)


def element_count(sizes: Sequence[Index]) -> int:
    """Returns how many elements a row needs so that it can hold any instance's."""
    if any(np.any(size < 0) for size in sizes):
        raise MalformedError("a size is negative")
    return math.prod(map(greatest, sizes))
