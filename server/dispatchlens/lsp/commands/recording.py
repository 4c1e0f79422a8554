"""Attaches the results of a run to the document, which the user may have edited while the run went on."""

from collections.abc import Collection, Iterable
from typing import NamedTuple, Self

from dispatchlens.lsp.documents import OpenDocument
from dispatchlens.lsp.editor_terms import in_editor_terms
from dispatchlens.lsp.fingerprints import fingerprint, marked_offset
from dispatchlens.lsp.measurements import Fingerprint, Mark, Measurement, Message, Reach, RelatedMark
from dispatchlens.workspace.calls import ResolvedCall
from dispatchlens.workspace.findings import LocatedMessage, ReportedFinding
from dispatchlens.workspace.sources import Source
from dispatchlens_analyses.model.dispatchables import dispatchables
from dispatchlens_analyses.units import counted
from dispatchlens_grammar.tree import Op
from dispatchlens_hal.protocol.common import Data


class _MarkedOp(NamedTuple):
    """An op of the document as it was when the run began."""

    mark: Mark
    fingerprint: Fingerprint


class Recorder:
    """A context that marks the ops that a run is about, and takes the run's results.

    It must be made while the document still has the text of `source`. A result names its op by the offset in `source`,
    and is dropped if that op was not marked.
    """

    def __init__(self, document: OpenDocument, source: Source, ops: Iterable[Op], reach: Reach = Reach.SITE) -> None:
        self._store = document.measurements
        self._marked_ops: dict[int, _MarkedOp] = {}
        self._added: set[Measurement] = set()
        for op in ops:
            if live_op := document.op_behind(source, op):
                mark = self._store.new_mark(marked_offset(live_op))
                self._marked_ops[op.start] = _MarkedOp(mark, fingerprint(document, live_op, reach))

    def __enter__(self) -> Self:
        self._store.begin_run()
        return self

    def __exit__(self, *exception: object) -> None:
        self._store.end_run()

    def add(self, offset: int, message: Message, related: Iterable[LocatedMessage] = ()) -> None:
        """Leaves a message on an op, in place of an earlier one with the same code."""
        marked = self._marked_ops.get(offset)
        if marked is None:
            return
        message = message._replace(text=in_editor_terms(message.text), site_offset=offset)
        measurement = Measurement(marked.mark, marked.fingerprint, message, self._related_marks(related))
        kept = [old for old in self._store.at(marked.mark.offset) if not self._replaces(measurement, old)]
        self._store.put(marked.mark.offset, [*kept, measurement])
        self._added.add(measurement)

    def replace_findings(self, findings: Iterable[ReportedFinding], data: Data, codes: Collection[str]) -> None:
        """Leaves a run's findings in place of all that an earlier run of its kind found."""
        self.clear(codes)
        for finding in findings:
            text = finding.message
            if finding.passed_on:
                text += f"; {counted(len(finding.passed_on), 'later dispatch')} pass it on"
            self.add(finding.offset, Message(finding.code, f"{text} ({data} data)", finding.severity), finding.related)

    def clear(self, codes: Collection[str]) -> None:
        """Removes the measurements with these codes from the marked ops."""
        for offset in {marked.mark.offset for marked in self._marked_ops.values()}:
            if measurements := self._store.at(offset):
                self._store.put(offset, [old for old in measurements if old.message.code not in codes])

    def _related_marks(self, related: Iterable[LocatedMessage]) -> list[RelatedMark]:
        marks = []
        for place in related:
            if marked := self._marked_ops.get(place.offset):
                marks.append(RelatedMark(marked.mark, place.message))
        return marks

    def _replaces(self, new: Measurement, old: Measurement) -> bool:
        if old.message.code != new.message.code:
            return False
        # One op of an input program may have become several sites, and each of them keeps its own measurement.
        is_of_sibling_site = old in self._added and old.mark is not new.mark
        return not is_of_sibling_site


def selected_ops(call: ResolvedCall) -> list[Op]:
    """Returns the sites that a call selects, or in a file without host code the exports."""
    return [op for op in dispatch_ops(call.source) if call.includes(op)]


def dispatch_ops(source: Source) -> list[Op]:
    """Returns all sites, or in a file without host code all exports."""
    return [dispatchable.op for dispatchable in dispatchables(source.program)]


def possible_places(source: Source) -> list[Op]:
    """Returns the ops that a finding may be at or point to: those of host code, and the values in kernels."""
    program = source.program
    host_ops = [op for function in program.functions for op in function.walk() if op.name != "arith.constant"]
    return [*host_ops, *(op for executable in program.executables for op in executable.walk() if op.results)]
