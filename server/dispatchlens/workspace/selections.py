"""Finds the dispatches that a user has selected by line, by name or with the cursor."""

import msgspec

from dispatchlens.errors import Error, UsageError
from dispatchlens.workspace.sources import Source
from dispatchlens_analyses.model.dispatchables import Dispatchable, dispatchables
from dispatchlens_analyses.model.functions import FUNCTIONS
from dispatchlens_analyses.model.globs import matches
from dispatchlens_grammar.tree import Op
from dispatchlens_grammar.values.patterns import symbol_path

_NEAREST_NAMED = 3
_HOLDERS = ("builtin.module", *FUNCTIONS)


class Selection(msgspec.Struct, frozen=True, kw_only=True):
    """The dispatches that a request is about. With no field set, that is all of them."""

    lines: tuple[int, ...] = ()
    """Lines of the user's file. Each selects the sites that span it, or whose executable does."""
    globs: tuple[str, ...] = ()
    """Patterns for a site's symbol, for the executable or export in it, or for the node that it came from."""
    spans: tuple[tuple[int, int], ...] = ()
    """Pairs of offsets in the user's text. Each selects the sites in it, or else those of the executables there."""


def selected_offsets(source: Source, selection: Selection) -> frozenset[int] | None:
    """Returns the offsets of the selected dispatches in `source`, or None for all.

    Raises `Error` if any part of the selection matches nothing.
    """
    if selection == Selection():
        return None
    candidates = dispatchables(source.program)
    selected: list[Dispatchable] = []
    for line in selection.lines:
        selected += _at_line(source, candidates, line)
    for glob in selection.globs:
        selected += _matching(source, candidates, glob)
    for start, end in selection.spans:
        selected += _in_span(source, candidates, start, end)
    return frozenset(dispatchable.op.start for dispatchable in selected)


def _at_line(source: Source, candidates: list[Dispatchable], line: int) -> list[Dispatchable]:
    def spans_line(op: Op) -> bool:
        return op.line <= line <= source.document.lines.line_of(op.end) + 1

    if source.original:
        selected = [candidate for candidate in candidates if source.line(candidate.op) == line]
    else:
        selected = [
            candidate for candidate in candidates if spans_line(candidate.op) or spans_line(_executable(candidate))
        ]
    if selected:
        return selected
    message = f"there is no dispatch at line {line}"
    lines = sorted({source.line(candidate.op) for candidate in candidates})
    nearest = sorted(lines, key=lambda other: abs(other - line))[:_NEAREST_NAMED]
    if nearest:
        message += f"; the nearest are at {', '.join(map(str, sorted(nearest)))}"
    raise UsageError(message)


def _matching(source: Source, candidates: list[Dispatchable], glob: str) -> list[Dispatchable]:
    def is_match(candidate: Dispatchable) -> bool:
        names = (candidate.symbol, *symbol_path(candidate.symbol), source.program.node_of(candidate.op))
        return any(matches(glob, name) for name in names if name)

    selected = list(filter(is_match, candidates))
    if not selected:
        raise UsageError(f"no dispatch matches '{glob}'")
    return selected


def _in_span(source: Source, candidates: list[Dispatchable], start: int, end: int) -> list[Dispatchable]:
    def is_touched(op: Op) -> bool:
        own = source.own_op(op)
        if own is None or own.name in _HOLDERS:  # A site with no better origin must not span all the others.
            return start <= source.own_offset(op.start) <= end
        return own.start <= end and start <= own.end

    selected = [candidate for candidate in candidates if is_touched(candidate.op)]
    if not selected:
        selected = [candidate for candidate in candidates if is_touched(_executable(candidate))]
    if not selected:
        line = (source.original or source).document.lines.line_of(start) + 1
        raise Error(f"there is no dispatch here, at line {line}")
    return selected


def _executable(dispatchable: Dispatchable) -> Op:
    """Returns the executable that a site dispatches, or the site itself if the file lacks that."""
    return dispatchable.export.executable if dispatchable.export else dispatchable.op
