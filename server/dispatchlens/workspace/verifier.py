"""Runs IREE's own verifier, and turns what it says into findings."""

import re

from dispatchlens.workspace.access import Access
from dispatchlens.workspace.compiling import text_for_iree
from dispatchlens.workspace.iree import completed_tool
from dispatchlens.workspace.releases import sign_of_other_release
from dispatchlens.workspace.settings import Settings
from dispatchlens_analyses.findings import Finding
from dispatchlens_grammar.tree import Chunk
from dispatchlens_hal.iree.tools import IreeDiagnostic, IreeError, warnings_in

_WORD = re.compile(rb"[\w$.%@#!]{1,200}")
_QUIET_VERIFICATION = ("-", "--emit-bytecode", "--mlir-print-op-on-diagnostic=false")


def iree_findings(chunk: Chunk, settings: Settings, access: Access) -> list[Finding]:
    """Returns what `iree-opt` finds wrong with a chunk, or that it crashes. Raises `IreeError` if IREE is missing."""
    try:
        process = completed_tool(access, settings, "iree-opt", *_QUIET_VERIFICATION, stdin=text_for_iree(chunk))
    except IreeError as error:
        if error.output is None:
            raise
        return findings_of_failure(chunk, error)
    return [finding_of(chunk, warning) for warning in warnings_in(process.stderr)]


def finding_of(chunk: Chunk, diagnostic: IreeDiagnostic) -> Finding:
    """Returns what a tool said of a chunk as a finding, on the word that it points to."""
    line, column, severity, message = diagnostic
    start = max(chunk.document.lines.offset(max(line - 1, 0), max(column - 1, 0), "utf-8"), chunk.start)
    word = _WORD.match(chunk.document.text, start)
    return Finding((start, word.end() if word else start + 1), severity, "iree", message)


def findings_of_failure(chunk: Chunk, error: IreeError) -> list[Finding]:
    """Returns what a tool said when it failed on a chunk. That is at least one finding."""
    if not error.diagnostics:
        span = chunk.ops[0].name_span if chunk.ops else (chunk.start, chunk.start)
        return [Finding(span, "error", "iree", error.message)]
    findings = []
    for diagnostic in error.diagnostics:
        finding, message = finding_of(chunk, diagnostic), diagnostic.message
        if sign := sign_of_other_release(chunk, message, diagnostic.line):
            dropped = (
                f"IREE could not verify this file, which seems to be of another release: {sign}. It said: {message}"
            )
            return [Finding(finding.span, "information", "other-release", dropped)]
        findings.append(finding)
    return findings
