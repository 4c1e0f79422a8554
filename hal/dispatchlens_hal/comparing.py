"""Says where, and by how much, two arrays differ."""

from typing import NamedTuple

import numpy as np

from dispatchlens_grammar.values.scalars import float_limits
from dispatchlens_hal.protocol.arrays import NumpyArray

_TOLERANCE_BY_BYTES = {8: 1e-9, 4: 1e-4, 2: 1e-2, 1: 0.25}
_BFLOAT16_TOLERANCE = 4e-2  # It has three bits fewer than f16.
# The largest elements are a mask if they are all but equal, and this many times the size of any other.
_MASK_SPREAD = 0.9
_MASK_DISTANCE = 16
_MOST_MASKS = 3
_OUTLIER_DISTANCE = 8  # From the median magnitude. Normally distributed values stay within it.


class _Comparison(NamedTuple):
    differs: NumpyArray
    error: NumpyArray
    rule: str
    """What was allowed, in words."""


def difference(
    actual: NumpyArray,
    expected: NumpyArray,
    rtol: float | None = None,
    atol: float | None = None,
    names: tuple[str, str] = ("got", "expected"),
    slack: float = 1,
    least_tolerance: float = 0,
) -> str | None:
    """Returns a sentence on how two arrays differ, or None if they agree. `names` are what it calls them.

    Integers must be equal. For floats, the default absolute tolerance scales with the ordinary expected elements.
    `slack` multiplies the default tolerances, and `least_tolerance` is a floor for them.
    """
    actual_name, expected_name = names
    if actual.shape != expected.shape:
        return f"the shapes differ: {actual_name} {list(actual.shape)}, {expected_name} {list(expected.shape)}"
    if expected.dtype.kind in "iub":
        differs, error, rule = _compare_integers(actual, expected)
    else:
        tolerance = max(_usual_tolerance(expected) * slack, least_tolerance)
        differs, error, rule = _compare_floats(actual, expected, rtol, atol, tolerance)
    if not differs.any():
        return None
    worst = np.unravel_index(int(np.argmax(np.where(differs, error, -1))), actual.shape)
    return (
        f"{int(differs.sum())} of {actual.size} elements differ ({rule}); the worst is {list(map(int, worst))}: "
        f"{actual_name} {actual[worst]}, {expected_name} {expected[worst]}, off by {error[worst]:.3g}"
    )


def _compare_integers(actual: NumpyArray, expected: NumpyArray) -> _Comparison:
    error = np.abs(actual.astype(np.float64) - expected.astype(np.float64))
    return _Comparison(actual != expected, error, "integers must be equal")


def _compare_floats(
    actual: NumpyArray, expected: NumpyArray, rtol: float | None, atol: float | None, tolerance: float
) -> _Comparison:
    least_normal = float(float_limits(expected.dtype).smallest_normal)  # Denormals may be flushed to zero.
    wide_type = np.complex128 if expected.dtype.kind == "c" else np.float64
    actual = actual.astype(wide_type)
    expected = expected.astype(wide_type)
    if rtol is None:
        rtol = tolerance
    if atol is None:
        atol = max(tolerance * _ordinary_magnitude(expected), least_normal)
    with np.errstate(all="ignore"):
        differs = ~np.isclose(actual, expected, rtol, atol, equal_nan=True)
        error = np.nan_to_num(np.abs(actual - expected), nan=np.inf)
    return _Comparison(differs, error, f"rtol {rtol:g}, atol {atol:.3g}")


def _ordinary_magnitude(values: NumpyArray) -> float:
    """Returns the size of an array's large elements, leaving out outliers, and masks however many hold them."""
    magnitudes = np.abs(values[np.isfinite(values) & (values != 0)])
    for _ in range(_MOST_MASKS):
        greatest = magnitudes.max(initial=0)
        others = magnitudes[magnitudes < greatest * _MASK_SPREAD]
        if not others.size or others.max() * _MASK_DISTANCE > greatest:
            break
        magnitudes = others
    if not magnitudes.size:
        return 0
    median = np.quantile(magnitudes, 0.5, method="lower")
    return float(min(magnitudes.max(), median * _OUTLIER_DISTANCE))


def why_telling_little(values: NumpyArray) -> str | None:
    """Returns why agreeing on an array shows little, as almost any wrong computation could give it too."""
    if not values.size:
        return "has no elements"
    if not values.any():
        return "is all zeros"
    if values.dtype.kind not in "iub" and np.isnan(values).all():
        return "is all NaN"
    return None


def _usual_tolerance(array: NumpyArray) -> float:
    """Returns the relative tolerance that suits an array's floating-point type."""
    if array.dtype.name == "bfloat16":
        return _BFLOAT16_TOLERANCE
    floats_per_element = 2 if array.dtype.kind == "c" else 1
    return _TOLERANCE_BY_BYTES[array.dtype.itemsize // floats_per_element]
