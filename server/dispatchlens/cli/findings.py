"""Prints a report of findings as text, JSON or SARIF."""

from argparse import Namespace
from collections.abc import Iterable, Sequence

import msgspec

from dispatchlens.cli.outputs import deliver
from dispatchlens.cli.printing import show
from dispatchlens.workspace.findings import ReportedFinding, has_errors


def show_findings(
    options: Namespace, lines: Iterable[str], report: msgspec.Struct, findings: Sequence[ReportedFinding]
) -> int:
    """Prints a report as `--format` asks, and returns the exit status that its findings call for."""
    if options.format == "sarif":
        from dispatchlens.formats.sarif import sarif_log

        deliver(options, None, sarif_log(findings))
    else:
        show(options, lines, report)
    return 1 if has_errors(findings) else 0
