"""The commands that put things side by side: diff and report."""

import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

from dispatchlens import diffing, profiles
from dispatchlens.cli.context import deliver, note, show_report, source_for, workbench
from dispatchlens.errors import UsageError
from dispatchlens.tables import diff_table


def diff(options: Namespace) -> int:
    def side(name: str) -> dict[str, Any]:
        if profiles.is_saved_profile(name):
            return profiles.read_saved(Path(name))
        with workbench(options, source_for(options, name)) as bench:
            return {"program": diffing.outline(bench)}

    before, after = side(options.before), side(options.after)
    if ("backend" in before) != ("backend" in after):
        raise UsageError("give two programs or two saved profiles, not one of each")
    comparison = diffing.compare(before, after)
    if comparison["conditions"][:1] != comparison["conditions"][1:]:
        note("the two profiles differ in backend, threads or data")
    show_report(options, comparison, diff_table)
    worse = [] if options.threshold is None else diffing.regressions(comparison, options.threshold)
    for text in worse:
        print(f"dispatchlens: over the threshold of {options.threshold:g}%: {text}", file=sys.stderr)
    return int(bool(worse))


def report(options: Namespace) -> int:
    from dispatchlens.report.gathering import gather
    from dispatchlens.report.page import render

    baseline = profiles.read_saved(Path(options.baseline)) if options.baseline else None
    with workbench(options, executes=not options.static) as bench:
        contents = gather(bench, not options.static, baseline)
    if contents.why_not_timed and not options.static:
        note(f"the report has no timings: {contents.why_not_timed}")
    deliver(options.output, render(contents).encode())
    return 0
