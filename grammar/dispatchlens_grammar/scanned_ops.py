"""What an op says by its own text, without regard to where it stands in a document."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from dispatchlens_grammar.ops.reading import read_op_name, read_result_names
from dispatchlens_grammar.scanning.scans import Scan
from dispatchlens_grammar.scanning.tables import AFTER, BLOB, END, KIND, NAME_END, NAME_START, NODE_WIDTH, OP, START
from dispatchlens_grammar.values.marks import REGION_MARK, blob_mark
from dispatchlens_grammar.values.patterns import STRING, SYMBOL_PART, unquote

# No grammar is needed to find the symbol that an op defines, so this works for unknown and broken ops too.
_LEADING_SYMBOL = re.compile(
    (
        r'\s*(?:"?(?P<visibility>public|private|nested|internal|external)"?\s+)?'
        r"(?:(?:mutable|constant|\w+_addr|hidden)\s+)*"
        rf"(?P<symbol>{SYMBOL_PART})(?!::|[\w$.])"
        rf"(?:\s*as\((?P<exported_name>{STRING})\))?"
    ).encode()
)
_SYMBOL_ATTRIBUTE = re.compile(rf"\bsym_name\s*=\s*(?P<name>{STRING})".encode())
# In ops with these names a leading symbol is a reference, unless it has a visibility.
_SYMBOL_USERS = re.compile(r"call|dispatch|\.(?:load|store|address|lookup|ordinal)\b|^vm\.export|\.include$")
# Blobs have names too, as far as the table of nodes goes, and must not be copied.
_LONGEST_OP_NAME = 99


class DefinedSymbol(NamedTuple):
    """The name of a symbol, and where the scanned text spells it."""

    name: str
    start: int
    end: int


class ScannedOp:
    """One node of a scan. Its offsets are in the text of the scan, which later edits of the document do not change."""

    __slots__ = ("_is_symbol_known", "_names_inside", "_symbol", "name", "node", "scan")

    def __init__(self, scan: Scan, node: int) -> None:
        self.scan = scan
        self.node = node
        self.name = read_op_name(scan.text[scan.nodes[node + NAME_START] : scan.nodes[node + NAME_END]])
        self._names_inside: frozenset[str] | None = None
        self._is_symbol_known = False
        self._symbol: DefinedSymbol | None = None

    @property
    def kind(self) -> int:
        """`OP`, or at the top level also `ALIAS` or `RESOURCES`."""
        return self.scan.nodes[self.node + KIND]

    @property
    def is_generic(self) -> bool:
        """Whether the op is in the generic form, which quotes its name."""
        return self.scan.text[self.scan.nodes[self.node + NAME_END] - 1] == ord('"')

    @property
    def is_leaf(self) -> bool:
        """Whether the op holds neither a region nor a blob."""
        return self.scan.nodes[self.node + AFTER] == self.node + NODE_WIDTH

    @property
    def node_count(self) -> int:
        """How many ops, regions, labels and blobs this op has, with itself. It makes no objects for them."""
        return (self.scan.nodes[self.node + AFTER] - self.node) // NODE_WIDTH

    @property
    def results(self) -> tuple[str, ...]:
        """The names of the results as uses spell them: `%0:2` gives `%0` and `%0#1`."""
        nodes = self.scan.nodes
        return read_result_names(self.scan.text[nodes[self.node + START] : nodes[self.node + NAME_START]])

    @property
    def symbol(self) -> str | None:
        """The name of the symbol that the op defines, without its `@`."""
        defined = self._defined_symbol()
        return defined.name if defined else None

    def own_text(self, alias: str = "") -> str:
        """Returns the text after the name, as Latin-1, with a mark for each region and blob.

        The definition of an alias passes its name, so that the marks lead back to it from the ops that use it.
        """
        text = self.scan.text
        nodes = self.scan.nodes
        offset = nodes[self.node + NAME_END]
        if self.is_leaf:
            return text[offset : nodes[self.node + END]].decode("latin-1")
        pieces = []
        for child in self.scan.children(self.node):
            child_start = nodes[child + START]
            child_end = nodes[child + END]
            pieces.append(text[offset:child_start].decode("latin-1"))
            pieces.append(blob_mark(alias, child_start, child_end) if nodes[child + KIND] == BLOB else REGION_MARK)
            offset = child_end
        pieces.append(text[offset : nodes[self.node + END]].decode("latin-1"))
        return "".join(pieces)

    def holds_any(self, names: tuple[str, ...]) -> bool:
        """Returns whether this op or one inside it has one of the names."""
        return not self.names_inside().isdisjoint(names)

    def names_inside(self) -> frozenset[str]:
        """Returns the names of this op and of all inside it. It makes no objects for them."""
        if self._names_inside is None:
            text = self.scan.text
            name_spans = zip(self.scan.column(self.node, NAME_START), self.scan.column(self.node, NAME_END))
            spellings = {text[start:end] for start, end in name_spans if end - start < _LONGEST_OP_NAME}
            self._names_inside = frozenset(map(read_op_name, spellings))
        return self._names_inside

    def _own_ranges(self) -> Iterator[tuple[int, int]]:
        """Yields the start and end of each run of text after the name that is outside the regions and blobs."""
        nodes = self.scan.nodes
        start = nodes[self.node + NAME_END]
        for child in self.scan.children(self.node):
            yield start, nodes[child + START]
            start = nodes[child + END]
        yield start, nodes[self.node + END]

    def _defined_symbol(self) -> DefinedSymbol | None:
        if not self._is_symbol_known:
            self._symbol = self._find_symbol()
            self._is_symbol_known = True
        return self._symbol

    def _find_symbol(self) -> DefinedSymbol | None:
        nodes = self.scan.nodes
        has_results = nodes[self.node + START] != nodes[self.node + NAME_START]
        if has_results or self.kind != OP:
            return None
        return self._symbol_attribute() if self.is_generic else self._leading_symbol()

    def _symbol_attribute(self) -> DefinedSymbol | None:
        for start, end in self._own_ranges():
            if match := _SYMBOL_ATTRIBUTE.search(self.scan.text, start, end):
                return _symbol_in(match, "name")
        return None

    def _leading_symbol(self) -> DefinedSymbol | None:
        nodes = self.scan.nodes
        match = _LEADING_SYMBOL.match(self.scan.text, nodes[self.node + NAME_END], nodes[self.node + END])
        if match is None or (_SYMBOL_USERS.search(self.name) and not match["visibility"]):
            return None
        return _symbol_in(match, "exported_name" if match["exported_name"] else "symbol")


def _symbol_in(match: re.Match[bytes], group: str) -> DefinedSymbol:
    spelled = match[group].decode("latin-1").removeprefix("@")
    return DefinedSymbol(unquote(spelled), *match.span(group))
