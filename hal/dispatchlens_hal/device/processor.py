"""Runs recorded launches on our own threads, with no Python between commands."""

import contextlib
import ctypes
import functools
import os
import queue
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dispatchlens_hal.device import processor_intrinsics, processor_loop
from dispatchlens_hal.device import processor_loop as layout
from dispatchlens_hal.device.launches import Launch
from dispatchlens_hal.device.storage import aligned_bytes
from dispatchlens_native.objects import load_numba_function

Words = NDArray[np.int64]


def _python_clock(_: int, result: Any) -> None:
    result[0], result[1] = divmod(time.perf_counter_ns(), 10**9)


_portable_clock = ctypes.CFUNCTYPE(None, ctypes.c_int, ctypes.POINTER(ctypes.c_int64))(_python_clock)
_portable_yield = ctypes.CFUNCTYPE(None)(lambda: time.sleep(0))


@functools.cache
def _native() -> tuple[Any, object, list[int]]:
    """The compiled loop, what keeps it loaded, and the words that name the system's clock and yield."""
    code, address = load_numba_function(
        "process",
        [processor_intrinsics, processor_loop],
        lambda types: types.void(*[types.int64] * 4),
        processor_intrinsics.intrinsics,
    )
    try:
        library = ctypes.CDLL(None)
        clock, clock_id, pause = library.clock_gettime, time.CLOCK_MONOTONIC, library.sched_yield
    except (OSError, TypeError, AttributeError):
        clock, clock_id, pause = _portable_clock, 0, _portable_yield  # type: ignore[assignment]
    words = [ctypes.cast(clock, ctypes.c_void_p).value or 0, clock_id, ctypes.cast(pause, ctypes.c_void_p).value or 0]
    return ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 4)(address), code, words


class _Scratch:
    def __init__(self) -> None:
        self.memory = aligned_bytes(0)

    def at_least(self, size: int) -> NDArray[np.uint8]:
        if self.memory.size < size:
            self.memory = aligned_bytes(size)
            self.memory.fill(0)
        return self.memory


_private, _shared = _Scratch(), _Scratch()


@functools.cache
def _current_core() -> Callable[[], int] | None:
    return getattr(ctypes.CDLL(None), "sched_getcpu", None) if hasattr(os, "sched_setaffinity") else None


class _Helper(threading.Thread):
    """One that arrives late finds no ticket left, and touches nothing but the state."""

    def __init__(self, number: int) -> None:
        super().__init__(daemon=True)
        self._number = number
        self._jobs: queue.SimpleQueue[tuple[Words, CommandBuffer]] = queue.SimpleQueue()
        self._avoided_core: int | None = None
        self.start()

    def wake(self, state: Words, buffer: "CommandBuffer") -> None:
        """Linux likes to wake a thread on its waker's core, where the two would take turns for milliseconds."""
        if (current_core := _current_core()) and (core := current_core()) != self._avoided_core and self.native_id:
            self._avoided_core = core
            with contextlib.suppress(OSError):
                os.sched_setaffinity(self.native_id, os.sched_getaffinity(0) - {core})
        self._jobs.put((state, buffer))

    def run(self) -> None:
        scratch = _Scratch()
        while True:
            state, buffer = self._jobs.get()
            private = scratch.at_least(buffer.private_bytes)
            _native()[0](state.ctypes.data, buffer.table.ctypes.data, private.ctypes.data, self._number)
            del state, buffer


_helpers: list[_Helper] = []


class CommandBuffer:
    """Launches in waves. A wave starts when the one before it has ended."""

    def __init__(self, waves: Sequence[Sequence[Launch]]) -> None:
        self.launches = [launch for wave in waves for launch in wave]
        self.private_bytes = max((launch.private_bytes for launch in self.launches), default=0)
        self.shared = _shared.at_least(max((sum(launch.shared_bytes for launch in wave) for wave in waves), default=0))
        self.tickets = 0
        self.first_tickets: list[int] = []  # Of each launch.
        self.is_parallel = False
        rows, base = [], self.shared.ctypes.data
        for wave in waves:
            wait, shared = self.tickets, base
            self.is_parallel |= sum(launch.is_heavy for launch in wave) > 1
            for launch in wave:
                self.first_tickets.append(self.tickets)
                for number, (function, count) in enumerate(launch.stages):
                    wait = self.tickets if number else wait
                    rows.append((function, *launch.addresses(shared), self.tickets, self.tickets + count, wait))
                    self.tickets += count
                    self.is_parallel |= count > 1
                shared += launch.shared_bytes
        self.table = np.array(rows, np.int64)

    def run(self, threads: int, repeats: int = 1, timeline: Words | None = None) -> int:
        """Gives the nanoseconds that it took. `timeline` gets the start, end and thread of each workgroup."""
        function, _, system = _native()
        threads = min(threads, self.tickets) if self.is_parallel else 1
        state = np.zeros(layout.STATE_WORDS, np.int64)
        state[layout.TICKETS : layout.ELAPSED] = (
            self.tickets,
            repeats,
            threads > 1,
            0 if timeline is None else timeline.ctypes.data,
            *system,
        )
        while len(_helpers) < threads - 1:
            _helpers.append(_Helper(len(_helpers) + 1))
        for helper in _helpers[: max(threads - 1, 0)]:
            helper.wake(state, self)
        function(state.ctypes.data, self.table.ctypes.data, _private.at_least(self.private_bytes).ctypes.data, 0)
        return int(state[layout.ELAPSED])
