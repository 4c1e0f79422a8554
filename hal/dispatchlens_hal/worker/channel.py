"""Carries typed messages over a pipe.

A message travels as a frame: its msgpack document, and then the bytes of each array that it holds, which have no size
limit. Where both ends share memory, arrays of a middling size go through that instead. A msgpack extension stands in
the document for each array, and for what else msgpack cannot hold.
"""

import io
import math
import struct
import sys
from enum import IntEnum
from typing import IO, Any

import msgspec
from msgspec.msgpack import Ext

from dispatchlens_analyses.records import decode_line, encode_subclass
from dispatchlens_hal.protocol.arrays import NumpyArray
from dispatchlens_hal.worker.shared_memory import SharedMemory

# The msgpack document, and then its attachments.
Frame = list[bytearray]

_LENGTH = struct.Struct("<Q")
_SHARED_BYTES = range(16 << 10, 256 << 20)  # The shared memory never shrinks, so the largest arrays stay out of it.
_MSGPACK_INTEGERS = range(-(1 << 63), 1 << 64)


class ChannelClosedError(Exception):
    """The other end has gone, or this end was closed."""


class _Extension(IntEnum):
    ARRAY = 0
    BYTES = 1
    LARGE_INTEGER = 2
    # A path that is not valid UTF-8 holds lone surrogates, which msgpack's strings refuse.
    TEXT = 3


class _ArrayHeader(msgspec.Struct, array_like=True):
    part: int
    """The position of the array's bytes in the frame, or their offset in the shared memory."""
    dtype: str
    shape: tuple[int, ...]
    is_shared: bool


def send(stream: IO[bytes], message: msgspec.Struct, shared: SharedMemory | None = None) -> None:
    """Writes a message. Nothing is written if it cannot be encoded."""
    parts = _Encoder(shared).encode(message)
    try:
        stream.write(_LENGTH.pack(len(parts)))
        for part in parts:
            stream.write(_LENGTH.pack(len(part)))
            stream.write(part)
        stream.flush()
    except (OSError, ValueError) as error:  # A closed file raises ValueError.
        raise ChannelClosedError from error


def read_frame(stream: IO[bytes]) -> Frame:
    """Waits for the next message and returns it undecoded. This imports nothing, so any thread may call it."""
    return [_read_exactly(stream, _read_length(stream)) for _ in range(_read_length(stream))]


def decode(frame: Frame, kind: Any, shared: SharedMemory | None = None) -> Any:
    """Returns the message in a frame. `kind` is its type, or a union of tagged types."""

    def restore(code: int, payload: memoryview) -> object:
        match _Extension(code):
            case _Extension.ARRAY:
                return _array_in(frame, msgspec.msgpack.decode(payload, type=_ArrayHeader), shared)
            case _Extension.BYTES:
                return bytes(frame[_LENGTH.unpack(payload)[0]])
            case _Extension.LARGE_INTEGER:
                return int(bytes(payload), 16)
            case _Extension.TEXT:
                return bytes(payload).decode("utf-8", "surrogatepass")

    document = msgspec.msgpack.decode(frame[0], ext_hook=restore)
    return msgspec.convert(document, kind, dec_hook=decode_line)


class _Encoder:
    """Turns one message into the parts of a frame."""

    def __init__(self, shared: SharedMemory | None) -> None:
        self._shared = shared
        self._shared_end = 0
        self._attachments: list[memoryview] = []

    def encode(self, message: msgspec.Struct) -> list[memoryview]:
        document = msgspec.to_builtins(message, builtin_types=(bytes, Ext), enc_hook=self._encode_custom)
        packed = msgspec.msgpack.encode(self._escaped(document))
        return [memoryview(packed), *self._attachments]

    def _attach(self, content: memoryview) -> int:
        """Adds an attachment, and returns its position in the frame."""
        self._attachments.append(content)
        return len(self._attachments)

    def _encode_custom(self, value: object) -> Ext | int | str:
        # If numpy has not been imported, the value cannot be an array.
        numpy = sys.modules.get("numpy")
        if numpy and isinstance(value, numpy.ndarray):
            return self._encode_array(value)
        return encode_subclass(value)

    def _encode_array(self, array: NumpyArray) -> Ext:
        if not array.dtype.isnative:
            array = array.astype(array.dtype.newbyteorder("="))
        content = array.ravel().view("uint8").data
        if self._shared and len(content) in _SHARED_BYTES:
            header = _ArrayHeader(self._shared_end, array.dtype.name, array.shape, is_shared=True)
            self._shared.at(self._shared_end, len(content))[:] = content
            self._shared_end += len(content)
        else:
            header = _ArrayHeader(self._attach(content), array.dtype.name, array.shape, is_shared=False)
        return Ext(_Extension.ARRAY.value, msgspec.msgpack.encode(header))

    def _escaped(self, value: object) -> object:
        """Returns a document with an extension in place of each value that msgpack may not be able to hold."""
        match value:
            case int() if value not in _MSGPACK_INTEGERS:
                return Ext(_Extension.LARGE_INTEGER.value, f"{value:x}".encode())
            case str() if not value.isascii():
                return Ext(_Extension.TEXT.value, value.encode("utf-8", "surrogatepass"))
            case bytes():
                return Ext(_Extension.BYTES.value, _LENGTH.pack(self._attach(memoryview(value))))
            case list() | tuple():
                return [self._escaped(item) for item in value]
            case dict():
                return {key: self._escaped(item) for key, item in value.items()}
        return value


def _array_in(frame: Frame, header: _ArrayHeader, shared: SharedMemory | None) -> NumpyArray:
    import numpy as np

    if hasattr(np, header.dtype):
        dtype = np.dtype(header.dtype)
    else:
        import ml_dtypes

        dtype = np.dtype(getattr(ml_dtypes, header.dtype))
    if shared and header.is_shared:
        content = shared.at(header.part, math.prod(header.shape) * dtype.itemsize)
        return np.frombuffer(content, dtype).reshape(header.shape).copy()
    return np.frombuffer(frame[header.part], dtype).reshape(header.shape)


def _read_length(stream: IO[bytes]) -> int:
    length: int = _LENGTH.unpack(_read_exactly(stream, _LENGTH.size))[0]
    return length


def _read_exactly(stream: IO[bytes], length: int) -> bytearray:
    assert isinstance(stream, io.BufferedIOBase)
    content = bytearray(length)
    try:
        # A buffered stream stops short only at its end.
        received = stream.readinto(content)
    except (OSError, ValueError) as error:  # A closed file raises ValueError.
        raise ChannelClosedError from error
    if received < length:
        raise ChannelClosedError
    return content
