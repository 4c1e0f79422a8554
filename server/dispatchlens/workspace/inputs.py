"""Reads a function's inputs, as `iree-run-module` spells them or as numpy arrays.

numpy is imported only where there are values, so that a bare shape costs no start-up time.
"""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

from msgspec.structs import replace

from dispatchlens.errors import UsageError
from dispatchlens.workspace.files import Files
from dispatchlens.workspace.input_files import InputFiles
from dispatchlens.workspace.settings import file_of_input
from dispatchlens_grammar.errors import MalformedError
from dispatchlens_grammar.values.scalars import float_limits, numpy_type
from dispatchlens_grammar.values.types import bit_width, is_float, storage_bits
from dispatchlens_hal.protocol.jobs import Input

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import ArrayLike

_NO_EXPECTATION = ("", "(ignored)")
_SHAPED = re.compile(
    r"(?P<dimensions>(?:\d{1,19}x){0,32})"
    r"(?P<element>(?:[su]?i|b?f)\d+(?:E\w+)?|index|complex<f(?:32|64)>|cf64|cf128)"
    r"(?:=(?P<values>.*))?",
    re.DOTALL,
)
# A name does not start as a file or a shape does.
_NAMED = re.compile(r"(?![-?\d]+x)(?P<name>[^=@*+&\s][^=]*)=(?P<spec>.*)", re.DOTALL)
_NUMPY_FILE = re.compile(r"[@*+].*\.np[yz]", re.DOTALL | re.IGNORECASE)
_SEPARATORS = re.compile(r"[\s,\[\]()]+")
_FORMS = "write @x.npy, 4xf32=1,2,3,4, 4x8xf32=1, a bare shape such as 4x8xf32, or a number"
_ROUNDING_MARGIN = 1.25  # Up to this multiple of the greatest float, a number may just round down to it.
_COMPLEX_TYPES = {"cf64": "complex<f32>", "cf128": "complex<f64>"}  # As IREE's runtime names them.


class _SpecError(Exception):
    """A part of an input's spelling is wrong."""


def read_inputs(specs: Sequence[str], files: Files) -> tuple[Input, ...]:
    """Returns what `parse_inputs` does, and records the files that it reads."""
    for path in filter(None, map(file_of_input, specs)):
        files.note(path)
    return parse_inputs(specs)


def read_expectations(specs: Sequence[str], files: Files) -> list[Input | None]:
    """Returns what each result should be, or None for one that is not checked."""
    expectations: list[Input | None] = []
    for is_ignored, group in itertools.groupby(specs, _NO_EXPECTATION.__contains__):
        alike = list(group)
        expectations += [None] * len(alike) if is_ignored else read_inputs(alike, files)
    for expected in filter(None, expectations):
        if expected.values is None:
            advice = "write them after '=', or (ignored) to check nothing"
            raise UsageError(f"the expectation '{expected}' has no values; {advice}")
    return expectations


def parse_inputs(specs: Sequence[str]) -> tuple[Input, ...]:
    """Returns the inputs that texts such as `@x.npy`, `2xf32=1,2` or `4x8xf32` stand for.

    As in IREE, `@` starts at the beginning of a file, `+` goes on where the last input from that file ended, and `*`
    takes all the arrays that are left. `mask=@x.npy` names its input, and so do the keys of a .npz file.
    """
    files = InputFiles()
    inputs = tuple(argument for spec in specs for argument in _named_inputs_in(spec, files))
    files.refuse_unread_bytes()
    return inputs


def _named_inputs_in(spec: str, files: InputFiles) -> list[Input]:
    text = spec.strip().strip('"')
    match = _NAMED.fullmatch(text)
    # `index=7` is a scalar of that type, but `index=@x.npy` and `index=4xi64` can only be names.
    if not match or (_SHAPED.fullmatch(text) and not _is_whole_input(match["spec"])):
        return _inputs_in(spec, files)
    return [input_called(match["name"], _inputs_in(match["spec"], files))]


def input_called(name: str, inputs: Sequence[Input]) -> Input:
    """Returns the only one of some inputs under a name, or else the one that has this name."""
    chosen = inputs if len(inputs) == 1 else [argument for argument in inputs if argument.name == name]
    if len(chosen) != 1:
        raise UsageError(f"the input '{name[:80]}' is given {len(inputs)} arrays, and none has that name")
    return replace(chosen[0], name=name)


def _is_whole_input(text: str) -> bool:
    return bool(_NUMPY_FILE.fullmatch(text) or _SHAPED.fullmatch(text))


def _inputs_in(spec: str, files: InputFiles) -> list[Input]:
    text = spec.strip().strip('"')
    is_storage = text.startswith("&")
    text = text.removeprefix("&")
    match = _SHAPED.fullmatch(text)
    if _names_a_file(text):
        return [from_array(array, name) for name, array in files.arrays(text)]
    try:
        argument = _shaped_input(match, files) if match else _scalar_input(text)
    except (_SpecError, MalformedError) as error:
        raise UsageError(f"the input '{spec[:80]}' is not understood: {error if match else _FORMS}") from None
    if is_storage and argument.values is None:
        return [_listed_input(argument.shape, argument.element, "0 0" if "complex" in argument.element else "0")]
    return [argument]


def _names_a_file(text: str) -> bool:
    return text.startswith(("@", "*", "+")) and file_of_input(text) is not None


def from_array(values: ArrayLike, name: str | None = None) -> Input:
    """Returns an array or a number as an input. It may have any byte order and memory layout."""
    import numpy as np

    try:
        array = np.asarray(values)
    except (ValueError, TypeError, RuntimeError) as error:
        raise UsageError(f"an input cannot be made into an array: {error}") from None
    element = element_type(array.dtype)
    return Input(array.shape, element, np.array(array, numpy_type(element), order="C", copy=None), name)


def element_type(dtype: np.dtype) -> str:
    """Returns MLIR's name for a numpy type. Raises `UsageError` if it has none."""
    bits = 8 * dtype.itemsize
    if dtype.name.startswith("float8_"):
        return "f8" + dtype.name.removeprefix("float8_").upper()
    if dtype.name.startswith(("float4_", "float6_")):
        return "f" + dtype.name.removeprefix("float").replace("_", "").upper()
    if dtype.name in ("float16", "float32", "float64", "bfloat16"):
        return dtype.name.replace("float", "f")
    by_kind = {"b": "i1", "i": f"i{bits}", "u": f"ui{bits}", "c": f"complex<f{bits // 2}>"}
    if dtype.kind in by_kind and bits <= 128:
        return by_kind[dtype.kind]
    advice = "; save it as raw bytes and write SHAPExTYPE=@FILE" if dtype.kind == "V" else ""
    raise UsageError(f"an array of {dtype} cannot be an input{advice}")


def element_named(dtype_name: str) -> str:
    """Returns MLIR's name for the type that has this name in numpy or ml_dtypes."""
    import ml_dtypes
    import numpy as np

    return element_type(np.dtype(getattr(ml_dtypes, dtype_name, dtype_name)))


def _scalar_input(text: str) -> Input:
    element = "i64" if isinstance(_number(text), int) else "f64"
    return _listed_input((), element, text)


def _shaped_input(match: re.Match[str], files: InputFiles) -> Input:
    shape = tuple(int(size) for size in match["dimensions"].split("x")[:-1])
    element = _COMPLEX_TYPES.get(match["element"], match["element"])
    values = match["values"]
    if storage_bits(element) > 64 and not element.startswith("complex"):
        raise _SpecError(f"{element} is not a supported type")
    if values is None:
        return Input(shape, element)
    if _names_a_file(values):
        return Input(shape, element, files.raw_elements(values, element, math.prod(shape)))
    return _listed_input(shape, element, values)


def _number(text: str) -> int | float:
    if text in ("true", "false"):
        return int(text == "true")
    try:
        return int(text, 16 if "0x" in text.lower() else 10)
    except ValueError:
        pass
    try:
        return float.fromhex(text) if "0x" in text.lower() else float(text)
    except (ValueError, OverflowError):
        raise _SpecError(f"'{text[:20]}' is not a number") from None


def _listed_input(shape: tuple[int, ...], element: str, listing: str) -> Input:
    """Returns an input whose values are written out: all of them, or one to repeat."""
    numbers = [_number(item) for item in _SEPARATORS.split(listing) if item]
    if element.startswith("complex"):
        values = _complex_values(numbers, element)
    elif is_float(element):
        values = _float_values(numbers, numpy_type(element))
    else:
        values = _integer_values(numbers, element)
    if values.size not in (1, math.prod(shape)):
        raise _SpecError(f"it has {values.size} values for {math.prod(shape)} elements")
    return Input(shape, element, values)


def _float_values(numbers: Sequence[int | float], dtype: np.dtype) -> np.ndarray:
    import numpy as np

    try:
        with np.errstate(over="ignore"):
            exact = np.array(numbers, np.float64)
            rounded = exact.astype(dtype)
    except OverflowError:
        raise _SpecError("a number in it is too large for any float") from None
    # Some types have no infinity, and saturate instead.
    is_too_large = np.abs(exact) > _ROUNDING_MARGIN * float(float_limits(dtype).max)
    is_lost = np.isfinite(exact) & (~np.isfinite(rounded) | is_too_large)
    if is_lost.any():
        raise _SpecError(f"{exact[is_lost][0]:g} does not fit {element_type(dtype)}")
    return rounded


def _complex_values(numbers: Sequence[int | float], element: str) -> np.ndarray:
    """Returns the complex numbers whose real and imaginary parts alternate in `numbers`."""
    part_type = numpy_type(element.removeprefix("complex<").removesuffix(">"))
    whole_pairs = numbers[: len(numbers) // 2 * 2]
    return _float_values(whole_pairs, part_type).view(numpy_type(element))


def _integer_values(numbers: Sequence[int | float], element: str) -> np.ndarray:
    """Returns the integers in a signless type, which holds its signed and its unsigned range."""
    import numpy as np

    dtype = numpy_type(element)
    limit = 1 << bit_width(element)
    for number in numbers:
        if number != 0 and (isinstance(number, float) or not -limit // 2 <= number < limit):
            raise _SpecError(f"{number} does not fit {element}")
    return np.array([int(number) % (1 << 64) for number in numbers], np.uint64).astype(dtype)
