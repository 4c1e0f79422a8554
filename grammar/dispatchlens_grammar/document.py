"""A file as chunks of ops, kept up to date under edits."""

from bisect import bisect_left, bisect_right

from dispatchlens_grammar.lines import IndexedText
from dispatchlens_grammar.positions import Span, UserFile
from dispatchlens_grammar.rescanning import keep_unchanged, rescan
from dispatchlens_grammar.scanning.blobs import find_blobs
from dispatchlens_grammar.scanning.splitting import find_chunks
from dispatchlens_grammar.text import Text
from dispatchlens_grammar.tree import Chunk, start_of


class Document(IndexedText):
    """UTF-8 text and its structure. Offsets count bytes."""

    def __init__(self, text: Text, compiled_from: UserFile | None = None) -> None:
        super().__init__(text)
        self.compiled_from = compiled_from
        self.chunks = self._split()

    def chunk_at(self, offset: int) -> Chunk:
        """Returns the last chunk that starts at or before an offset, or else the first."""
        index = bisect_right(self.chunks, offset, key=start_of) - 1
        return self.chunks[max(index, 0)]

    def follow_edit(self, text: Text, start: int, end: int) -> None:
        """Updates the structure too, to what a fresh reading would give."""
        chunk = self.chunk_at(start)
        growth = len(text) - len(self.text)
        super().follow_edit(text, start, end)
        if chunk.is_scanned and rescan(chunk, Span(start, end), growth):
            for later_chunk in self.chunks[self.chunks.index(chunk) + 1 :]:
                later_chunk.move(growth)
        else:
            self._read_again()

    def _read_again(self) -> None:
        """Reads the whole text, but keeps the members that are unchanged."""
        old_chunks = self.chunks
        self.chunks = self._split()
        for old, new in zip(old_chunks, self.chunks):
            if old.is_scanned and _alias_texts(old) == _alias_texts(new):
                new.members[:] = keep_unchanged(new.members, old.members)

    def _split(self) -> list[Chunk]:
        blobs = find_blobs(self.text)
        chunks = []
        for extent in find_chunks(self.text, blobs):
            first_blob = bisect_left(blobs, extent.start, key=start_of)
            after_last_blob = bisect_left(blobs, extent.end, key=start_of)
            chunks.append(Chunk(self, extent, blobs[first_blob:after_last_blob]))
        return chunks


def _alias_texts(chunk: Chunk) -> dict[str, str]:
    """Returns the aliases as views hold them. That includes the marks of their blobs, and so the blobs' offsets."""
    return {name: definition.own_text(name) for name, definition in chunk.aliases.items()}
