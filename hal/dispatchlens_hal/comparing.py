"""Says where, and by how much, two arrays differ."""

import math
from typing import NamedTuple

import numpy as np

from dispatchlens_grammar.values.scalars import float_limits
from dispatchlens_hal.protocol.arrays import NumpyArray

_TOLERANCE_BY_BYTES = {8: 1e-9, 4: 1e-4, 2: 1e-2, 1: 0.25}
_BFLOAT16_TOLERANCE = 4e-2  # It has three bits fewer than f16.
_OUTLIER_DISTANCE = 8  # From the median magnitude. Normally distributed values stay within it.

# A value is padding if this share of the nonzero elements, and at least this many, hold it.
_PADDING_SHARE = 0.1
_FEWEST_PADDED = 4
# The magnitudes under a mask lie within a factor of each other, since a mask may be added to a score or to another
# mask. A gap of another factor sets them apart from the rest.
_MASK_SPREAD = 4
_MASK_GAP = 2
_MASK_ODDS = 1e6  # Against such a gap in random data.
_MOST_MASKS = 3


class Tolerance(NamedTuple):
    """An element may be off by `atol + rtol * abs(expected)`. Integers must be equal, whatever these are."""

    rtol: float
    atol: float | NumpyArray


def difference(
    actual: NumpyArray,
    expected: NumpyArray,
    rtol: float | None = None,
    atol: float | None = None,
    names: tuple[str, str] = ("got", "expected"),
    slack: float = 1,
) -> str | None:
    """Returns a sentence on how two arrays differ, or None if they agree. `names` are what it calls them.

    Integers must be equal. For floats, the default absolute tolerance scales with the ordinary expected elements.
    `slack` multiplies the default tolerances.
    """
    if actual.shape != expected.shape:
        actual_name, expected_name = names
        return f"the shapes differ: {actual_name} {list(actual.shape)}, {expected_name} {list(expected.shape)}"
    tolerance = tolerance_for(expected, rtol, atol, slack)
    differs = differing(actual, expected, tolerance)
    return described(actual, expected, differs, tolerance, names) if differs.any() else None


def tolerance_for(
    expected: NumpyArray, rtol: float | None = None, atol: float | None = None, slack: float = 1
) -> Tolerance:
    """Returns the given tolerances, with the defaults for an array in place of None."""
    if is_integer(expected):
        return Tolerance(0, 0)
    default = usual_tolerance(expected) * slack
    if atol is None:
        least_normal = float(float_limits(expected.dtype).smallest_normal)  # Denormals may be flushed to zero.
        atol = max(default * ordinary_magnitude(widened(expected)), least_normal)
    return Tolerance(default if rtol is None else rtol, atol)


def differing(actual: NumpyArray, expected: NumpyArray, tolerance: Tolerance) -> NumpyArray:
    """Returns for each element whether it is further from the expected one than allowed. NaN equals NaN."""
    if is_integer(expected):
        return np.asarray(actual != expected)
    with np.errstate(all="ignore"):
        return np.asarray(~np.isclose(widened(actual), widened(expected), *tolerance, equal_nan=True))


def described(
    actual: NumpyArray, expected: NumpyArray, differs: NumpyArray, tolerance: Tolerance, names: tuple[str, str]
) -> str:
    """Returns a sentence on the elements that `differs` marks, and on the worst of them."""
    with np.errstate(all="ignore"):
        error = np.nan_to_num(np.abs(widened(actual) - widened(expected)), nan=np.inf)
    worst = np.unravel_index(int(np.argmax(np.where(differs, error, -1))), actual.shape)
    atol = np.broadcast_to(tolerance.atol, actual.shape)[worst]
    rule = "integers must be equal" if is_integer(expected) else f"rtol {tolerance.rtol:g}, atol {atol:.3g}"
    actual_name, expected_name = names
    return (
        f"{int(differs.sum())} of {actual.size} elements differ ({rule}); the worst is {list(map(int, worst))}: "
        f"{actual_name} {actual[worst]}, {expected_name} {expected[worst]}, off by {error[worst]:.3g}"
    )


def is_integer(values: NumpyArray) -> bool:
    return values.dtype.kind in "iub"


def widened(values: NumpyArray) -> NumpyArray:
    """Returns a copy in double precision."""
    return values.astype(np.complex128 if values.dtype.kind == "c" else np.float64)


def usual_tolerance(array: NumpyArray) -> float:
    """Returns the relative tolerance that suits an array's floating-point type."""
    if array.dtype.name == "bfloat16":
        return _BFLOAT16_TOLERANCE
    floats_per_element = 2 if array.dtype.kind == "c" else 1
    return _TOLERANCE_BY_BYTES[array.dtype.itemsize // floats_per_element]


def is_padding(values: NumpyArray) -> NumpyArray:
    """Returns for each element whether it has a magnitude that many share, other than zero or infinity."""
    ascending = _sorted_magnitudes(values)
    run = max(_FEWEST_PADDED, math.ceil(_PADDING_SHARE * ascending.size))
    run_ends = ascending[run - 1 :]
    return np.isin(np.abs(values), np.unique(run_ends[run_ends == ascending[: run_ends.size]]))


def is_fill(values: NumpyArray) -> NumpyArray:
    """Returns for each element whether it is padding or a mask: a cluster of finite magnitudes far above all others."""
    is_padded = is_padding(values)
    least_masked = min(_least_masked(_sorted_magnitudes(part)) for part in (values, values[~is_padded]))
    return np.asarray(is_padded | ((np.abs(values) >= least_masked) & np.isfinite(values)))


def _sorted_magnitudes(values: NumpyArray) -> NumpyArray:
    return np.sort(np.abs(values[np.isfinite(values) & (values != 0)]))


def _least_masked(ascending: NumpyArray) -> float:
    """Returns the least of some sorted magnitudes that belongs to a mask, or infinity if none does."""
    least = math.inf
    for _ in range(_MOST_MASKS):
        cluster_start = int(np.searchsorted(ascending, ascending.max(initial=0) / _MASK_SPREAD))
        # A gap anywhere in the cluster's range will do. The lowest one takes in every level of the mask.
        starts = np.arange(max(cluster_start, 1), ascending.size)
        gaps = np.log(ascending[starts]) - np.log(ascending[starts - 1])
        # The chance that k random magnitudes all stay below the next by a factor of f is f ** -k.
        is_gap = (gaps >= math.log(_MASK_GAP)) & (gaps * starts >= math.log(_MASK_ODDS))
        if not is_gap.any():
            break
        start = starts[is_gap][0]
        least, ascending = float(ascending[start]), ascending[:start]
    return least


def ordinary_magnitude(values: NumpyArray) -> float:
    """Returns the size of an array's large elements, leaving out outliers, masks and padding."""
    magnitudes = _sorted_magnitudes(values)
    if not magnitudes.size:
        return 0
    ordinary = magnitudes[~is_fill(magnitudes)]
    if not ordinary.size:  # The array has only a few distinct values, of which the least is surely no mask.
        return float(magnitudes.min())
    median = np.quantile(ordinary, 0.5, method="lower")
    return float(min(ordinary.max(), median * _OUTLIER_DISTANCE))


def why_telling_little(values: NumpyArray) -> str | None:
    """Returns why agreeing on an array shows little, as almost any wrong computation could give it too."""
    if not values.size:
        return "has no elements"
    if not values.any():
        return "is all zeros"
    if not is_integer(values) and np.isnan(values).all():
        return "is all NaN"
    return None
