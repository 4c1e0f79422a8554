"""`verify`: compares IREE's results with ours, dispatch by dispatch, and a model's with its framework's."""

import dataclasses
import os

import msgspec
from msgspec.structs import replace

from dispatchlens.errors import Error
from dispatchlens.operations.drift import DriftReport, drift_from_model
from dispatchlens.operations.extract import reproducer_files
from dispatchlens.workspace.calls import CallSpec, ResolvedCall
from dispatchlens.workspace.execution import execute, job_for, prepare_call
from dispatchlens.workspace.findings import ReportedFinding, reported_from_run
from dispatchlens.workspace.frameworks import model_of
from dispatchlens.workspace.hosting import give_host_code
from dispatchlens.workspace.iree import iree_tools
from dispatchlens.workspace.selections import Selection
from dispatchlens.workspace.workspace import Workspace
from dispatchlens_grammar.positions import Line
from dispatchlens_hal.protocol import requests
from dispatchlens_hal.protocol.common import Data, StandIn
from dispatchlens_hal.protocol.findings import CallComparison, Caveat, UncheckedSite, VerifyResult


class VerifyRequest(msgspec.Struct, frozen=True, kw_only=True):
    """Asks for a comparison of the selected sites. A tolerance of None is that of the element type."""

    call: CallSpec = CallSpec()
    selection: Selection = Selection()
    rtol: float | None = None
    atol: float | None = None


class VerifyReport(msgspec.Struct, frozen=True, kw_only=True):
    """How IREE's results compare with those of our own device, dispatch by dispatch."""

    function: str | None
    """The function that was called."""
    data: Data
    """Whether the run used only the user's data."""
    synthetic: list[StandIn]
    """What was made up."""
    findings: list[ReportedFinding]
    """The first site at which IREE differs or fails. The comparison ends there. A model's `drift` follows it."""
    agreed: list[Line]
    """The lines of the sites on which the two agree."""
    skipped: list[UncheckedSite]
    """The sites that were not compared."""
    caveats: list[Caveat]
    """The sites on which agreeing shows little."""
    call: CallComparison
    """How the whole call compares."""
    framework: DriftReport | None = None
    """For a model, how its values compare with those of its own framework."""
    framework_skipped: str | None = None
    """Why a model was not compared with its framework."""


class VerifyOutcome(msgspec.Struct, frozen=True, kw_only=True):
    """A comparison, and the files that reproduce its mismatch, if it has one."""

    report: VerifyReport
    reproducer: dict[str, bytes]


def verify(workspace: Workspace, request: VerifyRequest) -> VerifyOutcome:
    """Runs each selected site on IREE with the operands that it had on our device, and compares the results."""
    call = prepare_call(workspace, give_host_code(workspace, request.call), request.selection)
    worker_request = requests.VerifyRequest(
        job=job_for(call),
        tools=iree_tools(workspace.settings),
        rtol=request.rtol,
        atol=request.atol,
        origin=os.path.basename(call.source.name),
    )
    result = execute(workspace, worker_request)
    verification = result.verification
    report = VerifyReport(
        function=verification.function,
        data=verification.data,
        synthetic=verification.synthetic,
        findings=[reported_from_run(call.source, finding) for finding in verification.findings],
        agreed=verification.agreed,
        skipped=verification.skipped,
        caveats=verification.caveats,
        call=verification.call,
    )
    return VerifyOutcome(
        report=_with_framework(workspace, request, call, report, result),
        reproducer=reproducer_files(result.reproducer) if result.reproducer else {},
    )


def _with_framework(
    workspace: Workspace, request: VerifyRequest, call: ResolvedCall, report: VerifyReport, result: VerifyResult
) -> VerifyReport:
    """Returns a report with the comparison of a model with its own framework, or with the reason why there is none."""
    model = model_of(workspace.file)
    if model is None:
        return report
    if call.sites is not None:
        return replace(report, framework_skipped="only a selection is compared")
    if workspace.settings.parameters:
        return replace(report, framework_skipped="its weights are replaced by others")
    # The backend of the settings is for timing. Here IREE's code has been compared already.
    on_our_device = dataclasses.replace(workspace, settings=replace(workspace.settings, backend=None))
    try:
        compared = drift_from_model(on_our_device, request.call, model, result).report
    except Error as error:
        return replace(report, framework_skipped=error.message)
    return replace(report, findings=[*report.findings, *compared.findings], framework=compared)
