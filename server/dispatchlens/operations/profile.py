"""`profile`: times each dispatch and the whole call, on one backend or on several."""

import msgspec

from dispatchlens.comparing.backends import side_by_side
from dispatchlens.comparing.model_terms import in_model_terms
from dispatchlens.workspace.calls import CallSpec
from dispatchlens.workspace.execution import execute, job_for, prepare_call
from dispatchlens.workspace.iree import iree_tools
from dispatchlens.workspace.selections import Selection
from dispatchlens.workspace.workspace import Workspace
from dispatchlens_analyses.statistics.groups import Grouping
from dispatchlens_hal.backends.registry import OUR_DEVICE, BackendInfo, backends_matching
from dispatchlens_hal.protocol import requests
from dispatchlens_hal.protocol.profiles import Profile, Status


class ProfileRequest(msgspec.Struct, frozen=True, kw_only=True):
    """Asks for the times of the selected sites. The settings choose the backends and the threads."""

    call: CallSpec = CallSpec()
    selection: Selection = Selection()
    by: Grouping | None = None


def profile(workspace: Workspace, request: ProfileRequest) -> Profile:
    """Returns the profile of the first backend, which holds the times of any others beside its own."""
    backends = chosen_backends(workspace)
    call = prepare_call(workspace, request.call, request.selection)
    job = job_for(call)
    tools = iree_tools(workspace.settings)
    profiles = [
        execute(workspace, requests.ProfileRequest(job=job, backend=backend.name, tools=tools)) for backend in backends
    ]
    return in_model_terms(side_by_side(profiles), call, request.by)


def chosen_backends(workspace: Workspace) -> list[BackendInfo]:
    """Returns the backends that the settings name. Raises `Error` if their glob matches none."""
    if workspace.settings.backend is None:
        return [OUR_DEVICE]
    with workspace.file.placing_errors():
        return backends_matching(workspace.settings.backend)


def has_failures(result: Profile) -> bool:
    """Returns whether any site failed on any backend."""
    statuses = [site.status for site in result.dispatches]
    statuses += (timing.status for site in result.dispatches for timing in (site.backends or {}).values())
    return Status.FAILED in statuses
