"""`run`: calls a function, and lists, saves or checks each of its results."""

from __future__ import annotations

from collections.abc import Sized
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from dispatchlens.errors import UsageError
from dispatchlens.operations.call import CallRequest, call_function
from dispatchlens.workspace.calls import Call
from dispatchlens.workspace.files import npy_bytes, write_atomically
from dispatchlens.workspace.inputs import element_type, parse_input
from dispatchlens.workspace.workspace import Workspace
from dispatchlens_analyses.host.arguments import fits
from dispatchlens_analyses.host.values import array_type_text
from dispatchlens_analyses.units import counted
from dispatchlens_hal.protocol.common import Data, finite_or_text
from dispatchlens_hal.protocol.jobs import Input
from dispatchlens_hal.protocol.runs import RunResult

if TYPE_CHECKING:
    import numpy as np

_LIST = "-"
_DROP = ""
_NO_EXPECTATION = ("", "(ignored)")
_LISTED_ELEMENTS = 1024


class RunRequest(msgspec.Struct, frozen=True, kw_only=True):
    """Asks for one call. `outputs` and `expected` are empty, or have one entry for each result."""

    call: Call = Call()
    outputs: tuple[str, ...] = ()
    """`@PATH` saves a result, `-` lists its values, and an empty text drops it."""
    expected: tuple[str, ...] = ()
    """What each result should be, spelled like an input."""
    rtol: float | None = None
    atol: float | None = None
    is_scalar: bool = False


class ResultReport(msgspec.Struct, frozen=True, kw_only=True):
    """One result of a call."""

    type: str
    """The shape and element type, such as `4x8xf32`."""
    values: list[int | float | str] | None
    """The first 1,024 elements, or null if the result was saved, checked or dropped. NaN and Inf are text."""
    truncated: bool
    """Whether there are more elements than `values` holds."""
    file: str | None
    """Where the result was saved."""
    checked: bool
    """Whether the result was compared with an expectation."""
    mismatch: str | None
    """How the result differs from what was expected, or null if it does not."""


class RunReport(msgspec.Struct, frozen=True, kw_only=True):
    """The results of one call on our own device."""

    function: str | None
    """The function that was called."""
    data: Data
    """Whether the run used only the user's data."""
    results: list[ResultReport]
    """The results, in order."""


def run(workspace: Workspace, request: RunRequest) -> RunReport:
    """Calls the function, writes the results that are to be saved, and returns what became of each."""
    for spec in request.outputs:
        if spec not in (_DROP, _LIST) and not spec.startswith("@"):
            raise UsageError(f"--output takes @PATH.npy, - or nothing, not '{spec}'")
    expectations = [None if spec in _NO_EXPECTATION else parse_input(spec) for spec in request.expected]

    answer = call_function(workspace, CallRequest(call=request.call, is_scalar=request.is_scalar))
    _require_one_for_each_result("--output", request.outputs, answer)
    _require_one_for_each_result("--expected-output", expectations, answer)
    if answer.synthetic:
        workspace.note("the inputs are synthetic, so the results say nothing about real data")

    count = len(answer.results)
    outputs = request.outputs or [_DROP if expectations else _LIST] * count
    reports = [
        _handle_result(result, output, expectation, request)
        for result, output, expectation in zip(answer.results, outputs, expectations or [None] * count)
    ]
    data = Data.SYNTHETIC if answer.synthetic else Data.GIVEN
    return RunReport(function=answer.function, data=data, results=reports)


def _require_one_for_each_result(flag: str, specs: Sized, answer: RunResult) -> None:
    if len(specs) not in (0, len(answer.results)):
        results = counted(len(answer.results), "result")
        raise UsageError(f"@{answer.function} has {results}, but {flag} is given {counted(len(specs), 'time')}")


def _handle_result(result: np.ndarray, output: str, expectation: Input | None, request: RunRequest) -> ResultReport:
    file = output[1:] if output.startswith("@") else None
    if file is not None:
        write_atomically(Path(file), npy_bytes(result) if file.endswith(".npy") else result.tobytes())
    is_listed = output == _LIST
    return ResultReport(
        type=array_type_text(result.shape, element_type(result.dtype)),
        values=_first_values(result) if is_listed else None,
        truncated=is_listed and result.size > _LISTED_ELEMENTS,
        file=file,
        checked=expectation is not None,
        mismatch=_mismatch(result, expectation, request) if expectation else None,
    )


def _first_values(result: np.ndarray) -> list[int | float | str]:
    elements = result.reshape(-1)[:_LISTED_ELEMENTS]
    if result.dtype.kind in "iub":
        return [int(element) for element in elements]
    if result.dtype.kind == "c":
        return [str(element) for element in elements]
    return [finite_or_text(element) for element in elements]


def _mismatch(result: np.ndarray, expected: Input, request: RunRequest) -> str | None:
    """Returns how a result differs from its expectation, or None if it does not."""
    import numpy as np

    from dispatchlens_hal.comparing import difference

    element = element_type(result.dtype)
    is_number = not expected.shape and not result.shape  # A bare number has no type of its own.
    expected_element = "i8" if expected.element.endswith("i4") else expected.element  # numpy has no 4-bit integers.
    if not is_number and not fits(result.shape, element, expected.shape, expected_element):
        result_type = array_type_text(result.shape, element)
        return f"got {result_type}, expected {array_type_text(expected.shape, expected.element)}"
    if expected.values is None:
        return None
    wanted = np.broadcast_to(expected.values.reshape(-1), result.size).reshape(result.shape)
    would_be_truncated = is_number and wanted.dtype.kind == "f" and result.dtype.kind in "iub"
    if not would_be_truncated:
        wanted = wanted.astype(result.dtype)
    return difference(result, wanted, request.rtol, request.atol)
