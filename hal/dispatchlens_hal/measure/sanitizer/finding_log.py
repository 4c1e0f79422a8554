"""Collects the sanitizer's findings, without repeats."""

from collections.abc import Sequence

import msgspec

from dispatchlens_grammar.tree import Op
from dispatchlens_hal.protocol.findings import FindingCode, RelatedPlace, RunFinding

_ONCE_IN_A_RUN = (FindingCode.FIRST_NAN, FindingCode.FIRST_INF)


def related_place(op: Op, message: str) -> RelatedPlace:
    return RelatedPlace(line=op.line, offset=op.start, message=message)


class FindingLog:
    """Keeps the first NaN and the first Inf of a run, and the first fault of each other kind at each site."""

    def __init__(self) -> None:
        self._findings: dict[tuple[FindingCode, Op | None], RunFinding] = {}

    def in_text_order(self) -> list[RunFinding]:
        return sorted(self._findings.values(), key=lambda finding: finding.offset)

    def report(self, code: FindingCode, op: Op, message: str, related: Sequence[RelatedPlace] = ()) -> None:
        is_once_in_a_run = code in _ONCE_IN_A_RUN
        finding = RunFinding(
            line=op.line,
            offset=op.start,
            severity="warning" if is_once_in_a_run else "error",
            code=code,
            message=message,
            related=list(related),
        )
        self._findings.setdefault((code, None if is_once_in_a_run else op), finding)

    def has_first(self, code: FindingCode) -> bool:
        """Returns whether the run's first NaN, or its first Inf, has been reported."""
        return (code, None) in self._findings

    def add_passed_on(self, code: FindingCode, op: Op) -> None:
        """Notes that a later site also writes the NaN or Inf that has been reported."""
        finding = self._findings[code, None]
        lines = list(finding.passed_on or ())
        if op.line != finding.line and op.line not in lines:
            lines.append(op.line)
        self._findings[code, None] = msgspec.structs.replace(finding, passed_on=lines)
