"""`dispatchlens sanitize`."""

from argparse import Namespace

from dispatchlens.cli import flags
from dispatchlens.cli.executing import executing_workspace
from dispatchlens.cli.flags import Command, Flag
from dispatchlens.cli.printing import show_findings
from dispatchlens.cli.requests import call_from, selection_from
from dispatchlens.operations.sanitize import SanitizeRequest, sanitize
from dispatchlens.wording.findings import finding_counts, finding_lines
from dispatchlens.wording.runs import what_was_sanitized
from dispatchlens_hal.protocol.findings import Check


def _run(options: Namespace) -> int:
    checks = frozenset(map(Check, options.only or Check))
    with executing_workspace(options) as workspace:
        request = SanitizeRequest(call=call_from(options), selection=selection_from(options), checks=checks)
        report = sanitize(workspace, request)
    lines = [
        *finding_lines(workspace.source, report.findings),
        finding_counts(report.findings),
        *what_was_sanitized(report),
    ]
    if report.findings:
        selecting = "--dispatch NODE" if workspace.source.model else "--line N"
        lines.append(f"`dispatchlens extract {selecting}` writes a reproducer of a site.")
    return show_findings(options, lines, report, report.findings)


COMMAND = Command(
    summary="Run with NaN, bounds, initialisation and race checks.",
    flags=[
        flags.FILE,
        flags.FINDING_FORMATS,
        Flag("--only", "just this check", choices=[check.value for check in Check], is_repeatable=True),
        *flags.SELECTING,
        *flags.CALLING,
        *flags.RUNNING,
        *flags.READING,
    ],
    examples=["model.mlir --input @x.npy", "model.mlir --only nan"],
    run=_run,
)
