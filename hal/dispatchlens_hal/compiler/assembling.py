"""Turns LLVM IR into object code.

llvmlite holds one lock for the whole process, so parallel work takes other processes, which run this module.
They use plain pipes, because `multiprocessing` leaves its semaphores behind when the worker is killed.
"""

import functools
import pickle
import subprocess
import sys
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from dispatchlens_hal.machine import core_count
from dispatchlens_native.objects import Cpu, compile_object, target_machine

_BATCH_SIZE = 6  # Starting a process takes about as long as assembling three modules.
_MOST_HELPERS = 8

_machine = functools.cache(target_machine)


class Assembled(NamedTuple):
    """Object code, and how long LLVM took to make it."""

    code: bytes
    nanoseconds: int


def assemble(llvm_ir: str, processor: Cpu) -> Assembled:
    start = time.perf_counter_ns()
    code = compile_object(llvm_ir, _machine(*processor))
    return Assembled(code, time.perf_counter_ns() - start)


def gains_from_helpers(module_count: int) -> bool:
    """Returns whether `assemble_all` would use other processes for this many modules."""
    return module_count > _BATCH_SIZE and core_count() > 1


def assemble_all(modules: Iterable[tuple[str, Cpu]]) -> list[Assembled]:
    """Assembles modules in order. Other processes take batches of them while `modules` is still making more."""
    batch: list[tuple[str, Cpu]] = []
    started = []
    with ThreadPoolExecutor(min(core_count(), _MOST_HELPERS)) as helpers:
        for module in modules:
            if gains_from_helpers(len(batch) + 1):
                started.append(helpers.submit(_assemble_in_helper, batch))
                batch = []
            batch.append(module)
        last_batch = [assemble(*module) for module in batch]
    return [*(assembled for helper in started for assembled in helper.result()), *last_batch]


def _assemble_in_helper(batch: list[tuple[str, Cpu]]) -> list[Assembled]:
    output = subprocess.check_output([sys.executable, "-P", "-m", __name__], input=pickle.dumps(batch))
    return [Assembled(*fields) for fields in pickle.loads(output)]


if __name__ == "__main__":
    # Plain tuples, because pickle would look for this module's classes in the parent's `__main__`.
    pickle.dump([tuple(assemble(*module)) for module in pickle.load(sys.stdin.buffer)], sys.stdout.buffer)
