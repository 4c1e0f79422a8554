"""The ways in which two arrays of different shapes may hold one tensor: reshaped, transposed, padded or tiled."""

import functools
import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dispatchlens_hal.protocol.arrays import NumpyArray

Shape = tuple[int, ...]
_HIGHEST_PERMUTED_RANK = 5
_MOST_PADDING = 64  # Elements along one dimension.


class View(NamedTuple):
    """Reads a tensor out of a stored array: permute its axes, take that as `padded`, and cut out `shape`."""

    stored: Shape
    axes: Shape
    padded: Shape
    start: Shape
    shape: Shape

    @classmethod
    def permuted(cls, stored: Shape, axes: Shape) -> "View":
        flat = (math.prod(stored),)
        return cls(stored, axes, flat, (0,), flat)

    @classmethod
    def plain(cls, stored: Shape) -> "View":
        return cls.permuted((math.prod(stored),), (0,))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_plain(self) -> bool:
        return len(self.stored) == 1 and self.padded == self.shape

    def positions(self, elements: NumpyArray) -> NumpyArray:
        """Returns where some elements of the tensor are in the flat stored array."""
        indices = [index + start for index, start in zip(np.unravel_index(elements, self.shape), self.start)]
        permuted = np.unravel_index(
            np.ravel_multi_index(indices, self.padded), [self.stored[axis] for axis in self.axes]
        )
        return np.asarray(np.ravel_multi_index([permuted[axis] for axis in np.argsort(self.axes)], self.stored))

    def read(self, stored: NumpyArray) -> NumpyArray:
        """Returns the tensor as a flat array."""
        box = tuple(slice(start, start + size) for start, size in zip(self.start, self.shape))
        return stored.reshape(self.stored).transpose(self.axes).reshape(self.padded)[box].reshape(-1)


class Layout(NamedTuple):
    """Two views that give a tensor's elements in the same order."""

    ours: View
    theirs: View

    @property
    def is_plain(self) -> bool:
        return self.ours.is_plain and self.theirs.is_plain


@functools.cache
def layouts_between(ours: Shape, theirs: Shape) -> list[Layout]:
    """Returns the layouts in which arrays of two shapes could hold one tensor, with the plain one first."""
    plain = Layout(View.plain(ours), View.plain(theirs))
    our_views = [plain._replace(ours=view) for view in _views_of(ours, theirs)]
    their_views = [plain._replace(theirs=view) for view in _views_of(theirs, ours)]
    return [*[plain] * (plain.ours.size == plain.theirs.size), *our_views, *their_views]


def squeezed(shape: Shape) -> Shape:
    return tuple(size for size in shape if size != 1)


def _views_of(stored: Shape, wanted: Shape) -> Iterator[View]:
    if math.prod(stored) == math.prod(wanted):
        yield from _permutations(squeezed(stored))
    elif math.prod(stored) > math.prod(wanted):
        yield from _without_borders(squeezed(stored), squeezed(wanted))
        yield from _without_tiles(stored, wanted)


def _permutations(stored: Shape) -> Iterator[View]:
    if len(stored) <= _HIGHEST_PERMUTED_RANK:
        _, *others = itertools.permutations(range(len(stored)))
        yield from (View.permuted(stored, axes) for axes in others)


def _without_borders(stored: Shape, wanted: Shape) -> Iterator[View]:
    """Yields the views of an array that is padded at the end, or on both sides."""
    extras = [outer - inner for outer, inner in zip(stored, wanted)]
    if len(stored) == len(wanted) and all(0 <= extra < min(_MOST_PADDING, size) for extra, size in zip(extras, wanted)):
        for start in dict.fromkeys([(0,) * len(extras), tuple(extra // 2 for extra in extras)]):
            yield View(stored, tuple(range(len(stored))), stored, start, wanted)


def _without_tiles(stored: Shape, wanted: Shape) -> Iterator[View]:
    """Yields the views of matrices that data tiling has packed into whole tiles, as they are or transposed."""
    if len(stored) < 4 or not wanted:
        return
    *batch_shape, row_tiles, column_tiles, tile_rows, tile_columns = stored
    batches = math.prod(batch_shape)
    columns = wanted[-1]
    rows, rest = divmod(math.prod(wanted), batches * columns)
    tiled = (batches, row_tiles, column_tiles, tile_rows, tile_columns)
    for axes in ((0, 1, 3, 2, 4), (0, 2, 4, 1, 3)):
        _, outer_rows, inner_rows, outer_columns, inner_columns = (tiled[axis] for axis in axes)
        if (
            not rest
            and math.ceil(rows / inner_rows) == outer_rows
            and math.ceil(columns / inner_columns) == outer_columns
        ):
            padded = (batches, outer_rows * inner_rows, outer_columns * inner_columns)
            yield View(tiled, axes, padded, (0, 0, 0), (batches, rows, columns))
