"""Findings as a compiler prints them."""

from collections import Counter
from collections.abc import Iterator, Sequence

from dispatchlens.workspace.findings import ReportedFinding
from dispatchlens.workspace.sources import Source
from dispatchlens_analyses.units import counted
from dispatchlens_grammar.positions import cited

_PASSING_SITES_NAMED = 12


def finding_lines(source: Source, findings: Sequence[ReportedFinding]) -> Iterator[str]:
    """Yields each finding of a source with its line of text and a caret, followed by its related places."""
    for finding in findings:
        message = finding.message
        if finding.passed_on:
            message += f"; passed on by {cited(*finding.passed_on[:_PASSING_SITES_NAMED])}"
        yield source.place(finding.offset).described(finding.severity, f"{message} [{finding.code}]")
        for related in finding.related:
            yield source.place(related.offset).described("note", related.message)


def finding_counts(findings: Sequence[ReportedFinding]) -> str:
    """Returns a line such as `2 errors, 1 warning`."""
    counts = Counter(finding.severity for finding in findings)
    phrases = [
        counted(count, severity, "notes" if severity == "information" else None) for severity, count in counts.items()
    ]
    return ", ".join(phrases) or "No findings."
