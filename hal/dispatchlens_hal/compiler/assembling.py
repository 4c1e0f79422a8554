"""Turns LLVM IR into object code.

llvmlite holds one lock for the whole process, so parallel work takes other processes, which run this module.
"""

import contextlib
import functools
import pickle
import queue
import subprocess
import sys
import threading
import time
from typing import NamedTuple, Self

from dispatchlens_hal.machine import core_count
from dispatchlens_native.objects import Cpu, compile_object, target_machine

_PARALLEL_FROM = 4
_MODULES_PER_HELPER = 2
_MOST_HELPERS = 8

_machine = functools.cache(target_machine)


class Assembled(NamedTuple):
    """Object code, and how long LLVM took to make it."""

    code: bytes
    nanoseconds: int


class _Job(NamedTuple):
    key: str
    llvm_ir: str


def assemble(llvm_ir: str, triple: str, cpu: str, features: str) -> bytes:
    """Returns the object code of a module for a processor."""
    return compile_object(llvm_ir, _machine(triple, cpu, features))


def assemble_timed(llvm_ir: str, processor: Cpu) -> Assembled:
    """Returns the object code of a module, with the time that it took."""
    start = time.perf_counter_ns()
    code = assemble(llvm_ir, *processor)
    return Assembled(code, time.perf_counter_ns() - start)


def helpers_for(module_count: int) -> int:
    """Returns how many other processes repay their start for this many modules."""
    if module_count < _PARALLEL_FROM:
        return 0
    spare_cores = core_count() - 1
    return min(spare_cores, module_count // _MODULES_PER_HELPER, _MOST_HELPERS)


class Assembler:
    """Assembles modules in helper processes while more are submitted. This process joins in at the end."""

    def __init__(self, helpers: int, processor: Cpu) -> None:
        self._processor = processor
        self._jobs: queue.SimpleQueue[_Job | None] = queue.SimpleQueue()  # None tells one taker to stop.
        self._done: dict[str, Assembled] = {}
        self._threads = [threading.Thread(target=self._feed_helper, daemon=True) for _ in range(helpers)]

    def __enter__(self) -> Self:
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        for _ in self._threads:
            self._jobs.put(None)

    def submit(self, key: str, llvm_ir: str) -> None:
        """Queues a module for the next free helper."""
        self._jobs.put(_Job(key, llvm_ir))

    def finish(self) -> dict[str, Assembled]:
        """Returns the code of the submitted modules by their keys. One whose helper died is left out."""
        for _ in range(len(self._threads) + 1):
            self._jobs.put(None)
        while job := self._jobs.get():
            self._done[job.key] = assemble_timed(job.llvm_ir, self._processor)
        for thread in self._threads:
            thread.join()
        return self._done

    def _feed_helper(self) -> None:
        command = [sys.executable, "-P", "-m", __name__]
        with (
            contextlib.suppress(OSError, EOFError),
            subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as helper,
        ):
            assert helper.stdin and helper.stdout
            while job := self._jobs.get():
                pickle.dump((job.llvm_ir, self._processor), helper.stdin)
                helper.stdin.flush()
                self._done[job.key] = Assembled(*pickle.load(helper.stdout))


def _serve_as_helper() -> None:
    """Assembles each module that arrives on standard input, until that ends."""
    with contextlib.suppress(EOFError, BrokenPipeError, KeyboardInterrupt):
        while True:
            llvm_ir, processor = pickle.load(sys.stdin.buffer)
            # A plain tuple, because pickle would look for this module's classes in the parent's `__main__`.
            pickle.dump(tuple(assemble_timed(llvm_ir, processor)), sys.stdout.buffer)
            sys.stdout.buffer.flush()


if __name__ == "__main__":
    _serve_as_helper()
