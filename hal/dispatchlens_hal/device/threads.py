"""The threads that run the command processor's loop. Like the cores, they are shared by all devices in the process."""

import contextlib
import ctypes
import functools
import os
import queue
import threading
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from dispatchlens_hal.arrays import Bytes
from dispatchlens_hal.device import processor_intrinsics, processor_loop
from dispatchlens_hal.device.storage import Words, aligned_bytes
from dispatchlens_native.objects import load_numba_function

_LOOP_ARGUMENTS = 4


class Scratch:
    """A block of memory that grows to the largest size asked of it."""

    def __init__(self) -> None:
        self._memory = aligned_bytes(0)

    def at_least(self, size: int) -> Bytes:
        if self._memory.size < size:
            self._memory = aligned_bytes(size)
            self._memory.fill(0)  # Touches every page, so that no timed run pays for that.
        return self._memory


class Work(NamedTuple):
    """One run of a command buffer."""

    state: Words
    table: Words
    private_bytes: int
    owner: object
    """What keeps alive the memory that the table points to."""


class SystemCalls(NamedTuple):
    """What the loop needs of the operating system: the addresses of two functions, and which clock to read."""

    clock: int
    clock_id: int
    yield_core: int


class ThreadPool:
    """The compiled loop, and the helper threads that run it beside the calling thread."""

    def __init__(self) -> None:
        self._code, address = load_numba_function(
            "process",
            [processor_intrinsics, processor_loop],
            lambda types: types.void(*[types.int64] * _LOOP_ARGUMENTS),
            processor_intrinsics.intrinsics,
        )
        self._loop = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * _LOOP_ARGUMENTS)(address)
        self._helpers: list[_Helper] = []
        self._private_scratch = Scratch()
        self.shared_scratch = Scratch()
        self.system_calls = _system_calls()

    def run(self, work: Work, threads: int) -> None:
        """Runs the loop on that many threads, of which this is one, until the work is done."""
        helper_count = max(threads - 1, 0)
        while len(self._helpers) < helper_count:
            self._helpers.append(_Helper(self, len(self._helpers) + 1))
        for helper in self._helpers[:helper_count]:
            helper.wake(work)
        self.run_loop(work, self._private_scratch, 0)

    def run_loop(self, work: Work, scratch: Scratch, thread: int) -> None:
        """Runs the loop on the calling thread. ctypes releases the GIL meanwhile."""
        private_scratch = scratch.at_least(work.private_bytes)
        self._loop(work.state.ctypes.data, work.table.ctypes.data, private_scratch.ctypes.data, thread)


@functools.cache
def thread_pool() -> ThreadPool:
    """Returns the process's pool."""
    return ThreadPool()


class _Helper(threading.Thread):
    """A thread that waits for work. One that arrives late finds no ticket left, and touches nothing but the state."""

    def __init__(self, pool: ThreadPool, number: int) -> None:
        super().__init__(daemon=True)
        self._pool = pool
        self._number = number
        self._queue = queue.SimpleQueue[Work]()
        self._avoided_core: int | None = None
        self.start()

    def wake(self, work: Work) -> None:
        self._avoid_callers_core()
        self._queue.put(work)

    def run(self) -> None:
        scratch = Scratch()
        while True:
            # No variable holds the work, so its memory is not kept alive while the thread waits.
            self._pool.run_loop(self._queue.get(), scratch, self._number)

    def _avoid_callers_core(self) -> None:
        """Keeps this thread off the caller's core. Linux likes to wake it there, and the two would take turns."""
        current_core = _sched_getcpu()
        if current_core is None or self.native_id is None:
            return
        core = current_core()
        if core != self._avoided_core:
            self._avoided_core = core
            with contextlib.suppress(OSError):
                os.sched_setaffinity(self.native_id, os.sched_getaffinity(0) - {core})


@functools.cache
def _sched_getcpu() -> Callable[[], int] | None:
    """Returns the function that says which core a thread is on, or None where threads cannot be pinned."""
    if not hasattr(os, "sched_setaffinity"):
        return None
    return getattr(ctypes.CDLL(None), "sched_getcpu", None)


def _python_clock(_clock_id: int, timespec: Any) -> None:
    timespec[0], timespec[1] = divmod(time.perf_counter_ns(), 10**9)


_PORTABLE_CLOCK = ctypes.CFUNCTYPE(None, ctypes.c_int, ctypes.POINTER(ctypes.c_int64))(_python_clock)
_PORTABLE_YIELD = ctypes.CFUNCTYPE(None)(lambda: time.sleep(0))


def _system_calls() -> SystemCalls:
    """Returns the C library's clock and yield, or Python's on a system that lacks them."""
    if os.name == "posix" and hasattr(time, "CLOCK_MONOTONIC"):
        library = ctypes.CDLL(None)
        if hasattr(library, "clock_gettime") and hasattr(library, "sched_yield"):
            return SystemCalls(_address(library.clock_gettime), time.CLOCK_MONOTONIC, _address(library.sched_yield))
    return SystemCalls(_address(_PORTABLE_CLOCK), 0, _address(_PORTABLE_YIELD))


def _address(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0
