"""`reduce`: the smallest program that we can find on which IREE fails as it does on the user's."""

import contextlib
import dataclasses
import time
from typing import Literal

import msgspec

from dispatchlens.errors import Error
from dispatchlens.workspace.calls import CallSpec
from dispatchlens.workspace.compiling import input_program_flags, text_for_iree
from dispatchlens.workspace.execution import prepare_call
from dispatchlens.workspace.reducing import headers
from dispatchlens.workspace.reducing.criteria import (
    Compiling,
    Criterion,
    Failure,
    FailureKind,
    Specimen,
    Testing,
    Verifying,
    with_file,
)
from dispatchlens.workspace.reducing.printing import Printer, printer_for
from dispatchlens.workspace.reducing.trials import Failing, OutOfTimeError, Trials, op_count
from dispatchlens.workspace.workspace import Workspace
from dispatchlens_analyses.rewrites.devices import compile_flags
from dispatchlens_analyses.rewrites.mlir_text import comment
from dispatchlens_analyses.rewrites.reducing.drafts import Draft
from dispatchlens_analyses.rewrites.reducing.search import Search
from dispatchlens_hal.processes.errors import RunCancelledError

Ending = Literal["finished", "time-limit", "interrupted"]

_EMPTY_PROGRAM = b"func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {\n  return %x : tensor<4xf32>\n}\n"


class ReduceRequest(msgspec.Struct, frozen=True, kw_only=True):
    """Asks for a smaller program that fails in the same way. The setting `timeout` bounds the whole search."""

    call: CallSpec = CallSpec()
    test: str | None = None
    """A shell command that exits with 0 for a program that fails. Without it, IREE's own failures count."""
    keeps_weights: bool = False
    rtol: float | None = None
    atol: float | None = None
    name: str = "reduced.mlir"
    """What the commands in the header call the file."""


class ReduceReport(msgspec.Struct, frozen=True, kw_only=True):
    """How a program fails, and how much of it is left."""

    kind: FailureKind
    """An `error` or a `crash` of the compiler, a `mismatch`, a `run-error` of the runtime, or the user's `test`."""
    message: str
    """How the reduced program fails."""
    ops_before: int
    """How many ops the program had, with those in bodies."""
    ops: int
    """How many are left."""
    trials: int
    """How many smaller programs were tested."""
    ending: Ending
    """Why the search ended. Unless it is `finished`, the program is the smallest one so far."""
    has_weights: bool
    """Whether the program still has weights of the user's, which happens only if that was asked for."""
    commands: list[str]
    """The commands that show the failure, to be run in the folder of the program."""


class Reduction(msgspec.Struct, frozen=True, kw_only=True):
    """A reduced program, ready to be written."""

    report: ReduceReport
    text: bytes
    data_folder: str
    """The name of the folder beside the program in which its commands look for `data_files`."""
    data_files: dict[str, bytes]


def reduce(workspace: Workspace, request: ReduceRequest) -> Reduction:
    """Returns the reduced program. An interruption ends the search, and not this. Raises `Error` if nothing fails."""
    workspace.require_trust()
    file = workspace.file
    file.refuse_unreadable()
    text = text_for_iree(file.program.chunk).lstrip(b"\n")
    user_flags = workspace.settings.iree_compile_flags
    is_input = file.is_input_program or file.program.phase == "input"
    flags = input_program_flags(file, text, user_flags) if is_input else compile_flags(file.program, user_flags)

    start = time.monotonic()
    printer, printed = printer_for(workspace, text)
    if request.test is None:
        criterion, specimen, failure = _failure_in_iree(workspace, request, printed, flags)
    else:
        criterion, specimen, failure = _failure_in_test(workspace, request.test, printed, text)
    if specimen.text != printed:
        printer = Printer(workspace)
    workspace.note(f"reducing while this holds: {failure.message}")
    first = Failing(specimen, failure, Draft(printer.generic(specimen.text) or specimen.text, specimen.call.function))
    now = time.monotonic()
    trials = Trials(workspace, criterion, printer, first, now - start, now + workspace.settings.timeout)
    search = Search(trials, request.keeps_weights)
    ending = _search(search, trials)
    if search.has_users_weights and not request.keeps_weights:
        when = "" if ending == "finished" else " so far"
        raise Error(
            f"nothing was written, as every program that fails{when} has weights of yours; "
            f"--keep-weights writes the smallest, which has {op_count(trials.smallest.specimen.text)} ops"
        )

    names = headers.Names(request.name)
    specimen, failure, _ = trials.smallest
    can_run = ending != "interrupted"
    commands, data_files = _demonstration(workspace, request, criterion, specimen, flags, can_run)
    heading = [f"{failure.message}."]
    heading += headers.where_it_failed(workspace, flags) if can_run and request.test is None else []
    heading += ["To see it:", *(f"  {command}" for command in commands)]
    report = ReduceReport(
        kind=failure.kind,
        message=failure.message,
        ops_before=op_count(first.specimen.text),
        ops=op_count(specimen.text),
        trials=trials.count,
        ending=ending,
        has_weights=search.has_users_weights,
        commands=commands,
    )
    reduced = comment(heading).encode("latin-1") + b"\n" + specimen.text
    return Reduction(report=report, text=reduced, data_folder=names.data_folder, data_files=data_files)


def _failure_in_iree(
    workspace: Workspace, request: ReduceRequest, text: bytes, flags: list[str]
) -> tuple[Criterion, Specimen, Failure]:
    """Returns how IREE fails on a program: when it compiles it, or else when it runs it."""
    seconds = workspace.settings.timeout
    criterion: Criterion = Compiling(workspace, flags)
    specimen = Specimen(text, CallSpec(function=request.call.function))
    failure = criterion.failure_of(specimen, seconds)
    if failure is None:
        call = prepare_call(dataclasses.replace(workspace, on_note=None), request.call)
        criterion = Verifying(workspace, request.rtol, request.atol)
        specimen = Specimen(text, CallSpec(function=call.function().symbol, inputs=call.inputs()))
        failure = criterion.failure_of(specimen, seconds)
    if failure is None:
        raise Error(
            f"IREE compiles {workspace.file.name}, and its results agree with ours, so there is nothing to reduce; "
            "give the flags and the inputs with which it fails, or --test"
        )
    if failure.kind == "run-error" or (failure.kind != "mismatch" and failure.line is None):
        _refuse_if_all_fail(criterion, failure, seconds)
    return criterion, specimen, failure


def _refuse_if_all_fail(criterion: Criterion, failure: Failure, seconds: float) -> None:
    control = None
    with contextlib.suppress(Error):
        control = criterion.failure_of(Specimen(_EMPTY_PROGRAM), seconds)
    if control and control.signature == failure.signature:
        raise Error(
            f"even an empty program fails in this way, so the flags or the device are at fault: {failure.message}"
        )


def _failure_in_test(workspace: Workspace, command: str, *texts: bytes) -> tuple[Criterion, Specimen, Failure]:
    """Returns the first spelling of a program that the user's test takes."""
    criterion = Testing(workspace, command)
    for text in dict.fromkeys(texts):
        if failure := criterion.failure_of(Specimen(text), workspace.settings.timeout):
            return criterion, Specimen(text), failure
    raise Error(
        f"the test must exit with 0 for a program that fails, but for {workspace.file.name} {criterion.outcome}"
    )


def _search(search: Search, trials: Trials) -> Ending:
    try:
        trials.forget_input_values()
        alone = trials.smallest.failure.alone
        if alone and trials.draft.program.executables:  # Its host code is scheduled, and hard to take apart.
            trials.start_over(alone)
        search.run()
        trials.forget_input_values()
    except OutOfTimeError:
        return "time-limit"
    except (KeyboardInterrupt, RunCancelledError):
        return "interrupted"
    return "finished"


def _demonstration(
    workspace: Workspace,
    request: ReduceRequest,
    criterion: Criterion,
    specimen: Specimen,
    flags: list[str],
    can_run: bool,
) -> headers.Demonstration:
    names = headers.Names(request.name)
    if request.test is not None:
        return headers.Demonstration([with_file(request.test, names.program)], {})
    if not isinstance(criterion, Verifying):
        return headers.Demonstration([headers.compile_command(flags, names)], {})
    shown = headers.failing_run(criterion, specimen, flags, names, workspace.settings.timeout) if can_run else None
    commands, files = shown or headers.Demonstration([], {})
    if not any(argument.shape and argument.values is not None for argument in specimen.call.inputs or ()) or not shown:
        given = {"rtol": request.rtol, "atol": request.atol}
        tolerances = [f"--{name}={value}" for name, value in given.items() if value is not None]
        commands = [*commands, headers.verify_command(workspace, specimen.call, tolerances, names)]
    return headers.Demonstration(commands, files)
