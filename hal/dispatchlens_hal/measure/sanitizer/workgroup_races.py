"""Finds two workgroups of one dispatch that touch the same bytes, where at least one of them writes."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dispatchlens_analyses.kernels.ir import Buffer, delinearize
from dispatchlens_analyses.model.executables import Export
from dispatchlens_analyses.symbolic.nodes import bounds
from dispatchlens_analyses.symbolic.sizes import evaluate
from dispatchlens_hal.compiler.marking import stated_loops, watched_in
from dispatchlens_hal.device.launches import Launch
from dispatchlens_hal.device.storage import Storage
from dispatchlens_hal.measure.sanitizer.touches import (
    Arguments,
    Marked,
    Marker,
    Marks,
    by_byte,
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
            if race := _race_among(sharing):
                return race
    return None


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


def _race_among(sharing: Sequence[tuple[_Home, Marked]]) -> WorkgroupRace | None:
    """Returns a race between the accesses to one piece of memory. A write may also race with itself."""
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
            return WorkgroupRace(int(earliest[byte]) - 1, int(latest[byte]) - 1, one.is_write and other.is_write)
    return None
