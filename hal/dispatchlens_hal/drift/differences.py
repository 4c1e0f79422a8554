"""How far the values of a tensor are from the reference's, when either may be quantised or hold a mask."""

import math
from typing import NamedTuple

import numpy as np

from dispatchlens_grammar.values.scalars import float_limits
from dispatchlens_hal.protocol.arrays import NumpyArray

MASKED = -6e4  # A mask is the lowest number of its type, or -inf. At or below this, all such are the same.


class Scale(NamedTuple):
    """What the integers of a quantised tensor stand for."""

    step: float = 1
    offset: float = 0

    def applied(self, integers: NumpyArray) -> NumpyArray:
        numbers = integers.astype(np.float64)
        return numbers if self == Scale() else numbers * self.step + self.offset


def is_integer(values: NumpyArray) -> bool:
    return values.dtype.kind in "iub"


def scale_of(values: NumpyArray, other: NumpyArray) -> Scale:
    """Returns the scale that makes integers most like the floats of the other program. Saturated ones do not count."""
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
    """Returns `norm(ours - theirs) / norm(theirs)` of flat arrays. A NaN or an Inf on one side makes it infinite."""
    if "c" in (ours.dtype.kind, theirs.dtype.kind):
        return relative_error(*(np.concatenate([side.real, side.imag]) for side in (ours, theirs)))
    with np.errstate(all="ignore"):
        values = scale_of(ours, theirs).applied(ours)
        reference = scale_of(theirs, ours).applied(theirs)
        is_masked = (values <= MASKED) & (reference <= MASKED) & (not is_integer(ours))
        is_alike = is_masked | (np.isnan(values) & np.isnan(reference)) | (np.isinf(values) & (values == reference))
        values[is_alike] = 0
        reference[is_alike] = 0
        distance = np.linalg.norm(values - reference)
        error = float(distance / np.linalg.norm(reference)) if distance else 0.0
    return math.inf if math.isnan(error) else error


def as_ours(theirs: NumpyArray, ours: NumpyArray) -> NumpyArray:
    """Returns the reference's values as near as the type, and the scale, of our tensor can hold them."""
    with np.errstate(all="ignore"):
        numbers = scale_of(theirs, ours).applied(theirs)
        if is_integer(ours):
            step, offset = scale_of(ours, theirs)
            limits = np.iinfo(ours.dtype)
            return np.asarray(np.rint((numbers - offset) / step).clip(limits.min, limits.max), ours.dtype)
        largest = float(float_limits(ours.dtype).max)
        return np.where(np.isfinite(numbers), numbers.clip(-largest, largest), numbers).astype(ours.dtype)
