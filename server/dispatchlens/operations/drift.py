"""`verify --against`: finds where a program's values diverge from those of a reference."""

import dataclasses
import os

import msgspec
from msgspec.structs import replace

from dispatchlens.errors import UsageError
from dispatchlens.operations.extract import reproducer_files
from dispatchlens.operations.profile import chosen_backends
from dispatchlens.workspace.access import temporary_folder
from dispatchlens.workspace.calls import CallSpec
from dispatchlens.workspace.execution import ask_worker, execute, job_for
from dispatchlens.workspace.findings import ReportedFinding, reported_from_run
from dispatchlens.workspace.iree import iree_tools
from dispatchlens.workspace.references import Reference
from dispatchlens.workspace.sides import Side, both_sides, opened
from dispatchlens.workspace.workspace import Workspace
from dispatchlens_grammar.positions import Line
from dispatchlens_hal.backends.registry import BackendInfo
from dispatchlens_hal.iree.tools import IreeTools
from dispatchlens_hal.protocol import requests
from dispatchlens_hal.protocol.common import Data
from dispatchlens_hal.protocol.drifts import Blame, PairedValue


class DriftRequest(msgspec.Struct, frozen=True, kw_only=True):
    """Asks for the comparison of a call with the same call of a reference."""

    call: CallSpec = CallSpec()
    reference: Reference


class DriftReport(msgspec.Struct, frozen=True, kw_only=True):
    """How the values of a program compare with those of a reference, on the same inputs."""

    function: str | None
    """The function that was called."""
    reference: str
    """The file of the reference."""
    backend: str
    """What computed the program's values."""
    reference_backend: str
    """What computed the reference's values."""
    data: Data
    """Whether the inputs were the user's."""
    values: list[PairedValue]
    """The tensors that both compute, in the order in which the program makes them."""
    unpaired: list[Line]
    """The lines of the sites that the call reaches, and whose outputs were not found in the reference."""
    result_error: float | str
    """The largest relative error among the results."""
    blame: Blame | None
    """The site to blame, if there is one."""
    findings: list[ReportedFinding]
    """The `drift` error at that site."""


def drift(workspace: Workspace, request: DriftRequest) -> DriftReport:
    """Opens the reference, and compares the call with it."""
    return drift_between(workspace, request.call, opened(request.reference, workspace), request.reference.function)


def drift_between(
    workspace: Workspace, call: CallSpec, reference: Workspace, their_function: str | None = None
) -> DriftReport:
    """Runs both programs, one after the other, and pairs their tensors."""
    ours, theirs, data = both_sides(workspace, call, reference, their_function)
    with temporary_folder() as path:
        folder = str(path)
        recording_request = requests.RecordRequest(job=job_for(theirs.call), folder=folder, on_iree=_iree_of(theirs))
        recording = ask_worker(theirs.workspace, recording_request, workspace.settings.timeout)
        drift_request = requests.DriftRequest(
            job=job_for(ours.call),
            reference=recording,
            reference_job=recording_request.job,
            folder=folder,
            on_iree=_iree_of(ours),
        )
        result = execute(workspace, drift_request)

    def reference_line(place: PairedValue | Blame) -> int:
        return theirs.call.source.place(place.reference_offset).line

    return DriftReport(
        function=ours.call.function().symbol,
        reference=theirs.call.source.name,
        backend=_backend_of(ours).label,
        reference_backend=_backend_of(theirs).label,
        data=data,
        values=[replace(value, reference_line=reference_line(value)) for value in result.values],
        unpaired=result.unpaired,
        result_error=result.result_error,
        blame=result.blame and replace(result.blame, reference_line=reference_line(result.blame)),
        findings=[reported_from_run(ours.call.source, finding) for finding in result.findings],
    )


def blamed_reproducers(workspace: Workspace, request: DriftRequest, blame: Blame) -> dict[str, bytes]:
    """Returns the files that repeat the blamed site of each program alone, with the operands that it had there."""
    reference = request.reference
    ours, theirs, _ = both_sides(workspace, request.call, opened(reference, workspace), reference.function)
    files: dict[str, bytes] = {}
    for prefix, side, offset in (("program", ours, blame.offset), ("reference", theirs, blame.reference_offset)):
        job = job_for(dataclasses.replace(side.call, sites=frozenset({offset})))
        origin = os.path.basename(side.call.source.name)
        reproducer = execute(side.workspace, requests.OperandsRequest(job=job, origin=origin))
        files |= {f"{prefix}/{name}": content for name, content in reproducer_files(reproducer).items()}
    return files


def _backend_of(side: Side) -> BackendInfo:
    backend, *others = chosen_backends(side.workspace)
    if others:
        raise UsageError(f"each program runs on one backend, and '{side.workspace.settings.backend}' matches several")
    if not (backend.is_our_device or backend.is_baseline):
        raise UsageError(f"the backend {backend.name} can time a program, but gives no values to compare")
    return backend


def _iree_of(side: Side) -> IreeTools | None:
    return None if _backend_of(side).is_our_device else iree_tools(side.workspace.settings)
