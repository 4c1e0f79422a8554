"""Measures how far a tensor is from the reference's. Either may be quantised, or hold a mask."""

import math
from typing import NamedTuple

import numpy as np

from dispatchlens_grammar.values.scalars import float_limits
from dispatchlens_grammar.values.types import storage_bits
from dispatchlens_hal.comparing import is_fill, is_integer, is_padding
from dispatchlens_hal.protocol.arrays import NumpyArray

_VANISHING = float(np.finfo(np.float32).eps)
_LOWEST_OF_F16 = -6e4  # A mask at or below this stands for -inf, whatever its type can hold.
# Finding the masks takes a sort, so a sample of a large tensor decides whether to look for them.
_SAMPLED_FROM = 1 << 15
_SAMPLE_SIZE = 1 << 12
_FAR_ABOVE_SAMPLE = 30
_LEAST_SQUARED = 1e-9  # The squares of the errors of a smaller tensor could underflow f32.


class Scale(NamedTuple):
    """Maps the integers of a quantised tensor to the numbers that they stand for."""

    step: float = 1
    offset: float = 0

    def applied(self, integers: NumpyArray) -> NumpyArray:
        numbers = integers.astype(np.float64)
        return numbers if self == Scale() else numbers * self.step + self.offset


def is_comparable(element: str) -> bool:
    """Returns whether tensors of a type are recorded and paired: real numbers that take whole bytes."""
    return storage_bits(element) >= 8 and element != "i1" and not element.startswith("complex")


def with_signedness_of(dtype: np.dtype[np.generic], values: NumpyArray) -> NumpyArray:
    """Returns signless integers as the reference reads those of their width. Other values stay as they are."""
    are_integers = dtype.kind in "iu" and values.dtype.kind in "iu"
    return values.view(dtype) if are_integers and dtype.itemsize == values.itemsize else values


def is_masked(values: NumpyArray) -> NumpyArray:
    """Returns for each element whether it is a mask or padding.

    The peaks of a softmax or a sigmoid look like either. They are at most 1, and are exactly equal only where the
    other elements vanish beside them.
    """
    is_padded = is_padding(values)
    has_other_data = np.abs(values[~is_padded]).max(initial=0) > _VANISHING
    return np.asarray((is_fill(values) & (np.abs(values) > 1)) | (is_padded & has_other_data))


def may_be_masked(values: NumpyArray) -> bool:
    """Returns whether a sample of a flat array has a mask or padding, or misses values far above its own."""
    picked = np.random.default_rng(0).integers(values.size, size=_SAMPLE_SIZE) if values.size > _SAMPLE_SIZE else ...
    sample = values[picked].astype(np.float64)
    largest = max(abs(float(values.min())), abs(float(values.max())))
    return bool(is_masked(sample).any()) or not largest <= _FAR_ABOVE_SAMPLE * np.abs(sample).max()


def scale_of(values: NumpyArray, other: NumpyArray) -> Scale:
    """Fits the scale that maps integers to the other program's floats, by least squares without saturated values."""
    if not is_integer(values) or is_integer(other):
        return Scale()
    is_inside = (values > values.min()) & (values < values.max()) & np.isfinite(other)
    integers = values[is_inside].astype(np.float64)
    floats = other[is_inside].astype(np.float64)
    if not integers.size or not integers.std():
        return Scale()
    step = float(np.mean((integers - integers.mean()) * floats) / integers.var())
    return Scale(step, float(floats.mean() - step * integers.mean())) if step else Scale()


def relative_error(ours: NumpyArray, theirs: NumpyArray) -> float:
    """Returns `norm(ours - theirs) / norm(theirs)` of flat arrays. A NaN or an Inf on one side makes it infinite.

    The elements that the reference masks or pads would swamp the norm. They and the others are therefore measured
    apart, and the larger error counts.
    """
    if "c" in (ours.dtype.kind, theirs.dtype.kind):
        return relative_error(*(np.concatenate([side.real, side.imag]) for side in (ours, theirs)))
    if theirs.size > _SAMPLED_FROM and ours.dtype == theirs.dtype == np.float32 and not may_be_masked(theirs):
        with np.errstate(all="ignore"):
            error = np.linalg.norm(ours - theirs) / np.linalg.norm(theirs)
        if np.isfinite(error) and _LEAST_SQUARED < np.linalg.norm(theirs) < np.inf:
            return float(error)
    with np.errstate(all="ignore"):
        values = scale_of(ours, theirs).applied(ours)
        reference = scale_of(theirs, ours).applied(theirs)
        masked = is_masked(reference)
        is_lowest = masked | (reference == np.nanmin(reference, initial=0))
        are_both_masks = is_lowest & (np.maximum(values, reference) <= _LOWEST_OF_F16) & (not is_integer(ours))
        are_both_nan = np.isnan(values) & np.isnan(reference)
        is_alike = are_both_masks | are_both_nan | (np.isinf(values) & (values == reference))
        errors = [0.0]
        for part in (masked & ~is_alike, ~masked & ~is_alike):
            if distance := np.linalg.norm(values[part] - reference[part]):
                # Zeros beside a mask have no size of their own, so their error is an absolute one.
                size = np.linalg.norm(reference[part]) or (math.sqrt(part.sum()) if masked.any() else 0)
                errors.append(float(distance / size))
    return math.inf if np.isnan(errors).any() else max(errors)


def as_ours(theirs: NumpyArray, ours: NumpyArray) -> NumpyArray:
    """Converts the reference's values to the type and the scale of our tensor, clamped to its range."""
    if theirs.dtype == ours.dtype:
        return theirs
    with np.errstate(all="ignore"):
        numbers = scale_of(theirs, ours).applied(theirs)
        if is_integer(ours):
            step, offset = scale_of(ours, theirs)
            limits = np.iinfo(ours.dtype)
            return np.asarray(np.rint((numbers - offset) / step).clip(limits.min, limits.max), ours.dtype)
        largest = float(float_limits(ours.dtype).max)
        return np.where(np.isfinite(numbers), numbers.clip(-largest, largest), numbers).astype(ours.dtype)
