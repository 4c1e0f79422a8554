"""Chunks, ops, regions and blocks, made from the scanner's table when they are first asked for.

Each of them leads to all the others, as in MLIR, so they share a module.
"""

from __future__ import annotations

import functools
import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from operator import attrgetter
from typing import Any, NamedTuple

from dispatchlens_grammar.aliases import AliasExpander
from dispatchlens_grammar.errors import MalformedError
from dispatchlens_grammar.lines import IndexedText
from dispatchlens_grammar.memoizing import Memoizing, memoized
from dispatchlens_grammar.ops.reading import read_label, read_view
from dispatchlens_grammar.ops.spellings import GAP
from dispatchlens_grammar.ops.tokens import without_noise
from dispatchlens_grammar.ops.view import View
from dispatchlens_grammar.positions import Line, Span
from dispatchlens_grammar.scanned_ops import ScannedOp
from dispatchlens_grammar.scanning.driver import scan_range
from dispatchlens_grammar.scanning.scans import Problem, Scan
from dispatchlens_grammar.scanning.splitting import ChunkRange
from dispatchlens_grammar.scanning.tables import (
    ALIAS,
    BLOB,
    END,
    KIND,
    LABEL,
    NAME_END,
    NAME_START,
    OP,
    RESOURCES,
    START,
)
from dispatchlens_grammar.values.marks import read_blob_mark
from dispatchlens_grammar.values.patterns import DICTIONARY_KEY, STRING, unquote

start_of = attrgetter("start")
"""Is the key for searching ops or chunks by their offset."""

_end_of = attrgetter("end")
_RESOURCE_ENTRY = re.compile(rf"({DICTIONARY_KEY})\s*:\s*({STRING})")


class Segment(NamedTuple):
    """A run of text, and its offset in the document."""

    offset: int
    text: bytes


class BlockArgument(NamedTuple):
    """An argument of a block. Its type is None where the text leaves that to be inferred."""

    name: str
    type: str | None


class Resource(NamedTuple):
    """An entry of a `{-# ... #-}` section: its string or the mark for it, and the section."""

    string: str
    section: Op


class Anchor:
    """Places a member or a top-level op, and all inside it, in the document. An edit above changes only `shift`."""

    __slots__ = ("cache", "chunk", "shift")

    def __init__(self, chunk: Chunk, shift: int) -> None:
        self.chunk = chunk
        self.shift = shift
        """What to add to an offset in the op's scan to get the offset in the document."""
        self.cache: dict[Any, Any] = {}
        """What analyses know about this op and all inside it."""


class Op(ScannedOp):
    """An operation in a document, or at the top level also an alias or a resources section (see `kind`)."""

    __slots__ = ("_regions", "_view", "anchor", "growth", "parent")

    def __init__(self, scan: Scan, node: int, parent: Op | None, anchor: Anchor) -> None:
        ScannedOp.__init__(self, scan, node)
        self.parent = parent
        self.anchor = anchor
        self.growth = 0  # The bytes that edits have added inside, which happens only to the outer module.
        self._regions: list[Region] | None = None
        self._view: View | None = None

    def __repr__(self) -> str:
        return f"<{self.name} at {self.start}>"

    @property
    def start(self) -> int:
        return self.scan.nodes[self.node + START] + self.anchor.shift

    @property
    def end(self) -> int:
        return self.scan.nodes[self.node + END] + self.anchor.shift + self.growth

    @property
    def name_span(self) -> Span:
        nodes = self.scan.nodes
        shift = self.anchor.shift
        return Span(nodes[self.node + NAME_START] + shift, nodes[self.node + NAME_END] + shift)

    @property
    def symbol_span(self) -> Span:
        """Where the op spells the symbol that it defines, or else where its name is."""
        defined = self._defined_symbol()
        if defined is None:
            return self.name_span
        return Span(defined.start + self.anchor.shift, defined.end + self.anchor.shift)

    @property
    def line(self) -> Line:
        return Line(self.anchor.chunk.document.lines.line_of(self.start) + 1)

    @property
    def source(self) -> bytes:
        """The whole text of the op, regions included."""
        return self.anchor.chunk.document.text[self.start : self.end]

    @property
    def regions(self) -> list[Region]:
        if self._regions is None:
            nodes = [node for node in self.scan.children(self.node) if self.scan.nodes[node + KIND] != BLOB]
            self._regions = [Region(self, node, index) for index, node in enumerate(nodes)]
        return self._regions

    @property
    def body(self) -> list[Op]:
        """The ops of the first block of the first region."""
        return self.regions[0].blocks[0].ops if self.regions else []

    @property
    def view(self) -> View:
        """The op's fields. Raises `MalformedError` for an op that is unknown, or in a spelling that we cannot read."""
        if self._view is None:
            text = self.anchor.chunk.expand(without_noise(self.own_text()))
            self._view = read_view(self.name, self.is_generic, text)
        return self._view

    @property
    def view_or_none(self) -> View | None:
        try:
            return self.view
        except MalformedError:
            return None

    @property
    def is_public(self) -> bool:
        """Whether the op's symbol may be used from outside its module. An op that we cannot read counts as public."""
        view = self.view_or_none
        return view is None or view.word("sym_visibility") in (None, "public")

    def own_segments(self) -> list[Segment]:
        """Returns the runs of text after the name that are outside the op's regions and blobs."""
        text = self.scan.text
        shift = self.anchor.shift
        segments = []
        for start, end in self._own_ranges():
            segments.append(Segment(start + shift, text[start:end]))
        if self.growth:
            last = segments.pop()
            segments.append(Segment(last.offset + self.growth, last.text))
        return segments

    def blob_spans(self) -> list[Span]:
        """Returns the blobs in this op and in all inside it."""
        shift = self.anchor.shift
        rows = zip(*(self.scan.column(self.node, column) for column in (KIND, START, END)))
        return [Span(start + shift, end + shift) for kind, start, end in rows if kind == BLOB]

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
        return functools.partial(resource.section.string_content, resource.string)

    def children(self) -> list[Op]:
        """Returns the ops directly inside this one, from every block of every region."""
        regions = self.regions
        if len(regions) == 1 and len(regions[0].blocks) == 1:
            return regions[0].blocks[0].ops  # A search must not copy the thousands of ops of a function.
        return [op for region in regions for block in region.blocks for op in block.ops]

    def children_in(self, start: int, end: int) -> list[Op]:
        """Returns the ops directly inside this one that touch the text from `start` to `end`."""
        return [op for region in self.regions for block in region.blocks for op in block.ops_in(start, end)]

    def walk(self) -> Iterator[Op]:
        """Yields this op and all inside it, in the order of the text."""
        pending = [self]
        while pending:
            op = pending.pop()
            yield op
            if not op.is_leaf:
                pending += reversed(op.children())

    def find(self, *names: str) -> list[Op]:
        """Returns the ops of these names among this one and all inside it."""
        if not self.holds_any(names):
            return []
        return [op for op in self.walk() if op.name in names]

    def ancestors(self) -> Iterator[Op]:
        """Yields the ops that hold this one, from the inside out."""
        op = self.parent
        while op:
            yield op
            op = op.parent


class Region:
    """What stands between the braces of an op's body."""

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
        """The blocks, of which there is always at least one."""
        if self._blocks is None:
            self._blocks = self._make_blocks()
        return self._blocks

    def _make_blocks(self) -> list[Block]:
        scan = self.owner.scan
        nodes = list(scan.children(self.node))
        labels = [position for position, node in enumerate(nodes) if scan.nodes[node + KIND] == LABEL]
        unlabelled = nodes[: labels[0]] if labels else nodes
        blocks = [Block(self, None, unlabelled)] if unlabelled or not labels else []
        ends = [*labels[1:], len(nodes)]
        return blocks + [Block(self, nodes[label], nodes[label + 1 : end]) for label, end in zip(labels, ends)]


class Block:
    """A list of ops. The first block of a region may have no label."""

    __slots__ = ("_label_node", "_made", "_nodes", "_ops", "region")

    def __init__(self, region: Region, label_node: int | None, nodes: Sequence[int]) -> None:
        self.region = region
        self._label_node = label_node
        self._nodes = nodes
        self._ops: list[Op] | None = None
        self._made: dict[int, Op] | None = None  # The ops that were asked for before all of them were, by node.

    @property
    def ops(self) -> list[Op]:
        if self._ops is None:
            owner, made = self.region.owner, self._made or {}
            self._ops = [made.get(node) or Op(owner.scan, node, owner, owner.anchor) for node in self._nodes]
            self._nodes, self._made = (), None
        return self._ops

    def ops_in(self, start: int, end: int) -> list[Op]:
        """Returns the ops that touch the text from `start` to `end`. It makes no others, as there may be thousands."""
        if self._ops is not None:
            return self._ops[bisect_left(self._ops, start, key=_end_of) : bisect_right(self._ops, end, key=start_of)]
        owner = self.region.owner
        table, shift = owner.scan.nodes, owner.anchor.shift
        first = bisect_left(self._nodes, start - shift, key=lambda node: table[node + END])
        nodes = self._nodes[first : bisect_right(self._nodes, end - shift, key=lambda node: table[node + START])]
        made = self._made = self._made or {}
        made.update((node, Op(owner.scan, node, owner, owner.anchor)) for node in nodes if node not in made)
        return [made[node] for node in nodes]

    def label_segment(self) -> Segment | None:
        """Returns the text of `^name(arguments):`, if the block has a label."""
        if self._label_node is None:
            return None
        owner = self.region.owner
        offset = owner.scan.nodes[self._label_node + START] + owner.anchor.shift
        return Segment(offset, owner.scan.text_of(self._label_node))

    @property
    def label(self) -> str | None:
        """The name of the block, with its `^`."""
        segment = self.label_segment()
        return read_label(segment.text).name if segment else None

    @property
    def arguments(self) -> list[BlockArgument]:
        """The arguments, whether the label states them or the op that owns the region does."""
        return self._arguments_in_label() or self._arguments_in_owner()

    def _arguments_in_label(self) -> list[BlockArgument]:
        segment = self.label_segment()
        if segment is None:
            return []
        chunk = self.region.owner.anchor.chunk
        return [BlockArgument(name, chunk.expand(stated)) for name, stated in read_label(segment.text).arguments]

    def _arguments_in_owner(self) -> list[BlockArgument]:
        """Returns the op's field `argument` for its first region, and `later_argument` for its second or only one."""
        region = self.region
        view = region.owner.view_or_none
        if view is None or self is not region.blocks[0] or region.index > 1:
            return []
        if region.index == 1 or ("later_argument" in view.fields and len(region.owner.regions) == 1):
            names = view.all("later_argument")
            types = view.all("later_argument_type")
        else:
            names = view.all("argument")
            types = view.argument_types
        if len(types) != len(names):
            return [BlockArgument(name, None) for name in names]
        return list(map(BlockArgument, names, types))


class _TopLevel(NamedTuple):
    ops: list[Op]
    module: Op | None
    problems: list[Problem]


class Chunk(Memoizing):
    """One module: a whole file, a part of a split file, or a dump in a pass log. It is scanned when it is first used.

    Its members are the ops of the module, whether or not the text spells the module out. Each member has its own
    anchor, and stays the same object for as long as its text does.
    """

    def __init__(self, document: IndexedText, extent: ChunkRange, blobs: Sequence[Span]) -> None:
        self.document = document
        self.start = extent.start
        self.end = extent.end
        self.title = extent.title
        self.complaint = extent.complaint
        """What analyses know about the chunk. Every edit empties it."""
        self._blobs = blobs
        self._member_symbols: dict[str, Op] | None = None

    @functools.cached_property
    def _top_level(self) -> _TopLevel:
        scan = scan_range(self.document.text, self.start, self.end, self._blobs)
        ops = [Op(scan, node, None, Anchor(self, 0)) for node in scan.top_level()]
        module = _outer_module(ops)
        if module:
            for member in module.body:
                member.anchor = Anchor(self, 0)
        return _TopLevel(ops, module, scan.problems)

    @property
    def is_scanned(self) -> bool:
        return "_top_level" in vars(self)

    @property
    def ops(self) -> list[Op]:
        """The top level: ops, aliases and resources sections."""
        return self._top_level.ops

    @property
    def module(self) -> Op | None:
        """The one `builtin.module` around all the ops, if the text spells it out."""
        return self._top_level.module

    @property
    def problems(self) -> list[Problem]:
        """What the scanner found wrong."""
        return self._top_level.problems

    @property
    def members(self) -> list[Op]:
        return self.module.body if self.module else self.ops

    @property
    @memoized
    def is_excerpt(self) -> bool:
        """Whether members are left out: at a gap, or because a log prints one op without its module."""
        has_gap = any(op.name == GAP for op in (*self.ops, *self.members))
        return has_gap or (self.title is not None and self.module is None)

    @functools.cached_property
    def aliases(self) -> dict[str, Op]:
        """The definition of each alias, by its name with the `#` or `!`. The first one counts."""
        return {op.name: op for op in reversed(self.ops) if op.kind == ALIAS}

    @functools.cached_property
    def resources(self) -> dict[str, Resource]:
        """The entries of the `{-# ... #-}` sections, by key."""
        resources = {}
        for section in self.ops:
            if section.kind == RESOURCES:
                for key, string in _RESOURCE_ENTRY.findall(section.own_text()):
                    resources[unquote(key)] = Resource(string, section)
        return resources

    @functools.cached_property
    def _alias_expander(self) -> AliasExpander:
        return AliasExpander(self.aliases)

    def expand(self, text: str) -> str:
        """Returns a text with its aliases replaced by what they stand for."""
        return self._alias_expander.expand(text)

    def symbols(self, table: Op | None = None) -> dict[str, Op]:
        """Returns the ops that define symbols directly inside an op, or by default inside the module."""
        if table is None or table is self.module:
            if self._member_symbols is None:
                self._member_symbols = _by_symbol(self.members)
            return self._member_symbols
        tables: dict[Op, dict[str, Op]] = table.anchor.cache.setdefault("symbols", {})
        if table not in tables:
            tables[table] = _by_symbol(table.children())
        return tables[table]

    def resolve(self, path: Sequence[str], user: Op) -> list[Op]:
        """Returns the op for each name of a reference, as far as they are defined.

        The first name is looked up in the ops around `user`, from the inside out.
        """
        for table in (*user.ancestors(), None):
            if path[0] in self.symbols(table):
                return self._follow(path, table)
        return []

    def _follow(self, path: Sequence[str], table: Op | None) -> list[Op]:
        definitions = []
        for name in path:
            table = self.symbols(table).get(name)
            if table is None:
                break
            definitions.append(table)
        return definitions

    def walk(self) -> Iterator[Op]:
        """Yields every op of the chunk, in the order of the text."""
        for op in self.ops:
            yield from op.walk()

    def members_in(self, start: int, end: int) -> list[Op]:
        """Returns the members that touch the text from `start` to `end`."""
        members = self.members
        first = max(bisect_right(members, start, key=start_of) - 1, 0)
        after_last = bisect_right(members, end, key=start_of)
        return [member for member in members[first:after_last] if member.end >= start]

    def op_at(self, offset: int) -> Op | None:
        """Returns the innermost op whose text holds an offset, or ends there."""
        innermost = None
        candidates = self.ops
        while True:
            index = bisect_right(candidates, offset, key=start_of) - 1
            if index < 0 or candidates[index].end < offset:
                return innermost
            innermost = candidates[index]
            candidates = innermost.children_in(offset, offset)

    def members_changed(self, growth: int) -> None:
        """Follows an edit that replaced some members, and made the chunk `growth` bytes longer."""
        self.end += growth
        self._member_symbols = None
        self.memos.clear()

    def move(self, distance: int) -> None:
        """Follows an edit before the chunk."""
        self.start += distance
        self.end += distance
        if not self.is_scanned:
            self._blobs = [Span(blob.start + distance, blob.end + distance) for blob in self._blobs]
            return
        anchored_ops = self.ops + self.members if self.module else self.ops
        for op in anchored_ops:
            op.anchor.shift += distance
        self.problems[:] = [problem.moved(distance) for problem in self.problems]
        self.memos.clear()


def _outer_module(top_level: list[Op]) -> Op | None:
    """Returns the only op of a top level, if it is a module with one block."""
    ops = [op for op in top_level if op.kind == OP and op.name != GAP]
    if len(ops) != 1 or ops[0].name != "builtin.module":
        return None
    regions = ops[0].regions
    has_one_block = len(regions) == 1 and len(regions[0].blocks) == 1
    return ops[0] if has_one_block else None


def _by_symbol(ops: list[Op]) -> dict[str, Op]:
    """Returns the first definition of each symbol."""
    return {symbol: op for op in reversed(ops) if (symbol := op.symbol) is not None}
