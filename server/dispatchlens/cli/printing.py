"""Writes results to standard output or a file, and everything else to standard error."""

import sys
from argparse import Namespace
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import msgspec

from dispatchlens.errors import printable
from dispatchlens.formats.json_reports import as_json, json_bytes

if TYPE_CHECKING:
    from dispatchlens.workspace.findings import ReportedFinding


def note(message: str) -> None:
    """Tells the user something beside the result."""
    complain("note", message)


def complain(kind: str, message: str) -> None:
    """Prints a line such as `dispatchlens: warning: ...` to standard error."""
    print(f"dispatchlens: {kind}: {printable(message)}", file=sys.stderr)


def show_lines(texts: Iterable[str]) -> None:
    """Prints texts of one line or several, without the control codes that a user's names may hold."""
    lines = (line for text in texts for line in text.split("\n"))
    sys.stdout.write("".join(f"{printable(line)}\n" for line in lines))


def show(options: Namespace, lines: Iterable[str], *parts: msgspec.Struct) -> None:
    """Prints a result as `--format` asks: its lines of text, or one JSON object with the keys of its parts."""
    if options.format == "json":
        sys.stdout.write(json_bytes(as_json(*parts)).decode())
    else:
        show_lines(lines)


def show_findings(
    options: Namespace, lines: Iterable[str], report: msgspec.Struct, findings: "Sequence[ReportedFinding]"
) -> int:
    """Prints a report as `--format` asks, and returns the exit status that its findings call for."""
    if options.format == "sarif":
        from dispatchlens.formats.sarif import sarif_log

        sys.stdout.write(sarif_log(findings).decode())
    else:
        show(options, lines, report)
    return 1 if any(finding.severity == "error" for finding in findings) else 0
