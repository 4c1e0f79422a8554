"""Ops, regions and blocks, made from the scanner's table when they are first asked for."""

from __future__ import annotations

import functools
import re
from array import array
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from dispatchlens_grammar.ops.custom import read_custom
from dispatchlens_grammar.ops.generic import read_generic
from dispatchlens_grammar.ops.registry import syntax_of
from dispatchlens_grammar.ops.spellings import SPELLINGS
from dispatchlens_grammar.ops.tokens import REGION_MARK, tokenize, without_noise
from dispatchlens_grammar.ops.view import View
from dispatchlens_grammar.positions import Line
from dispatchlens_grammar.scanning.driver import Scan
from dispatchlens_grammar.scanning.scanner import (
    AFTER,
    BLOB,
    END,
    KIND,
    LABEL,
    NAME_END,
    NAME_START,
    NODE_WIDTH,
    OP,
    START,
)
from dispatchlens_grammar.values.marks import blob_mark, read_blob_mark
from dispatchlens_grammar.values.patterns import STRING, SYMBOL_PART, VALUE, MalformedError, split_list, unquote

if TYPE_CHECKING:
    from dispatchlens_grammar.document import Chunk

_RESULT = re.compile(rf"({VALUE})(?:\s*:(\d{{1,5}}))?".encode())
_DEFINED_SYMBOL = re.compile(
    rb'\s*(?:"?(public|private|nested|internal|external)"?\s+)?(?:(?:mutable|constant|\w+_addr|hidden)\s+)*'
    + rf"({SYMBOL_PART})(?!::|[\w$.])(?:\s*as\(({STRING})\))?".encode()
)
_NAMED_SYMBOL = re.compile(rf"\bsym_name\s*=\s*({STRING})".encode())
_SYMBOL_USERS = re.compile(r"call|dispatch|\.(?:load|store|address|lookup|ordinal)\b|^vm\.export|\.include$")


class Anchor:
    """Places a top-level op in its document. An edit above it changes only `shift`."""

    __slots__ = ("cache", "chunk", "shift")

    def __init__(self, chunk: Chunk, shift: int) -> None:
        self.chunk = chunk
        self.shift = shift
        self.cache: dict[Any, Any] = {}  # What analyses know about this op and all inside it.


@functools.lru_cache(maxsize=4096)
def _op_name(spelled: bytes) -> str:
    name = spelled.decode("latin-1").strip('"')
    return SPELLINGS.get(name, name)


@functools.lru_cache(maxsize=4096)
def _read(name: str, is_generic: bool, text: str) -> View:
    syntax = syntax_of(name)
    if is_generic:
        return read_generic(name, syntax, tokenize(text))
    if syntax is None:
        raise MalformedError(f"{name or 'this op'} is not known")
    return read_custom(name, syntax, tokenize(text))


@functools.lru_cache(maxsize=4096)
def _result_names(text: bytes) -> tuple[str, ...]:
    names = []
    for name, count in _RESULT.findall(text):
        names += [name.decode(), *(f"{name.decode()}#{index}" for index in range(1, int(count or 1)))]
    return tuple(names)


class Op:
    """An operation, or at the top level an alias or the resources section (see `kind`)."""

    __slots__ = ("_regions", "_symbol", "_view", "anchor", "growth", "name", "node", "parent", "scan")

    def __init__(self, scan: Scan, node: int, parent: Op | None, anchor: Anchor) -> None:
        self.scan = scan
        self.node = node
        self.parent = parent
        self.anchor = anchor
        self.name = _op_name(scan.text[scan.nodes[node + NAME_START] : scan.nodes[node + NAME_END]])
        self.growth = 0  # Bytes that edits have added inside, which happens to the outer module only.
        self._regions: list[Region] | None = None
        self._view: View | None = None
        self._symbol: tuple[str, int, int] | bool | None = False

    def __repr__(self) -> str:
        return f"<{self.name} at {self.start}>"

    @property
    def kind(self) -> int:
        return self.scan.nodes[self.node + KIND]

    @property
    def start(self) -> int:
        return self.scan.nodes[self.node + START] + self.anchor.shift

    @property
    def end(self) -> int:
        return self.scan.nodes[self.node + END] + self.anchor.shift + self.growth

    @property
    def name_span(self) -> tuple[int, int]:
        nodes, shift = self.scan.nodes, self.anchor.shift
        return nodes[self.node + NAME_START] + shift, nodes[self.node + NAME_END] + shift

    @property
    def line(self) -> Line:
        return Line(self.anchor.chunk.document.lines.line_of(self.start) + 1)

    @property
    def source(self) -> bytes:
        return self.anchor.chunk.document.text[self.start : self.end]

    @property
    def is_generic(self) -> bool:
        return self.scan.text[self.scan.nodes[self.node + NAME_END] - 1] == ord('"')

    @property
    def results(self) -> tuple[str, ...]:
        """Names as uses spell them: `%0:2` gives `%0` and `%0#1`."""
        nodes = self.scan.nodes
        return _result_names(self.scan.text[nodes[self.node + START] : nodes[self.node + NAME_START]])

    @property
    def regions(self) -> list[Region]:
        if self._regions is None:
            nodes = self.scan.nodes
            found = [node for node in self._children() if nodes[node + KIND] != BLOB]
            self._regions = [Region(self, node, index) for index, node in enumerate(found)]
        return self._regions

    @property
    def body(self) -> list[Op]:
        """The ops of the first block of the first region."""
        return self.regions[0].blocks[0].ops if self.regions else []

    @property
    def view(self) -> View:
        """Raises `MalformedError` for an op that is unknown, or in a spelling that we cannot read."""
        if self._view is None:
            self._view = _read(self.name, self.is_generic, self.anchor.chunk.expand(without_noise(self.own_text())))
        return self._view

    @property
    def view_or_none(self) -> View | None:
        try:
            return self.view
        except MalformedError:
            return None

    @property
    def symbol(self) -> str | None:
        found = self._defined_symbol()
        return found[0] if found else None

    @property
    def symbol_span(self) -> tuple[int, int]:
        found, shift = self._defined_symbol(), self.anchor.shift
        return (found[1] + shift, found[2] + shift) if found else self.name_span

    @property
    def is_public(self) -> bool:
        view = self.view_or_none
        return view is None or view.word("sym_visibility") in (None, "public")

    def own_text(self, alias: str = "") -> str:
        """The text after the name, with a mark for each region and long constant, a character for each byte."""
        text, nodes = self.scan.text, self.scan.nodes
        at, pieces = nodes[self.node + NAME_END], []
        if nodes[self.node + AFTER] > self.node + NODE_WIDTH:
            for child in self._children():
                start, end = nodes[child + START], nodes[child + END]
                pieces.append(text[at:start].decode("latin-1"))
                pieces.append(blob_mark(alias, start, end) if nodes[child + KIND] == BLOB else REGION_MARK)
                at = end
        return "".join(pieces) + text[at : nodes[self.node + END]].decode("latin-1")

    def own_segments(self) -> Iterator[tuple[int, bytes]]:
        """The text after the name and between regions and long constants, each piece with its offset."""
        text, nodes = self.scan.text, self.scan.nodes
        at = nodes[self.node + NAME_END]
        for child in self._children():
            yield at + self.anchor.shift, text[at : nodes[child + START]]
            at = nodes[child + END]
        yield at + self.anchor.shift + self.growth, text[at : nodes[self.node + END]]

    def string_content(self, string: str) -> bytes:
        """Returns what stands between the quotes of a string in this op's text, or of the blob that it marks."""
        blob = read_blob_mark(string)
        if blob is None:
            return string[1:-1].encode("latin-1")
        holder = self.anchor.chunk.aliases.get(blob.alias, self)
        return holder.scan.text[blob.start + 1 : blob.end - 1]

    def resource_reader(self, key: str) -> Callable[[], bytes] | None:
        """Returns a function that gives the string content of a resource, or None if the text does not hold it."""
        resource = self.anchor.chunk.resources.get(key)
        if resource is None:
            return None
        string, section = resource
        return functools.partial(section.string_content, string)

    def blob_spans(self) -> list[tuple[int, int]]:
        """The long constants in this op and all inside it."""
        nodes, shift = self.scan.nodes, self.anchor.shift
        rows = range(self.node, nodes[self.node + AFTER], NODE_WIDTH)
        return [(nodes[row + START] + shift, nodes[row + END] + shift) for row in rows if nodes[row + KIND] == BLOB]

    def children(self) -> list[Op]:
        return [op for region in self.regions for block in region.blocks for op in block.ops]

    def walk(self) -> Iterator[Op]:
        """This op and all inside it, in the order of the text."""
        pending = [self]
        while pending:
            op = pending.pop()
            yield op
            if op.scan.nodes[op.node + AFTER] > op.node + NODE_WIDTH:
                pending += reversed(op.children())

    def find(self, *names: str) -> list[Op]:
        """The ops of these names inside this one. Finding none makes no objects."""
        text, nodes = self.scan.text, self.scan.nodes
        rows = slice(self.node, nodes[self.node + AFTER])
        spans = zip(nodes[rows][NAME_START::NODE_WIDTH], nodes[rows][NAME_END::NODE_WIDTH])
        if not any(
            _op_name(spelled) in names for spelled in {text[start:end] for start, end in spans if end - start < 99}
        ):
            return []
        return [op for op in self.walk() if op.name in names]

    def ancestors(self) -> Iterator[Op]:
        op = self.parent
        while op:
            yield op
            op = op.parent

    def detached(self) -> Op:
        """This op on a copy of its own text and nodes, which does not keep the rest of the scan in memory."""
        nodes = self.scan.nodes[self.node : self.scan.nodes[self.node + AFTER]]
        start, end = max(nodes[START] - 1, 0), nodes[END]
        for column, origin in (
            (START, start),
            (NAME_START, start),
            (NAME_END, start),
            (END, start),
            (AFTER, self.node),
        ):
            nodes[column::NODE_WIDTH] = array("i", [cell - origin for cell in nodes[column::NODE_WIDTH]])
        anchor = Anchor(self.anchor.chunk, self.anchor.shift + start)
        return Op(Scan(self.scan.text[start:end], nodes, []), 0, self.parent, anchor)

    def _children(self) -> Iterator[int]:
        return child_nodes(self.scan, self.node + NODE_WIDTH, self.scan.nodes[self.node + AFTER])

    def _defined_symbol(self) -> tuple[str, int, int] | None:
        if isinstance(self._symbol, bool):
            self._symbol = self._find_symbol()
        return self._symbol

    def _find_symbol(self) -> tuple[str, int, int] | None:
        text, nodes = self.scan.text, self.scan.nodes
        if nodes[self.node + KIND] != OP or nodes[self.node + START] != nodes[self.node + NAME_START]:
            return None
        if self.is_generic:
            for offset, segment in self.own_segments():
                if named := _NAMED_SYMBOL.search(segment):
                    offset -= self.anchor.shift
                    return unquote(named[1].decode("latin-1")), offset + named.start(1), offset + named.end(1)
            return None
        found = _DEFINED_SYMBOL.match(text, nodes[self.node + NAME_END], nodes[self.node + END])
        if not found or (_SYMBOL_USERS.search(self.name) and not found[1]):
            return None
        return unquote((found[3] or found[2][1:]).decode("latin-1")), *found.span(3 if found[3] else 2)


class Block:
    __slots__ = ("_label", "ops", "region")

    def __init__(self, region: Region, label: int | None) -> None:
        self.region = region
        self._label = label
        self.ops: list[Op] = []

    def label_segment(self) -> tuple[int, bytes] | None:
        """The offset and text of `^name(arguments):`."""
        if self._label is None:
            return None
        owner = self.region.owner
        start, end = owner.scan.nodes[self._label + START], owner.scan.nodes[self._label + END]
        return start + owner.anchor.shift, owner.scan.text[start:end]

    @property
    def label(self) -> str | None:
        segment = self.label_segment()
        return _read_label(segment[1])[0] if segment else None

    @property
    def arguments(self) -> list[tuple[str, str | None]]:
        """Names and types, whether the label states them or the op that owns the region does."""
        owner, segment = self.region.owner, self.label_segment()
        if segment and (stated := _read_label(segment[1])[1]):
            return [(name, owner.anchor.chunk.expand(kind)) for name, kind in stated]
        view = owner.view_or_none
        if view is None or self is not self.region.blocks[0] or self.region.index > 1:
            return []
        is_later = self.region.index == 1 or ("later_argument" in view.fields and len(owner.regions) == 1)
        names = view.all("later_argument" if is_later else "argument")
        types = view.all("later_argument_type") if is_later else view.argument_types
        return list(zip(names, types if len(types) == len(names) else [None] * len(names)))


@functools.lru_cache(maxsize=4096)
def _read_label(text: bytes) -> tuple[str, list[tuple[str, str]]]:
    name, _, listing = without_noise(text.decode("latin-1"))[:-1].strip().partition("(")
    parts = (item.partition(":") for item in split_list(listing[:-1]))
    return name.strip(), [(value.strip(), kind.strip()) for value, _, kind in parts]


class Region:
    __slots__ = ("_blocks", "index", "node", "owner")

    def __init__(self, owner: Op, node: int, index: int) -> None:
        self.owner = owner
        self.node = node
        self.index = index
        self._blocks: list[Block] | None = None

    @property
    def start(self) -> int:
        return self.owner.scan.nodes[self.node + START] + self.owner.anchor.shift

    @property
    def end(self) -> int:
        return self.owner.scan.nodes[self.node + END] + self.owner.anchor.shift + self.owner.growth

    @property
    def blocks(self) -> list[Block]:
        """Never empty."""
        if self._blocks is None:
            owner, blocks = self.owner, list[Block]()
            scan = owner.scan
            for node in child_nodes(scan, self.node + NODE_WIDTH, scan.nodes[self.node + AFTER]):
                is_label = scan.nodes[node + KIND] == LABEL
                if is_label or not blocks:
                    blocks.append(Block(self, node if is_label else None))
                if not is_label:
                    blocks[-1].ops.append(Op(scan, node, owner, owner.anchor))
            self._blocks = blocks or [Block(self, None)]
        return self._blocks


def child_nodes(scan: Scan, first: int, after: int) -> Iterator[int]:
    nodes = scan.nodes
    while first < after:
        yield first
        first = nodes[first + AFTER]
