"""Reads constants: their size without decoding them, and their bytes once something runs."""

from __future__ import annotations

import binascii
import math
import re
import sys
from collections.abc import Callable
from typing import NamedTuple, Protocol

from dispatchlens_grammar.errors import MalformedError
from dispatchlens_grammar.values.attributes import as_int, as_list, body_of
from dispatchlens_grammar.values.marks import read_blob_mark
from dispatchlens_grammar.values.patterns import STRING, split_list, string_bytes, unquote
from dispatchlens_grammar.values.scalars import Number, pack_bits, scalar_bytes, scalar_size, scalar_value
from dispatchlens_grammar.values.types import Shaped, part_type, shaped_type, storage_bits

_SHAPED_CONSTANT = re.compile(r"(?P<literal>.*[>\]\"])\s*:\s*(?P<type>(?:tensor|vector|memref)<.*)", re.DOTALL)
_ELEMENT_LITERAL = re.compile(r"[-+]?[\w.]+(?:(?<=[\d.][eE])[-+]\d+)?")
_PARAMETER = re.compile(rf"#(?:stream|flow)\.parameter\.named<\s*(?:(?P<scope>{STRING})\s*::\s*)?(?P<key>{STRING})")
_COMPOSITE = "#util.composite"
_RESOURCE_HEADER_BYTES = 4  # A resource starts with its alignment.

Decoder = Callable[[], bytes]


class ConstantOwner(Protocol):
    """The op that has a constant as an attribute. It finds the data that the attribute's text only refers to."""

    def string_content(self, string: str) -> bytes:
        """Returns what stands between the quotes of a string, or of the blob that it is the mark for."""

    def resource_reader(self, key: str) -> Decoder | None:
        """Returns a function that gives the string content of a resource, or None if the text does not hold it."""


class ParameterName(NamedTuple):
    """Names an entry of a parameter file. The scope may be empty."""

    scope: str
    key: str


class Part(NamedTuple):
    """A run of a constant's bytes."""

    offset: int
    length: int
    decode: Decoder | None
    """Gives the bytes. It is None where the text does not hold them."""
    parameter: ParameterName | None = None
    """The parameter that supplies the bytes, if one does."""


class TypedLiteral(NamedTuple):
    """A constant, split at the colon before its type."""

    literal: str
    type: Shaped | None


def split_constant(text: str) -> TypedLiteral:
    """Splits a constant of a shaped type. Any other is all literal."""
    match = _SHAPED_CONSTANT.fullmatch(text)
    # What ends like this is a composite, and the type that matched is that of its last entry.
    if match is None or text.endswith("]>"):
        return TypedLiteral(text, None)
    return TypedLiteral(match["literal"], shaped_type(match["type"]))


def splat_value(text: str) -> Number | None:
    """Returns the one value of a constant such as `dense<1.0> : tensor<4xf32>`, or None if it is not a splat."""
    literal, shaped = split_constant(text)
    elements = body_of(literal).strip()
    if shaped is None or not literal.startswith("dense<") or not _ELEMENT_LITERAL.fullmatch(elements):
        return None
    return scalar_value(elements, shaped.element)


def storage_size(text: str) -> int:
    """Returns how many bytes a constant takes in memory. Raises `MalformedError` if its text does not say."""
    size = _stated_size(text)
    if size is None or not 0 <= size <= sys.maxsize:
        raise MalformedError(f"the size of the constant {text[:40]} is not known")
    return size


def _stated_size(text: str) -> int | None:
    if text.startswith('"'):
        if blob := read_blob_mark(text):
            return blob.end - blob.start - len('""')
        return len(string_bytes(_leading_string(text)))
    if text.startswith(_COMPOSITE):  # `#util.composite<128xi8, [entries]>`
        return as_int(body_of(text).partition("x")[0])
    shaped = split_constant(text).type
    if shaped is None or shaped.dynamic_count:
        return None
    return (_element_count(shaped) * storage_bits(shaped.element) + 7) // 8


def constant_parts(text: str, op: ConstantOwner, offset: int = 0) -> list[Part]:
    """Returns the bytes of an attribute of `op` as they lie in memory, starting at `offset`. Nothing is decoded yet."""
    if text.startswith(_COMPOSITE):
        return _composite_parts(text, op, offset)
    size = storage_size(text)
    literal, shaped = split_constant(text)
    if shaped is None:
        return [Part(offset, size, lambda: _string_constant_bytes(text, op))]
    if parameter := _PARAMETER.match(literal):
        name = ParameterName(unquote(parameter["scope"] or ""), unquote(parameter["key"]))
        return [Part(offset, size, None, name)]
    return [Part(offset, size, _elements_decoder(literal, shaped, size, op))]


def _composite_parts(text: str, op: ConstantOwner, offset: int) -> list[Part]:
    parameters = split_list(body_of(text))
    if not parameters:
        raise MalformedError(f"expected a size and a list of constants in {text[:40]}")
    parts = []
    for entry in as_list(parameters[-1]):
        parts += constant_parts(entry, op, offset)
        offset += storage_size(entry)
    return parts


def _leading_string(text: str) -> str:
    """Returns a string attribute without the type that may follow it."""
    return text[: text.rfind('"') + 1]


def _string_constant_bytes(text: str, op: ConstantOwner) -> bytes:
    if read_blob_mark(text):
        return op.string_content(text)
    return string_bytes(_leading_string(text))


def _elements_decoder(literal: str, shaped: Shaped, size: int, op: ConstantOwner) -> Decoder | None:
    """Returns a function that gives the bytes of a shaped constant, or None if the text does not hold them."""
    body = body_of(literal).strip()
    if literal.startswith("dense<"):
        return lambda: _as_stored(_dense_bytes(body, shaped, op), shaped, size)
    if literal.startswith("dense_resource<"):
        read_resource = op.resource_reader(unquote(body))
        if read_resource is None:
            return None
        return lambda: _as_stored(_from_hexadecimal(read_resource())[_RESOURCE_HEADER_BYTES:], shaped, size)
    if literal.startswith("#util.byte_pattern"):
        return lambda: bytes([as_int(body) % 256]) * size
    if literal.startswith("#util.uninitialized"):
        return lambda: bytes(size)
    return None


def _from_hexadecimal(content: bytes) -> bytes:
    digits = memoryview(content)[len("0x") :]
    try:
        return binascii.unhexlify(digits)
    except binascii.Error as error:
        raise MalformedError(f"a constant is not hexadecimal: {error}") from None


def _dense_bytes(body: str, shaped: Shaped, op: ConstantOwner) -> bytes:
    """Returns the bytes that the body of `dense<...>` spells, as a hexadecimal string or as literals."""
    if body.startswith('"'):
        return _from_hexadecimal(op.string_content(body))
    element = part_type(shaped.element)
    values = (scalar_value(literal, element) for literal in _ELEMENT_LITERAL.findall(body))
    return b"".join(scalar_bytes(value, element) for value in values)


def _as_stored(data: bytes, shaped: Shaped, size: int) -> bytes:
    """Turns bytes as the text spells them into the `size` bytes that memory holds."""
    bits = storage_bits(shaped.element)
    count = _element_count(shaped)
    is_boolean = shaped.element == "i1"
    is_splat = len(data) == scalar_size(shaped.element)
    if is_splat:
        element = bytes([data[0] != 0]) if is_boolean else data
        data = element * count
    has_a_byte_for_each_element = len(data) == count
    if bits < 8 and has_a_byte_for_each_element:
        return pack_bits(data, bits)
    has_a_bit_for_each_element = len(data) == (count + 7) // 8
    if is_boolean and has_a_bit_for_each_element and not has_a_byte_for_each_element:
        return _unpack_bits(data, count)
    if len(data) != size:
        raise MalformedError(f"a constant of type {shaped} needs {size} bytes, but holds {len(data)}")
    return data


def _unpack_bits(data: bytes, count: int) -> bytes:
    return bytes((data[index // 8] >> (index % 8)) & 1 for index in range(count))


def _element_count(shaped: Shaped) -> int:
    return math.prod(size or 0 for size in shaped.shape)
