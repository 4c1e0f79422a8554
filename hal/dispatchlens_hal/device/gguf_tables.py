"""The table of tensors in a .gguf file.

We read it ourselves, because the gguf package makes arrays of every string of the metadata before it, which takes
seconds for a tokenizer's vocabulary.
"""

import math
import struct
from typing import NamedTuple

from gguf import GGML_QUANT_SIZES, GGUF_DEFAULT_ALIGNMENT, GGMLQuantizationType, GGUFValueType

from dispatchlens_hal.arrays import Bytes

_VERSIONS = (2, 3)
_COUNT = struct.Struct("<Q")
_NUMBER = struct.Struct("<I")
_VALUE_BYTES = {
    **dict.fromkeys((GGUFValueType.UINT8, GGUFValueType.INT8, GGUFValueType.BOOL), 1),
    **dict.fromkeys((GGUFValueType.UINT16, GGUFValueType.INT16), 2),
    **dict.fromkeys((GGUFValueType.UINT32, GGUFValueType.INT32, GGUFValueType.FLOAT32), 4),
    **dict.fromkeys((GGUFValueType.UINT64, GGUFValueType.INT64, GGUFValueType.FLOAT64), 8),
}


class GgufTensor(NamedTuple):
    name: str
    type_name: str
    start: int
    """Where its bytes are in the file."""
    length: int


def read_table(data: Bytes) -> list[GgufTensor]:
    """Returns the tensors in the bytes of a file. Raises `ValueError` if the table is damaged."""
    try:
        return _Cursor(data).table()
    except (struct.error, OverflowError, RecursionError):
        raise ValueError("its table of tensors is cut short or malformed") from None


class _Cursor:
    def __init__(self, data: Bytes) -> None:
        self._data = data.data
        self._offset = len(b"GGUF")

    def table(self) -> list[GgufTensor]:
        if (version := self._next(_NUMBER)) not in _VERSIONS:
            raise ValueError(f"it is of version {version}, or big-endian")
        tensor_count, entry_count = self._next(_COUNT), self._next(_COUNT)
        alignment = GGUF_DEFAULT_ALIGNMENT
        for _ in range(entry_count):
            key, value_type = self._string(), GGUFValueType(self._next(_NUMBER))
            if key == "general.alignment" and value_type == GGUFValueType.UINT32:
                alignment = self._next(_NUMBER)
            else:
                self._skip(value_type, 1)
        if alignment.bit_count() != 1:
            raise ValueError(f"its alignment of {alignment} is no power of two")
        tensors = [self._tensor() for _ in range(tensor_count)]
        first_byte = self._offset + -self._offset % alignment
        return [tensor._replace(start=first_byte + tensor.start) for tensor in tensors]

    def _tensor(self) -> GgufTensor:
        name = self._string()
        size = math.prod(self._next(_COUNT) for _ in range(self._next(_NUMBER)))
        tensor_type = GGMLQuantizationType(self._next(_NUMBER))
        block_size, block_bytes = GGML_QUANT_SIZES[tensor_type]
        return GgufTensor(name, tensor_type.name, self._next(_COUNT), size * block_bytes // block_size)

    def _skip(self, value_type: GGUFValueType, count: int) -> None:
        if value_type == GGUFValueType.STRING:
            for _ in range(count):
                length = self._next(_COUNT)
                self._offset += length
        elif value_type == GGUFValueType.ARRAY:
            for _ in range(count):
                self._skip(GGUFValueType(self._next(_NUMBER)), self._next(_COUNT))
        else:
            self._offset += count * _VALUE_BYTES[value_type]

    def _string(self) -> str:
        length = self._next(_COUNT)
        self._offset += length
        return bytes(self._data[self._offset - length : self._offset]).decode("utf-8", "replace")

    def _next(self, layout: struct.Struct) -> int:
        number: int = layout.unpack_from(self._data, self._offset)[0]
        self._offset += layout.size
        return number
