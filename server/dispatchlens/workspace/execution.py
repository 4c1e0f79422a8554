"""Sends a request to the worker, and puts its answer and its errors into the terms of the user's file."""

import mmap
import os
from typing import TypeVar

from dispatchlens.errors import Error
from dispatchlens.workspace.calls import Call, ResolvedCall, resolve
from dispatchlens.workspace.selections import Selection
from dispatchlens.workspace.settings import split_scope
from dispatchlens.workspace.workspace import Workspace
from dispatchlens_hal.protocol.jobs import Job, LargeFile, ParameterFile, RunSettings
from dispatchlens_hal.protocol.progress import ProgressNote
from dispatchlens_hal.protocol.requests import Request
from dispatchlens_hal.worker.client import RunCancelledError, RunError

_Result = TypeVar("_Result")


def prepare_call(workspace: Workspace, call: Call, selection: Selection | None = None) -> ResolvedCall:
    """Returns the call that a request is about. Raises `Error` if the module has errors, or may not be run."""
    workspace.require_trust()
    workspace.worker.start()  # It imports its modules while we check the text.
    return resolve(workspace.checked_source(), workspace.settings, call, selection)


def job_for(call: ResolvedCall, is_scalar: bool = False) -> Job:
    """Returns what the worker needs to know of a call."""
    source = call.source
    settings = call.settings
    text = source.document.text
    parameter_files = tuple(
        ParameterFile(scope, os.path.abspath(path)) for scope, path in map(split_scope, settings.parameters)
    )
    return Job(
        text=LargeFile(os.path.abspath(source.name), source.stamp) if isinstance(text, mmap.mmap) else text,
        chunk=source.chunk,
        function=call.function_name,
        inputs=call.inputs(),
        settings=RunSettings(settings.threads, settings.memory_limit, parameter_files, is_scalar),
        selection=call.sites,
    )


def execute(workspace: Workspace, request: Request[_Result]) -> _Result:
    """Returns the worker's answer. Its lines are the user's, and its offsets are those of `workspace.source`."""
    source = workspace.source

    def on_progress(note: ProgressNote) -> None:
        if workspace.on_progress:
            workspace.on_progress(source.with_own_lines(note))

    try:
        result = workspace.worker.request(request, on_progress, workspace.settings.timeout)
    except RunCancelledError:
        raise
    except RunError as error:
        place = None if error.offset is None else source.place(error.offset)
        related = [source.place(offset) for offset in error.related]
        raise Error(source.with_own_lines(error.message), place, related) from None
    return source.with_own_lines(result)
