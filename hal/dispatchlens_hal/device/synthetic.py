"""Seeded stand-ins for inputs and weights. They are tame: no denormals, and integers that are valid indices."""

import math
from collections.abc import Sequence

import numpy as np

from dispatchlens_grammar.values.constants import numpy_type, pack_bits
from dispatchlens_grammar.values.types import is_float, storage_bits
from dispatchlens_hal.device.storage import Bytes

_BLOCK = 65_536 + 72  # Elements that are drawn, and then repeated. No common row length divides it.


def fill_synthetic(target: Bytes, element: str, shape: Sequence[int], seed: int, is_weight: bool) -> None:
    """Weights keep the scale of what they multiply, and vectors of them are positive, as variances must be."""
    element = element.removeprefix("complex<").removesuffix(">")
    generator, bits = np.random.default_rng(seed), storage_bits(element)
    count = min(_BLOCK, target.size * 8 // bits + 1)
    if is_float(element):
        sizes = [size for size in shape if size > 1]
        reach = math.sqrt(3 / min(math.prod(sizes[1:]), 4096)) if is_weight and len(sizes) > 1 else 1
        low, high = (0.5, 1.0) if is_weight and len(sizes) < 2 else (-reach, reach)
        block = generator.uniform(low, high, count).astype(numpy_type(element)).tobytes()
    else:
        block = generator.integers(0, 2, count).astype(f"i{max(bits // 8, 1)}").tobytes()
    pattern = np.frombuffer(pack_bits(block, bits) if bits < 8 else block, np.uint8)
    whole = target.size // pattern.size * pattern.size
    target[:whole].reshape(-1, pattern.size)[:] = pattern
    target[whole:] = pattern[: target.size - whole]
