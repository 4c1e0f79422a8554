"""Findings at their places in the user's file, as `check`, `sanitize` and `verify` report them."""

from typing import TYPE_CHECKING

import msgspec
from msgspec import UNSET, UnsetType

from dispatchlens.workspace.sources import Source
from dispatchlens_analyses.findings import Finding
from dispatchlens_grammar.positions import Line, node_at

if TYPE_CHECKING:
    from dispatchlens_hal.protocol.findings import RunFinding


class LocatedMessage(msgspec.Struct, frozen=True, kw_only=True):
    """A message about a place in a file."""

    file: str
    """The file, as it was named."""
    line: Line
    """The line in that file, or in the text that a model was imported as."""
    node: str | UnsetType = UNSET
    """In an imported model, the node that the line came from."""
    column: int
    """The column, in characters."""
    offset: int
    """The byte offset in the analysed text, which for an input program is what IREE compiled it to."""
    message: str
    """What there is to say about the place."""


class ReportedFinding(LocatedMessage, frozen=True, kw_only=True):
    """An error or a remark about a place in a file."""

    severity: str
    """One of `error`, `warning`, `information` and `hint`."""
    code: str
    """The kind of finding, such as `undefined-value` or the name of a lint."""
    related: list[LocatedMessage]
    """The other places that take part."""
    stage: str | UnsetType | None = UNSET
    """For a `drift` from a framework, the `stage` of its blame. Its `node` is then that of the blame too."""
    passed_on: list[Line] | UnsetType = UNSET
    """For the first NaN or Inf of a run, the lines of the later sites that also write one."""


def reported(source: Source, finding: Finding) -> ReportedFinding:
    """Returns a static finding at its place in the user's file."""
    related = [_located(source, op.name_span[0], message) for op, message in finding.related]
    return _finding_at(_located(source, finding.span[0], finding.message), finding.severity, finding.code, related)


def reported_from_run(source: Source, finding: "RunFinding") -> ReportedFinding:
    """Returns a finding of the worker at its place in the user's file."""
    related = [_located(source, other.offset, other.message) for other in finding.related]
    located = _finding_at(_located(source, finding.offset, finding.message), finding.severity, finding.code, related)
    return msgspec.structs.replace(located, passed_on=finding.passed_on)


def _located(source: Source, offset: int, message: str) -> LocatedMessage:
    place = source.place(offset)
    node = node_at(place.line) or UNSET
    return LocatedMessage(
        file=place.file, line=place.line, node=node, column=place.column, offset=offset, message=message
    )


def _finding_at(located: LocatedMessage, severity: str, code: str, related: list[LocatedMessage]) -> ReportedFinding:
    return ReportedFinding(**msgspec.structs.asdict(located), severity=severity, code=code, related=related)
