"""`dispatchlens check`."""

from argparse import Namespace

from dispatchlens.cli import flags
from dispatchlens.cli.flags import Command, Flag
from dispatchlens.cli.opening import open_whole_file
from dispatchlens.cli.outputs import deliver_folder
from dispatchlens.cli.printing import complain, show_findings
from dispatchlens.cli.requests import call_from
from dispatchlens.errors import UsageError
from dispatchlens.operations.check import CheckReport, CheckRequest, check
from dispatchlens.wording.findings import finding_counts, finding_lines
from dispatchlens.workspace.findings import ReportedFinding


def _run(options: Namespace) -> int:
    request = CheckRequest(call=call_from(options), with_iree=options.iree)
    findings: list[ReportedFinding] = []
    lines: list[str] = []
    reading_status = 0
    for name in options.files:
        try:
            workspace = open_whole_file(options, name)
        except UsageError as error:
            complain("error", error.message)
            reading_status = error.exit_status
            continue
        outcome = check(workspace, request)
        findings += outcome.report.findings
        lines += finding_lines(workspace.file, outcome.report.findings)
        if outcome.reproducers and options.output:
            lines += (f"A reproducer is {path}" for path in deliver_folder(options, outcome.reproducers))
        elif outcome.reproducers:
            lines.append("--output DIR writes each of those executables alone, as a reproducer.")
    if reading_status and not findings and options.format == "text":
        return reading_status  # "No findings" would be false of a file that was not read.
    lines.append(finding_counts(findings))
    return max(show_findings(options, lines, CheckReport(findings=findings), findings), reading_status)


COMMAND = Command(
    summary="Report static errors and lints.",
    flags=[
        Flag("files", "files to check, every chunk of each", "FILE", is_required=True, is_repeatable=True),
        flags.FINDING_FORMATS,
        Flag("--iree", "also run IREE's verifier, and compile each executable alone"),
        Flag("--output", "write the executables that IREE cannot compile here", "DIR", writes="folder"),
        Flag("--disable", "turn a lint off", "LINT", is_repeatable=True, dest="disabled_lints"),
        *flags.CALLING,
        *flags.SETTINGS,
    ],
    examples=["model.mlir", "*.mlir --format sarif --disable needless-serial"],
    run=_run,
)
