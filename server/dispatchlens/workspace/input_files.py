"""The files that inputs name. Each remembers how far it has been read."""

from __future__ import annotations

import math
import re
from pathlib import Path
from typing import IO, TYPE_CHECKING

from dispatchlens.errors import UsageError
from dispatchlens.workspace.files import reading, unreadable
from dispatchlens_grammar.values.scalars import numpy_type
from dispatchlens_grammar.values.types import storage_bits

if TYPE_CHECKING:
    import numpy as np

_NPY_MAGIC = b"\x93NUMPY"
_NUMBERED = re.compile(r"arr_\d+")


class InputFiles:
    """The files of one call's inputs. A `spec` is a path after `@`, `+` or `*`."""

    def __init__(self) -> None:
        self._positions: dict[Path, int] = {}
        self._raw_paths: set[Path] = set()

    def arrays(self, spec: str) -> list[tuple[str | None, np.ndarray]]:
        """Returns the next array of a .npy file, or for `*` all that are left. Those of a .npz file have names."""
        path, start = self._start_of(spec)
        try:
            if path.suffix.lower() == ".npz":
                return _archived_arrays(path)
            size = path.stat().st_size
            with path.open("rb") as file:
                file.seek(start)
                arrays = [_read_array(file, size)]
                while spec.startswith("*") and file.tell() < size:
                    arrays.append(_read_array(file, size))
                self._positions[path] = file.tell()
        except Exception as error:  # numpy raises many kinds for a damaged header.
            raise unreadable(path, error) from None
        return [(None, array) for array in arrays]

    def raw_elements(self, spec: str, element: str, count: int) -> np.ndarray:
        """Returns the next elements of a file of bytes. Those that are narrower than a byte are packed there."""
        import numpy as np

        from dispatchlens_hal.arrays import array_from

        path, start = self._start_of(spec)
        length = (count * storage_bits(element) + 7) // 8
        with reading(path):
            available = path.stat().st_size - start
            if available < length:
                raise UsageError(f"{path} has {available} bytes left, and {count} elements of {element} take {length}")
            data = np.fromfile(path, np.uint8, length, offset=start)
        self._positions[path] = start + length
        self._raw_paths.add(path)
        return array_from(data, element, [count])

    def refuse_unread_bytes(self) -> None:
        """Raises `UsageError` if a file of bytes holds more than was taken, which points to a wrong shape or type."""
        for path in self._raw_paths:
            size = path.stat().st_size
            if size > self._positions[path]:
                raise UsageError(f"{path} has {size} bytes, and the inputs take only {self._positions[path]} of them")

    def _start_of(self, spec: str) -> tuple[Path, int]:
        path = Path(spec[1:])
        return path, 0 if spec.startswith("@") else self._positions.get(path, 0)


def _archived_arrays(path: Path) -> list[tuple[str | None, np.ndarray]]:
    """Returns all arrays of a .npz file. Those that numpy has numbered for want of names have none."""
    import zipfile

    arrays: list[tuple[str | None, np.ndarray]] = []
    with zipfile.ZipFile(path) as archive:
        for member in archive.infolist():
            name = member.filename.removesuffix(".npy")
            with archive.open(member) as file:
                arrays.append((None if _NUMBERED.fullmatch(name) else name, _read_array(file, member.file_size)))
    # `np.savez` writes the numbered arrays after the named ones, although they come first in its call.
    return sorted(arrays, key=lambda entry: entry[0] is not None)


def _read_array(file: IO[bytes], file_size: int) -> np.ndarray:
    import numpy as np
    from numpy.lib import format as npy

    start = file.tell()
    if file.read(len(_NPY_MAGIC)) != _NPY_MAGIC:
        raise ValueError("it holds no further array" if start else "it is not a .npy file")
    file.seek(start)
    read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    shape, _, dtype = read_header(file)
    if math.prod(shape) * dtype.itemsize > file_size - file.tell():
        raise ValueError(f"it is too short for an array of the shape {shape}")
    file.seek(start)
    array: np.ndarray = npy.read_array(file, allow_pickle=False)
    # numpy has no name for bf16, and it is the only such type of two bytes.
    return array.view(numpy_type("bf16")) if dtype == np.dtype("V2") else array
