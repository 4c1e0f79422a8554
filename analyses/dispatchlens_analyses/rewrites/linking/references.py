"""Edits that rename a symbol, and the references to it."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from dispatchlens_analyses.rewrites.edits import Edit, text_of
from dispatchlens_grammar.names import global_references
from dispatchlens_grammar.tree import Op
from dispatchlens_grammar.values.patterns import quote, symbol_path, symbol_text


class Reference(NamedTuple):
    """A symbol as it is written in an op, such as `@executable::@export`."""

    op: Op
    start: int
    end: int
    path: tuple[str, ...]

    @property
    def is_definition(self) -> bool:
        """Whether this is the op's own name."""
        return bool(self.op.symbol) and self.start == self.op.symbol_span[0]

    def with_prefix(self, prefix: Sequence[str]) -> Edit:
        """Returns the edit that replaces as many of the path's first parts as the prefix has."""
        return Edit(self.start, self.end, symbol_text(*prefix, *self.path[len(prefix) :]).encode())


def references_in(ops: Iterable[Op]) -> Iterator[Reference]:
    """Yields every symbol that is written in some ops, or in the ops inside them."""
    for outer in ops:
        for op in outer.walk():
            for offset, text in global_references(op):
                if text.startswith("@"):
                    yield Reference(op, offset, offset + len(text), symbol_path(text))


def renaming(op: Op, name: str) -> Edit:
    """Returns the edit that changes the name that an op defines. In the generic form, that name is a string."""
    start, end = op.symbol_span
    is_custom_form = text_of(op)[start] == ord("@")
    spelled = symbol_text(name) if is_custom_form else quote(name)
    return Edit(start, end, spelled.encode())


def redirections(ops: Iterable[Op], renamed: Mapping[str, str]) -> list[Edit]:
    """Returns the edits that make the references in some ops follow the symbols that are renamed."""
    if not renamed:
        return []
    edits = []
    for reference in references_in(ops):
        old_name = reference.path[0]
        if old_name in renamed and not reference.is_definition:
            edits.append(reference.with_prefix([renamed[old_name]]))
    return edits
