"""Runs recorded launches on our own threads, with no Python between commands."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dispatchlens_hal.device import processor_loop as layout
from dispatchlens_hal.device.launches import Launch
from dispatchlens_hal.device.storage import Words
from dispatchlens_hal.device.threads import Work, thread_pool


class _Row(NamedTuple):
    """One stage of one launch. The fields are in the order of the words that `processor_loop` reads."""

    entry_point: int
    bindings: int
    parameters: int
    shared_scratch: int
    probes: int
    first_ticket: int
    end_ticket: int
    awaited: int


class CommandBuffer:
    """Launches in waves, recorded once to be run any number of times. A wave starts when the one before has ended."""

    def __init__(self, waves: Sequence[Sequence[Launch]]) -> None:
        self.tickets = 0  # There is one for each workgroup.
        self.ticket_ranges: list[range] = []  # Of each launch, in order.
        self._pool = thread_pool()
        self._launches = [launch for wave in waves for launch in wave]
        self._private_bytes = max((launch.private_bytes for launch in self._launches), default=0)
        shared_bytes = max((sum(launch.shared_bytes for launch in wave) for wave in waves), default=0)
        self._shared_scratch = self._pool.shared_scratch.at_least(shared_bytes)
        self._is_parallel = any(map(_gains_from_threads, waves))
        self._table = np.array([row for wave in waves for row in self._record_wave(wave)], np.int64)

    def new_timeline(self) -> Words:
        """Returns room for the start, the end and the thread of each workgroup."""
        return np.zeros((max(self.tickets, 1), layout.SPAN_WORDS), np.int64)

    def run(self, threads: int, repeats: int = 1, timeline: Words | None = None) -> int:
        """Runs all launches `repeats` times and returns the nanoseconds that took. It fills in a timeline if given."""
        threads = min(threads, self.tickets) if self._is_parallel else 1
        system_calls = self._pool.system_calls
        state = np.zeros(layout.STATE_WORDS + self.tickets, np.int64)
        state[layout.TICKETS] = self.tickets
        state[layout.REPEATS] = repeats
        state[layout.THREADS] = max(threads, 1)
        state[layout.TIMELINE] = _address_or_zero(timeline)
        state[layout.CLOCK] = system_calls.clock
        state[layout.CLOCK_ID] = system_calls.clock_id
        state[layout.YIELD] = system_calls.yield_core
        self._pool.run(Work(state, self._table, self._private_bytes, owner=self), threads)
        return int(state[layout.ELAPSED])

    def _record_wave(self, wave: Sequence[Launch]) -> list[_Row]:
        """Returns the rows of a wave. Its launches may overlap in time, so each has its own part of the scratch."""
        rows = []
        awaited = self.tickets
        shared_scratch = self._shared_scratch.ctypes.data
        for launch in wave:
            rows += self._record_launch(launch, awaited, shared_scratch)
            # Tickets are only counted, so no later one may end while an earlier stage still waits for its count.
            awaited = rows[-1].awaited if rows else awaited
            shared_scratch += launch.shared_bytes
        return rows

    def _record_launch(self, launch: Launch, awaited: int, shared_scratch: int) -> list[_Row]:
        rows = []
        launch_start = self.tickets
        for stage in launch.stages:
            row = _Row(
                entry_point=stage.entry_point,
                bindings=launch.binding_addresses.ctypes.data,
                parameters=launch.parameter_words.ctypes.data,
                shared_scratch=shared_scratch,
                probes=_address_or_zero(launch.probes),
                first_ticket=self.tickets,
                end_ticket=self.tickets + stage.workgroups,
                awaited=awaited,
            )
            rows.append(row)
            self.tickets = row.end_ticket
            awaited = row.end_ticket
        self.ticket_ranges.append(range(launch_start, self.tickets))
        return rows


def _gains_from_threads(wave: Sequence[Launch]) -> bool:
    heavy_launches = sum(launch.is_heavy for launch in wave)
    return heavy_launches > 1 or any(stage.workgroups > 1 for launch in wave for stage in launch.stages)


def _address_or_zero(words: Words | None) -> int:
    return 0 if words is None else words.ctypes.data
