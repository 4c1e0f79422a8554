"""`dispatchlens report`."""

from argparse import Namespace
from pathlib import Path

from dispatchlens.cli import flags
from dispatchlens.cli.executing import executing_workspace
from dispatchlens.cli.flags import Command, Flag
from dispatchlens.cli.opening import open_workspace
from dispatchlens.cli.printing import complain, deliver, note
from dispatchlens.cli.requests import call_from
from dispatchlens.formats.saved_profiles import read_saved
from dispatchlens.operations.report import ReportRequest, report
from dispatchlens.wording.comparisons import unlike_conditions


def _run(options: Namespace) -> int:
    from dispatchlens.report.page import page_of  # Its plotting library is slow to import.

    baseline = read_saved(Path(options.baseline)) if options.baseline else None
    request = ReportRequest(call=call_from(options), is_static=options.static, baseline=baseline, by=options.by)
    if options.static:
        result = report(open_workspace(options), request)
    else:
        with executing_workspace(options) as workspace:
            result = report(workspace, request)

    deliver(options.output, page_of(result).encode())
    if result.why_not_timed and not options.static:
        note(f"the report has no timings: {result.why_not_timed}")
    if result.comparison and (warning := unlike_conditions(result.comparison)):
        complain("warning", warning)
    return 0


COMMAND = Command(
    summary="Write one self-contained page of pictures and tables.",
    flags=[
        flags.FILE,
        Flag("--output", "the page to write", "PATH.html", is_required=True),
        Flag("--static", "run nothing, and leave the timings out"),
        Flag("--baseline", "a saved profile to compare with", "PATH"),
        flags.BACKEND,
        flags.BY,
        *flags.CALLING,
        *flags.RUNNING,
        *flags.ON_IREE,
        *flags.READING,
    ],
    examples=["model.mlir --output report.html", "model.mlir --baseline before.json --output report.html"],
    run=_run,
)
