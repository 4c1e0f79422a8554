"""Keeps the plan that won a search for a kernel on a processor, so that the next search starts from it."""

from dispatchlens_analyses.kernels.ir import Kernel
from dispatchlens_hal.compiler.cache_keys import cache_key
from dispatchlens_hal.compiler.neighbours import USUAL, Tuning
from dispatchlens_hal.compiler.target import Instruments, Target
from dispatchlens_native.cache import read_entry, write_entry

_CACHE_GROUP = "plans"


def remembered_tuning(kernel: Kernel, target: Target) -> Tuning:
    """Returns the tuning that won an earlier search, or else the usual one."""
    stored = read_entry(_CACHE_GROUP, cache_key(kernel, target, Instruments()))
    return Tuning.from_json(stored) if stored else USUAL


def remember_tuning(kernel: Kernel, target: Target, tuning: Tuning) -> None:
    write_entry(_CACHE_GROUP, cache_key(kernel, target, Instruments()), tuning.to_json())
