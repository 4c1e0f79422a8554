"""Finds the tensors again that IREE packed into transient memory, by following each read to the writes behind it."""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from dispatchlens_analyses.host.segments import Role
from dispatchlens_analyses.kernels.footprints import Footprint, footprints
from dispatchlens_analyses.kernels.ir import Kernel, Load
from dispatchlens_analyses.symbolic.nodes import Index, product, total
from dispatchlens_grammar.values.types import storage_bits
from dispatchlens_hal.graph.graphs import Task, Tensor, View, with_accesses
from dispatchlens_hal.graph.indexing import Box, are_disjoint, is_at_most, written_box

_Bytes = tuple[Index, Index]  # From a start up to an end.
_MOST_PARTS = 16  # Of a read that are followed apart. Dynamic ranges that cannot be compared would multiply.


@dataclass(eq=False)
class _Use:
    """The reads, or the writes, that one task makes through one view."""

    view: View
    footprint: Footprint
    box: Box | None  # What it writes, if that is a box.
    peers: list["_Use"] = field(default_factory=list)  # All uses of the same tensor, in one list that they share.

    def join(self, other: "_Use") -> None:
        if other.peers is not self.peers:
            merged = other.peers
            self.peers += merged
            for peer in merged:
                peer.peers = self.peers

    @functools.cached_property
    def bytes(self) -> _Bytes:
        """The footprint, or all of the view where the footprint is not known to lie inside that."""
        view, footprint = self.view, self.footprint
        end = view.offset + view.byte_length
        is_inside = is_at_most(view.offset, footprint.start) and is_at_most(footprint.end, end)
        return (footprint.start, footprint.end) if is_inside or footprint.is_exact else (view.offset, end)


def with_transients_separated(tasks: Sequence[Task]) -> list[Task]:
    """Returns the tasks with a tensor for each value in internal memory. What may overlap stays one tensor."""
    earlier_writes: dict[Tensor, list[_Use]] = {}
    uses_by_task = {task: _uses_of(task) for task in tasks}
    for task, uses in uses_by_task.items():
        writes = [use for use in uses if use.footprint.is_write]
        for read in (use for use in uses if not use.footprint.is_write):
            for write in _reaching(read, earlier_writes.get(read.view.tensor, [])).writes:
                write.join(read)
        if task.nest is None:
            # Its statements may read what they wrote. A nest reads only what was there before it.
            for write, other in itertools.product(writes, uses):
                if write.view.tensor is other.view.tensor and _may_overlap(write.bytes, other.bytes):
                    write.join(other)
        for write in writes:
            earlier_writes.setdefault(write.view.tensor, []).append(write)

    views: dict[_Use, View] = {}
    for use in itertools.chain(*uses_by_task.values()):
        if use not in views:
            views |= _views_of_new_tensor(use.peers)
    return [_with_views(task, {use: views[use] for use in uses}) for task, uses in uses_by_task.items()]


def reads_only_own_writes(tasks: Sequence[Task], tensor: Tensor) -> bool:
    """Returns whether every byte that some tasks read of a tensor has surely been written by an earlier one."""
    writes: list[_Use] = []
    for task in (task for task in tasks if tensor in (*task.reads, *task.writes)):
        uses = _uses_of(task, tensor)
        if not all(_reaching(use, writes).are_complete for use in uses if not use.footprint.is_write):
            return False
        writes += (use for use in uses if use.footprint.is_write)
    return True


def _uses_of(task: Task, only: Tensor | None = None) -> list[_Use]:
    """Returns a task's uses of one tensor, or else of all internal ones."""
    uses = []
    for footprint in footprints(Kernel(list(task.statements))):
        view = footprint.span
        if isinstance(view, View) and (view.tensor is only if only else view.tensor.role is Role.INTERNAL):
            places = [place for place in task.places if place.buffer is view]
            is_one_store = footprint.is_write and len(places) == 1
            use = _Use(view, footprint, written_box(task.nest, places[0]) if task.nest and is_one_store else None)
            use.peers.append(use)
            uses.append(use)
    return uses


def _may_overlap(first: _Bytes, second: _Bytes) -> bool:
    return not is_at_most(first[1], second[0]) and not is_at_most(second[1], first[0])


class _Sources(NamedTuple):
    writes: list[_Use]
    are_complete: bool  # Whether they surely hold all bytes of the read.


def _reaching(read: _Use, writes: Sequence[_Use]) -> _Sources:
    """Returns the writes that a read may see, going back until all of its bytes are surely written."""
    seen = []
    missing = [read.bytes]
    boxes: dict[View, list[Box]] = {}
    for write in reversed(writes):
        if not any(_may_overlap(write.bytes, part) for part in missing):
            continue
        seen.append(write)
        view = write.view
        if write.box is not None and all(are_disjoint(write.box, box) for box in boxes.setdefault(view, [])):
            boxes[view].append(write.box)
        if not view.stated_strides and _volume(boxes.get(view, [])) == product(view.shape):
            missing = _without(missing, (view.offset, view.offset + view.byte_length))
        elif write.footprint.is_exact and storage_bits(view.element) >= 8:
            missing = _without(missing, write.bytes)
        if not missing:
            break
    return _Sources(seen, are_complete=not missing)


def _volume(boxes: Sequence[Box]) -> Index:
    return total(product(span.length for span in box) for box in boxes)


def _without(parts: Sequence[_Bytes], written: _Bytes) -> list[_Bytes]:
    """Returns ranges that hold all bytes of the parts that are not written, and as few others as can be shown."""
    rest = []
    for start, end in parts:
        covers_start = is_at_most(written[0], start)
        covers_end = is_at_most(end, written[1])
        lies_inside = len(parts) < _MOST_PARTS and is_at_most(start, written[0]) and is_at_most(written[1], end)
        if not (covers_start or covers_end or lies_inside) or not _may_overlap((start, end), written):
            rest.append((start, end))
            continue
        if not covers_start:
            rest.append((start, written[0]))
        if not covers_end:
            rest.append((written[1], end))
    return rest


def _views_of_new_tensor(uses: Sequence[_Use]) -> dict[_Use, View]:
    """Makes a tensor that is just large enough for some uses, and returns their views of it."""
    starts = [use.view.offset for use in uses]
    ends = [use.view.offset + use.view.byte_length for use in uses]
    start = next((start for start in starts if all(is_at_most(start, other) for other in starts)), 0)
    end = next((end for end in ends if all(is_at_most(other, end) for other in ends)), uses[0].view.tensor.size)
    tensor = Tensor(end - start)
    return {
        use: tensor.view(use.view.element, use.view.shape, use.view.offset - start, use.view.stated_strides)
        for use in uses
    }


def _with_views(task: Task, views: dict[_Use, View]) -> Task:
    by_use = {(use.footprint.span, use.footprint.is_write): view for use, view in views.items()}

    def moved(access: Load, is_write: bool) -> Load:
        return by_use.get((access.buffer, is_write), access.buffer).load(access.args)

    statements = with_accesses(task.statements, lambda load: moved(load, False), lambda place: moved(place, True))
    return replace(task, statements=statements)
