"""One version of a document, as a query reads it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from lsprotocol import types

from dispatchlens.lsp.capabilities import Client
from dispatchlens.lsp.compilations import Compiled
from dispatchlens.lsp.fingerprints import compiled_fingerprint, fingerprint
from dispatchlens.lsp.measurements import Claim, Measurement, Message, Reach
from dispatchlens.lsp.neighbourhoods import neighbourhood_digest
from dispatchlens.lsp.positions import PositionedText, Span
from dispatchlens.lsp.results import Environment, Results
from dispatchlens.lsp.urgency import Urgency
from dispatchlens.workspace.sources import Source
from dispatchlens_analyses.findings import Finding
from dispatchlens_analyses.model.functions import enclosing_function
from dispatchlens_analyses.model.program import Program, program_of
from dispatchlens_analyses.model.sites import Site
from dispatchlens_grammar.document import Document
from dispatchlens_grammar.interruption import checkpoint
from dispatchlens_grammar.tree import Chunk, Op


@dataclass(frozen=True, kw_only=True)
class Snapshot(PositionedText):
    """A document as it was when a query arrived.

    Versions share their unchanged ops and the analyses cached on them, so ops may be read only during the query.
    """

    uri: str
    path: Path | None
    root: Path | None
    version: int
    content: Document
    encoding: str
    client: Client
    environment: Environment
    results: Results
    findings: Sequence[Finding]
    is_being_checked: bool
    find_compiled: Callable[[], Compiled | None]
    urgency: Urgency | None
    """Set if the query runs in the screen's thread."""

    @property
    def compiled(self) -> Source | None:
        """The stream phase of an input program, if IREE has compiled this program. Few queries need it."""
        found = self.find_compiled()
        return found.source if found else None

    @property
    def compiled_path(self) -> Path | None:
        """Where that was written, if the user has opened it."""
        found = self.find_compiled()
        return found.path if found else None

    def skips_call_around(self, op: Op) -> bool:
        """Returns whether the answer about an op must do without a dry run. A screen query asks before it makes one."""
        return self.urgency is not None and self.urgency.skips_call_around(op)

    def location(self, span: Span) -> types.Location:
        return types.Location(self.uri, self.range(*span))

    def head_range(self, op: Op) -> types.Range:
        """Returns the range from the op's start to the end of its name."""
        return self.range(op.start, op.name_span.end)

    def op_at(self, offset: int) -> Op | None:
        """Returns the innermost op that spans an offset."""
        return self.content.chunk_at(offset).op_at(offset)

    def ops_in(self, start: int, end: int) -> list[Op]:
        """Returns the ops that overlap a span, in the order of the text."""
        chunks = (chunk for chunk in self.content.chunks if chunk.start <= end and start <= chunk.end)
        pending = [member for chunk in chunks for member in chunk.members_in(start, end)][::-1]
        ops = []
        while pending:
            op = pending.pop()
            ops.append(op)
            pending += reversed(op.children_in(start, end))
        return ops

    def is_input_program(self, chunk: Chunk) -> bool:
        return Source(self.uri, self.content, self.content.chunks.index(chunk)).is_input_program

    def source_op(self, site: Site) -> Op | None:
        """Returns the document's op for a site: the one that IREE compiled it from, or else the site itself."""
        return self.compiled.own_op(site.op) if self.compiled else site.op

    def compiled_sites(self) -> dict[int, list[Site]]:
        """Returns the sites that IREE made of an input program's ops, by the offset of the op that each came from."""
        return self.compiled.sites_by_origin if self.compiled else {}

    def compiled_program(self, chunk: Chunk) -> Program | None:
        """Returns the stream phase of a chunk, if that is the input program which has been compiled."""
        compiled = self.compiled
        return compiled.program if compiled and compiled.original and compiled.original.program.chunk is chunk else None

    def is_site(self, op: Op) -> bool:
        """Returns whether an op is a site, or an op inside a function of an input program that has become some."""
        if op.start in self.compiled_sites():
            return enclosing_function(op) not in (op, None)
        return program_at(op).site_of(op) is not None

    def site_of(self, op: Op, message: Message) -> Site | None:
        """Returns the compiled site that a message on an op of an input program is about."""
        if message.site_number is None:
            return None
        return dict(enumerate(self.compiled_sites().get(op.start, ()))).get(message.site_number)

    def measured_ops(self) -> Iterator[Op]:
        """Yields the ops that have results, whether or not those are still true."""
        for offset in self.results.by_offset:
            checkpoint()
            if (op := self.op_at(offset)) and op.name_span.start == offset:
                yield op

    def messages_at(self, op: Op) -> list[Message]:
        return [message for message, _ in self.measurements_at(op)]

    def measurements_at(self, op: Op) -> Iterator[tuple[Message, Measurement]]:
        """Yields the messages about an op whose IR, settings and files still have the digests that they had."""
        for result, measurement in self.results.by_offset.get(op.name_span.start, ()):
            basis = result.basis
            for claim in measurement.claims:
                if self.environment.matches(basis, claim.reach) and self._still_holds(claim, op, basis.function):
                    message = claim.message
                    date = f" · measured {result.taken:%Y-%m-%d %H:%M}" if result.is_restored else ""
                    yield message._replace(text=message.text + date), measurement
                    break

    def _still_holds(self, claim: Claim, op: Op, function: str | None) -> bool:
        reach, digest, message, steps = claim
        if reach is Reach.NEIGHBOURHOOD:
            is_compiled = self.compiled_program(op.anchor.chunk) is not None
            return not is_compiled and neighbourhood_digest(program_at(op), op, steps) == digest
        if message.site_number is None:
            return fingerprint(op, reach, function, self.environment.input_shapes) == digest
        site = self.site_of(op, message)
        return compiled_fingerprint(op, site, reach, function, self.environment.input_shapes) == digest


def program_at(op: Op) -> Program:
    """Returns the program that an op is part of."""
    return program_of(op.anchor.chunk)
