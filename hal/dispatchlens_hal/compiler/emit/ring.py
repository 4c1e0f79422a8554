"""Writes records to a ring buffer, in the format of IREE's dispatch instrumentation."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from llvmlite import ir

from dispatchlens_analyses import captures
from dispatchlens_analyses.symbolic.nodes import Node
from dispatchlens_grammar.values.types import is_float
from dispatchlens_hal.compiler.emit.instructions import F64, I8, I32, I64, POINTER, Value
from dispatchlens_hal.compiler.emit.values import Values

_WORKGROUP_RECORD_BYTES = 32
_RECORD_BYTES = 16  # A header and one word. Every record is a multiple of this.
_HEADER_BYTES = 8
_FIELDS_SHIFT = 8  # A header holds a tag of 8 bits, fields of 16, and then the offset of its workgroup's record.
_WORKGROUP_SHIFT = 24
_HEAD_OFFSET = captures.RING_PADDING - 8  # The write position is the last word of the padding after the ring.

_TEXT_LIMIT = 248
_CONVERSION = re.compile(r"%%|%(?P<flags>[-+ 0]?\d{0,2}(?:\.\d{1,2})?)(?:[lhz]*(?P<letter>[a-zA-Z]))?")
# The conversions that are allowed for each kind of value. The first stands in for any other.
_FLOAT_LETTERS = "geEfG"
_INTEGER_LETTERS = "diuxXo"
_SNPRINTF_TYPE = ir.FunctionType(I32, [POINTER, I64, POINTER], var_arg=True)


class _Reserved(NamedTuple):
    offset: Value
    address: Value


class RingWriter:
    """Writes the records of one workgroup. `write_workgroup` comes first, since every other record refers to it."""

    def __init__(self, values: Values, ring: Value, size: Value) -> None:
        self._values = values
        self._code = values.code
        self._ring = ring
        self._size = size
        self._workgroup_offset: Value = None

    def write_workgroup(self, site: Value, fields: Sequence[Value]) -> None:
        """Writes the record that opens a workgroup. The fields are its ID, the workgroup count, and the thread."""
        code = self._code
        record = self._reserve(code.index(_WORKGROUP_RECORD_BYTES))
        self._workgroup_offset = record.offset
        header = code.shl(site, code.index(_FIELDS_SHIFT))
        for position, field in enumerate([header, *fields]):
            code.store(code.trunc(field, I32), code.element(record.address, code.index(position), I32))

    def write(self, tag: int, fields: Value, payload: Value) -> None:
        """Writes a record that holds one word."""
        code = self._code
        address = self._reserve(code.index(_RECORD_BYTES)).address
        code.store(self._header(tag, fields), address)
        code.store(payload, code.word(address, 1))

    def write_text(self, template: str, operands: Sequence[Node]) -> None:
        """Writes a record of text, which the C library makes from a `printf` template."""
        code = self._code
        safe_template, arguments = self._printf_arguments(template, operands)
        text = bytearray(safe_template.encode() + b"\0")
        text_type = ir.ArrayType(I8, len(text))
        template_slot = code.slot(text_type)
        line = code.slot(I8, _TEXT_LIMIT + 1)
        code.store(ir.Constant(text_type, text), template_slot)

        snprintf = code.declared("snprintf", _SNPRINTF_TYPE)
        full_length = code.call(snprintf, [line, code.index(_TEXT_LIMIT + 1), template_slot, *arguments])
        length = code.intrinsic("umin", code.zext(full_length, I64), code.index(_TEXT_LIMIT))
        rounded_up = code.add(length, code.index(_HEADER_BYTES + _RECORD_BYTES - 1))
        address = self._reserve(code.and_(rounded_up, code.index(-_RECORD_BYTES))).address
        code.store(self._header(captures.PRINT_TAG, length), address)
        code.external("memcpy", POINTER, code.element(address, code.index(_HEADER_BYTES), I8), line, length)

    def _printf_arguments(self, template: str, operands: Sequence[Node]) -> tuple[str, list[Value]]:
        """Returns a template that holds only conversions written by us, and exactly one value for each."""
        code = self._code
        arguments: list[Value] = []

        def safe_conversion(conversion: re.Match[str]) -> str:
            letter = conversion["letter"]
            if not letter or len(arguments) == len(operands):
                return "%%" + conversion[0].strip("%")
            operand = operands[len(arguments)]
            value = self._values.value(operand)
            if is_float(operand.type):
                arguments.append(code.convert("fpext", value, F64))
                return f"%{conversion['flags']}{_one_of(_FLOAT_LETTERS, letter)}"
            arguments.append(code.resize(value, I64, is_signed=operand.type != "i1"))
            return f"%{conversion['flags']}ll{_one_of(_INTEGER_LETTERS, letter)}"

        return _CONVERSION.sub(safe_conversion, template), arguments

    def _reserve(self, size: Value) -> _Reserved:
        code = self._code
        head = code.element(self._ring, code.add(self._size, code.index(_HEAD_OFFSET)), I8)
        bytes_before = code.atomic_rmw("add", head, size, "monotonic")
        offset = code.and_(bytes_before, code.sub(self._size, code.index(1)))
        return _Reserved(offset, code.element(self._ring, offset, I8))

    def _header(self, tag: int, fields: Value) -> Value:
        code = self._code
        tag_and_fields = code.or_(code.index(tag), code.shl(fields, code.index(_FIELDS_SHIFT)))
        return code.or_(tag_and_fields, code.shl(self._workgroup_offset, code.index(_WORKGROUP_SHIFT)))


def _one_of(letters: str, wanted: str) -> str:
    return wanted if wanted in letters else letters[0]
