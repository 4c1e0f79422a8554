"""`dispatchlens verify`."""

from argparse import Namespace

from dispatchlens.cli import flags
from dispatchlens.cli.executing import executing_workspace
from dispatchlens.cli.flags import Command, Flag
from dispatchlens.cli.outputs import deliver_folder, reserve_reproducers
from dispatchlens.cli.printing import show_findings
from dispatchlens.cli.requests import call_from, drift_request_from, selection_from
from dispatchlens.errors import UsageError
from dispatchlens.operations.drift import DriftRequest, blamed_reproducers, drift
from dispatchlens.operations.verify import VerifyRequest, verify
from dispatchlens.wording.drifts import drift_table, what_iree_did, what_was_compared
from dispatchlens.wording.findings import finding_counts, finding_lines
from dispatchlens.wording.runs import what_was_verified


def _run(options: Namespace) -> int:
    if request := drift_request_from(options):
        return _against_reference(options, request)
    if options.backend:
        raise UsageError("--backend needs --against, since verify alone compares both backends")
    return _against_iree(options)


def _against_reference(options: Namespace, request: DriftRequest) -> int:
    for flag in ("rtol", "atol", "line", "dispatch"):
        if getattr(options, flag) is not None:
            raise UsageError(
                f"--{flag} does not go with --against, which follows the whole call and needs no tolerance"
            )
    reserve_reproducers(options, ["program/", "reference/"])
    with executing_workspace(options) as workspace:
        report = drift(workspace, request)
        files = blamed_reproducers(workspace, request, report.blame) if report.blame and options.output else {}
    lines = [*drift_table(report), "", *finding_lines(workspace.source, report.findings), *what_was_compared(report)]
    lines += what_iree_did(report)
    sites = (
        "The blamed site"
        if report.blame and report.blame.reference_offset is None
        else "The blamed site of both programs"
    )
    if files:
        deliver_folder(options, files)
        lines.append(f"{sites} is in {options.output}")
    elif report.blame:
        lines.append(f"--output DIR writes {sites.lower()}.")
    return show_findings(options, lines, report, report.findings)


def _against_iree(options: Namespace) -> int:
    reserve_reproducers(options)
    with executing_workspace(options) as workspace:
        request = VerifyRequest(
            call=call_from(options), selection=selection_from(options), rtol=options.rtol, atol=options.atol
        )
        outcome = verify(workspace, request)
    report = outcome.report
    lines = [
        *finding_lines(workspace.source, report.findings),
        finding_counts(report.findings),
        *what_was_verified(report),
    ]
    if outcome.reproducer and options.output:
        module, *_ = deliver_folder(options, outcome.reproducer)
        lines.append(f"The reproducer is {module}")
    elif outcome.reproducer:
        lines.append("--output DIR writes its reproducer.")
    status = show_findings(options, lines, report, report.findings)
    return status if report.agreed else 1  # Having compared nothing is no success.


COMMAND = Command(
    summary="Compare our results with IREE's, dispatch by dispatch, or a program's values with a reference's.",
    flags=[
        flags.FILE,
        flags.FINDING_FORMATS,
        Flag("--output", "write the reproducer of a mismatch, or of the blamed site, here", "DIR", writes="folder"),
        *flags.AGAINST,
        Flag("--backend", "with --against: numba (ours) or iree, for FILE (default: numba)", "NAME"),
        *flags.TOLERANCES,
        *flags.SELECTING,
        *flags.CALLING,
        *flags.RUNNING,
        *flags.ON_IREE,
        *flags.READING,
    ],
    examples=[
        "model.mlir --input @x.npy",
        "model.mlir --iree-compile-flag=--iree-opt-level=O3 --output bug",
        "model_f16.mlir --against model_f32.mlir --input @x.npy",
        "model.mlir --against model.onnx --input @x.npy",
    ],
    run=_run,
)
