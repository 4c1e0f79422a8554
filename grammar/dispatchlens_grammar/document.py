"""A file as chunks of ops, kept up to date under edits."""

from __future__ import annotations

import functools
import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from operator import attrgetter

from dispatchlens_grammar.ops.tokens import without_noise
from dispatchlens_grammar.scanning.driver import Problem, Scan, scan_range
from dispatchlens_grammar.scanning.scanner import AFTER, ALIAS, END, KIND, LABEL, NODE_WIDTH, OP, RESOURCES, START
from dispatchlens_grammar.scanning.survey import MARKERS, Piece, find_blobs, find_pieces
from dispatchlens_grammar.text import LineIndex, Text
from dispatchlens_grammar.tree import Anchor, Op, child_nodes
from dispatchlens_grammar.values.patterns import STRING, unquote

_ALIAS_USE = re.compile(rf"{STRING}|[#!][A-Za-z_][\w$-]*+(?![.<])")
_RESOURCE = re.compile(rf"({STRING}|[\w$.-]+)\s*:\s*({STRING})")
_EXPANSION_LIMIT = 4 << 20
_start_of = attrgetter("start")


class Chunk:
    """One module: a whole file, a part of a split file, or a dump in a pass log.

    `ops` is the top level. `members` are the ops of the module, whether or not the text spells the module out. Each
    member has its own anchor, and stays the same object for as long as its text does.
    """

    def __init__(self, document: Document, piece: Piece, blobs: Sequence[tuple[int, int]]) -> None:
        self.document = document
        self.start, self.end, self.title = piece
        self._blobs = blobs
        self._expansions: dict[str, str] = {}
        self._tables: dict[Op | None, dict[str, Op]] = {}
        self.cache: dict[object, object] = {}  # Emptied by every edit.

    @functools.cached_property
    def _scanned(self) -> tuple[list[Op], Op | None, list[Problem]]:
        scan = scan_range(self.document.text, self.start, self.end, self._blobs)
        ops = self._top_level(scan, None, 0)
        real = [op for op in ops if op.kind == OP]
        is_wrapped = len(real) == 1 and real[0].name == "builtin.module" and len(real[0].regions) == 1
        module = real[0] if is_wrapped and len(real[0].regions[0].blocks) == 1 else None
        for member in module.body if module else ():
            member.anchor = Anchor(self, 0)
        return ops, module, scan.problems

    @property
    def ops(self) -> list[Op]:
        return self._scanned[0]

    @property
    def module(self) -> Op | None:
        return self._scanned[1]

    @property
    def problems(self) -> list[Problem]:
        """What the scanner found wrong."""
        return self._scanned[2]

    @property
    def members(self) -> list[Op]:
        return self.module.body if self.module else self.ops

    @functools.cached_property
    def aliases(self) -> dict[str, Op]:
        return {op.name: op for op in reversed(self.ops) if op.kind == ALIAS}

    @functools.cached_property
    def resources(self) -> dict[str, tuple[str, Op]]:
        """The entries of the `{-# ... #-}` section: their string, and the section."""
        sections = (op for op in self.ops if op.kind == RESOURCES)
        return {unquote(key): (data, op) for op in sections for key, data in _RESOURCE.findall(op.own_text())}

    def expand(self, text: str) -> str:
        """Replaces aliases by what they stand for."""
        if not self.aliases or ("#" not in text and "!" not in text):
            return text
        return _ALIAS_USE.sub(lambda found: self._expansion(found[0]), text)

    def symbols(self, table: Op | None = None) -> dict[str, Op]:
        """The symbols directly inside an op; by default, those of the module."""
        table = None if table is self.module else table
        known = self._tables if table is None else table.anchor.cache.setdefault("symbols", {})
        if table not in known:
            inside = self.members if table is None else table.children()
            known[table] = {symbol: op for op in reversed(inside) if (symbol := op.symbol) is not None}
        return known[table]

    def resolve(self, path: Sequence[str], user: Op) -> list[Op]:
        """The ops that the parts of a reference name, as far as they are found. The nearest table decides."""
        for table in (*user.ancestors(), None):
            if found := self.symbols(table).get(path[0]):
                trail = [found]
                for name in path[1:]:
                    if (inner := self.symbols(trail[-1]).get(name)) is None:
                        break
                    trail.append(inner)
                return trail
        return []

    def walk(self) -> Iterator[Op]:
        for op in self.ops:
            yield from op.walk()

    def members_in(self, start: int, end: int) -> list[Op]:
        members = self.members
        first = max(bisect_right(members, start, key=_start_of) - 1, 0)
        return [op for op in members[first : bisect_right(members, end, key=_start_of)] if op.end >= start]

    def op_at(self, offset: int) -> Op | None:
        """The innermost op whose text holds the offset."""
        found, inside = None, self.ops
        while (index := bisect_right(inside, offset, key=_start_of)) and offset <= inside[index - 1].end:
            found = inside[index - 1]
            inside = found.children()
        return found

    def rescan(self, start: int, end: int, growth: int) -> bool:
        """Follows an edit of [start, end) by scanning the members around it. False if that is not sure to be right."""
        members, module = self.members, self.module
        low, high = (module.regions[0].start + 1, module.regions[0].end - 1) if module else (self.start, self.end)
        if self.problems or not low < start <= end < high or (module and module.regions[0].blocks[0].label):
            return False
        # One untouched member on each side shows that the edit has not changed where its neighbours start and end.
        first = bisect_left(members, start, key=_start_of) - 2
        last = bisect_right(members, end, key=_start_of)
        if first < 0 and not module:
            return False
        old = members[max(first, 0) : last + 1]
        low = members[first].start if first >= 0 else low
        high = members[last].end if last < len(members) else high
        text = self.document.text
        low = low if text[text.rfind(b"\n", 0, low) + 1 : low].strip() else text.rfind(b"\n", 0, low) + 1
        window = text[low : high + growth]
        if any(marker in window for marker in MARKERS) or any(op.kind != OP for op in old):
            return False
        if module and (first < 0 or (last >= len(members) and window[window.rfind(b"\n") + 1 :].strip())):
            return False
        scan = scan_range(window, 0, len(window), find_blobs(window))
        kinds = {scan.nodes[node + KIND] for node in child_nodes(scan, 0, len(scan.nodes))}
        new = self._top_level(scan, module, low)
        if scan.problems or kinds != {OP} or (new[0].start, new[0].end) != (old[0].start, old[0].end):
            return False
        if last < len(members):
            if (new[-1].start, new[-1].end) != (old[-1].start + growth, old[-1].end + growth):
                return False
        elif not module and len(new) < 2:
            return False
        for op in members[last + 1 :]:
            op.anchor.shift += growth
        if module:
            for op in self.ops[self.ops.index(module) + 1 :]:
                op.anchor.shift += growth
            module.growth += growth
        members[first : last + 1] = self.keep_unchanged(new, old)
        self.end += growth
        self._tables.clear()
        self.cache.clear()
        return True

    def keep_unchanged(self, new: list[Op], old: Sequence[Op]) -> list[Op]:
        """Gives `new`, with the old op in place of each one whose text is the same, so that its caches live on."""
        spare: dict[tuple[str, str | None], list[Op]] = {}
        for op in reversed(old):
            if op.kind == OP and not op.growth:
                spare.setdefault((op.name, op.symbol), []).append(op)
        kept, changed = list[Op](), []
        for op in new:
            twins = spare.get((op.name, op.symbol))
            twin = twins.pop() if twins else None
            if twin and _scanned_text(twin) == _scanned_text(op) and _layout(twin) == _layout(op):
                twin.anchor.chunk, twin.parent = self, op.parent
                twin.anchor.shift += op.start - twin.start
                op = twin
            elif op.kind == OP:
                changed.append(len(kept))
            kept.append(op)
        # Otherwise each member that was ever edited would hold the whole text as it was then.
        changed_bytes = sum(new[place].end - new[place].start for place in changed)
        if changed and 4 * changed_bytes < len(new[0].scan.text):
            for place in changed:
                kept[place] = kept[place].detached()
        return kept

    def move(self, growth: int) -> None:
        self.start += growth
        self.end += growth
        if "_scanned" not in vars(self):
            self._blobs = [(start + growth, end + growth) for start, end in self._blobs]
            return
        for op in (*self.ops, *(self.members if self.module else ())):
            op.anchor.shift += growth
        self.problems[:] = [item._replace(start=item.start + growth, end=item.end + growth) for item in self.problems]
        self.cache.clear()

    def _top_level(self, scan: Scan, parent: Op | None, shift: int) -> list[Op]:
        nodes = (node for node in child_nodes(scan, 0, len(scan.nodes)) if scan.nodes[node + KIND] != LABEL)
        return [Op(scan, node, parent, Anchor(self, shift)) for node in nodes]

    def _expansion(self, name: str) -> str:
        if name not in self.aliases:
            return name
        if name not in self._expansions:
            self._expansions[name] = name  # Ends a definition that uses itself.
            expanded = self.expand(without_noise(self.aliases[name].own_text(name)).strip().removeprefix("=").strip())
            if len(expanded) < _EXPANSION_LIMIT:
                self._expansions[name] = expanded
        return self._expansions[name]


def _scanned_text(op: Op) -> bytes:
    return op.scan.text[op.scan.nodes[op.node + START] : op.scan.nodes[op.node + END]]


def _layout(op: Op) -> tuple[int, int]:
    """The count of its nodes and the sum of their ends. Recovery from an error elsewhere may read its text anew."""
    nodes = op.scan.nodes
    ends = nodes[op.node + END : nodes[op.node + AFTER] : NODE_WIDTH]
    return len(ends), sum(ends) - len(ends) * nodes[op.node + START]


class Document:
    """UTF-8 text and its structure. Offsets count bytes."""

    def __init__(self, text: Text) -> None:
        self.text = text
        self.chunks = self._split()

    @functools.cached_property
    def lines(self) -> LineIndex:
        return LineIndex(self.text)

    def chunk_at(self, offset: int) -> Chunk:
        return self.chunks[max(bisect_right(self.chunks, offset, key=_start_of) - 1, 0)]

    def edit(self, start: int, end: int, replacement: bytes) -> None:
        """Replaces [start, end). The structure is then what a fresh reading would give."""
        chunk, growth = self.chunk_at(start), len(replacement) - (end - start)
        was_scanned = [each for each in self.chunks if "_scanned" in vars(each)]
        old = memoryview(self.text)
        self.text = b"".join((old[:start], replacement, old[end:]))
        if "lines" in vars(self):
            self.lines.edited(self.text, start, end, growth)
        if chunk in was_scanned and chunk.rescan(start, end, growth):
            for later in self.chunks[self.chunks.index(chunk) + 1 :]:
                later.move(growth)
            return
        before, self.chunks = self.chunks, self._split()
        for previous, current in zip(before, self.chunks):
            if previous in was_scanned and _alias_texts(previous) == _alias_texts(current):
                current.members[:] = current.keep_unchanged(current.members, previous.members)

    def _split(self) -> list[Chunk]:
        blobs = find_blobs(self.text)
        return [
            Chunk(self, piece, blobs[bisect_left(blobs, (piece.start, 0)) : bisect_left(blobs, (piece.end, 0))])
            for piece in find_pieces(self.text, blobs)
        ]


def _alias_texts(chunk: Chunk) -> dict[str, str]:
    """Views hold marks for the long constants of aliases, and a mark holds an offset."""
    return {name: op.own_text(name) for name, op in chunk.aliases.items()}
