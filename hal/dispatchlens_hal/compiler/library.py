"""Compiles kernels, each once: equal ones share their code, in this process and through the disk cache."""

import contextlib
import os
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from dispatchlens_analyses.errors import ProgramError
from dispatchlens_analyses.kernels.builder import Probes
from dispatchlens_analyses.kernels.ir import Kernel
from dispatchlens_analyses.kernels.lowering import lower_kernel
from dispatchlens_analyses.model.caching import own_cache
from dispatchlens_analyses.model.executables import Export
from dispatchlens_hal.compiler.assembling import Assembled, assemble, assemble_all, helpers_for
from dispatchlens_hal.compiler.cache_keys import cache_key
from dispatchlens_hal.compiler.decisions import FixedSteps
from dispatchlens_hal.compiler.non_finite import with_blames, with_screens
from dispatchlens_hal.compiler.printing import kernel_text, schedule_text
from dispatchlens_hal.compiler.schedule import schedule
from dispatchlens_hal.compiler.stages import Schedule, stage_name
from dispatchlens_hal.compiler.target import Instruments, Target
from dispatchlens_native.cache import digest, read_entry, trim, write_entry
from dispatchlens_native.objects import Cpu, LoadedObject

PLAIN = Instruments()

_CACHE_GROUP = "kernels"
_DUMP_NAME_LENGTH = 12


@dataclass(eq=False)
class CompiledKernel:
    """A kernel whose machine code is loaded in this process."""

    schedule: Schedule
    code: LoadedObject
    entry_points: list[int]  # The address of each stage's function.
    compile_ns: int  # 0 if the code came from the disk.

    @property
    def scalar_reason(self) -> str | None:
        """Why the kernel fell back to scalar code. It is None if it did not, or if that was asked for."""
        return self.schedule.plan.scalar_reason


class _Emitted(NamedTuple):
    schedule: Schedule
    llvm_ir: str
    nanoseconds: int


def kernel_for(export: Export, instruments: Instruments) -> Kernel:
    """Returns an export's kernel, with the probes that the instruments need inside its expressions."""
    kernel = export.kernel
    function = export.function
    probes = Probes(instruments.checks, instruments.blames, instruments.watched)
    if function is None or (probes == Probes() and not instruments.floats):
        return kernel

    def instrumented() -> Kernel:
        probed = kernel if probes == Probes() else lower_kernel(function, export.workgroup_size, probes)
        if instruments.blames:
            return with_blames(probed)
        return with_screens(probed) if instruments.floats else probed

    return own_cache(function, f"kernel of {export.reference} with {instruments}", instrumented)


class KernelLibrary:
    """The kernels that one owner has loaded. Dropping it frees them, and the documents that they came from."""

    def __init__(self) -> None:
        self._loaded: dict[str, CompiledKernel] = {}

    def compile(
        self, kernel: Kernel, target: Target, instruments: Instruments = PLAIN, fixed: FixedSteps | None = None
    ) -> CompiledKernel:
        """Returns the kernel's machine code: as already loaded, from the disk cache, or freshly compiled."""
        key = cache_key(kernel, target, instruments)
        if fixed:
            key = digest(key, repr(fixed))
        stored = self._stored(key, kernel, target, fixed)
        if stored is not None:
            return stored
        emitted = _emit(key, kernel, target, instruments, fixed)
        return self._keep(key, emitted, assemble(emitted.llvm_ir, target.processor))

    def compile_ahead(self, exports: Iterable[Export], target: Target, instruments: Instruments = PLAIN) -> None:
        """Compiles on all cores, if there is enough to do. A kernel that fails is left for `compile` to report."""
        jobs = []
        for export in exports:
            with contextlib.suppress(ProgramError):
                if not export.is_stepped:
                    jobs.append((kernel_for(export, instruments), target))
        self.compile_all(jobs, instruments)

    def compile_all(self, jobs: Iterable[tuple[Kernel, Target]], instruments: Instruments = PLAIN) -> None:
        """Does what `compile_ahead` does, for kernels that each have a target of their own."""
        missing: dict[str, tuple[Kernel, Target]] = {}
        for kernel, target in jobs:
            with contextlib.suppress(ProgramError):
                key = cache_key(kernel, target, instruments)
                if self._stored(key, kernel, target) is None:
                    missing[key] = (kernel, target)

        emitted: dict[str, _Emitted] = {}

        def modules() -> Iterator[tuple[str, Cpu]]:
            for key, (kernel, target) in missing.items():
                with contextlib.suppress(ProgramError):
                    emitted[key] = _emit(key, kernel, target, instruments)
                    yield emitted[key].llvm_ir, target.processor

        if helpers := helpers_for(len(missing)):
            objects = assemble_all(modules(), helpers)
            for assembled, key in zip(objects, emitted):
                self._keep(key, emitted[key], assembled)
        if missing:
            trim(_CACHE_GROUP)

    def _stored(
        self, key: str, kernel: Kernel, target: Target, fixed: FixedSteps | None = None
    ) -> CompiledKernel | None:
        """Returns the kernel if it is loaded, or can be loaded from the disk."""
        if key in self._loaded:
            return self._loaded[key]
        code = read_entry(_CACHE_GROUP, key)
        if code is None:
            return None
        return self._load(key, schedule(kernel, target, fixed).with_kept_arena(), code, compile_ns=0)

    def _keep(self, key: str, emitted: _Emitted, assembled: Assembled) -> CompiledKernel:
        write_entry(_CACHE_GROUP, key, assembled.code)
        return self._load(key, emitted.schedule, assembled.code, emitted.nanoseconds + assembled.nanoseconds)

    def _load(self, key: str, scheduled: Schedule, code: bytes, compile_ns: int) -> CompiledKernel:
        loaded = LoadedObject(code)
        entry_points = [loaded.address(stage_name(number)) for number in range(len(scheduled.stages))]
        self._loaded[key] = CompiledKernel(scheduled, loaded, entry_points, compile_ns)
        return self._loaded[key]


def _emit(
    key: str, kernel: Kernel, target: Target, instruments: Instruments, fixed: FixedSteps | None = None
) -> _Emitted:
    # A run whose kernels are all in the cache never needs llvmlite's builder, which is slow to import.
    from dispatchlens_hal.compiler.emit.stages import emit_module

    start = time.perf_counter_ns()
    scheduled = schedule(kernel, target, fixed).with_kept_arena()
    llvm_ir = emit_module(scheduled, target, instruments)
    nanoseconds = time.perf_counter_ns() - start
    if folder := os.environ.get("DISPATCHLENS_DUMP_DIR"):
        _dump(Path(folder, key[:_DUMP_NAME_LENGTH]), scheduled, llvm_ir)
    return _Emitted(scheduled, llvm_ir, nanoseconds)


def _dump(stem: Path, scheduled: Schedule, llvm_ir: str) -> None:
    """Writes each form that the kernel took to a file."""
    texts = {
        ".kernel": kernel_text(scheduled.kernel),
        ".plan": f"{scheduled.plan}\n",
        ".schedule": schedule_text(scheduled),
        ".ll": llvm_ir,
    }
    for suffix, text in texts.items():
        stem.with_suffix(suffix).write_text(text, "utf-8")
