"""Collects the sanitizer's findings, without repeats."""

from collections.abc import Sequence

import msgspec

from dispatchlens_grammar.tree import Op
from dispatchlens_hal.protocol.findings import FindingCode, RelatedPlace, RunFinding

_WARNINGS = (FindingCode.FIRST_NAN, FindingCode.FIRST_INF)


def related_place(op: Op, message: str) -> RelatedPlace:
    return RelatedPlace(line=op.line, offset=op.start, message=message)


class FindingLog:
    """Keeps the first fault of each kind at each op."""

    def __init__(self) -> None:
        self._findings: dict[tuple[FindingCode, Op], RunFinding] = {}
        self._first_sites: dict[FindingCode, Op] = {}

    def in_text_order(self) -> list[RunFinding]:
        return sorted(self._findings.values(), key=lambda finding: finding.offset)

    def report(self, code: FindingCode, op: Op, message: str, related: Sequence[RelatedPlace] = ()) -> None:
        finding = RunFinding(
            line=op.line,
            offset=op.start,
            severity="warning" if code in _WARNINGS else "error",
            code=code,
            message=message,
            related=list(related),
        )
        self._findings.setdefault((code, op), finding)

    def report_first(self, code: FindingCode, op: Op, message: str, related: Sequence[RelatedPlace] = ()) -> None:
        """Reports the first NaN or Inf in memory, which later sites only pass on."""
        self._first_sites[code] = op
        self._findings.pop((code, op), None)
        self.report(code, op, message, related)

    def has(self, code: FindingCode, op: Op) -> bool:
        return (code, op) in self._findings

    def has_first(self, code: FindingCode) -> bool:
        """Returns whether the run's first NaN, or its first Inf, has been reported."""
        return code in self._first_sites

    def add_passed_on(self, code: FindingCode, op: Op) -> None:
        """Notes that a later site also writes the NaN or Inf that has been reported."""
        key = (code, self._first_sites[code])
        finding = self._findings[key]
        lines = list(finding.passed_on or ())
        if op.line != finding.line and op.line not in lines:
            lines.append(op.line)
        self._findings[key] = msgspec.structs.replace(finding, passed_on=lines)
