"""The LLVM IR that the kernel compiler emits, for targets that need not be this machine."""

import contextlib
import gc
from dataclasses import replace

from dispatchlens_analyses.errors import ProgramError
from dispatchlens_analyses.model.executables import exports_of
from dispatchlens_hal.compiler.emit.stages import emit_module
from dispatchlens_hal.compiler.library import kernel_for
from dispatchlens_hal.compiler.schedule import schedule
from dispatchlens_hal.compiler.target import Instruments, Target
from tests.support import program

AVX2 = Target("x86_64-unknown-linux-gnu", "haswell", "+avx2,+fma,+f16c")
AVX512 = Target("x86_64-unknown-linux-gnu", "skylake-avx512", "+avx2,+fma,+f16c,+avx512f,+avx512bw", threads=4)
NEON = Target("aarch64-unknown-linux-gnu", "neoverse-n1", "+neon", threads=2)

BUILDS = {
    "avx2": (AVX2, Instruments()),
    "avx512": (AVX512, Instruments()),
    "neon": (NEON, Instruments()),
    "scalar": (replace(AVX2, is_scalar=True), Instruments()),
    "traced": (AVX2, Instruments(workgroups=True, memory=True)),
    "checked": (AVX2, Instruments(checks=True, floats=True)),
}


@contextlib.contextmanager
def leaving_no_garbage():
    """Frees all that the block made when it ends, and not at a moment that the garbage collector picks.

    The terms of an index are ordered by the age of their nodes, and kernels share the nodes that use only push
    constants. So a kernel that is not yet freed can swap two additions in the next one.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.collect(0)
        gc.enable()


def exports_in(text):
    return [export for executable in program(text).executables for export in exports_of(executable)]


def emitted_llvm(text, build):
    """Returns the LLVM IR of each export by its symbol, or the reason that it has none."""
    gc.collect()
    modules = {}
    for export in exports_in(text):
        with leaving_no_garbage():
            modules[export.reference] = _module_of(export, *BUILDS[build])
    return modules


def _module_of(export, target, instruments):
    try:
        return emit_module(schedule(kernel_for(export, instruments), target), target, instruments)
    except ProgramError as error:
        return f"; {error.message}"
