"""The constant tensors of a model, however the file stores them."""

from __future__ import annotations

import dataclasses
import math
from pathlib import Path, PurePath
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from dispatchlens.workspace.importers.apart import ModelError

NARROW_BITS: dict[int, int] = {
    TensorProto.UINT4: 4,
    TensorProto.INT4: 4,
    TensorProto.FLOAT4E2M1: 4,
    TensorProto.UINT2: 2,
    TensorProto.INT2: 2,
}
"""The width of each type that has several elements in a byte."""

WIDER_TYPES: dict[int, int] = {
    TensorProto.UINT4: TensorProto.UINT8,
    TensorProto.INT4: TensorProto.INT8,
    TensorProto.FLOAT4E2M1: TensorProto.FLOAT,
    TensorProto.UINT2: TensorProto.UINT8,
    TensorProto.INT2: TensorProto.INT8,
}
"""What stands for each narrow type in a graph, since IREE's ONNX ops take none of them."""


def numpy_type(element: int) -> np.dtype[Any]:
    return helper.tensor_dtype_to_np_dtype(element)


def type_name(element: int) -> str:
    return str(TensorProto.DataType.Name(element)).lower()


@dataclasses.dataclass(frozen=True)
class Tensor:
    """A constant. Its data is laid out as ONNX's `raw_data`, and may be mapped from a file."""

    name: str
    element: int
    shape: tuple[int, ...]
    data: np.ndarray

    @classmethod
    def of(cls, name: str, array: np.ndarray) -> Tensor:
        proto = numpy_helper.from_array(array)
        return cls(name, proto.data_type, array.shape, np.frombuffer(proto.raw_data, np.uint8))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def viewed(self, shape: tuple[int, ...], element: int | None = None) -> Tensor:
        """Returns the same bytes in another shape, or as another type."""
        return dataclasses.replace(self, shape=shape, element=element or self.element)

    def array(self) -> np.ndarray:
        if self.element in NARROW_BITS:
            return numpy_helper.to_array(self.proto(""))
        return self.data.view(numpy_type(self.element)).reshape(self.shape)

    def widened(self) -> Tensor:
        """Returns the same values with at least a byte for each."""
        if self.element not in WIDER_TYPES:
            return self
        return Tensor.of(self.name, self.array().astype(numpy_type(WIDER_TYPES[self.element])))

    def proto(self, name: str) -> TensorProto:
        return TensorProto(name=name, data_type=self.element, dims=self.shape, raw_data=self.data.tobytes())


class TensorReader:
    """Reads the tensors of one model, and maps each of its data files once."""

    def __init__(self, model_path: Path) -> None:
        self._model_path = model_path
        self.files: dict[Path, np.ndarray] = {}

    def read(self, proto: TensorProto, name: str) -> Tensor:
        """Returns a tensor under this name. Raises `ModelError` if its data is missing or does not fit its shape."""
        try:
            return self._read(proto, name)
        except (ValueError, TypeError, KeyError) as error:
            raise ModelError(f"the tensor '{name}' cannot be read: {error}") from None

    def read_sparse(self, proto: onnx.SparseTensorProto, name: str) -> Tensor:
        values, places = (self.read(part, name).array() for part in (proto.values, proto.indices))
        dense = np.zeros(tuple(proto.dims), values.dtype)
        try:
            dense.flat[places if places.ndim == 1 else np.ravel_multi_index(tuple(places.T), dense.shape)] = values
        except (IndexError, ValueError):
            raise ModelError(f"the sparse tensor '{name}' has an index outside its shape") from None
        return Tensor.of(name, dense)

    def _read(self, proto: TensorProto, name: str) -> Tensor:
        if proto.data_type in (TensorProto.STRING, TensorProto.UNDEFINED):
            raise ValueError(f"IREE has no tensors of type {type_name(proto.data_type)}")
        bits = NARROW_BITS.get(proto.data_type) or 8 * numpy_type(proto.data_type).itemsize
        length = -(-math.prod(proto.dims) * bits // 8)
        if proto.data_location == TensorProto.EXTERNAL:
            entries = {entry.key: entry.value for entry in proto.external_data}
            location, start = entries.get("location", ""), int(entries.get("offset", 0))
            file = self._mapped(location)
            if not 0 <= start <= file.size - length:
                raise ValueError(f"it ends at byte {start + length:,} of {location}, which has {file.size:,}")
            data = file[start : start + (int(entries.get("length", 0)) or length)]
        elif proto.HasField("raw_data"):
            data = np.frombuffer(proto.raw_data, np.uint8)
        else:
            return Tensor.of(name, numpy_helper.to_array(proto))
        if data.size != length:
            raise ValueError(f"it has {data.size:,} bytes, and its shape {list(proto.dims)} needs {length:,}")
        return Tensor(name, proto.data_type, tuple(proto.dims), data)

    def _mapped(self, location: str) -> np.ndarray:
        path = self._model_path.parent / location
        if path in self.files:
            return self.files[path]
        # A model must not read any file that it likes. In a Hugging Face cache, it and its data link into one folder.
        folders = (self._model_path.parent.resolve(), self._model_path.resolve().parent)
        if PurePath(location).is_absolute() or not any(map(path.resolve().is_relative_to, folders)):
            raise ValueError(f"its data file {location} lies outside the model's folder")
        if not path.is_file():
            raise ValueError(f"its data file {path} is missing")
        try:
            data = np.asarray(np.memmap(path, np.uint8, "r")) if path.stat().st_size else np.zeros(0, np.uint8)
        except OSError as error:
            raise ValueError(f"{path}: {error.strerror}") from None
        self.files[path] = data
        return data
