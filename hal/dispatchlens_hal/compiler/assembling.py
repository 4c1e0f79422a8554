"""Turns LLVM IR into object code.

llvmlite holds one lock for the whole process, so parallel work takes other processes, which run this module.
They use plain pipes, because `multiprocessing` leaves its semaphores behind when the worker is killed.
"""

import contextlib
import functools
import pickle
import queue
import subprocess
import sys
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from dispatchlens_hal.machine import core_count
from dispatchlens_native.objects import Cpu, compile_object, target_machine

_MODULES_PER_HELPER = 4  # Starting a process takes about as long as assembling three modules.
_MOST_HELPERS = 8
_COMMAND = (sys.executable, "-P", "-m", __name__)

_machine = functools.cache(target_machine)


class Assembled(NamedTuple):
    """Object code, and how long LLVM took to make it."""

    code: bytes
    nanoseconds: int


def assemble(llvm_ir: str, processor: Cpu) -> Assembled:
    start = time.perf_counter_ns()
    code = compile_object(llvm_ir, _machine(*processor))
    return Assembled(code, time.perf_counter_ns() - start)


def helpers_for(module_count: int) -> int:
    """Returns how many other processes repay their start for this many modules."""
    return min(core_count(), module_count // _MODULES_PER_HELPER, _MOST_HELPERS) if core_count() > 1 else 0


def assemble_all(modules: Iterable[tuple[str, Cpu]], helpers: int) -> list[Assembled]:
    """Assembles modules in order. The helper processes start on them while `modules` is still making more."""
    if not helpers:
        return [assemble(*module) for module in modules]
    idle: queue.SimpleQueue[subprocess.Popen[bytes]] = queue.SimpleQueue()

    def assemble_in_helper(module: tuple[str, Cpu]) -> Assembled:
        helper = idle.get()
        assert helper.stdin and helper.stdout
        try:
            pickle.dump(module, helper.stdin)
            helper.stdin.flush()
            return Assembled(*pickle.load(helper.stdout))
        finally:
            idle.put(helper)

    with contextlib.ExitStack() as processes, ThreadPoolExecutor(helpers) as pool:
        for _ in range(helpers):
            idle.put(processes.enter_context(subprocess.Popen(_COMMAND, stdin=subprocess.PIPE, stdout=subprocess.PIPE)))
        return list(pool.map(assemble_in_helper, modules))


if __name__ == "__main__":
    with contextlib.suppress(EOFError):
        while module := pickle.load(sys.stdin.buffer):
            # A plain tuple, because pickle would look for this module's classes in the parent's `__main__`.
            pickle.dump(tuple(assemble(*module)), sys.stdout.buffer)
            sys.stdout.buffer.flush()
