"""LLVM IR to object code. llvmlite holds one lock for the whole process, so parallel work takes other processes."""

import contextlib
import functools
import pickle
import queue
import subprocess
import sys
import threading
import time
from typing import Any, Self

from dispatchlens_hal.compiler.target import Target
from dispatchlens_native.objects import compile_object, target_machine

_machine = functools.cache(target_machine)


def assemble(source: str, triple: str, cpu: str, features: str) -> bytes:
    return compile_object(source, _machine(triple, cpu, features))


def _timed(source: str, *machine: str) -> tuple[bytes, int]:
    start = time.perf_counter_ns()
    return assemble(source, *machine), time.perf_counter_ns() - start


class Assembler:
    """Helpers work while sources are submitted, and this process joins in at the end. What one drops is left out."""

    def __init__(self, helpers: int, target: Target) -> None:
        self._machine = target.triple, target.cpu, target.features
        self._jobs: queue.SimpleQueue[tuple[str, str] | None] = queue.SimpleQueue()
        self._done: dict[str, tuple[bytes, int]] = {}
        self._threads = [threading.Thread(target=self._feed_helper, daemon=True) for _ in range(helpers)]

    def __enter__(self) -> Self:
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *exception: Any) -> None:
        for _ in self._threads:
            self._jobs.put(None)

    def submit(self, key: str, source: str) -> None:
        self._jobs.put((key, source))

    def finish(self) -> dict[str, tuple[bytes, int]]:
        """Each source's code, and the nanoseconds that it took."""
        for _ in range(len(self._threads) + 1):
            self._jobs.put(None)
        while job := self._jobs.get():
            self._done[job[0]] = _timed(job[1], *self._machine)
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
                pickle.dump((job[1], *self._machine), helper.stdin)
                helper.stdin.flush()
                self._done[job[0]] = pickle.load(helper.stdout)


if __name__ == "__main__":
    with contextlib.suppress(EOFError, BrokenPipeError, KeyboardInterrupt):
        while True:
            pickle.dump(_timed(*pickle.load(sys.stdin.buffer)), sys.stdout.buffer)
            sys.stdout.buffer.flush()
