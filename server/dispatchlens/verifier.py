"""IREE's own verifier, as findings."""

import re

from dispatchlens.workspace.settings import Settings
from dispatchlens.workspace.sources import iree_tools
from dispatchlens_analyses.findings import Finding
from dispatchlens_grammar.document import Chunk
from dispatchlens_grammar.ops.spellings import SPELLINGS
from dispatchlens_hal.backends.iree_tools import IreeError

_STILL_SPELLED = ("module", "return", "call")
_SYNTAX = re.compile(
    r"expected|custom op|unknown (?:attribute|type)|invalid kind|failed to parse|duplicate or unknown key"
)


def _is_other_release(chunk: Chunk, offset: int, message: str) -> bool:
    """IREE cannot parse what we can, or the text has ops under their older names."""
    op, text = chunk.op_at(offset), chunk.document.text
    if _SYNTAX.match(message) and op and (op.view_or_none or op.name.startswith("#")):
        return True
    spelled = {text[slice(*each.name_span)].decode("latin-1") for each in chunk.walk()}
    return any(name in SPELLINGS and name not in _STILL_SPELLED for name in spelled)


def iree_findings(chunk: Chunk, settings: Settings) -> list[Finding]:
    """Raises `IreeError` if IREE is missing, crashes or hangs."""
    from dispatchlens.workspace.origins import without_locations

    lines, text = chunk.document.lines, chunk.document.text
    given = b"\n" * lines.line_of(chunk.start) + without_locations(text[chunk.start : chunk.end])
    try:
        iree_tools(settings).run(
            "iree-opt",
            "-",
            "--emit-bytecode",
            "--mlir-print-op-on-diagnostic=false",
            given=given,
            timeout=settings.timeout,
        )
    except IreeError as error:
        if not error.diagnostics:
            raise
        findings = []
        for line, column, severity, message in error.diagnostics:
            start = max(lines.offset(line - 1, column - 1, "utf-8"), chunk.start)
            if _is_other_release(chunk, start, message):
                return []
            word = re.match(rb"[\w$.%@#!]*", text[start : start + 200])
            findings.append(Finding((start, start + max(word.end() if word else 1, 1)), severity, "iree", message))
        return findings
    return []
