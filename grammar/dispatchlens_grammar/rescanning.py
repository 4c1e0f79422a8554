"""Follows an edit of a chunk by scanning only the members around it, and keeps the members whose text is unchanged.

Analyses are cached on members, so what is kept here is not analysed again.
"""

from bisect import bisect_left, bisect_right
from collections import defaultdict, deque
from collections.abc import Sequence
from typing import NamedTuple

from dispatchlens_grammar.ops.spellings import GAP
from dispatchlens_grammar.positions import Span
from dispatchlens_grammar.scanning.blobs import find_blobs
from dispatchlens_grammar.scanning.driver import scan_range
from dispatchlens_grammar.scanning.splitting import MARKERS
from dispatchlens_grammar.scanning.tables import END, OP, START
from dispatchlens_grammar.tree import Anchor, Chunk, Op, start_of

# Changed members get copies of their text if together they are less than this share of what was scanned.
_SHARE_WORTH_COPYING = 0.25


class _Window(NamedTuple):
    """The members around an edit.

    It starts with a member that the edit has not touched, and ends with one unless the module ends first. If these two
    are read as before, the edit has not changed how anything outside the window is read.
    """

    members: slice
    span: Span
    """Its text, after the edit."""
    reaches_module_end: bool


def rescan(chunk: Chunk, replaced: Span, growth: int) -> bool:
    """Updates a scanned chunk after an edit that replaced a span, and made the document's text `growth` bytes longer.

    Returns False, having changed nothing, if the result might differ from that of scanning the whole chunk.
    """
    window = _window_around(chunk, replaced, growth)
    if window is None:
        return False
    members = chunk.members
    old_members = members[window.members]
    new_members = _scan_members(chunk, window)
    if not new_members or not _edges_agree(chunk, window, old_members, new_members, growth):
        return False
    for later_member in members[window.members.stop :]:
        later_member.anchor.shift += growth
    if chunk.module:
        chunk.module.growth += growth
        for later_op in chunk.ops[chunk.ops.index(chunk.module) + 1 :]:
            later_op.anchor.shift += growth
    members[window.members] = keep_unchanged(new_members, old_members)
    chunk.members_changed(growth)
    return True


def _window_around(chunk: Chunk, replaced: Span, growth: int) -> _Window | None:
    """Returns the window for an edit, or None if the edit is not among the members of a chunk that has no problems."""
    body = _body_span(chunk)
    has_label = chunk.module is not None and chunk.module.regions[0].blocks[0].label is not None
    if chunk.problems or chunk.complaint or has_label or replaced.start <= body.start or replaced.end >= body.end:
        return None
    members = chunk.members
    touched = bisect_left(members, replaced.start, key=start_of) - 1
    first = touched - 1
    last = bisect_right(members, replaced.end, key=start_of)
    if first < 0 or any(member.kind != OP or member.name == GAP for member in members[first : last + 1]):
        return None
    reaches_module_end = last == len(members)
    end = body.end if reaches_module_end else members[last].end
    start = _with_indentation(chunk, members[first].start)
    return _Window(slice(first, last + 1), Span(start, end + growth), reaches_module_end)


def _body_span(chunk: Chunk) -> Span:
    """Returns the span that holds the members: the inside of the module's braces, or else the whole chunk."""
    if chunk.module is None:
        return Span(chunk.start, chunk.end)
    region = chunk.module.regions[0]
    return Span(region.start + 1, region.end - 1)


def _with_indentation(chunk: Chunk, offset: int) -> int:
    """Returns the start of an offset's line if only white space comes before it, and otherwise the offset."""
    text = chunk.document.text
    line_start = text.rfind(b"\n", 0, offset) + 1
    return offset if text[line_start:offset].strip() else line_start


def _scan_members(chunk: Chunk, window: _Window) -> list[Op] | None:
    """Returns the ops in a window, or None if it holds anything but well-formed ops."""
    text = chunk.document.text[window.span.start : window.span.end]
    if any(marker in text for marker in MARKERS):
        return None
    last_line = text[text.rfind(b"\n") + 1 :]
    if chunk.module and window.reaches_module_end and last_line.strip():
        return None  # A comment there would hide the module's closing brace.
    scan = scan_range(text, 0, len(text), find_blobs(text))
    ops = [Op(scan, node, chunk.module, Anchor(chunk, window.span.start)) for node in scan.top_level()]
    if scan.problems or scan.has_top_level_label() or any(op.kind != OP or op.name == GAP for op in ops):
        return None
    return ops


def _edges_agree(chunk: Chunk, window: _Window, old_members: list[Op], new_members: list[Op], growth: int) -> bool:
    """Returns whether the untouched members at the edges of a window start and end where they did."""
    if not _has_moved_by(old_members[0], new_members[0], 0):
        return False
    if not window.reaches_module_end:
        return _has_moved_by(old_members[-1], new_members[-1], growth)
    # An op that is left alone at the top level might be the outer module.
    return chunk.module is not None or len(new_members) > 1


def _has_moved_by(old: Op, new: Op, distance: int) -> bool:
    return new.start == old.start + distance and new.end == old.end + distance


def keep_unchanged(new_members: list[Op], old_members: Sequence[Op]) -> list[Op]:
    """Returns the new members, with the old op in place of each one whose text is the same."""
    old_by_name: defaultdict[tuple[str, str | None], deque[Op]] = defaultdict(deque)
    for old in old_members:
        if old.kind == OP and not old.growth:
            old_by_name[old.name, old.symbol].append(old)
    members = []
    changed_positions = []
    for position, new in enumerate(new_members):
        namesakes = old_by_name[new.name, new.symbol]
        namesake = namesakes.popleft() if namesakes else None
        if namesake and _is_read_alike(namesake, new):
            _put_in_place_of(namesake, new)
            members.append(namesake)
        else:
            members.append(new)
            if new.kind == OP:
                changed_positions.append(position)
    _detach_if_small(members, changed_positions)
    return members


def _is_read_alike(old: Op, new: Op) -> bool:
    """Returns whether two ops have the same text and nodes. Recovery from an error elsewhere may read a text anew."""
    return old.scan.text_of(old.node) == new.scan.text_of(new.node) and _node_summary(old) == _node_summary(new)


def _node_summary(op: Op) -> tuple[int, int]:
    """Returns how many nodes an op has, and the sum of their ends as counted from its start."""
    ends = op.scan.column(op.node, END)
    return len(ends), sum(ends) - len(ends) * op.scan.nodes[op.node + START]


def _put_in_place_of(old: Op, new: Op) -> None:
    old.parent = new.parent
    old.anchor.chunk = new.anchor.chunk
    old.anchor.shift += new.start - old.start


def _detach_if_small(members: list[Op], positions: list[int]) -> None:
    """Gives members copies of their text. Otherwise each one that was ever edited would hold the whole text of then."""
    if not positions:
        return
    scanned_bytes = len(members[positions[0]].scan.text)
    member_bytes = sum(members[position].end - members[position].start for position in positions)
    if member_bytes < _SHARE_WORTH_COPYING * scanned_bytes:
        for position in positions:
            members[position] = _detached(members[position])


def _detached(op: Op) -> Op:
    # The character before the op is kept, since `is_generic` looks at it for an op that has no name.
    text_start = max(op.scan.nodes[op.node + START] - 1, 0)
    anchor = Anchor(op.anchor.chunk, op.anchor.shift + text_start)
    return Op(op.scan.excerpt(op.node, text_start), 0, op.parent, anchor)
