"""`dispatchlens report`."""

from argparse import Namespace
from pathlib import Path

from dispatchlens.cli import flags
from dispatchlens.cli.executing import executing_workspace
from dispatchlens.cli.flags import Command, Flag
from dispatchlens.cli.opening import open_workspace
from dispatchlens.cli.outputs import deliver
from dispatchlens.cli.printing import complain, note
from dispatchlens.cli.requests import call_from, drift_request_from
from dispatchlens.errors import UsageError
from dispatchlens.formats.optimizations import read_optimization
from dispatchlens.formats.saved_profiles import parse_saved
from dispatchlens.operations.drift import drift
from dispatchlens.operations.match_optimization import matched_optimization
from dispatchlens.operations.report import Report, ReportRequest, report
from dispatchlens.wording.comparisons import unlike_conditions
from dispatchlens.workspace.workspace import Workspace


def _run(options: Namespace) -> int:
    from dispatchlens.report.page import page_of  # Its plotting library is slow to import.

    files = options.access.files
    baseline = parse_saved(files.read(Path(options.baseline)), options.baseline) if options.baseline else None
    optimization = read_optimization(Path(options.optimization), files) if options.optimization else None
    drift_request = drift_request_from(options)
    if options.static and drift_request:
        raise UsageError("a static report runs nothing, so it has no values to compare with a reference")
    call = call_from(options)

    def report_on(workspace: Workspace) -> Report:
        request = ReportRequest(
            call=call,
            is_static=options.static,
            baseline=baseline,
            by=options.by,
            optimization=optimization and matched_optimization(workspace, call, optimization, options.optimization),
            drift=drift(workspace, drift_request) if drift_request else None,
        )
        return report(workspace, request)

    if options.static:
        result = report_on(open_workspace(options))
    else:
        with executing_workspace(options) as workspace:
            result = report_on(workspace)

    deliver(options, options.output, page_of(result).encode())
    if result.why_not_timed and not options.static:
        note(f"the report has no timings: {result.why_not_timed}")
    if result.comparison and (warning := unlike_conditions(result.comparison)):
        complain("warning", warning)
    return 0


COMMAND = Command(
    summary="Write one self-contained page of pictures and tables.",
    flags=[
        flags.FILE,
        Flag("--output", "the page to write", "PATH.html", is_required=True, writes="file"),
        Flag("--static", "run nothing, and leave the timings out"),
        Flag("--baseline", "a saved profile to compare with", "PATH"),
        Flag("--optimization", "what `optimize --format json` printed for this program", "PATH"),
        *flags.AGAINST,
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
