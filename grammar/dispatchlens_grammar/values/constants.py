"""Constants: their size without decoding them, and their bytes once something runs."""

from __future__ import annotations

import binascii
import math
import re
import struct
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from dispatchlens_grammar.values.attributes import as_int, as_list, body_of
from dispatchlens_grammar.values.patterns import STRING, MalformedError, split_list, string_bytes, symbol_path, unquote
from dispatchlens_grammar.values.types import Shaped, bit_width, is_float, shaped_type, storage_bits

if TYPE_CHECKING:
    from dispatchlens_grammar.tree import Op

_BLOB_MARK = re.compile(r'"\x02([^:"]*):(\d+):(\d+)"')
_TYPED = re.compile(r"(.*[>\]\"])\s*:\s*((?:tensor|vector|memref)<.*)", re.DOTALL)
_LITERAL = re.compile(r"[-+]?[\w.]+(?:(?<=[\d.][eE])[-+]\d+)?")
_PARAMETER = re.compile(rf"#(?:stream|flow)\.parameter\.named<\s*(?:({STRING})\s*::\s*)?({STRING})")
_FLOAT_FORMATS = {"f64": "d", "f32": "f", "f16": "e"}
_ML_DTYPES = {"bf16": "bfloat16", "f4E2M1FN": "float4_e2m1fn", "f6E2M3FN": "float6_e2m3fn", "f6E3M2FN": "float6_e3m2fn"}

Number = int | float


class Part(NamedTuple):
    """A run of a constant's bytes. `decode` is None where the text does not hold them."""

    offset: int
    length: int
    decode: Callable[[], bytes] | None
    parameter: tuple[str, str] | None = None  # Scope and key.


def blob_mark(alias: str, start: int, end: int) -> str:
    """Stands for a long string in an op's text, or in the text of the alias that is named."""
    return f'"\x02{alias}:{start}:{end}"'


def numpy_type(element: str) -> Any:
    """The numpy type of an element that takes whole bytes."""
    import numpy as np

    if element.startswith("complex<"):
        return np.dtype(f"c{bit_width(element) // 8}")
    if element in _FLOAT_FORMATS:
        return np.dtype(_FLOAT_FORMATS[element])
    if is_float(element):
        import ml_dtypes

        kind = getattr(ml_dtypes, _ML_DTYPES.get(element, f"float8_{element[2:].lower()}"), None)
        if kind is None:
            raise MalformedError(f"{element} is not a supported type")
        return np.dtype(kind)
    if element == "i1":
        return np.dtype(np.bool_)
    if storage_bits(element) > 64:
        raise MalformedError(f"{element} is not a supported type")
    return np.dtype(f"{'u' if element[0] in 'up' else 'i'}{max(storage_bits(element) // 8, 1)}")


def scalar_bytes(value: Number, element: str) -> bytes:
    if not is_float(element):
        return (int(value) % (1 << bit_width(element))).to_bytes(max(storage_bits(element) // 8, 1), "little")
    if element in _FLOAT_FORMATS:
        try:
            return struct.pack("<" + _FLOAT_FORMATS[element], value)
        except OverflowError:
            return scalar_bytes(math.copysign(math.inf, value), element)
    return bytes(numpy_type(element).type(value).tobytes())


def scalar_from_bytes(data: bytes, element: str) -> Number:
    if element in _FLOAT_FORMATS:
        return float(struct.unpack("<" + _FLOAT_FORMATS[element], data)[0])
    if is_float(element):
        import numpy as np

        return float(np.frombuffer(data, numpy_type(element))[0])
    return wrap(int.from_bytes(data, "little"), bit_width(element))


def wrap(value: int, bits: int) -> int:
    """The signed value of the low bits. One bit is 0 or 1."""
    return value & 1 if bits == 1 else (value + (1 << (bits - 1))) % (1 << bits) - (1 << (bits - 1))


def scalar_value(text: str, element: str) -> Number:
    literal = text.partition(":")[0].strip()
    if not is_float(element):
        return wrap(as_int(literal), bit_width(element))
    try:
        if literal.startswith("0x"):
            return scalar_from_bytes(int(literal, 16).to_bytes(max(storage_bits(element) // 8, 1), "little"), element)
        return scalar_from_bytes(scalar_bytes(float(literal), element), element)
    except (ValueError, OverflowError):
        raise MalformedError(f"expected a number of type {element}, not {literal[:40]}") from None


def split_constant(text: str) -> tuple[str, Shaped | None]:
    found = _TYPED.fullmatch(text)
    return (found[1], shaped_type(found[2])) if found and not text.endswith("]>") else (text, None)


def splat_value(text: str) -> Number | None:
    """The one value of a constant such as `dense<1.0> : tensor<4xf32>`."""
    literal, shaped = split_constant(text)
    inner = body_of(literal).strip()
    if shaped is None or not literal.startswith("dense<") or not _LITERAL.fullmatch(inner):
        return None
    return scalar_value(inner, shaped.element)


def storage_size(text: str) -> int:
    if text.startswith('"'):
        blob = _BLOB_MARK.fullmatch(text)
        return int(blob[3]) - int(blob[2]) - 2 if blob else len(string_bytes(text[: text.rindex('"') + 1]))
    if text.startswith("#util.composite"):
        return as_int(body_of(text).partition("x")[0])
    shaped = split_constant(text)[1]
    if shaped is None or None in shaped.shape:
        raise MalformedError(f"the size of the constant {text[:40]} is not known")
    return (math.prod(size or 0 for size in shaped.shape) * storage_bits(shaped.element) + 7) // 8


def constant_parts(text: str, op: Op, offset: int = 0) -> list[Part]:
    """The bytes of an attribute of `op`, as they lie in memory."""
    if text.startswith("#util.composite"):
        parts = []
        for entry in as_list(split_list(body_of(text))[-1]):
            parts += constant_parts(entry, op, offset)
            offset += storage_size(entry)
        return parts
    size = storage_size(text)
    literal, shaped = split_constant(text)
    if shaped is None:
        return [Part(offset, size, lambda: string_bytes(text[: text.rindex('"') + 1]))]
    if named := _PARAMETER.match(literal):
        return [Part(offset, size, None, (unquote(named[1] or ""), unquote(named[2])))]
    inner = body_of(literal).strip()
    if literal.startswith("dense_resource<"):
        found = op.anchor.chunk.resources.get(symbol_path("@" + inner)[0])
        # A resource starts with four bytes that state its alignment.
        return [Part(offset, size, found and (lambda: _fitted(_unhex(*found)[4:], shaped, size)))]
    if literal.startswith("#util.byte_pattern"):
        return [Part(offset, size, lambda: bytes([as_int(inner) % 256]) * size)]
    if literal.startswith("#util.uninitialized"):
        return [Part(offset, size, lambda: bytes(size))]
    if not literal.startswith("dense<"):
        return [Part(offset, size, None)]
    return [Part(offset, size, lambda: _fitted(_dense_bytes(inner, shaped, op), shaped, size))]


def _unhex(string: str, op: Op) -> bytes:
    digits: bytes = string[3:-1].encode("latin-1")
    if blob := _BLOB_MARK.fullmatch(string):
        holder = op.anchor.chunk.aliases[blob[1]] if blob[1] else op
        digits = holder.scan.text[int(blob[2]) + 3 : int(blob[3]) - 1]
    try:
        return binascii.unhexlify(digits)
    except binascii.Error as error:
        raise MalformedError(f"a constant is not hexadecimal: {error}") from None


def _dense_bytes(inner: str, shaped: Shaped, op: Op) -> bytes:
    if inner.startswith('"'):
        return _unhex(inner, op)
    element = shaped.element.removeprefix("complex<").removesuffix(">")
    return b"".join(scalar_bytes(scalar_value(literal, element), element) for literal in _LITERAL.findall(inner))


def _fitted(data: bytes, shaped: Shaped, size: int) -> bytes:
    """Repeats a splat, packs elements narrower than a byte, and unpacks bits."""
    bits, count = storage_bits(shaped.element), math.prod(extent or 0 for extent in shaped.shape)
    if len(data) == max(bits // 8, 1):
        data = (bytes([data[0] != 0]) if shaped.element == "i1" else data) * count
    if bits < 8 and len(data) == count:
        return pack_bits(data, bits)
    if shaped.element == "i1" and len(data) == (count + 7) // 8 != count:
        return bytes(data[index // 8] >> index % 8 & 1 for index in range(count))
    if len(data) != size:
        raise MalformedError(f"a constant of type {shaped} needs {size} bytes, but holds {len(data)}")
    return data


def pack_bits(data: bytes, bits: int) -> bytes:
    """From a byte for each element to several elements in a byte, the first one lowest."""
    import numpy as np

    share = 8 // bits
    values = np.frombuffer(data + bytes(-len(data) % share), np.uint8).reshape(-1, share) & ((1 << bits) - 1)
    return bytes(np.bitwise_or.reduce(values << np.arange(0, 8, bits, dtype=np.uint8), axis=1).tobytes())
