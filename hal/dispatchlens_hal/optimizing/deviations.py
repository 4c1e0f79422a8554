"""Measures how far an output lies from the one that it should be."""

from typing import NamedTuple

import numpy as np

from dispatchlens_grammar.values.scalars import float_limits
from dispatchlens_hal.comparing import is_integer, ordinary_magnitude, usual_tolerance, widened
from dispatchlens_hal.protocol.arrays import NumpyArray

# Rounding adds up over a call, so its outputs get a multiple of the tolerance of one dispatch.
_SLACK_OF_WIDE_FLOATS = 10
_SLACK_OF_NARROW_FLOATS = 2
_LEAST_ERROR = 1e-19  # Of two 64-bit integers that differ only beyond the precision of a double.


class Deviation(NamedTuple):
    """The greatest of the scaled errors of an output, and their root mean square."""

    largest: float = 0
    typical: float = 0

    @classmethod
    def of(cls, errors: NumpyArray) -> "Deviation":
        return cls(float(errors.max()), float(np.sqrt(np.mean(np.square(errors))))) if errors.size else cls()

    def widened(self, other: "Deviation", factor: float = 1) -> "Deviation":
        """Returns a deviation that also covers a multiple of another."""
        return Deviation(max(self.largest, min(factor * other.largest, 1)), max(self.typical, factor * other.typical))

    def is_within(self, allowed: "Deviation") -> bool:
        return self.largest <= allowed.largest and self.typical <= allowed.typical


def scaled_errors(actual: NumpyArray, expected: NumpyArray) -> NumpyArray:
    """Returns each element's error as a share of its expected size plus that of an ordinary element, up to 1.

    A huge element thus loosens the check of no other. A NaN or an Inf that only one side has counts as 1.
    """
    wide_actual, wide_expected = widened(actual), widened(expected)
    with np.errstate(all="ignore"):
        distances = np.abs(wide_actual - wide_expected)
        errors = np.fmin(distances / (np.abs(wide_expected) + ordinary_magnitude(wide_expected)), 1)
    if is_integer(expected):
        is_same = actual == expected
    else:
        is_same = (wide_actual == wide_expected) | (np.isnan(wide_actual) & np.isnan(wide_expected))
        is_same |= distances <= float(float_limits(expected.dtype).smallest_normal)  # Denormals may be flushed.
    return np.where(is_same, 0, np.maximum(errors, _LEAST_ERROR))


def usual_deviation(expected: NumpyArray) -> Deviation:
    """Returns what an output's own element type allows. Integers must be equal."""
    if is_integer(expected):
        return Deviation()
    tolerance = usual_tolerance(expected) * (
        _SLACK_OF_WIDE_FLOATS if expected.itemsize >= 4 else _SLACK_OF_NARROW_FLOATS
    )
    return Deviation(tolerance, tolerance)
