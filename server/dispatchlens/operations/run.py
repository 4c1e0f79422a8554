"""`run`: calls a function, and lists, saves or checks each of its results."""

from __future__ import annotations

from collections.abc import Sequence, Sized
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import msgspec

from dispatchlens.errors import UsageError
from dispatchlens.operations.call import CallRequest, call_function
from dispatchlens.workspace.calls import CallSpec
from dispatchlens.workspace.files import Files, npy_bytes, npz_bytes, read_file
from dispatchlens.workspace.input_names import arranged, unknown_name
from dispatchlens.workspace.inputs import element_type, read_expectations
from dispatchlens.workspace.workspace import Workspace
from dispatchlens_analyses.host.arguments import fits
from dispatchlens_analyses.host.values import array_type_text
from dispatchlens_analyses.model.declarations import declaration_of
from dispatchlens_analyses.units import counted
from dispatchlens_grammar.values.scalars import numpy_type, pack_bits
from dispatchlens_grammar.values.types import storage_bits
from dispatchlens_hal.protocol.common import Data, finite_or_text
from dispatchlens_hal.protocol.jobs import Input
from dispatchlens_hal.protocol.runs import RunResult

if TYPE_CHECKING:
    import numpy as np

_LIST = "-"
_DROP = ""
_LISTED_ELEMENTS = 1024


class RunRequest(msgspec.Struct, frozen=True, kw_only=True):
    """Asks for one call. `outputs` and `expected` are empty, or have one entry for each result."""

    call: CallSpec = CallSpec()
    outputs: tuple[str, ...] = ()
    """`@PATH` saves a result, `+PATH` appends it, `-` lists its values, and an empty text drops it."""
    expected: tuple[str, ...] = ()
    """What each result should be, spelled like an input."""
    written: tuple[str, ...] = ()
    """`NAME=@PATH` saves an argument that the call writes in place, and `@PATH.npz` saves all of them by name."""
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
    caveat: str | None
    """Why the comparison shows little, such as that the result is all zeros."""


class WrittenReport(msgspec.Struct, frozen=True, kw_only=True):
    """An argument that the call wrote in place."""

    name: str
    """Its name, as `--input` takes it."""
    position: int
    """Which input it is, counted from 0."""
    type: str
    """The shape and element type."""
    file: str | None
    """Where it was saved."""


class RunReport(msgspec.Struct, frozen=True, kw_only=True):
    """The results of one call on our own device."""

    function: str | None
    """The function that was called."""
    data: Data
    """Whether the run used only the user's data."""
    results: list[ResultReport]
    """The results, in order."""
    written: list[WrittenReport] = []
    """The arguments that the call wrote in place."""


def run(workspace: Workspace, request: RunRequest) -> RunReport:
    """Calls the function, writes the results that are to be saved, and returns what became of each."""
    workspace = workspace.with_dump_put_back()
    _reserve_outputs(request.outputs, workspace.files)
    destinations = _written_destinations(request.written, workspace.files)
    expectations = read_expectations(request.expected, workspace.files)
    if test_names := _test_functions(workspace, request):
        return _run_tests(workspace, test_names, request)

    answer = call_function(workspace, CallRequest(call=request.call, is_scalar=request.is_scalar))
    _require_one_for_each_result("--output", request.outputs, answer)
    _require_one_for_each_result("--expected-output", expectations, answer)
    expectations = _in_order_of_results(expectations, workspace, answer)
    written = _save_written(answer, destinations, workspace.files)
    if answer.synthetic:
        workspace.note("the inputs are synthetic, so the results say nothing about real data")

    count = len(answer.results)
    outputs = request.outputs or [_DROP if expectations else _LIST] * count
    reports = [
        _handle_result(result, element, output, expectation, request, workspace.files)
        for result, element, output, expectation in zip(
            answer.results, answer.elements, outputs, expectations or [None] * count
        )
    ]
    data = Data.SYNTHETIC if answer.synthetic else Data.GIVEN
    return RunReport(function=answer.function, data=data, results=reports, written=written)


def _reserve_outputs(specs: Sequence[str], files: Files) -> None:
    for spec in specs:
        if spec in (_DROP, _LIST):
            continue
        if not spec.startswith(("@", "+")):
            raise UsageError(f"--output takes @PATH.npy, +PATH.npy, - or nothing, not '{spec}'")
        path = Path(spec[1:])
        follows_earlier_result = spec.startswith("+") and files.is_reserved(path)
        if not follows_earlier_result:
            files.reserve(path)


class _Destination(NamedTuple):
    """A file for the written argument of a name, or without a name a .npz file for all of them."""

    name: str
    path: Path


def _written_destinations(specs: Sequence[str], files: Files) -> list[_Destination]:
    destinations = []
    for spec in specs:
        name, _, path = ("", "", spec[1:]) if spec.startswith("@") else spec.partition("=@")
        if not path or (not name and not _is_archive(Path(path))):
            raise UsageError(f"--written takes NAME=@PATH.npy or @PATH.npz, not '{spec}'")
        files.reserve(Path(path))
        destinations.append(_Destination(name, Path(path)))
    return destinations


def _is_archive(path: Path) -> bool:
    return path.suffix.lower() == ".npz"


def _save_written(answer: RunResult, destinations: Sequence[_Destination], files: Files) -> list[WrittenReport]:
    arguments = {argument.name: argument for argument in answer.written}
    for name, _ in destinations:
        if not arguments:
            raise UsageError(f"@{answer.function} writes no argument in place")
        if name and name not in arguments:
            raise unknown_name(name, list(arguments), f"@{answer.function}", "written argument")
    saved_in: dict[str, str] = {}
    for name, path in destinations:
        names = [name] if name else list(arguments)
        if _is_archive(path):
            files.write(path, npz_bytes({each: arguments[each].values for each in names}))
        else:
            _save(arguments[name].values, arguments[name].element, f"@{path}", files)
        saved_in |= dict.fromkeys(names, str(path))
    return [
        WrittenReport(
            name=name,
            position=argument.position,
            type=array_type_text(argument.values.shape, argument.element),
            file=saved_in.get(name),
        )
        for name, argument in arguments.items()
    ]


def _in_order_of_results(
    expectations: list[Input | None], workspace: Workspace, answer: RunResult
) -> list[Input | None]:
    """Returns the expectations with those that have names at the places of their results."""
    if not any(expected and expected.name for expected in expectations):
        return expectations
    source = workspace.source
    declared = (
        source.model.outputs if source.model else declaration_of(source.program.entry_point(answer.function)).results
    )
    names = [result.name for result in declared] or [f"output{position}" for position in range(len(expectations))]
    ignored = Input((), "")
    ordered = arranged([expected or ignored for expected in expectations], names, f"@{answer.function}", "result")
    return [None if expected is ignored else expected for expected in ordered]


def _test_functions(workspace: Workspace, request: RunRequest) -> list[str]:
    """Returns the functions of one of IREE's test files, unless the request names one. They take and give nothing."""
    functions = workspace.source.program.own_entry_points
    if request.call.function or workspace.settings.function or len(functions) < 2:
        return []
    views = [function.view_or_none for function in functions]
    if any(view is None or view.signature.inputs or view.signature.results for view in views):
        return []
    names = [function.symbol or "" for function in functions]
    return [] if "main" in names else names


def _run_tests(workspace: Workspace, names: list[str], request: RunRequest) -> RunReport:
    for name in names:
        call_function(workspace, CallRequest(call=CallSpec(function=name), is_scalar=request.is_scalar))
    workspace.note(f"ran {counted(len(names), 'function')}, and no check failed")
    return RunReport(function=None, data=Data.GIVEN, results=[])


def _require_one_for_each_result(flag: str, specs: Sized, answer: RunResult) -> None:
    if len(specs) not in (0, len(answer.results)):
        results = counted(len(answer.results), "result")
        raise UsageError(f"@{answer.function} has {results}, but {flag} is given {counted(len(specs), 'time')}")


def _save(result: np.ndarray, element: str, output: str, files: Files) -> None:
    """Writes a result as a .npy file, or else as the bytes that a device holds."""
    path = Path(output[1:])
    is_numpy = path.name.lower().endswith(".npy")
    content = npy_bytes(result) if is_numpy else result.tobytes()
    if not is_numpy and storage_bits(element) < 8:
        content = pack_bits(content, storage_bits(element))
    is_appended = output.startswith("+") and path.is_file()
    files.write(path, read_file(path) + content if is_appended else content)


def _handle_result(
    result: np.ndarray, element: str, output: str, expectation: Input | None, request: RunRequest, files: Files
) -> ResultReport:
    file = None if output in (_DROP, _LIST) else output[1:]
    if file is not None:
        _save(result, element, output, files)
    is_listed = output == _LIST
    mismatch = _mismatch(result, expectation, request) if expectation else None
    return ResultReport(
        type=array_type_text(result.shape, element if storage_bits(element) < 8 else element_type(result.dtype)),
        values=_first_values(result) if is_listed else None,
        truncated=is_listed and result.size > _LISTED_ELEMENTS,
        file=file,
        checked=expectation is not None,
        mismatch=mismatch,
        caveat=_caveat(result) if expectation and not mismatch else None,
    )


def _caveat(result: np.ndarray) -> str | None:
    from dispatchlens_hal.comparing import why_telling_little

    reason = why_telling_little(result)
    return f"the result {reason}" if reason else None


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
    expected_element = element_type(numpy_type(expected.element))  # numpy has no 4-bit integers.
    if not is_number and not fits(result.shape, element, expected.shape, expected_element):
        result_type = array_type_text(result.shape, element)
        return f"got {result_type}, expected {array_type_text(expected.shape, expected.element)}"
    assert expected.values is not None
    wanted = np.broadcast_to(expected.values.reshape(-1), result.size).reshape(result.shape)
    if is_number and not _holds(result.dtype, wanted.item()):
        return f"got {result.item()}, and no {element} can be the expected {wanted.item()}"
    return difference(result, wanted.astype(result.dtype), request.rtol, request.atol)


def _holds(dtype: np.dtype, number: complex) -> bool:
    """Returns whether a type has a value for a number. An integer type has its signed and its unsigned range."""
    import numpy as np

    if dtype.kind in "iub":
        limit = 2 if dtype.kind == "b" else 1 << 8 * dtype.itemsize
        return not number.imag and -limit // 2 <= number.real < limit and number.real == int(number.real)
    with np.errstate(over="ignore"):
        return bool(np.isfinite(np.array(number).astype(dtype)) == np.isfinite(number))
