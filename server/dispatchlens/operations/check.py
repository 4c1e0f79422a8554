"""`check`: the static errors and lints of every chunk of a file."""

from collections.abc import Iterable
from itertools import chain

import msgspec

from dispatchlens.workspace.calls import Call, resolve
from dispatchlens.workspace.findings import ReportedFinding, reported
from dispatchlens.workspace.sources import Source
from dispatchlens.workspace.workspace import Workspace
from dispatchlens_analyses.checking import lint_findings, static_findings
from dispatchlens_analyses.findings import Finding
from dispatchlens_grammar.tree import Chunk


class CheckRequest(msgspec.Struct, frozen=True, kw_only=True):
    """Asks for the findings of a file. The call's inputs give the lints its dynamic sizes."""

    call: Call = Call()
    with_iree: bool = False
    """Whether IREE's verifier runs too."""


class CheckReport(msgspec.Struct, frozen=True, kw_only=True):
    """What is wrong with files before they run."""

    findings: list[ReportedFinding]
    """The errors and lints, in the order of the files and their text."""


def check(workspace: Workspace, request: CheckRequest) -> CheckReport:
    """Returns the findings of every chunk of the file. An input program is checked as it is, not compiled."""
    file = workspace.file
    findings: list[ReportedFinding] = []
    for index in range(len(file.document.chunks)):
        source = Source(file.name, file.document, index)
        in_order = sorted(_findings_of(source, workspace, request), key=lambda finding: finding.span)
        findings += (reported(source, finding) for finding in in_order)
    return CheckReport(findings=findings)


def may_lint(chunk: Chunk, findings: Iterable[Finding]) -> bool:
    """Returns whether a chunk is free of errors. In one that is not, the lints would only report their effects."""
    error_offsets = (finding.span[0] for finding in findings if finding.severity == "error")
    return not any(chunk.start <= offset <= chunk.end for offset in error_offsets)


def verifier_findings(chunk: Chunk, workspace: Workspace) -> list[Finding]:
    """Returns what IREE's verifier says of a chunk. Raises `IreeError` if IREE is missing, crashes or hangs."""
    from dispatchlens.workspace.verifier import iree_findings
    from dispatchlens_analyses.checking import first_error

    workspace.require_trust()
    is_partial_dump = chunk.title and not chunk.module  # One function of a pass log names symbols that it lacks.
    if is_partial_dump or first_error(chunk):
        return []
    return iree_findings(chunk, workspace.settings)


def _findings_of(source: Source, workspace: Workspace, request: CheckRequest) -> list[Finding]:
    chunk = source.program.chunk
    with source.placing_errors():
        findings = list(chain.from_iterable(static_findings(chunk)))
        if may_lint(chunk, findings):
            shapes = resolve(source, workspace.settings, request.call).input_shapes() if source.program.sites else {}
            findings += chain.from_iterable(lint_findings(chunk, shapes, workspace.settings.disabled_lints))
        if request.with_iree:
            findings += verifier_findings(chunk, workspace)
    return findings
