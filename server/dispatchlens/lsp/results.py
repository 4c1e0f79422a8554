"""Attaches measurements to ops, and tells which still hold."""

import hashlib
from collections.abc import Iterable, Iterator

from dispatchlens.lsp.documents import Json, Mark, OpenDocument, Result, program_at
from dispatchlens.workspace.sources import Source
from dispatchlens_analyses.host.dry_runs import executions
from dispatchlens_analyses.lints.duplicate_executable import structure_of
from dispatchlens_analyses.model.executables import EXECUTABLES
from dispatchlens_grammar.tree import Op

OUTPUTS = "outputs"  # The code of a result that only a hover shows.


def fingerprint(document: OpenDocument, op: Op) -> object:
    """Changes with a site, its kernel or its sizes. For an op of an input program, any edit changes it."""
    program = program_at(op)
    if site := program.site_of(op):
        export, (_, dispatches) = program.export_at(site), executions(program, site, document.shapes(program))
        sizes = [
            (tuple(each.workload), tuple(each.constants), tuple(bound.range.length for bound in each.bindings))
            for each in dispatches[:1]
        ]
        return structure_of(op), export and structure_of(export.executable), sizes
    if executable := next((each for each in op.ancestors() if each.name in EXECUTABLES), None):
        return structure_of(op), structure_of(executable), repr(document.input_specs())
    cache = op.anchor.chunk.cache
    if "digest" not in cache:
        cache["digest"] = hashlib.blake2b(document.document.text).digest()
    return cache["digest"], repr(document.input_specs())


def current(document: OpenDocument, codes: Iterable[str] | None = None) -> Iterator[tuple[Result, Op]]:
    for result in document.results:
        offset = result.mark.offset
        op = None if offset is None or (codes is not None and result.code not in codes) else document.op_at(offset)
        if op and op.name_span[0] == offset and fingerprint(document, op) == result.fingerprint:
            yield result, op


def results_at(document: OpenDocument, op: Op) -> list[Result]:
    found = [result for result in document.results if result.mark.offset == op.name_span[0]]
    return [result for result in found if result.fingerprint == fingerprint(document, op)]


class Pending:
    """The ops that a run is about, as they were when it began. The user may go on typing meanwhile."""

    def __init__(self, document: OpenDocument, source: Source, ops: Iterable[Op]) -> None:
        self.document, self.source = document, source
        self._places: dict[int, tuple[Mark, object]] = {}
        self._added: set[Result] = set()
        self.in_reach: set[int] = set()  # The sites that the user should hear about even if they were not run.
        document.runs += 1
        for op in ops:
            if own := document.op_at(source.own_offset(op.start)):
                self._places[op.start] = document.mark(own.name_span[0]), fingerprint(document, own)

    def clear(self, codes: Iterable[str]) -> None:
        offsets = {mark.offset for mark, _ in self._places.values()}
        self.document.results = [
            each for each in self.document.results if each.code not in codes or each.mark.offset not in offsets
        ]

    def add(
        self,
        entry: Json,
        code: str,
        message: str,
        severity: str = "information",
        related: Iterable[tuple[int, str]] = (),
    ) -> None:
        """Replaces what earlier runs, or this run about the same site, left there under that code."""
        if entry["offset"] not in self._places:
            return
        mark, print_ = self._places[entry["offset"]]

        def is_replaced(old: Result) -> bool:
            return (old.code, old.mark.offset) == (code, mark.offset) and (old not in self._added or old.mark is mark)

        marks = [(self._places[offset][0], text) for offset, text in related if offset in self._places]
        self._added.add(result := Result(mark, print_, code, message, severity, entry, marks))
        self.document.results = [*(old for old in self.document.results if not is_replaced(old)), result]

    def close(self) -> None:
        document = self.document
        document.results = [each for each in document.results if each.mark.offset is not None]
        document.runs -= 1
        used = {mark for result in document.results for mark in (result.mark, *(each for each, _ in result.related))}
        document.marks = document.marks if document.runs else used
