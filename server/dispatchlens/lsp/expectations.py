"""Reads the comments by which MLIR's tests expect a diagnostic, such as `// expected-error @+1 {{not defined}}`."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from dispatchlens_analyses.findings import Finding
from dispatchlens_grammar.checks import MISSING_EXECUTABLE, NOT_UNDERSTOOD
from dispatchlens_grammar.document import Document
from dispatchlens_grammar.scanning.scans import SYNTAX

_DESIGNATOR = re.compile(
    rb"expected-(?P<kind>error|warning|remark|note)(?P<is_regex>-re)? *"
    rb"(?:@(?P<place>[+-]\d{1,9}|above|below|unknown))? *\{\{(?P<text>.*)\}\}[ \t]*$",
    re.MULTILINE,
)
_EMBEDDED_REGEX = re.compile(r"\{\{(.*?)\}\}")
_SEVERITIES = {b"error": "error", b"warning": "warning", b"remark": "information", b"note": "information"}

# A test quotes MLIR's words, and ours are others. These are the fixed parts of what MLIR says for our errors.
_MLIR_WORDS = {
    "undefined-value": (
        "use of undeclared SSA value name",
        "does not dominate this use",
        "reference to invalid result number",
    ),
    "redefined-value": ("redefinition of SSA value", "is already in use"),
    "wrong-type": ("expects different type than prior uses", "has type"),
    "undefined-block": ("reference to an undefined block",),
    "redefined-block": ("redefinition of block",),
    "undefined-alias": ("undefined symbol alias id",),
    "redefined-alias": ("redefinition of attribute alias id", "redefinition of type alias id"),
    "redefined-symbol": ("redefinition of symbol named",),
}
# For these, each op has words of its own, so any error that is expected on the line is taken to be this one.
_WORDED_BY_THE_OP = (SYNTAX, NOT_UNDERSTOOD, MISSING_EXECUTABLE, "undefined-symbol", "site-mismatch")


class _Expectation(NamedTuple):
    severity: str
    text: str
    pattern: re.Pattern[str]

    def is_met_by(self, finding: Finding) -> bool:
        if self.severity == finding.severity and self.pattern.search(finding.message):
            return True
        if self.severity != "error":
            return False
        phrases = _MLIR_WORDS.get(finding.code, ())
        is_quoted = any(phrase in self.text or self.pattern.search(phrase) for phrase in phrases)
        return is_quoted or finding.code in _WORDED_BY_THE_OP


def unexpected(findings: Sequence[Finding], document: Document) -> list[Finding]:
    """Returns the findings that no comment expects, on their own line or on the first line of their op."""
    by_line: defaultdict[int | None, list[_Expectation]] = defaultdict(list)
    for line, expectation in _expectations(document) if findings else ():
        by_line[line].append(expectation)

    def is_expected(finding: Finding) -> bool:
        start = finding.span.start
        op = document.chunk_at(start).op_at(start)
        lines = (None, document.lines.line_of(start), document.lines.line_of(op.start if op else start))
        return any(expectation.is_met_by(finding) for line in lines for expectation in by_line.get(line, ()))

    return [finding for finding in findings if not (by_line and is_expected(finding))]


def _expectations(document: Document) -> Iterator[tuple[int | None, _Expectation]]:
    """Yields each expectation with its line, which is None for `@unknown`."""
    lines = document.lines
    designators = {lines.line_of(match.start()): match for match in _DESIGNATOR.finditer(document.text)}
    for own_line, designator in designators.items():
        place = designator["place"] or b"0"
        line = None
        if place in (b"above", b"below"):
            line = own_line
            while line in designators:
                line += 1 if place == b"below" else -1
        elif place != b"unknown":
            line = own_line + int(place)
        text = designator["text"].decode(errors="replace")
        if pattern := _pattern(text, bool(designator["is_regex"])):
            yield line, _Expectation(_SEVERITIES[designator["kind"]], text, pattern)


def _pattern(text: str, is_regex: bool) -> re.Pattern[str] | None:
    """Returns what finds a text, or None if it is malformed. With `-re`, the parts in double braces are regexes."""
    parts = _EMBEDDED_REGEX.split(text) if is_regex else [text]
    try:
        return re.compile(
            "".join(f"(?:{part})" if number % 2 else re.escape(part) for number, part in enumerate(parts))
        )
    except re.error:
        return None
