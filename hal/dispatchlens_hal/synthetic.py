"""Seeded stand-ins for inputs and weights. They are tame: no denormals, and integers that are valid indices."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from dispatchlens_grammar.values.scalars import float_limits, numpy_type, pack_bits
from dispatchlens_grammar.values.types import is_float, storage_bits

_PATTERN_ELEMENTS = 65_536 + 72  # These are drawn, and then repeated. No common row length divides the number.
_GREATEST_FAN_IN = 4096
_SCALE_TYPE = "f8E8M0FNU"  # It holds powers of two, and neither zero nor a sign.
_SCALES = (0.25, 0.5, 1.0, 2.0)
_LEAST_NORMALS = 4


def fill_synthetic(target: NDArray[np.uint8], element: str, shape: Sequence[int], seed: int, is_weight: bool) -> None:
    """Fills memory with random values of an element type."""
    element = element.removeprefix("complex<").removesuffix(">")
    bits = storage_bits(element)
    count = min(_PATTERN_ELEMENTS, target.size * 8 // bits + 1)
    generator = np.random.default_rng(seed)
    if element == _SCALE_TYPE:
        pattern = generator.choice(_SCALES, count).astype(numpy_type(element)).tobytes()
    elif is_float(element):
        low, high = _weight_interval(shape) if is_weight else (-1.0, 1.0)
        if bits <= 8:
            # A narrow float would round small values to zero.
            high = max(high, _LEAST_NORMALS * float(float_limits(numpy_type(element)).smallest_normal))
            low = -high if low < 0 else low
        pattern = generator.uniform(low, high, count).astype(numpy_type(element)).tobytes()
    else:
        pattern = generator.integers(0, 2, count).astype(f"i{max(bits // 8, 1)}").tobytes()
    if bits < 8:
        pattern = pack_bits(pattern, bits)
    _repeat_into(target, np.frombuffer(pattern, np.uint8))


def _weight_interval(shape: Sequence[int]) -> tuple[float, float]:
    """Returns the least and greatest value of a weight. A matrix keeps the scale of what it multiplies."""
    sizes = [size for size in shape if size > 1]
    if len(sizes) < 2:
        return 0.5, 1.0  # A vector may be a variance, which must be positive.
    fan_in = min(math.prod(sizes[1:]), _GREATEST_FAN_IN)
    limit = math.sqrt(3 / fan_in)
    return -limit, limit


def _repeat_into(target: NDArray[np.uint8], pattern: NDArray[np.uint8]) -> None:
    whole_patterns_end = target.size // pattern.size * pattern.size
    target[:whole_patterns_end].reshape(-1, pattern.size)[:] = pattern
    target[whole_patterns_end:] = pattern[: target.size - whole_patterns_end]
