"""Compiles our kernels to objects that IREE's linker takes."""

import io
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

from elftools.elf.elffile import ELFFile
from elftools.elf.sections import SymbolTableSection

from dispatchlens_analyses.errors import ProgramError
from dispatchlens_analyses.kernels.ir import GRID_SLOTS, Kernel
from dispatchlens_analyses.model.executables import Export
from dispatchlens_analyses.rewrites.embedding.host_sizes import is_known_to_host
from dispatchlens_analyses.rewrites.embedding.shims import Area, Entry, ObjectKernel, check_portable
from dispatchlens_analyses.rewrites.mlir_text import safe_name
from dispatchlens_analyses.symbolic.nodes import Index, Parameter, bounds, maximum
from dispatchlens_hal.compiler.assembling import assemble_all, helpers_for
from dispatchlens_hal.compiler.cache_keys import cache_key
from dispatchlens_hal.compiler.emit.entries import emit_entries
from dispatchlens_hal.compiler.neighbours import USUAL, Tuning
from dispatchlens_hal.compiler.schedule import schedule
from dispatchlens_hal.compiler.schedules.threads import WORKGROUPS_PER_THREAD
from dispatchlens_hal.compiler.stages import Arena, Schedule, Stage, place_temporaries
from dispatchlens_hal.compiler.target import KIB, Instruments, Target
from dispatchlens_native.cache import digest, read_entry, write_entry

_CACHE_GROUP = "kernels"
_DIGEST_LENGTH = 8
_MOST_BINDINGS = 32  # Of one dispatch in IREE's runtime.
_MOST_WORKGROUPS_PER_THREAD = 4 * WORKGROUPS_PER_THREAD  # Beyond that, each of IREE's workgroups runs several of ours.
_MOST_STACK_BYTES = 24 * KIB  # IREE lets its own kernels take 32 KiB, and ours need some for their frames.
_AREAS = {Arena.SHARED: Area.SHARED, Arena.KEPT: Area.KEPT}


class Embeddable(NamedTuple):
    """A scheduled kernel, and how IREE is to call it."""

    schedule: Schedule
    target: Target
    kernel: ObjectKernel


def embeddable(export: Export, target: Target, tuning: Tuning = USUAL) -> Embeddable:
    """Returns an export's kernel for a target. Raises `ProgramError` with the reason if it cannot run inside IREE."""
    kernel = export.kernel
    check_portable(export)
    if any(parameter.type != "i32" for parameter in _push_constants(kernel)):
        raise ProgramError("its push constants are not all i32")
    scheduled = schedule(kernel, target, tuning.steps)
    scheduled = replace(scheduled, scratch=place_temporaries(scheduled.stages, has_kept_arena=True))
    # Equal plans get equal names, by which the search knows what it has tried.
    key = digest(export.reference, scheduled.plan.to_json())
    name = f"{safe_name(export.name)}_{key[:_DIGEST_LENGTH]}"

    scratch = scheduled.scratch
    entries = []
    slots_bytes: Index = 0
    for number, (stage, private_bytes) in enumerate(zip(scheduled.stages, scratch.private_bytes_by_stage)):
        entry = _entry_for(f"{name}_{number}", stage, private_bytes, scheduled, target)
        entries.append(entry)
        if Area.SLOTS in entry.areas:
            slots_bytes = maximum(slots_bytes, private_bytes * entry.workgroups)

    if not (is_known_to_host(scratch.shared_bytes) and is_known_to_host(slots_bytes)):
        raise ProgramError("the host code cannot tell how much scratch memory our kernel needs")
    if any(len(entry.bindings) + len(entry.areas) > _MOST_BINDINGS for entry in entries):
        raise ProgramError(f"with its scratch memory, our kernel would pass IREE's limit of {_MOST_BINDINGS} bindings")
    needs_scratch_at_load = any(entry.runs_at_load and Area.SLOTS in entry.areas for entry in entries)
    if needs_scratch_at_load or not isinstance(scratch.kept_bytes, int):
        return embeddable(export, replace(target, constant_bindings=()), tuning)
    object_kernel = ObjectKernel(name, entries, scratch.shared_bytes, slots_bytes, scratch.kept_bytes)
    return Embeddable(scheduled, target, object_kernel)


def _push_constants(kernel: Kernel) -> list[Parameter]:
    return [parameter for slot, parameter in kernel.parameters.items() if slot >= GRID_SLOTS]


def _entry_for(symbol: str, stage: Stage, private_bytes: Index, scheduled: Schedule, target: Target) -> Entry:
    buffers = stage.buffers()
    placements = scheduled.scratch.placements
    arenas = {placements[buffer].arena for buffer in buffers if buffer in placements}
    areas = [area for arena, area in _AREAS.items() if arena in arenas]

    most_workgroups = _MOST_WORKGROUPS_PER_THREAD * target.threads
    stack_bytes = bounds(private_bytes).high
    if stack_bytes > _MOST_STACK_BYTES:
        areas.append(Area.SLOTS)
        most_workgroups = target.threads
        stack_bytes = 0

    parameters = scheduled.constant_parameters if stage.is_constant else _push_constants(scheduled.kernel)
    return Entry(
        symbol=symbol,
        workgroups=max(min(bounds(stage.count).high, most_workgroups), 1),
        bindings=sorted({buffer.binding for buffer in buffers if buffer.binding is not None}),
        areas=areas,
        constants=sorted({parameter.slot - GRID_SLOTS for parameter in parameters}),
        stack_bytes=stack_bytes,
        runs_at_load=stage.is_constant,
    )


def object_files(kernels: Iterable[Embeddable]) -> dict[str, bytes]:
    """Returns the object of each kernel by the kernel's name."""
    by_key = {_cache_key(kernel): kernel for kernel in kernels}
    objects = {key: read_entry(_CACHE_GROUP, key) for key in by_key}
    missing = {key: by_key[key] for key, code in objects.items() if code is None}
    modules = (
        (emit_entries(scheduled, kernel.entries, target), target.processor)
        for scheduled, target, kernel in missing.values()
    )
    for key, assembled in zip(missing, assemble_all(modules, helpers_for(len(missing)))):
        write_entry(_CACHE_GROUP, key, assembled.code)
        objects[key] = assembled.code
    return {by_key[key].kernel.name: code for key, code in objects.items() if code is not None}


def _cache_key(embedded: Embeddable) -> str:
    return digest(cache_key(embedded.schedule.kernel, embedded.target, Instruments()), embedded.kernel.name)


def undefined_symbols(code: bytes) -> list[str]:
    """Returns the functions that an object calls and does not hold. IREE's linker has no library to take them from."""
    tables = (
        section for section in ELFFile(io.BytesIO(code)).iter_sections() if isinstance(section, SymbolTableSection)
    )
    symbols = (symbol for table in tables for symbol in table.iter_symbols())
    return sorted(symbol.name for symbol in symbols if symbol.name and symbol["st_shndx"] == "SHN_UNDEF")
