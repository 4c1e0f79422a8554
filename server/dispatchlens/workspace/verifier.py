"""Runs IREE's own verifier, and turns what it says into findings."""

import re

from dispatchlens.workspace.compiling import text_for_iree
from dispatchlens.workspace.iree import iree_tools
from dispatchlens.workspace.settings import Settings
from dispatchlens_analyses.findings import Finding
from dispatchlens_grammar.ops.spellings import SPELLINGS
from dispatchlens_grammar.tree import Chunk
from dispatchlens_hal.iree_tools import IreeError

_STILL_SPELLED = ("module", "return", "call")  # Short forms that every release reads.
_SYNTAX_ERROR = re.compile(
    r"expected|custom op|unknown (?:attribute|type)|invalid kind|failed to parse|duplicate or unknown key"
)
_WORD = re.compile(rb"[\w$.%@#!]{1,200}")
_QUIET_VERIFICATION = ("-", "--emit-bytecode", "--mlir-print-op-on-diagnostic=false")


def iree_findings(chunk: Chunk, settings: Settings) -> list[Finding]:
    """Returns what `iree-opt` finds wrong with a chunk. Raises `IreeError` if IREE is missing, crashes or hangs."""
    try:
        iree_tools(settings).run("iree-opt", *_QUIET_VERIFICATION, stdin=text_for_iree(chunk), timeout=settings.timeout)
    except IreeError as error:
        if not error.diagnostics:
            raise
        return _findings_in(chunk, error)
    return []


def _findings_in(chunk: Chunk, error: IreeError) -> list[Finding]:
    findings = []
    for line, column, severity, message in error.diagnostics:
        start = max(chunk.document.lines.offset(line - 1, column - 1, "utf-8"), chunk.start)
        if _is_other_release(chunk, start, message):
            return []
        word = _WORD.match(chunk.document.text, start)
        end = word.end() if word else start + 1
        findings.append(Finding((start, end), severity, "iree", message))
    return findings


def _is_other_release(chunk: Chunk, offset: int, message: str) -> bool:
    """Returns whether IREE cannot parse what we can, or the text has ops under their older names."""
    op = chunk.op_at(offset)
    if _SYNTAX_ERROR.match(message) and op and (op.view_or_none or op.name.startswith("#")):
        return True
    text = chunk.document.text
    spelled_names = {text[slice(*op.name_span)].decode("latin-1") for op in chunk.walk()}
    return any(name in SPELLINGS and name not in _STILL_SPELLED for name in spelled_names)
