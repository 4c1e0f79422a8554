"""Reads a captured tensor's figures, histogram and slices from its file, a piece at a time."""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

import msgspec
import numpy as np

from dispatchlens.errors import Error, UsageError
from dispatchlens_grammar.values.scalars import numpy_type
from dispatchlens_grammar.values.types import is_float, storage_bits
from dispatchlens_hal.protocol.arrays import NumpyArray
from dispatchlens_hal.protocol.captures import CapturedTensor
from dispatchlens_hal.protocol.common import finite_or_text

Shown = Literal["values", "reference", "difference"]
Axes = tuple[int | None, int | None]
"""The dimensions along the rows and along the columns of a slice. None is a dimension that the tensor lacks."""
_Key = slice | tuple[int | slice | None, ...]

# A cell of a heat map is a byte: a level of the colour scale, or one of these marks.
TOP_LEVEL = 250
NAN, POSITIVE_INFINITY, NEGATIVE_INFINITY, PADDING = range(TOP_LEVEL + 1, TOP_LEVEL + 5)

_MOST_CELLS = 256  # Along each side of a heat map.
_BINS = 48
_PIECE_ELEMENTS = 1 << 20
_SAMPLE_SIZE = 1 << 12
_WIDE_RANGE = 1e4  # Values that spread by this factor get a logarithmic scale.


class Figures(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    """What all elements of a tensor come to. The range and the mean are those of the finite ones."""

    count: int
    min: int | float | None
    max: int | float | None
    mean: float | str | None
    nan: int
    inf: int
    zero: int
    first_nan: list[int] | None
    first_inf: list[int] | None
    largest: list[int] | None
    """The indices of the finite element of the greatest magnitude."""
    least_magnitude: float | None
    """That of the finite elements that are not zero."""


class Scale(NamedTuple):
    """Maps the values from `low` to `high` onto 0 to 1. With a `unit` it is logarithmic beyond that magnitude."""

    low: float
    high: float
    unit: float | None

    def shares(self, values: NumpyArray) -> NumpyArray:
        low, high = self._spread(np.array([self.low, self.high]))
        with np.errstate(all="ignore"):
            return np.asarray((self._spread(values) - low) / (high - low) if high > low else np.full(values.shape, 0.5))

    def values_at(self, shares: NumpyArray) -> NumpyArray:
        low, high = self._spread(np.array([self.low, self.high]))
        spread = low + shares * (high - low)
        if self.unit is None:
            return np.asarray(2 * spread)
        with np.errstate(over="ignore"):
            return np.asarray(np.sign(spread) * (np.exp(np.abs(spread) + math.log(self.unit)) - self.unit))

    def _spread(self, values: NumpyArray) -> NumpyArray:
        if self.unit is None:
            return values / 2  # The whole range of f64 then has a finite length.
        with np.errstate(all="ignore"):  # This is `log1p(|x| / unit)`, in a form that cannot overflow.
            return np.asarray(np.sign(values) * np.logaddexp(0, np.log(np.abs(values)) - math.log(self.unit)))


class Histogram(NamedTuple):
    counts: list[int]
    edges: list[float]


class HeatMap(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    """A slice in cells. Of several elements, a cell shows a NaN, or else the one of the greatest magnitude."""

    rows: int
    columns: int
    cell_rows: int
    """How many rows of the slice a cell covers."""
    cell_columns: int
    levels: bytes


class Numbers(NamedTuple):
    """A few elements of a slice, exactly. Padding that the reference lacks is None."""

    rows: list[int]
    columns: list[int]
    values: list[list[int | float | None]]
    levels: list[list[int]]


class TensorReader:
    """One view of a tensor: its values, the reference's, or the first minus the second. It keeps what it works out."""

    def __init__(self, tensor: CapturedTensor, shown: Shown, is_unsigned: bool) -> None:
        self.shape = tensor.shape
        self.shown = shown
        self._tensor = tensor
        self.is_unsigned = is_unsigned
        self.histogram = functools.cache(self._histogram)
        self.heat_map = functools.lru_cache(maxsize=4)(self._heat_map)
        if tensor.path is None:
            raise Error("this tensor is too large to keep")
        if shown != "values" and tensor.counterpart is None:
            raise UsageError("this tensor has no partner in a reference")

    @property
    def element(self) -> str:
        """The type of the numbers that are shown."""
        counterpart = self._tensor.counterpart
        if counterpart is None or self.shown == "values":
            return self._tensor.element
        return counterpart.element if self.shown == "reference" else "f64"

    @property
    def usual_axes(self) -> Axes:
        """The last two dimensions, passing over those of size 1 where there are others."""
        by_preference = sorted(range(len(self.shape)), key=lambda axis: (self.shape[axis] > 1, axis))
        *_, rows, columns = None, None, *sorted(by_preference[-2:])
        return rows, columns

    @functools.cached_property
    def figures(self) -> Figures:
        count = nans = infinities = zeros = 0
        first_nan = first_infinity = None
        extremes: list[tuple[int | float, int]] = []  # The least and the greatest of each piece, with their positions.
        least_magnitude, mean = math.inf, 0.0
        for start, values, is_there in self._pieces():
            is_nan, is_infinite = np.isnan(values) & is_there, np.isinf(values) & is_there
            if first_nan is None and is_nan.any():
                first_nan = start + int(is_nan.argmax())
            if first_infinity is None and is_infinite.any():
                first_infinity = start + int(is_infinite.argmax())
            positions = np.flatnonzero(np.isfinite(values) & is_there)
            finite = values[positions]
            count += int(np.count_nonzero(is_there))
            nans += int(np.count_nonzero(is_nan))
            infinities += int(np.count_nonzero(is_infinite))
            zeros += finite.size - int(np.count_nonzero(finite))
            if finite.size:
                extremes += (
                    (finite[at].item(), start + int(positions[at])) for at in (finite.argmin(), finite.argmax())
                )
                magnitudes = np.abs(finite.astype(np.float64))
                least_magnitude = magnitudes.min(where=magnitudes > 0, initial=least_magnitude)
                mean += float((finite / (count - nans - infinities) - mean / (count - nans - infinities)).sum())
        return Figures(
            count=count,
            min=min(extremes)[0] if extremes else None,
            max=max(extremes)[0] if extremes else None,
            mean=finite_or_text(mean) if extremes else None,
            nan=nans,
            inf=infinities,
            zero=zeros,
            first_nan=self._indices(first_nan),
            first_inf=self._indices(first_infinity),
            largest=self._indices(max(extremes, key=lambda extreme: abs(extreme[0]))[1] if extremes else None),
            least_magnitude=float(least_magnitude) if math.isfinite(least_magnitude) else None,
        )

    @property
    def place_of_interest(self) -> list[int]:
        """The first NaN, the first Inf, the largest difference, or else the first element."""
        figures = self.figures
        largest_difference = figures.largest if self.shown == "difference" else None
        return figures.first_nan or figures.first_inf or largest_difference or [0] * len(self.shape)

    @functools.cached_property
    def has_wide_range(self) -> bool:
        """Whether a linear scale would give most elements one colour, as beside a mask or an exponential."""
        size = math.prod(self.shape)
        values, _ = self._read(slice(None, None, size // _SAMPLE_SIZE | 1), flat=True)
        magnitudes = np.abs(values.astype(np.float64))
        magnitudes = magnitudes[np.isfinite(magnitudes) & (magnitudes > 0)]
        greatest = max(abs(self.figures.min or 0), abs(self.figures.max or 0))
        return bool(magnitudes.size and greatest / _WIDE_RANGE > np.quantile(magnitudes, 0.2, method="lower"))

    def colour_scale(self, is_logarithmic: bool) -> Scale:
        """Returns one scale for all slices. It has zero in its middle for a difference, or for values of both signs."""
        scale = self._range(is_logarithmic)
        magnitude = max(abs(scale.low), abs(scale.high))
        is_diverging = scale.low < 0 < scale.high or self.shown == "difference"
        return Scale(-magnitude, magnitude, scale.unit) if is_diverging else scale

    def numbers(self, axes: Axes, index: Sequence[int], size: tuple[int, int], is_logarithmic: bool) -> Numbers:
        """Returns so many rows and columns around an element."""
        windows = []
        for axis, most in zip(axes, size):
            length, centre = (1, 0) if axis is None else (self.shape[axis], index[axis])
            first = max(min(centre - most // 2, length - most), 0)
            windows.append(range(first, min(first + most, length)))
        rows, columns = windows
        values, is_there = self._in_slice(axes, index, slice(rows.start, rows.stop), slice(columns.start, columns.stop))
        levels = _levels(values.astype(np.float64), is_there, self.colour_scale(is_logarithmic))
        exact = np.where(is_there, values.astype(object), np.array(None))
        return Numbers(list(rows), list(columns), exact.tolist(), levels.tolist())

    def require_place(self, axes: Axes, index: Sequence[int]) -> None:
        """Raises `UsageError` unless two axes and an element's indices fit the tensor."""
        rank = len(self.shape)
        named = {axis for axis in axes if axis is not None}
        if not named <= set(range(rank)) or len(named) != min(rank, 2) or axes.count(None) != 2 - len(named):
            raise UsageError(f"a tensor of rank {rank} cannot be sliced along the axes {list(axes)}")
        if len(index) != rank or not all(0 <= at < size for at, size in zip(index, self.shape)):
            raise UsageError(f"a tensor of the shape {list(self.shape)} has no element {list(index)}")

    def _histogram(self, is_logarithmic: bool) -> Histogram:
        figures, scale = self.figures, self._range(is_logarithmic)
        if figures.min is None:
            return Histogram([], [])
        bins = _BINS if scale.high > scale.low else 1
        if isinstance(figures.min, int) and scale.unit is None and scale.high > scale.low:
            # Each bin gets equally many integers, or the bars would show that instead of the data.
            span = int(scale.high - scale.low) + 1
            width = -(-span // _BINS)
            bins = -(-span // width)
            scale = Scale(scale.low - 0.5, scale.low - 0.5 + bins * width, None)
        counts = np.zeros(bins, np.int64)
        for _, values, is_there in self._pieces():
            shares = scale.shares(values[np.isfinite(values) & is_there].astype(np.float64))
            counts += np.bincount((shares * bins).astype(np.intp).clip(0, bins - 1), minlength=bins)
        inner_edges = scale.values_at(np.arange(1, bins) / bins).tolist()
        return Histogram(counts.tolist(), [figures.min, *inner_edges, figures.max or 0])

    def _heat_map(self, axes: Axes, index: tuple[int, ...], is_logarithmic: bool) -> HeatMap:
        rows, columns = (1 if axis is None else self.shape[axis] for axis in axes)
        cell_rows, cell_columns = (-(-size // _MOST_CELLS) for size in (rows, columns))
        starts = np.arange(0, columns, cell_columns)
        scale = self.colour_scale(is_logarithmic)
        lines = []
        for first in range(0, rows, cell_rows):
            values, is_there = self._in_slice(axes, index, slice(first, first + cell_rows), slice(None))
            values = np.where(is_there, values, 0).astype(np.float64)
            # A NaN wins both of these.
            greatest = np.maximum.reduceat(values.max(axis=0), starts)
            least = np.minimum.reduceat(values.min(axis=0), starts)
            has_any = np.logical_or.reduceat(is_there.any(axis=0), starts)
            lines.append(_levels(np.where(-least > greatest, least, greatest), has_any, scale).tobytes())
        return HeatMap(
            rows=len(lines), columns=starts.size, cell_rows=cell_rows, cell_columns=cell_columns, levels=b"".join(lines)
        )

    def _range(self, is_logarithmic: bool) -> Scale:
        figures = self.figures
        unit = figures.least_magnitude if is_logarithmic else None
        return Scale(float(figures.min or 0), float(figures.max or 0), unit)

    def _indices(self, position: int | None) -> list[int] | None:
        return None if position is None else list(map(int, np.unravel_index(position, self.shape)))

    def _pieces(self) -> Iterator[tuple[int, NumpyArray, NumpyArray]]:
        for start in range(0, math.prod(self.shape), _PIECE_ELEMENTS):
            yield start, *self._read(slice(start, start + _PIECE_ELEMENTS), flat=True)

    def _in_slice(self, axes: Axes, index: Sequence[int], rows: slice, columns: slice) -> tuple[NumpyArray, NumpyArray]:
        """Returns part of the slice through an element, as `_read` does, with two dimensions."""
        row_axis, column_axis = axes
        parts = {row_axis: rows, column_axis: columns}
        key = tuple(parts.get(axis, slice(at, at + 1)) for axis, at in enumerate(index))
        values, is_there = self._read(key)
        lengths = [1 if axis is None else values.shape[axis] for axis in axes]
        if row_axis is not None and column_axis is not None and row_axis > column_axis:
            return values.reshape(lengths[::-1]).T, is_there.reshape(lengths[::-1]).T
        return values.reshape(lengths), is_there.reshape(lengths)

    def _read(self, key: _Key, flat: bool = False) -> tuple[NumpyArray, NumpyArray]:
        """Returns some elements as integers or as doubles, and for each whether it is there, and no padding."""
        tensor, counterpart = self._tensor, self._tensor.counterpart

        def part(path: str | None, element: str) -> NumpyArray:
            mapped = _mapped(path, element, self.shape)
            return _as_numbers(np.asarray((mapped.reshape(-1) if flat else mapped)[key]), element, self.is_unsigned)

        ours = part(tensor.path, tensor.element)
        if self.shown == "values" or counterpart is None:
            return ours, np.ones(ours.shape, bool)
        theirs = part(counterpart.path, counterpart.element)
        is_there = part(counterpart.mask_path, "ui8") != 0 if counterpart.mask_path else np.ones(ours.shape, bool)
        return theirs if self.shown == "reference" else _difference(ours, theirs), is_there


def _mapped(path: str | None, element: str, shape: tuple[int, ...]) -> NumpyArray:
    """Maps a file. A map that was kept would keep the file's room on the disk after the file is removed."""
    if path is None or not math.prod(shape):
        return np.zeros(shape, numpy_type(element))
    return np.memmap(path, np.uint8, "r").view(numpy_type(element), np.ndarray).reshape(shape)


def is_signless(element: str) -> bool:
    """Returns whether a type leaves open whether its integers are signed."""
    return element[0] == "i" and element not in ("i1", "index")


def _as_numbers(stored: NumpyArray, element: str, is_unsigned: bool) -> NumpyArray:
    if is_float(element):
        with np.errstate(invalid="ignore"):  # A signalling NaN.
            return stored.astype(np.float64)
    if is_unsigned and is_signless(element):
        stored = stored.view(f"u{stored.itemsize}") & (1 << storage_bits(element)) - 1
    return np.asarray(stored, np.uint64 if stored.dtype == np.uint64 else np.int64)


def _difference(ours: NumpyArray, theirs: NumpyArray) -> NumpyArray:
    """Returns `ours - theirs`, which is 0 where both are NaN or the same Inf."""
    with np.errstate(all="ignore"):
        if ours.dtype == theirs.dtype and ours.dtype.kind in "iu":
            # Subtracting first keeps a small difference of integers that are too large for a double.
            distance = np.maximum(ours, theirs).astype(np.uint64) - np.minimum(ours, theirs).astype(np.uint64)
            return np.where(ours < theirs, -1.0, 1.0) * distance
        is_alike = (ours == theirs) | (np.isnan(ours) & np.isnan(theirs))
        return np.where(is_alike, 0.0, ours.astype(np.float64) - theirs)


def _levels(values: NumpyArray, is_there: NumpyArray, scale: Scale) -> NumpyArray:
    levels = np.rint(np.nan_to_num(scale.shares(values)).clip(0, 1) * TOP_LEVEL)
    marks = [~is_there, np.isnan(values), np.isposinf(values), np.isneginf(values)]
    return np.select(marks, [PADDING, NAN, POSITIVE_INFINITY, NEGATIVE_INFINITY], levels).astype(np.uint8)
