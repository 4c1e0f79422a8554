"""`dispatchlens report`."""

from argparse import Namespace
from pathlib import Path

import msgspec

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
from dispatchlens.operations.report import ReportRequest, report
from dispatchlens.wording.comparisons import unlike_conditions


def _run(options: Namespace) -> int:
    from dispatchlens.report.page import page_of  # Its plotting library is slow to import.

    files = options.access.files
    baseline = parse_saved(files.read(Path(options.baseline)), options.baseline) if options.baseline else None
    optimization = read_optimization(Path(options.optimization), files) if options.optimization else None
    drift_request = drift_request_from(options)
    request = ReportRequest(
        call=call_from(options), is_static=options.static, baseline=baseline, by=options.by, optimization=optimization
    )
    if options.static and drift_request:
        raise UsageError("a static report runs nothing, so it has no values to compare with a reference")
    if options.static:
        result = report(open_workspace(options), request)
    else:
        with executing_workspace(options) as workspace:
            compared = drift(workspace, drift_request) if drift_request else None
            result = report(workspace, msgspec.structs.replace(request, drift=compared))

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
