"""Writes and reads the tensors of a `Recording`. They are kept in a file, so that recording takes no memory."""

import math
import uuid
from pathlib import Path

import numpy as np

from dispatchlens_grammar.values.scalars import numpy_type
from dispatchlens_hal.protocol.arrays import NumpyArray
from dispatchlens_hal.protocol.drifts import RecordedTensor, Recording


def new_recording(folder: Path) -> Recording:
    path = folder / f"{uuid.uuid4()}.tensors"
    return Recording(path=str(path), tensors=[], file_positions=[], arguments=[], results=[])


def add_tensor(recording: Recording, tensor: RecordedTensor, values: NumpyArray) -> int:
    """Appends a tensor and its values to a recording, and returns its number."""
    with open(recording.path, "ab") as file:
        recording.file_positions.append(file.tell())
        file.write(np.ascontiguousarray(values).reshape(-1).view(np.uint8).data)
    recording.tensors.append(tensor)
    return len(recording.tensors) - 1


def values_of(recording: Recording, number: int) -> NumpyArray:
    """Reads one tensor of a recording, as a flat array."""
    tensor = recording.tensors[number]
    dtype = dtype_of(tensor)
    length = math.prod(tensor.shape) * dtype.itemsize
    return np.fromfile(recording.path, np.uint8, length, offset=recording.file_positions[number]).view(dtype)


def mapped_values_of(recording: Recording, number: int) -> NumpyArray:
    """Maps one tensor of a recording, which must not be empty. That is faster for reading a few of its elements."""
    tensor = recording.tensors[number]
    return np.memmap(recording.path, dtype_of(tensor), "r", recording.file_positions[number], math.prod(tensor.shape))


def dtype_of(tensor: RecordedTensor) -> np.dtype[np.generic]:
    return np.dtype(np.uint8) if tensor.element == "ui8" else numpy_type(tensor.element)
