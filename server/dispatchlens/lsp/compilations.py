"""What IREE made of an input program, kept for whenever the document has that very text again."""

import msgspec

from dispatchlens.workspace.sources import Source
from dispatchlens_grammar.document import Document
from dispatchlens_grammar.text import Text
from dispatchlens_native.cache import digest


class Compilation(msgspec.Struct, frozen=True, kw_only=True):
    """The stream phase of one chunk of a text."""

    source_size: int
    source_digest: str
    compiler_settings: str
    chunk: int
    stream_text: bytes

    @classmethod
    def of(cls, compiled: Source, compiler_settings: object) -> "Compilation":
        original = compiled.original
        assert original, "only an input program is compiled"
        return cls(
            source_size=len(original.document.text),
            source_digest=digest(original.document.text[:]),
            compiler_settings=repr(compiler_settings),
            chunk=original.chunk,
            stream_text=compiled.document.text[:],
        )

    def is_of(self, text: Text, compiler_settings: object) -> bool:
        if len(text) != self.source_size or repr(compiler_settings) != self.compiler_settings:
            return False
        return digest(text[:]) == self.source_digest

    def as_source(self, name: str, original: Document) -> Source:
        """Returns the module with ops of its own. Ops fill their caches when read, so threads cannot share them."""
        return Source(name, Document(self.stream_text), 0, Source(name, original, self.chunk))
