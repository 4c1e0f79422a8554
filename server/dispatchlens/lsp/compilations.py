"""What IREE made of an input program, kept for whenever the document has that very text again."""

import msgspec

from dispatchlens.lsp.results import Basis
from dispatchlens.workspace.sources import Source
from dispatchlens_grammar.document import Document


class Compilation(msgspec.Struct, frozen=True, kw_only=True):
    """The stream phase of one chunk of a text."""

    basis: Basis
    source_size: int
    source_digest: str
    chunk: int
    stream_text: bytes

    def as_source(self, name: str, original: Document) -> Source:
        """Returns the module with ops of its own. Ops fill their caches when read, so threads cannot share them."""
        return Source(name, Document(self.stream_text), 0, Source(name, original, self.chunk))
