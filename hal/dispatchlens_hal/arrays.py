"""Converts between arrays and the bytes in which a device holds them."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from dispatchlens_grammar.values.scalars import numpy_type, pack_bits
from dispatchlens_grammar.values.types import storage_bits
from dispatchlens_hal.protocol.arrays import NumpyArray

Bytes = NDArray[np.uint8]


def array_from(data: Bytes, element: str, shape: Sequence[int]) -> NumpyArray:
    """Returns bytes as an array: a view where elements take whole bytes, and otherwise a copy with a byte for each."""
    bits = storage_bits(element)
    if bits < 8:
        # Each element moves to the top of a byte of its own, so that shifting it back extends its sign.
        shifts = np.arange(8 - bits, -1, -bits, dtype=np.uint8)
        lifted = (data[:, None] << shifts).view(numpy_type(element))
        elements: NumpyArray = (lifted >> (8 - bits)).reshape(-1)[: math.prod(shape)]
    elif element == "i1":
        elements = data != 0
    else:
        elements = data.view(numpy_type(element))
    return elements.reshape(shape)


def copy_into(data: Bytes, values: NumpyArray, element: str, shape: Sequence[int]) -> None:
    """Writes all elements of a tensor, or one element repeated, as the device stores them."""
    bits = storage_bits(element)
    if bits < 8:
        elements = np.broadcast_to(values.reshape(-1), math.prod(shape)).astype(np.uint8)
        data[:] = np.frombuffer(pack_bits(elements.tobytes(), bits), np.uint8)
    else:
        data.view(numpy_type(element))[:] = values.reshape(-1)
