"""Picks the results that are still true: those whose IR, settings and files have the digests that they had."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from dispatchlens.lsp.documents import OpenDocument
from dispatchlens.lsp.fingerprints import fingerprint
from dispatchlens.lsp.measurements import Message, RelatedOp
from dispatchlens_grammar.tree import Op


class CurrentMessage(NamedTuple):
    """A message that is still true of an op."""

    op: Op
    message: Message
    related: Sequence[RelatedOp]


def current_messages(document: OpenDocument) -> Iterator[CurrentMessage]:
    for offset in document.results.by_offset:
        op = document.op_at(offset)
        if op and op.name_span.start == offset:
            yield from _current_at(document, op)


def messages_at(document: OpenDocument, op: Op) -> list[Message]:
    """Returns the messages that are still true of one op."""
    return [current.message for current in _current_at(document, op)]


def _current_at(document: OpenDocument, op: Op) -> Iterator[CurrentMessage]:
    for result, measurement in document.results.by_offset.get(op.name_span.start, ()):
        for reach, digest, message in measurement.claims:
            if not document.environment.matches(result.basis, reach):
                continue
            if fingerprint(op, reach, result.basis.function, document.input_shapes) == digest:
                date = f" · measured {result.taken:%Y-%m-%d %H:%M}" if result.is_restored else ""
                yield CurrentMessage(op, message._replace(text=message.text + date), measurement.related)
                break
