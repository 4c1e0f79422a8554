"""`Module.call`: runs a function on our CPU HAL, and gives its results as arrays."""

import msgspec

from dispatchlens.workspace.calls import CallSpec
from dispatchlens.workspace.declared_types import unsigned_results
from dispatchlens.workspace.execution import execute, job_for, prepare_call
from dispatchlens.workspace.workspace import Workspace
from dispatchlens_hal.protocol import requests
from dispatchlens_hal.protocol.runs import RunResult


class CallRequest(msgspec.Struct, frozen=True, kw_only=True):
    """Asks for one call."""

    call: CallSpec = CallSpec()
    is_scalar: bool = False
    """Whether kernels get the plain scalar schedule."""
    keeps_globals: bool = False
    """Whether the module stays loaded in the worker, so that the next such call finds its globals."""


def call_function(workspace: Workspace, request: CallRequest) -> RunResult:
    """Returns the results of the function."""
    workspace = workspace.with_dump_put_back()
    job = job_for(prepare_call(workspace, request.call), request.is_scalar)
    answer = execute(workspace, requests.RunRequest(job=job, keeps_globals=request.keeps_globals))
    for position, bits in unsigned_results(workspace.source, answer.function).items():
        answer.results[position] = answer.results[position].view(f"uint{bits}")
        answer.elements[position] = f"ui{bits}"
    return answer
