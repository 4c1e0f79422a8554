"""The LLVM IR that the kernel compiler emits, for targets that need not be this machine."""

from dataclasses import replace

from dispatchlens_analyses.errors import ProgramError
from dispatchlens_analyses.model.executables import exports_of
from dispatchlens_hal.compiler import library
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


def emitted_llvm(text, build):
    """Returns the LLVM IR of each export by its symbol, or the reason that it has none."""
    target, instruments = BUILDS[build]
    modules = {}
    for executable in program(text).executables:
        for export in exports_of(executable):
            try:
                kernel = library.kernel_for(export, instruments)
                modules[export.reference] = library._source(kernel, target, instruments)[1]
            except ProgramError as error:
                modules[export.reference] = f"; {error.message}"
    return modules
