"""`dispatchlens verify`."""

from argparse import Namespace

from dispatchlens.cli import flags
from dispatchlens.cli.executing import executing_workspace
from dispatchlens.cli.findings import show_findings
from dispatchlens.cli.flags import Command, Flag
from dispatchlens.cli.overwriting import write_new_folder
from dispatchlens.cli.requests import call_from, selection_from
from dispatchlens.operations.verify import VerifyRequest, verify
from dispatchlens.wording.findings import finding_counts, finding_lines
from dispatchlens.wording.runs import what_was_verified


def _run(options: Namespace) -> int:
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
        module, *_ = write_new_folder(options, outcome.reproducer)
        lines.append(f"The reproducer is {module}")
    elif outcome.reproducer:
        lines.append("--output DIR writes its reproducer.")
    status = show_findings(options, lines, report, report.findings)
    return status if report.agreed else 1  # Having compared nothing is no success.


COMMAND = Command(
    summary="Compare our results with IREE's, dispatch by dispatch.",
    flags=[
        flags.FILE,
        flags.FINDING_FORMATS,
        Flag("--output", "write the reproducer of a mismatch here", "DIR"),
        *flags.TOLERANCES,
        *flags.SELECTING,
        *flags.CALLING,
        *flags.RUNNING,
        *flags.ON_IREE,
        *flags.READING,
    ],
    examples=["model.mlir --input @x.npy", "model.mlir --iree-compile-flag=--iree-opt-level=O3 --output bug"],
    run=_run,
)
