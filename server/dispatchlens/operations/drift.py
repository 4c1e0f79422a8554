"""`verify --against`: finds where a program's values diverge from those of a reference."""

import dataclasses
import os
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from dispatchlens.errors import Error, UsageError
from dispatchlens.operations.extract import reproducer_files
from dispatchlens.operations.profile import chosen_backends
from dispatchlens.operations.stages import ModelRun, Verdict, stage_of, verified_on_iree
from dispatchlens.workspace.access import temporary_folder
from dispatchlens.workspace.calls import CallSpec
from dispatchlens.workspace.execution import ask_worker, execute, job_for
from dispatchlens.workspace.findings import ReportedFinding, reported_from_run
from dispatchlens.workspace.frameworks import Model, model_named, model_of
from dispatchlens.workspace.iree import iree_tools
from dispatchlens.workspace.references import Reference
from dispatchlens.workspace.sides import Side, both_sides, opened, side_for_model
from dispatchlens.workspace.workspace import Workspace
from dispatchlens_grammar.positions import Line
from dispatchlens_hal.backends.registry import BackendInfo
from dispatchlens_hal.iree.tools import IreeTools
from dispatchlens_hal.protocol import requests
from dispatchlens_hal.protocol.common import Data
from dispatchlens_hal.protocol.drifts import Blame, Drift, PairedValue, Partner, Recording, Rounding
from dispatchlens_hal.protocol.findings import CallComparison, FindingCode, VerifyResult
from dispatchlens_hal.protocol.jobs import Input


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
    rounding: Rounding | None = None
    """Against a framework, how far rounding moves the values, if they differ although no site is to blame."""
    generated_code: CallComparison | None = None
    """Against a framework, how the call on IREE compares with ours. It is null if our own values are to blame."""


class PairedDrift(NamedTuple):
    """A report, and where each of our tensors is in a recording of the reference."""

    report: DriftReport
    partners: list[Partner]


class RecordedReference(NamedTuple):
    """The tensors of a reference, and how a comparison with it makes our own call."""

    recording: Recording
    our_inputs: tuple[Input, ...] | None
    our_iree: IreeTools | None
    data: Data


def drift(workspace: Workspace, request: DriftRequest) -> DriftReport:
    """Compares the call with a model in its framework, or with a program that it opens."""
    return paired_drift(workspace, request).report


def paired_drift(workspace: Workspace, request: DriftRequest) -> PairedDrift:
    if model := _model_in(request.reference):
        return drift_from_model(workspace, request.call, model)
    return _drift_between(workspace, request.call, opened(request.reference, workspace), request.reference.function)


def recorded_reference(workspace: Workspace, request: DriftRequest, folder: Path) -> RecordedReference:
    """Runs the reference as a comparison does, and writes its tensors into a folder."""
    reference = request.reference
    if model := _model_in(reference):
        model.require_runnable(workspace.access)
        ours, inputs, data = side_for_model(workspace, request.call)
        recording = ModelRun.of(model, inputs, folder, ours).recording
    else:
        ours, theirs, data = both_sides(workspace, request.call, opened(reference, workspace), reference.function)
        record = requests.RecordRequest(job=job_for(theirs.call), folder=str(folder), on_iree=_iree_of(theirs))
        recording = ask_worker(theirs.workspace, record, workspace.settings.timeout)
    return RecordedReference(recording, ours.call.requested_inputs, _iree_of(ours), data)


def drift_from_loaded(workspace: Workspace, call: CallSpec, reference: Workspace) -> DriftReport:
    """Compares the call with a reference that is open already, as `drift` would with its file and its settings."""
    settings = reference.settings
    has_own_settings = settings.parameters or settings.iree_compile_flags or settings.iree_path or settings.backend
    model = None if has_own_settings else model_of(reference.file)
    if model is None:
        return _drift_between(workspace, call, reference).report
    workspace.access.trust(model.name)  # It could not have been loaded otherwise.
    return drift_from_model(workspace, call, model).report


def _drift_between(
    workspace: Workspace, call: CallSpec, reference: Workspace, their_function: str | None = None
) -> PairedDrift:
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

    def reference_line(place: PairedValue | Blame) -> int | None:
        return None if place.reference_offset is None else theirs.call.source.place(place.reference_offset).line

    report = DriftReport(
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
    return PairedDrift(report, result.partners)


def drift_from_model(
    workspace: Workspace, call: CallSpec, model: Model, verified: VerifyResult | None = None
) -> PairedDrift:
    """Compares a call with a model in its framework: first on our device, and if that agrees, on IREE.

    `verified` is the comparison of IREE with our device, if the caller has made it.
    """
    model.require_runnable(workspace.access)
    ours, inputs, data = side_for_model(workspace, call)
    generated_code = None
    with temporary_folder() as folder:
        run = ModelRun.of(model, inputs, folder, ours)
        on_iree = _iree_of(ours)
        result = run.compared_with(ours, on_iree)
        if result.blame:
            result = _with_verdict(result, result.blame, stage_of(ours, run, result, result.blame))
        else:
            try:
                verified = verified or verified_on_iree(ours, starts_with_sites=on_iree is not None)
            except Error as error:
                generated_code = CallComparison(status="skipped", reason=error.message)
            else:
                generated_code = _generated_code(verified)
                result = _with_fault_of_iree(result, verified, ours, run.recording)

    findings = [reported_from_run(ours.call.source, finding) for finding in result.findings]
    if blame := result.blame:
        findings = [
            replace(finding, node=blame.reference_node or finding.node, stage=blame.stage) for finding in findings
        ]
    report = DriftReport(
        function=ours.call.function().symbol,
        reference=model.name,
        backend=_backend_of(ours).label,
        reference_backend=run.recording.framework or model.framework.name,
        data=data,
        values=result.values,
        unpaired=result.unpaired,
        result_error=result.result_error,
        blame=result.blame,
        findings=findings,
        rounding=result.rounding,
        generated_code=generated_code,
    )
    return PairedDrift(report, result.partners)


def _with_verdict(result: Drift, blame: Blame, verdict: Verdict) -> Drift:
    findings = [
        replace(finding, message=f"{finding.message}. {verdict.evidence.removesuffix('.')}")
        for finding in result.findings
    ]
    return replace(result, blame=replace(blame, stage=verdict.stage), findings=findings)


def _generated_code(verified: VerifyResult) -> CallComparison:
    findings = verified.verification.findings
    if not findings:
        return verified.verification.call
    return CallComparison(status="differs" if verified.culprit else "skipped", reason=findings[0].message)


def _with_fault_of_iree(result: Drift, verified: VerifyResult, ours: Side, recording: Recording) -> Drift:
    """Returns a comparison in which our values agree, with the blame for a site at which IREE's code does not."""
    culprit = verified.culprit
    if culprit is None or culprit.side == "ours":
        return result
    owners = {tensor.made_by.name: tensor.made_by.owner for tensor in recording.tensors if tensor.made_by}
    program = ours.call.source.program
    sites = [site.op for site in program.sites if site.op.start == culprit.offset]
    # A site that has lost its name is known by its output, or else by the next tensor that is paired.
    paired = (value.reference_node for value in result.values if sites and value.offset >= culprit.offset)
    owner = next((owners[name] for name in (*map(program.node_of, sites), *paired) if name in owners), None)
    blame = Blame(
        line=culprit.line,
        offset=culprit.offset,
        node=culprit.node,
        reference_line=None,
        reference_offset=None,
        cause="different-result",
        error_of_inputs=None,
        own_error=None,
        result_error_if_fixed=None,
        reference_node=owner,
        stage="codegen",
    )
    (mismatch,) = verified.verification.findings
    message = (
        f"{owner or 'the call'} differs from {recording.framework} on IREE. Its code generation is at fault, since our "
        f"CPU HAL agrees with the reference when it runs the same IR: {mismatch.message}"
    )
    return replace(
        result, blame=blame, findings=[replace(mismatch, code=FindingCode.DRIFT, message=message)], rounding=None
    )


def blamed_reproducers(workspace: Workspace, request: DriftRequest, blame: Blame) -> dict[str, bytes]:
    """Returns the files that repeat the blamed site of each program alone, with the operands that it had there.

    A model that ran in its framework has no site.
    """
    reference = request.reference
    if blame.reference_offset is None:
        sites = [("program", side_for_model(workspace, request.call).side, blame.offset)]
    else:
        ours, theirs, _ = both_sides(workspace, request.call, opened(reference, workspace), reference.function)
        sites = [("program", ours, blame.offset), ("reference", theirs, blame.reference_offset)]
    files: dict[str, bytes] = {}
    for prefix, side, offset in sites:
        job = job_for(dataclasses.replace(side.call, sites=frozenset({offset})))
        origin = os.path.basename(side.call.source.name)
        reproducer = execute(side.workspace, requests.OperandsRequest(job=job, origin=origin))
        files |= {f"{prefix}/{name}": content for name, content in reproducer_files(reproducer).items()}
    return files


def _model_in(reference: Reference) -> Model | None:
    return model_named(reference.path) if reference.is_plain else None


def _backend_of(side: Side) -> BackendInfo:
    backend, *others = chosen_backends(side.workspace)
    if others:
        raise UsageError(f"each program runs on one backend, and '{side.workspace.settings.backend}' matches several")
    if not (backend.is_our_device or backend.is_baseline):
        raise UsageError(f"the backend {backend.name} can time a program, but gives no values to compare")
    return backend


def _iree_of(side: Side) -> IreeTools | None:
    return None if _backend_of(side).is_our_device else iree_tools(side.workspace.settings)
