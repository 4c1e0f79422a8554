"""Finds two workgroups, or two elements, of one dispatch that touch the same bytes, where one of them writes."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dispatchlens_analyses.effects.costs import Access
from dispatchlens_analyses.kernels.ir import Buffer, Loop, Nest, delinearize
from dispatchlens_analyses.model.caching import own_cache
from dispatchlens_analyses.model.executables import Export
from dispatchlens_analyses.symbolic.nodes import bounds, product, variable
from dispatchlens_analyses.symbolic.sizes import evaluate
from dispatchlens_hal.compiler.marking import Marking, Watched, marking_of, stated_loops, watched_in
from dispatchlens_hal.compiler.nests import is_sub_byte
from dispatchlens_hal.device.launches import Launch
from dispatchlens_hal.device.storage import Storage
from dispatchlens_hal.measure.sanitizer.touches import (
    Arguments,
    Marked,
    Marker,
    Marks,
    by_byte,
    extent_of,
    marking_for,
)


class WorkgroupRace(NamedTuple):
    """Two workgroups, or turns of an `scf.forall`, that touch a byte which one of them writes. They count from 0."""

    first: int
    second: int
    both_write: bool

    def described(self, launch: Launch) -> str:
        verb = "both write" if self.both_write else "write and read"
        if not launch.kernel.uses_grid:
            return f"the turns {self.first} and {self.second} of an scf.forall {verb} the same bytes"
        first, second = (delinearize(turn, launch.grid[::-1])[::-1] for turn in (self.first, self.second))
        return f"the workgroups {first} and {second} {verb} the same bytes"


def workgroup_race(marker: Marker, arguments: Arguments, launch: Launch, export: Export) -> WorkgroupRace | None:
    """Returns the first race between the workgroups of a dispatch, or between the turns of an `scf.forall`."""
    kernel = export.kernel
    for loop in stated_loops(kernel):
        outside = [statement for statement in kernel.statements if statement is not loop]
        shared_temporaries = {key.buffer for key in watched_in(outside) if key.buffer.is_temporary}
        homes = {
            key: _home_of(key.buffer, launch)
            for key in watched_in([loop])
            if key.buffer in shared_temporaries or key.buffer.binding is not None
        }
        written = {home.owner for key, home in homes.items() if key.is_write}
        watched = [key for key, home in homes.items() if home.owner in written]
        marking = marking_for(export, watched, len(launch.bindings), loop)
        sizes = [homes[key].size for key in watched]
        marked = marker.run(marking, watched, sizes, arguments)
        for owner in written:
            sharing = [(homes[marks.watched], marks) for marks in marked if homes[marks.watched].owner is owner]
            if race := next(_races_among(sharing), None):
                return race
    return None


def overwritten_operand(
    marker: Marker, arguments: Arguments, launch: Launch, export: Export, accesses: Sequence[Access]
) -> str | None:
    """Says how one element of a result overwrites what another reads, if the site gives both tensors the same bytes.

    The elements of a nest are computed in any order, so only the element that reads a byte may also write it.
    """
    statements = export.kernel.statements
    if len(statements) != 1 or not isinstance(nest := statements[0], Nest):
        return None
    spans = {Watched(each.span, each.is_write): access for each, access in zip(export.footprints, accesses)}
    for written, read in itertools.permutations(spans, 2):
        is_pair = written.is_write and not read.is_write and written.buffer is not read.buffer
        watched = [written, read]
        # Marks are by the byte, which several narrow elements share.
        has_whole_bytes = not any(is_sub_byte(key.buffer.element) for key in watched)
        if not (is_pair and has_whole_bytes and _overlap(spans[written], spans[read])):
            continue
        homes = [_home_of(key.buffer, launch) for key in watched]
        marking = _marking_by_element(export, nest, watched, len(launch.bindings))
        marked = marker.run(marking, watched, [home.size for home in homes], arguments)
        if any(not race.both_write for race in _races_among(list(zip(homes, marked)))):
            return (
                f"the result in binding {written.buffer.binding} lies over the operand in binding "
                f"{read.buffer.binding}, and one of its elements overwrites what another reads"
            )
    return None


def _overlap(first: Access, second: Access) -> bool:
    one, other = extent_of(first.range), extent_of(second.range)
    return first.range.allocation is second.range.allocation and one.start < other.stop and other.start < one.stop


def _marking_by_element(export: Export, nest: Nest, watched: Sequence[Watched], binding_count: int) -> Marking:
    """Returns the marking kernel in which each point of a kernel's only nest counts as a workgroup."""
    markings: dict[object, Marking] = own_cache(export.executable, f"markings by element of {export.reference}", dict)
    key = (*watched, binding_count)
    if key not in markings:
        point = variable(product(nest.extents))
        stores = nest.substituted(dict(zip(nest.variables, delinearize(point, nest.extents)))).stores
        loop = Loop(point, product(nest.extents), [Nest([], [], stores)])
        markings[key] = marking_of(replace(export.kernel, statements=[loop]), watched, binding_count, loop)
    return markings[key]


class _Home(NamedTuple):
    """The memory that holds a buffer of a kernel: a part of a storage, or a temporary."""

    owner: Storage | Buffer
    start: int
    size: int


def _home_of(buffer: Buffer, launch: Launch) -> _Home:
    if buffer.binding is None:
        return _Home(buffer, 0, bounds(evaluate(buffer.byte_length, launch.parameters)).low)
    binding = launch.bindings[buffer.binding]
    return _Home(binding.storage, binding.start, binding.length)


class _Turns(NamedTuple):
    """The first and the last turn to touch each byte from `start` on, counted from 1."""

    start: int
    first: Marks
    last: Marks
    is_write: bool

    def between(self, start: int, end: int) -> tuple[Marks, Marks]:
        window = slice(start - self.start, end - self.start)
        return self.first[window], self.last[window]


def _races_among(sharing: Sequence[tuple[_Home, Marked]]) -> Iterator[WorkgroupRace]:
    """Yields a race of each pair of accesses to one piece of memory that has one. A write may race with itself."""
    all_turns = []
    for home, (key, first, last) in sharing:
        (touched,) = np.nonzero(last)
        if touched.size:
            start = int(touched[0]) * key.element_bytes
            end = (int(touched[-1]) + 1) * key.element_bytes
            first, last = (by_byte(marks, key.element_bytes, start, end) for marks in (first, last))
            all_turns.append(_Turns(home.start + start, first, last, key.is_write))

    for one, other in itertools.combinations_with_replacement(all_turns, 2):
        start = max(one.start, other.start)
        end = min(one.start + one.last.size, other.start + other.last.size)
        if start >= end or not (one.is_write or other.is_write):
            continue
        one_first, one_last = one.between(start, end)
        other_first, other_last = other.between(start, end)
        earliest = np.minimum(one_first, other_first)
        latest = np.maximum(one_last, other_last)
        (racing,) = np.nonzero((earliest != 0) & (earliest != latest))
        if racing.size:
            byte = racing[0]
            yield WorkgroupRace(int(earliest[byte]) - 1, int(latest[byte]) - 1, one.is_write and other.is_write)
