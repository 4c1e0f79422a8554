"""Compiles kernels, each once: equal ones share their code, in this process and through the disk cache."""

import contextlib
import functools
import os
import time
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

import llvmlite

import dispatchlens_analyses
from dispatchlens_analyses.errors import ProgramError
from dispatchlens_analyses.kernels.builder import Probes
from dispatchlens_analyses.kernels.ir import Kernel
from dispatchlens_analyses.kernels.lowering import lower_kernel
from dispatchlens_analyses.model.executables import Export
from dispatchlens_hal.compiler.assembling import Assembler, assemble
from dispatchlens_hal.compiler.printing import kernel_text
from dispatchlens_hal.compiler.schedule import Schedule, schedule
from dispatchlens_hal.compiler.target import Instruments, Target
from dispatchlens_native.cache import digest, read_entry, trim, write_entry
from dispatchlens_native.objects import LoadedObject

_GROUP = "kernels"
_PARALLEL_FROM = 4  # Kernels to compile, from which other processes repay their start.
PLAIN = Instruments()


@dataclass(eq=False)
class CompiledKernel:
    schedule: Schedule
    code: LoadedObject
    entry_points: list[int]
    compile_ns: int  # 0 if the code came from the disk.
    scalar_reason: str | None  # Why it fell back to scalar code. None if it did not, or if that was asked for.


@functools.cache
def _compiler_version() -> str:
    folders = Path(__file__).parent, Path(dispatchlens_analyses.__file__).parent / "symbolic"
    return digest(
        llvmlite.__version__, *(path.read_bytes() for folder in folders for path in sorted(folder.rglob("*.py")))
    )


def kernel_for(export: Export, instruments: Instruments) -> Kernel:
    kernel, probes = export.kernel, Probes(instruments.checks, instruments.floats, instruments.watched)
    return (
        kernel
        if probes == Probes() or not export.function
        else lower_kernel(export.function, export.workgroup_size, probes)
    )


def _key(kernel: Kernel, target: Target, instruments: Instruments) -> str:
    return digest(kernel_text(kernel), repr(target), repr(instruments), _compiler_version())


def _source(kernel: Kernel, target: Target, instruments: Instruments) -> tuple[Schedule, str, str | None]:
    """Where the vector schedule cannot express a kernel, the scalar one does."""
    from dispatchlens_hal.compiler.emit.stages import emit_module

    try:
        planned = schedule(kernel, target)
        source = emit_module(planned, target, instruments)
    except NotImplementedError as error:
        planned, source, _ = _source(kernel, replace(target, is_scalar=True), instruments)
        return planned, source, str(error) or "it has no vector form"
    except (ValueError, TypeError) as error:  # llvmlite's word for operands of the wrong type.
        raise ProgramError(f"this kernel cannot be compiled: {error}", next(iter(kernel.origins), None)) from error
    if folder := os.environ.get("DISPATCHLENS_DUMP_DIR"):
        stages = Kernel([statement for stage in planned.stages for statement in stage.body])
        for suffix, text in (("kernel", kernel_text(kernel)), ("schedule", kernel_text(stages)), ("ll", source)):
            Path(folder, f"{_key(kernel, target, instruments)[:12]}.{suffix}").write_text(text)
    return planned, source, None


class KernelLibrary:
    """The kernels that one owner has loaded. Dropping it frees them, and the documents that they came from."""

    def __init__(self) -> None:
        self._loaded: dict[str, CompiledKernel] = {}

    def __len__(self) -> int:
        return len(self._loaded)

    def compile(self, kernel: Kernel, target: Target, instruments: Instruments = PLAIN) -> CompiledKernel:
        """Returns the kernel's machine code: as already loaded, from the disk cache, or freshly compiled."""
        start, key = time.perf_counter_ns(), _key(kernel, target, instruments)
        if found := self._stored(key, kernel, target):
            return found
        planned, source, reason = _source(kernel, target, instruments)
        code = assemble(source, target.triple, target.cpu, target.features)
        return self._keep(key, planned, code, time.perf_counter_ns() - start, reason)

    def compile_ahead(self, exports: Iterable[Export], target: Target, instruments: Instruments = PLAIN) -> None:
        """Compiles on all cores. A kernel that fails is left for `compile` to report."""
        missing: dict[str, Kernel] = {}
        for export in exports:
            with contextlib.suppress(ProgramError):
                kernel = kernel_for(export, instruments)
                if not self._stored(key := _key(kernel, target, instruments), kernel, target):
                    missing[key] = kernel
        if len(missing) >= _PARALLEL_FROM and (os.cpu_count() or 1) > 1:
            with Assembler(min((os.cpu_count() or 1) - 1, len(missing) // 2, 8), target) as assembler:
                started = {}
                for key, kernel in missing.items():
                    with contextlib.suppress(ProgramError):
                        start = time.perf_counter_ns()
                        planned, source, reason = _source(kernel, target, instruments)
                        started[key] = planned, time.perf_counter_ns() - start, reason
                        assembler.submit(key, source)
                for key, (code, spent) in assembler.finish().items():
                    self._keep(key, started[key][0], code, started[key][1] + spent, started[key][2])
        if missing:
            trim(_GROUP)

    def _load(self, key: str, planned: Schedule, code: bytes, compile_ns: int, reason: str | None) -> CompiledKernel:
        loaded = LoadedObject(code)
        entry_points = [loaded.address(f"stage{number}") for number in range(len(planned.stages))]
        self._loaded[key] = CompiledKernel(planned, loaded, entry_points, compile_ns, reason)
        return self._loaded[key]

    def _stored(self, key: str, kernel: Kernel, target: Target) -> CompiledKernel | None:
        if key not in self._loaded and (entry := read_entry(_GROUP, key)):
            reason, _, code = entry.partition(b"\n")
            planned = schedule(kernel, replace(target, is_scalar=target.is_scalar or bool(reason)))
            self._load(key, planned, code, 0, reason.decode() or None)
        return self._loaded.get(key)

    def _keep(self, key: str, planned: Schedule, code: bytes, compile_ns: int, reason: str | None) -> CompiledKernel:
        write_entry(_GROUP, key, (reason or "").encode() + b"\n" + code)
        return self._load(key, planned, code, compile_ns, reason)
