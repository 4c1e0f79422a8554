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


_loaded: dict[str, CompiledKernel] = {}


def unload_kernels() -> None:
    """A loaded kernel keeps the whole document that it came from in memory. Its code stays on disk."""
    _loaded.clear()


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


def _source(kernel: Kernel, target: Target, instruments: Instruments) -> tuple[Schedule, str]:
    """Where the vector schedule cannot express a kernel, the scalar one does."""
    from dispatchlens_hal.compiler.emit.stages import emit_module

    try:
        planned = schedule(kernel, target)
        source = emit_module(planned, target, instruments)
    except NotImplementedError:
        return _source(kernel, replace(target, is_scalar=True), instruments)
    except (ValueError, TypeError) as error:  # llvmlite's word for operands of the wrong type.
        raise ProgramError(f"this kernel cannot be compiled: {error}", next(iter(kernel.origins), None)) from error
    if folder := os.environ.get("DISPATCHLENS_DUMP_DIR"):
        stages = Kernel([statement for stage in planned.stages for statement in stage.body])
        for suffix, text in (("kernel", kernel_text(kernel)), ("schedule", kernel_text(stages)), ("ll", source)):
            Path(folder, f"{_key(kernel, target, instruments)[:12]}.{suffix}").write_text(text)
    return planned, source


def _load(key: str, planned: Schedule, code: bytes, compile_ns: int) -> CompiledKernel:
    loaded = LoadedObject(code)
    _loaded[key] = CompiledKernel(
        planned, loaded, [loaded.address(f"stage{number}") for number in range(len(planned.stages))], compile_ns
    )
    return _loaded[key]


def _stored(key: str, kernel: Kernel, target: Target) -> CompiledKernel | None:
    if key not in _loaded and (entry := read_entry(_GROUP, key)):
        _load(key, schedule(kernel, replace(target, is_scalar=bool(entry[0]))), entry[1:], 0)
    return _loaded.get(key)


def _keep(key: str, planned: Schedule, code: bytes, compile_ns: int) -> CompiledKernel:
    write_entry(_GROUP, key, bytes([planned.is_scalar]) + code)
    return _load(key, planned, code, compile_ns)


def compile_kernel(kernel: Kernel, target: Target, instruments: Instruments = PLAIN) -> CompiledKernel:
    start, key = time.perf_counter_ns(), _key(kernel, target, instruments)
    if found := _stored(key, kernel, target):
        return found
    planned, source = _source(kernel, target, instruments)
    code = assemble(source, target.triple, target.cpu, target.features)
    return _keep(key, planned, code, time.perf_counter_ns() - start)


def compile_ahead(exports: Iterable[Export], target: Target, instruments: Instruments = PLAIN) -> None:
    """Compiles on all cores. A kernel that fails is left for `compile_kernel` to report."""
    missing: dict[str, Kernel] = {}
    for export in exports:
        with contextlib.suppress(ProgramError):
            kernel = kernel_for(export, instruments)
            if not _stored(key := _key(kernel, target, instruments), kernel, target):
                missing[key] = kernel
    if len(missing) >= _PARALLEL_FROM and (os.cpu_count() or 1) > 1:
        with Assembler(min((os.cpu_count() or 1) - 1, len(missing) // 2, 8), target) as assembler:
            started = {}
            for key, kernel in missing.items():
                with contextlib.suppress(ProgramError):
                    start = time.perf_counter_ns()
                    planned, source = _source(kernel, target, instruments)
                    started[key] = planned, time.perf_counter_ns() - start
                    assembler.submit(key, source)
            for key, (code, spent) in assembler.finish().items():
                _keep(key, started[key][0], code, started[key][1] + spent)
    if missing:
        trim(_GROUP)
