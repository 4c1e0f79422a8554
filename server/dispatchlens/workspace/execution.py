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
    resolved = resolve(workspace.checked_source(), workspace.settings, call, selection)
    return _with_usual_sizes(resolved, workspace)


def _with_usual_sizes(call: ResolvedCall, workspace: Workspace) -> ResolvedCall:
    """Returns the call of an imported model with sizes for its dynamic dimensions, if it has no inputs to give them."""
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
    if not assumed:
        return call
    workspace.note(workspace.terms.advise(f"taking {', '.join(assumed)}", Remedy(Setting.DIMENSIONS)))
    parameters = dry_run(call.source.program, call.function()).parameters
    synthetic = (Input(shape, parameter.element or "") for shape, parameter in zip(shapes, parameters))
    return dataclasses.replace(call, requested_inputs=tuple(synthetic))


def job_for(call: ResolvedCall, is_scalar: bool = False) -> Job:
    """Returns what the worker needs to know of a call."""
    source = call.source
    settings = call.settings
    text = source.document.text
    return Job(
        text=LargeFile(os.path.abspath(source.name), source.stamp) if isinstance(text, mmap.mmap) else text,
        compiled_from=source.document.compiled_from,
        chunk=source.chunk,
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
        raise Error(error.message, place, related, error.remedy) from None


def _note_files_of(request: Request[_Result], workspace: Workspace) -> None:
    """Records the files that the worker may read for a request: those that the settings name, and IREE's tools."""
    workspace.note_named_files()
    for tools in msgspec.structs.astuple(request):
        if isinstance(tools, IreeTools):
            for tool in _TOOLS_OF_WORKER:
                with contextlib.suppress(IreeError):
                    workspace.files.note(tools.find(tool))
