"""The key under which a kernel's machine code is kept.

Code from the cache is called with buffers that today's compiler lays out, so stale code can crash the process. The key
therefore covers everything that decides the code. It holds the inputs of the plan, not the plan, so that a kernel
which is already loaded is not scheduled again.
"""

import functools
from pathlib import Path

import dispatchlens_analyses
import dispatchlens_grammar
import dispatchlens_hal
from dispatchlens_analyses.kernels.ir import Kernel
from dispatchlens_hal.compiler.printing import kernel_text
from dispatchlens_hal.compiler.target import Instruments, Target
from dispatchlens_native.cache import digest
from dispatchlens_native.objects import code_generator_version
from dispatchlens_native.versions import installed_version

# The compiler calls into each of these, for index arithmetic, the sizes of types, and the formats of records. Whole
# packages are covered, so that no list of files can fall behind the imports.
_PACKAGES = (dispatchlens_hal, dispatchlens_analyses, dispatchlens_grammar)
# numpy draws the values that stand in for elided constants.
_LIBRARIES = ("numba", "numpy")


def cache_key(kernel: Kernel, target: Target, instruments: Instruments) -> str:
    """Returns a key that two compilations share only if they give the same code."""
    return digest(kernel_text(kernel), repr(target), repr(instruments), compiler_version())


@functools.cache
def compiler_version() -> str:
    """Returns a digest of our sources, and of the versions of LLVM and of the packages that are involved."""
    sources = [path.read_bytes() for package in _PACKAGES for path in _source_files(package.__path__[0])]
    versions = map(installed_version, _LIBRARIES)
    return digest(code_generator_version(), *versions, *sources)


def _source_files(folder: str) -> list[Path]:
    return sorted(Path(folder).rglob("*.py"))
