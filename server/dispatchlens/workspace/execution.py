"""Sends a request to the worker, and puts its answer and its errors into the terms of the user's file."""

import contextlib
import dataclasses
import mmap
import os
from typing import TypeVar

import msgspec

from dispatchlens.errors import Error
from dispatchlens.workspace.access import refusals_as_errors
from dispatchlens.workspace.calls import CallSpec, ResolvedCall, resolve
from dispatchlens.workspace.hosting import give_sizes
from dispatchlens.workspace.importers import ImportedModel
from dispatchlens.workspace.inputs import element_named
from dispatchlens.workspace.model_sizes import suspect_sizes
from dispatchlens.workspace.selections import Selection
from dispatchlens.workspace.settings import Settings, split_scope
from dispatchlens.workspace.sources import Source
from dispatchlens.workspace.workspace import Workspace
from dispatchlens_analyses.host.dry_runs import dry_run
from dispatchlens_analyses.remedies import Remedy, Setting
from dispatchlens_hal.iree.tools import IreeError, IreeTools
from dispatchlens_hal.processes.errors import RunCancelledError, RunError
from dispatchlens_hal.protocol.jobs import Input, Job, LargeFile, ParameterFile, RunSettings
from dispatchlens_hal.protocol.progress import ProgressNote
from dispatchlens_hal.protocol.requests import Request

_Result = TypeVar("_Result")

_TOOLS_OF_WORKER = ("iree-compile", "iree-run-module", "iree-benchmark-module")


def prepare_call(workspace: Workspace, call: CallSpec, selection: Selection | None = None) -> ResolvedCall:
    """Returns the call that a request is about. Raises `Error` if the module has errors, or may not be run."""
    with refusals_as_errors():
        workspace.worker.start(workspace.access.processes)  # It imports its modules while we check the text.
    call = give_sizes(workspace, call)
    resolved = resolve(workspace.checked_source(), workspace.settings, call, selection)
    return _with_usual_sizes(resolved, workspace)


def _with_usual_sizes(call: ResolvedCall, workspace: Workspace) -> ResolvedCall:
    """Returns a model's call with synthetic inputs, if it has none and the program does not show all their types."""
    model = call.source.model
    if model is None or call.inputs() is not None:
        return call
    shapes = model.usual_shapes()
    assumed = {
        f"{name or 'unnamed'}={size}": None
        for argument, shape in zip(model.inputs, shapes)
        for name, size in zip(argument.dimensions, shape)
        if isinstance(name, str)
    }
    parameters = dry_run(call.source.program, call.function()).parameters
    if assumed:
        workspace.note(workspace.terms.advise(f"taking {', '.join(assumed)}", Remedy(Setting.DIMENSIONS)))
    elif not any(parameter.is_unused for parameter in parameters):
        return call
    return dataclasses.replace(call, requested_inputs=synthetic_inputs(call, model))


def synthetic_inputs(call: ResolvedCall, model: ImportedModel) -> tuple[Input, ...]:
    """Returns inputs without values for a model, with the usual sizes for its dynamic dimensions."""
    parameters = dry_run(call.source.program, call.function()).parameters
    return tuple(
        Input(shape, element_named(value.dtype) if parameter.is_unused else parameter.element or "")
        for value, shape, parameter in zip(model.inputs, model.usual_shapes(), parameters)
    )


def job_for(call: ResolvedCall, is_scalar: bool = False) -> Job:
    """Returns what the worker needs to know of a call."""
    source = call.source
    settings = call.settings
    text = source.document.text
    return Job(
        text=LargeFile(os.path.abspath(source.name), source.stamp) if isinstance(text, mmap.mmap) else text,
        compiled_from=source.document.compiled_from,
        chunk=source.chunk,
        is_put_back=source.is_put_back,
        function=call.function_name,
        inputs=call.inputs(),
        settings=RunSettings(settings.threads, settings.memory_limit, parameter_files(source, settings), is_scalar),
        selection=call.sites,
    )


def parameter_files(source: Source, settings: Settings) -> tuple[ParameterFile, ...]:
    """Returns the user's files of weights, and after them that of an imported model."""
    files = [ParameterFile(scope, os.path.abspath(path)) for scope, path in map(split_scope, settings.parameters)]
    if source.model and source.model.weights_path:
        files.append(ParameterFile("", source.model.weights_path))  # With a scope, it would win over a file without.
    return tuple(files)


def execute(workspace: Workspace, request: Request[_Result]) -> _Result:
    """Returns the worker's answer. Its lines are the user's, and its offsets are those of `workspace.source`."""
    return workspace.source.with_own_lines(ask_worker(workspace, request, workspace.settings.timeout))


def ask_worker(workspace: Workspace, request: Request[_Result], timeout: float) -> _Result:
    """Returns the worker's answer as it is. Only the progress and the errors are put into the user's terms."""
    source = workspace.source

    def on_progress(note: ProgressNote) -> None:
        if workspace.on_progress:
            workspace.on_progress(source.with_own_lines(note))

    _note_files_of(request, workspace)
    request = msgspec.structs.replace(request, job=msgspec.structs.replace(request.job, terms=workspace.terms))
    try:
        return workspace.worker.request(request, workspace.access.processes, on_progress, timeout)
    except RunCancelledError:
        raise
    except RunError as error:
        place = None if error.offset is None else source.place(error.offset)
        related = [source.place(offset) for offset in error.related]
        raise Error(
            error.message + _inputs_to_blame(error, source, request.job), place, related, error.remedy
        ) from None


def _inputs_to_blame(error: RunError, source: Source, job: Job) -> str:
    """Returns the end of the message that sizes in a model disagree, which names the likely inputs."""
    if source.model is None or error.remedy is None or error.remedy.setting is not Setting.EQUAL_SIZES:
        return ""
    return f" ({suspect_sizes(source.model, job.inputs or ())})" if job.inputs else ""


def _note_files_of(request: Request[_Result], workspace: Workspace) -> None:
    """Records the files that the worker may read for a request: those that the settings name, and IREE's tools."""
    workspace.note_named_files()
    for tools in msgspec.structs.astuple(request):
        if isinstance(tools, IreeTools):
            for tool in _TOOLS_OF_WORKER:
                with contextlib.suppress(IreeError):
                    workspace.files.note(tools.find(tool))
