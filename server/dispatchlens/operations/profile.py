"""`profile`: times each dispatch and the whole call, on one backend or on several."""

from collections.abc import Sequence

import msgspec
from msgspec.structs import asdict, replace

from dispatchlens.comparing.backends import side_by_side, with_total_of
from dispatchlens.comparing.model_terms import in_model_terms
from dispatchlens.errors import Error
from dispatchlens.workspace.calls import CallSpec, ResolvedCall
from dispatchlens.workspace.execution import execute, job_for, prepare_call, synthetic_inputs
from dispatchlens.workspace.importers import ImportedModel
from dispatchlens.workspace.iree import iree_tools
from dispatchlens.workspace.selections import Selection
from dispatchlens.workspace.workspace import Workspace
from dispatchlens_analyses.statistics.groups import Grouping
from dispatchlens_hal.backends.registry import (
    OUR_DEVICE,
    PEER_LABEL,
    PEER_NAME,
    BackendInfo,
    backends_matching,
    names_matching,
)
from dispatchlens_hal.protocol import requests
from dispatchlens_hal.protocol.common import BackendDescription, Data, StandIn
from dispatchlens_hal.protocol.jobs import Input, RunSettings
from dispatchlens_hal.protocol.profiles import BackendTotal, CallTiming, Profile, SiteProfile, Status


class ProfileRequest(msgspec.Struct, frozen=True, kw_only=True):
    """Asks for the times of the selected sites. The settings choose the backends and the threads."""

    call: CallSpec = CallSpec()
    selection: Selection = Selection()
    by: Grouping | None = None


def profile(workspace: Workspace, request: ProfileRequest) -> Profile:
    """Returns the profile of the first backend, which holds the times of any others beside its own."""
    with workspace.file.placing_errors():
        names = names_matching(workspace.settings.backend or OUR_DEVICE.name)
    model = workspace.file.model
    peer_model = model if model and model.framework == "onnx" and PEER_NAME in names else None
    backends = [] if peer_model and names == {PEER_NAME} else chosen_backends(workspace)
    call = prepare_call(workspace, request.call, request.selection)
    job = job_for(call)
    tools = iree_tools(workspace.settings)
    profiles = [
        execute(workspace, requests.ProfileRequest(job=job, backend=backend.name, tools=tools)) for backend in backends
    ]
    if peer_model is None:
        return in_model_terms(side_by_side(profiles), call, request.by)
    return _with_peer(profiles, workspace, call, peer_model, request.by)


def _with_peer(
    profiles: list[Profile], workspace: Workspace, call: ResolvedCall, model: ImportedModel, by: Grouping | None
) -> Profile:
    """Returns the profiles side by side, with ONNX Runtime's times. Its failure is an error only if it is alone."""
    from dispatchlens.comparing.nodes import node_groups
    from dispatchlens.workspace.node_timing import time_nodes

    call.input_shapes()  # It refuses inputs that do not fit.
    inputs = call.inputs() or synthetic_inputs(call, model)
    threads = RunSettings(call.settings.threads).thread_count
    kernels = None
    try:
        times = time_nodes(call, model, inputs, workspace.access)
    except Error as error:
        if not profiles:
            raise
        peer = BackendTotal(name=PEER_NAME, label=PEER_LABEL, threads=threads, total=CallTiming(reason=error.cause))
    else:
        kernels = times.kernels
        label = f"{PEER_LABEL} {times.version}"
        peer = BackendTotal(name=PEER_NAME, label=label, threads=threads, total=CallTiming(**asdict(times.total)))
    if profiles:
        result = in_model_terms(with_total_of(peer, side_by_side(profiles)), call, by)
    else:
        result = in_model_terms(_without_site_times(peer, call, inputs), call)
    if kernels is None:
        return result
    groups = node_groups(result, kernels, model, is_by_layer=by == "layer", is_selection=call.sites is not None)
    return replace(result, node_groups=groups)


def _without_site_times(peer: BackendTotal, call: ResolvedCall, inputs: Sequence[Input]) -> Profile:
    """Returns the profile of ONNX Runtime alone."""
    reason = f"{PEER_LABEL} runs the model's nodes, and not IREE's dispatches"
    sites = [
        SiteProfile(line=site.op.line, offset=site.op.start, symbol=site.symbol, status=Status.SKIPPED, reason=reason)
        for site in call.source.program.sites
        if call.includes(site.op)
    ]
    is_synthetic = any(argument.values is None for argument in inputs)
    return Profile(
        function=call.function().symbol,
        inputs=list(map(str, inputs)),
        backend=BackendDescription(name=peer.name, label=peer.label, threads=peer.threads),
        data=Data.SYNTHETIC if is_synthetic else Data.GIVEN,
        synthetic=[StandIn.INPUTS] if is_synthetic else [],
        total=peer.total,
        dispatches=call.source.with_own_lines(sites),
    )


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
