"""Leaves a run's results on the document, which the user may have edited while the run went on."""

import functools
from collections import deque
from collections.abc import Iterable, Mapping
from datetime import datetime

from dispatchlens.lsp.commands.invocation import Invocation
from dispatchlens.lsp.fingerprints import compiled_fingerprint, fingerprint
from dispatchlens.lsp.measurements import Claim, Measurement, Message, Reach, RelatedOp
from dispatchlens.lsp.neighbourhoods import Neighbourhoods
from dispatchlens.lsp.results import Comparison, Outcome, Producer, Result
from dispatchlens.workspace.findings import LocatedMessage, ReportedFinding
from dispatchlens.workspace.sources import Source
from dispatchlens_analyses.host.dry_runs import Inputs
from dispatchlens_analyses.units import counted
from dispatchlens_grammar.interruption import checkpoint
from dispatchlens_grammar.tree import Op
from dispatchlens_hal.protocol.common import Data


class ResultWriter:
    """Collects messages about the ops of `source`, each with the digest of the IR that the run had.

    `source` is the command's copy of the document, or what IREE compiled from that.
    """

    def __init__(
        self, invocation: Invocation, producer: Producer, source: Source, function_name: str | None, shapes: Inputs
    ) -> None:
        self._invocation = invocation
        self._producer = producer
        self._source = source
        self._function_name = function_name
        self._shapes = shapes
        self._added: list[tuple[int, Mapping[Reach, Message], Iterable[LocatedMessage]]] = []
        self._pending: deque[Measurement] = deque()  # A job's thread may add to it while the message loop shows it.

    @property
    def has_pending(self) -> bool:
        return bool(self._pending)

    def add(self, offset: int, messages: Mapping[Reach, Message], related: Iterable[LocatedMessage] = ()) -> None:
        """Adds messages about the op at an offset. The first whose reach has not been edited will be shown.

        With no messages, it only removes what an earlier run left there.
        """
        self._added.append((offset, messages, related))

    def take_digests(self) -> None:
        """Makes what was added ready to be shown. It reads ops, so it runs in the command's thread or its job's."""
        added, self._added = self._added, []
        for offset, messages, related in added:
            checkpoint()
            self._measure(offset, messages, related)

    def _measure(self, offset: int, messages: Mapping[Reach, Message], related: Iterable[LocatedMessage]) -> None:
        op = self._own_op(offset) if self._invocation.is_about_open_document else None
        if op is None:
            return
        sites = self._source.sites_by_origin.get(op.start, []) if self._source.original else []
        number = next((number for number, site in enumerate(sites) if site.op.start == offset), None)

        def digest_within(reach: Reach) -> str:
            if number is None:
                return fingerprint(op, reach, self._function_name, lambda _: self._shapes)
            return compiled_fingerprint(op, sites[number], reach, self._function_name, lambda _: self._shapes)

        claims = tuple(
            Claim(reach, digest_within(reach), message._replace(site_number=number))
            for reach, message in messages.items()
        )
        if number is not None and (message := messages.get(Reach.SITE)) and (around := self._neighbourhoods.around(op)):
            interim = message._replace(text=f"{message.text} · not compiled since the edit", site_number=number)
            claims += (Claim(Reach.NEIGHBOURHOOD, around.digest, interim, around.steps),)
        others = ((self._own_op(place.offset), place.message) for place in related)
        related_ops = tuple(RelatedOp(other.name_span.start, text) for other, text in others if other)
        self._pending.append(Measurement(op.name_span.start, claims, related_ops))

    @functools.cached_property
    def _neighbourhoods(self) -> Neighbourhoods:
        return Neighbourhoods((self._source.original or self._source).program, self._source.sites_by_origin)

    def add_findings(self, findings: Iterable[ReportedFinding], data: Data) -> None:
        for finding in findings:
            text = finding.message
            if finding.passed_on:
                text += f"; {counted(len(finding.passed_on), 'later dispatch')} pass it on"
            message = Message(finding.code, f"{text} ({data} data)", finding.severity)
            self.add(finding.offset, {Reach.PROGRAM: message}, finding.related)

    async def commit(
        self, is_of_whole_chunk: bool = False, outcome: Outcome | None = None, comparison: Comparison | None = None
    ) -> None:
        """Gives the document what was added, in place of the producer's earlier results on those ops or that chunk."""
        await self._invocation.compute(self.take_digests)
        self.show_pending(is_of_whole_chunk, outcome, comparison)

    def show_pending(
        self, is_of_whole_chunk: bool = False, outcome: Outcome | None = None, comparison: Comparison | None = None
    ) -> None:
        """Commits the messages that have their digests."""
        invocation = self._invocation
        measurements = [self._pending.popleft() for _ in range(len(self._pending))]
        basis = invocation.basis(self._producer, self._function_name)
        file = self._source.original or self._source
        result = Result(basis, file.chunk, measurements, datetime.now(), outcome=outcome, comparison=comparison)
        for change in invocation.revision.changes_until(invocation.document.revision):
            result = result.moved(change.moved)
        invocation.document.results = invocation.document.results.with_result(result, is_of_whole_chunk)

    def _own_op(self, offset: int) -> Op | None:
        """Returns the op of the user's text for an offset in `source`. What has no op of its own goes to the first."""
        chunk = (self._source.original or self._source).program.chunk
        return chunk.op_at(self._source.own_offset(offset)) or next(iter(chunk.ops), None)
