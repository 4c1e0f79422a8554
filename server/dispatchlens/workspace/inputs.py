"""Inputs, as `iree-run-module` spells them or as numpy arrays."""

import math
import re
from pathlib import Path
from typing import Any

from dispatchlens.errors import UsageError
from dispatchlens_grammar.values.constants import numpy_type
from dispatchlens_grammar.values.patterns import MalformedError
from dispatchlens_grammar.values.types import bit_width, is_float, storage_bits
from dispatchlens_hal.jobs import Input

_SHAPED = re.compile(
    r"((?:\d{1,19}x){0,32})((?:[su]?i|b?f)\d+(?:E\w+)?|index|complex<f(?:32|64)>)(?:=(.*))?", re.DOTALL
)
_FORMS = "write @x.npy, 4xf32=1,2,3,4, 4x8xf32=1, a bare shape such as 4x8xf32, or a number"


def parse_input(spec: str) -> Input:
    text = spec.strip().strip('"')
    if text.startswith("@"):
        return from_array(load_array(Path(text[1:])))
    found = _SHAPED.fullmatch(text)
    try:
        if not found:
            value = _number(text)
            return _with_values((), "i64" if isinstance(value, int) else "f64", text)
        shape, element = tuple(int(size) for size in found[1].split("x")[:-1]), found[2]
        if storage_bits(element) > 64 and "complex" not in element:
            raise ValueError(f"{element} is not a supported type")
        if found[3] is None:
            return Input(shape, element)
        return (
            _raw(shape, element, Path(found[3][1:]))
            if found[3].startswith("@")
            else _with_values(shape, element, found[3])
        )
    except (ValueError, OverflowError, MalformedError) as error:
        raise UsageError(f"the input '{spec[:80]}' is not understood: {error if found else _FORMS}") from None


def _number(text: str) -> int | float:
    if text in ("true", "false"):
        return int(text == "true")
    try:
        return int(text, 16 if "0x" in text.lower() else 10)
    except ValueError:
        try:
            return float(text)
        except ValueError:
            raise ValueError(f"'{text[:20]}' is not a number") from None


def _with_values(shape: tuple[int, ...], element: str, listing: str) -> Input:
    import numpy as np

    numbers, kind = [_number(item) for item in re.split(r"[\s,\[\]()]+", listing) if item], numpy_type(element)
    if element.startswith("complex"):
        values = np.array(numbers[: len(numbers) // 2 * 2], f"f{kind.itemsize // 2}").view(kind)
    elif is_float(element):
        with np.errstate(over="ignore"):
            values = np.array(numbers, np.float64).astype(kind)
    else:
        bits = bit_width(element)
        if misfit := next(
            (each for each in numbers if not isinstance(each, int) or not -(1 << bits - 1) <= each < 1 << bits), None
        ):
            raise ValueError(f"{misfit} does not fit {element}")
        values = np.array([int(each) % (1 << 64) for each in numbers], np.uint64).astype(kind)
    if values.size not in (1, math.prod(shape)):
        raise ValueError(f"it has {values.size} values for {math.prod(shape)} elements")
    return Input(shape, element, values)


def _raw(shape: tuple[int, ...], element: str, path: Path) -> Input:
    import numpy as np

    try:
        values = np.fromfile(path, numpy_type(element))
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}") from None
    if values.size != math.prod(shape) or storage_bits(element) < 8:
        raise ValueError(f"{path} holds {values.size} whole elements, not {math.prod(shape)}")
    return Input(shape, element, values)


def load_array(path: Path) -> Any:
    import numpy as np

    try:
        with path.open("rb") as file:
            if file.read(6) != b"\x93NUMPY":
                raise ValueError("it is not a .npy file")
        # Mapping checks the stated shape against the file's size before anything is allocated.
        return np.array(np.load(path, mmap_mode="r", allow_pickle=False))
    except Exception as error:  # numpy raises many kinds for a damaged header.
        raise UsageError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from None


def from_array(given: Any) -> Input:
    """In any byte order and memory layout."""
    import numpy as np

    array = np.asarray(given)
    kind, bits = array.dtype, 8 * array.dtype.itemsize
    element = {"b": "i1", "i": f"i{bits}", "u": f"ui{bits}", "c": f"complex<f{bits // 2}>"}.get(kind.kind)
    if kind.name.startswith("float8_"):
        element = "f8" + kind.name[7:].upper()
    elif kind.name in ("float16", "float32", "float64", "bfloat16"):
        element = kind.name.replace("loat", "")
    if element is None or bits > 128:
        raise UsageError(
            f"an array of {kind} cannot be an input"
            + ("; save it as raw bytes and write SHAPExTYPE=@FILE" if kind.kind == "V" else "")
        )
    return Input(array.shape, element, np.array(array, numpy_type(element), order="C", copy=None))
