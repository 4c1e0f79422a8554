"""Converts scalars between their text, Python's numbers and their bytes in memory, which are little-endian."""

from __future__ import annotations

import math
import struct
from typing import TYPE_CHECKING, Any

from dispatchlens_grammar.errors import MalformedError
from dispatchlens_grammar.values.attributes import as_int, without_type
from dispatchlens_grammar.values.types import bit_width, is_float, storage_bits

if TYPE_CHECKING:
    import numpy  # Only the functions that need it import it, since that takes longer than reading a usual model.

Number = int | float

# The floats that Python knows, with their format for `struct`, which numpy takes as well.
_FLOAT_FORMATS = {"f64": "<d", "f32": "<f", "f16": "<e"}
# The names in ml_dtypes of the floats that do not have eight bits.
_ML_DTYPES = {"bf16": "bfloat16", "f4E2M1FN": "float4_e2m1fn", "f6E2M3FN": "float6_e2m3fn", "f6E3M2FN": "float6_e3m2fn"}
_COMPLEX_WIDTHS = (64, 128)
_WIDEST_INTEGER = 64


def scalar_size(element: str) -> int:
    """Returns how many bytes one element takes when it is not packed with others."""
    return max(storage_bits(element) // 8, 1)


def numpy_type(element: str) -> numpy.dtype[Any]:
    """Returns the numpy type that holds one element in whole bytes. Raises `MalformedError` if there is none."""
    import numpy as np

    if element in _FLOAT_FORMATS:
        return np.dtype(_FLOAT_FORMATS[element])
    if element == "i1":
        return np.dtype(np.bool_)
    if is_float(element):
        import ml_dtypes

        name = _ML_DTYPES.get(element, "float8_" + element.removeprefix("f8").lower())
        if hasattr(ml_dtypes, name):
            float_type: type[np.generic] = getattr(ml_dtypes, name)
            return np.dtype(float_type)
    elif element.startswith("complex<"):
        if bit_width(element) in _COMPLEX_WIDTHS:
            return np.dtype(f"complex{bit_width(element)}")
    elif storage_bits(element) <= _WIDEST_INTEGER:
        signedness = "u" if element.startswith(("ui", "pi")) else "i"
        return np.dtype(f"{signedness}{scalar_size(element)}")
    raise MalformedError(f"{element} is not a supported type")


def float_limits(dtype: numpy.dtype[Any]) -> numpy.finfo[Any]:
    """Returns `finfo` for any float type. ml_dtypes can take a second to import, so only its own types wait for it."""
    import numpy as np

    if np.issubdtype(dtype, np.inexact):
        return np.finfo(dtype)
    import ml_dtypes

    limits: numpy.finfo[Any] = ml_dtypes.finfo(dtype)
    return limits


def scalar_bytes(value: Number, element: str) -> bytes:
    """Returns the bytes of a number as an element. An integer wraps, and a float is rounded."""
    if is_float(element):
        return _float_bytes(value, element)
    if isinstance(value, float) and not math.isfinite(value):
        raise MalformedError(f"expected a number of type {element}, not {value}")
    low_bits = int(value) % (1 << bit_width(element))
    return low_bits.to_bytes(scalar_size(element), "little")


def _float_bytes(value: Number, element: str) -> bytes:
    try:
        if element in _FLOAT_FORMATS:
            return struct.pack(_FLOAT_FORMATS[element], float(value))
        if element == "bf16" and not math.isnan(value):
            return _bfloat_bytes(float(value))
        return bytes(numpy_type(element).type(float(value)).tobytes())
    except OverflowError:
        return _float_bytes(math.inf if value > 0 else -math.inf, element)


def _bfloat_bytes(value: float) -> bytes:
    """Returns the upper half of an f32, rounded to even. Language models are in bf16, and need no numpy for this."""
    bits = int.from_bytes(struct.pack("<f", value), "little")
    return (bits + 0x7FFF + (bits >> 16 & 1) >> 16).to_bytes(2, "little")


def scalar_from_bytes(data: bytes, element: str) -> Number:
    """Returns the number that the bytes of an element hold. An integer is read as signed."""
    if not is_float(element):
        return wrap(int.from_bytes(data, "little"), bit_width(element))
    if len(data) != scalar_size(element):
        raise MalformedError(f"a value of type {element} needs {scalar_size(element)} bytes, but has {len(data)}")
    if element in _FLOAT_FORMATS:
        return float(struct.unpack(_FLOAT_FORMATS[element], data)[0])
    if element == "bf16":
        return scalar_from_bytes(bytes(2) + data, "f32")
    import numpy as np

    return float(np.frombuffer(data, numpy_type(element))[0])


def wrap(value: int, bits: int) -> int:
    """Returns the signed value of the low bits of an integer. A single bit is 0 or 1."""
    if bits == 1:
        return value & 1
    half_range = 1 << (bits - 1)
    return (value + half_range) % (2 * half_range) - half_range


def scalar_value(text: str, element: str) -> Number:
    """Returns the value of a literal as an element. Raises `MalformedError` if it is not a number of that type."""
    literal = without_type(text)
    if not is_float(element):
        return wrap(as_int(literal), bit_width(element))
    try:
        if literal.startswith("0x"):  # The bits of the float, which is how MLIR writes infinities and NaNs.
            data = int(literal, 16).to_bytes(scalar_size(element), "little")
        else:
            data = scalar_bytes(float(literal), element)
    except (ValueError, OverflowError):
        raise MalformedError(f"expected a number of type {element}, not {literal[:40]}") from None
    return scalar_from_bytes(data, element)


def pack_bits(data: bytes, bits: int) -> bytes:
    """Packs elements of `bits` bits, given as a byte each, several to a byte. The first one takes the lowest bits."""
    import numpy as np

    elements_per_byte = 8 // bits
    padded = data + bytes(-len(data) % elements_per_byte)
    elements = np.frombuffer(padded, np.uint8).reshape(-1, elements_per_byte) & ((1 << bits) - 1)
    shifts = np.arange(0, 8, bits, dtype=np.uint8)
    return bytes(np.bitwise_or.reduce(elements << shifts, axis=1).tobytes())
