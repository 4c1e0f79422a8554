"""Finds exactly which bytes a dispatch touches."""

import functools
import zlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dispatchlens_analyses.effects.costs import Access, cost_of
from dispatchlens_analyses.effects.hazards import detached
from dispatchlens_analyses.host.commands import Command
from dispatchlens_analyses.host.values import Allocation, Range
from dispatchlens_analyses.kernels.ir import Kernel, Loop, Nest
from dispatchlens_analyses.model.caching import own_cache
from dispatchlens_analyses.model.executables import Export
from dispatchlens_hal.arrays import Bytes
from dispatchlens_hal.compiler.library import KernelLibrary
from dispatchlens_hal.compiler.marking import Marking, Watched, marking_of
from dispatchlens_hal.compiler.target import host_target
from dispatchlens_hal.device.launches import Launch, ParameterValues, load_kernel
from dispatchlens_hal.device.memory import DeviceMemory, StorageRegion
from dispatchlens_hal.device.processor import CommandBuffer
from dispatchlens_hal.measure.replay import Snapshot

Mask = NDArray[np.bool_]
Marks = NDArray[np.int32]


class Marked(NamedTuple):
    """The first and the last workgroup to touch each element of a buffer, counted from 1."""

    watched: Watched
    first: Marks
    last: Marks


class Arguments(NamedTuple):
    """What a marking kernel needs of a dispatch's launch. `written` is the memory to restore after it."""

    parameters: ParameterValues
    bindings: Sequence[StorageRegion]
    written: Sequence[Bytes]


class Marker:
    """Runs marking kernels: copies of a kernel that note which workgroup touches each element."""

    def __init__(self, memory: DeviceMemory, kernels: KernelLibrary) -> None:
        self.memory = memory
        self._load = functools.cache(lambda kernel: load_kernel(kernels, kernel, host_target()))

    def run(
        self, marking: Marking, watched: Sequence[Watched], sizes: Sequence[int], launch: Arguments
    ) -> list[Marked]:
        """Returns the marks of the watched buffers, which lie in memory of these sizes."""
        kernel = marking.kernel
        parameters = dict(launch.parameters)
        bindings = list(launch.bindings)
        marked = []
        for key, size, slot in zip(watched, sizes, marking.count_slots):
            count = size // key.element_bytes + 1
            parameters[kernel.parameters[slot]] = count
            first, last = np.zeros((2, count), np.int32)
            bindings += [StorageRegion.all_of(marks.view(np.uint8)) for marks in (first, last)]
            marked.append(Marked(key, first, last))
        snapshot = Snapshot(launch.written if marking.does_work else ())
        CommandBuffer([[Launch(self._load(kernel), parameters, bindings, is_heavy=False)]]).run(threads=1)
        snapshot.restore()
        return marked


def arguments_of(command: Command, launch: Launch, memory: DeviceMemory) -> Arguments:
    written = [memory.bytes_of(access.range, command.op) for access in cost_of(command).writes]
    return Arguments(launch.parameters, launch.bindings, written)


def marking_for(export: Export, watched: Sequence[Watched], binding_count: int, within: Loop | None = None) -> Marking:
    cache: dict[object, Marking] = own_cache(export.executable, f"markings of {export.reference}", dict)
    key = (tuple(watched), binding_count, within.counter if within else None)
    if key not in cache:
        cache[key] = marking_of(export.kernel, watched, binding_count, within)
    return cache[key]


class Touches:
    """The bytes that one execution of a dispatch touches. It must be made just before that runs.

    Most accesses are one run of bytes. The others are marked only if someone asks, unless they depend on data, which
    may be gone by then. The search for races keeps it long after the dispatch, so it holds no allocation, and its
    masks are compressed.
    """

    def __init__(self, marker: Marker, command: Command, launch: Launch, export: Export) -> None:
        self._marker = marker
        self._binding_extents = [extent_of(bound.range.placed) for bound in command.ranges]
        spans = [footprint.span for footprint in export.footprints]
        # A constant is written as a whole and never again, so it does not matter which of its bytes are read.
        self._watched: dict[Access, Watched] = {}
        for access, span in zip(cost_of(command).accesses, spans):
            may_read_own_writes = spans.count(span) > 1 and not _is_one_nest(export.kernel)
            is_constant = not access.is_write and _is_constant(access.range.allocation)
            if (may_read_own_writes or not access.is_exact) and not is_constant:
                self._watched[detached(access)] = Watched(span, access.is_write)
        self._masks: dict[Access, bytes] = {}
        self.is_complete = True
        if not self._watched:
            return
        self._marking = marking_for(export, list(self._watched.values()), len(launch.bindings))
        self.is_complete = self._marking.is_complete
        no_memory = StorageRegion.all_of(np.zeros(0, np.uint8))
        self._arguments = Arguments(launch.parameters, [no_memory] * len(launch.bindings), written=())
        if self._marking.reads_data:
            self._find_masks(arguments_of(command, launch, marker.memory))

    def mask_of(self, access: Access) -> Mask | None:
        """Returns which bytes of an access's range are touched, or None if they all count as touched."""
        access = detached(access)
        if access not in self._watched:
            return None
        if not self._masks:
            self._find_masks(self._arguments)
        extent = extent_of(access.range)
        bits = np.frombuffer(zlib.decompress(self._masks[access]), np.uint8)
        return np.unpackbits(bits, count=extent.stop - extent.start).view(np.bool_)

    def _find_masks(self, arguments: Arguments) -> None:
        bindings = [self._binding_extents[key.buffer.binding or 0] for key in self._watched.values()]
        sizes = [binding.stop - binding.start for binding in bindings]
        marked = self._marker.run(self._marking, list(self._watched.values()), sizes, arguments)
        for access, binding, marks in zip(self._watched, bindings, marked):
            extent = extent_of(access.range)
            start, end = extent.start - binding.start, extent.stop - binding.start
            mask = by_byte(marks.last, marks.watched.element_bytes, start, end) != 0
            self._masks[access] = zlib.compress(np.packbits(mask).data, level=1)


def extent_of(placed: Range) -> slice:
    """Returns the bytes of a range in its allocation. On a device they are numbers."""
    assert isinstance(placed.offset, int) and isinstance(placed.length, int)
    return slice(placed.offset, placed.offset + placed.length)


def _is_one_nest(kernel: Kernel) -> bool:
    return len(kernel.statements) == 1 and isinstance(kernel.statements[0], Nest)


def _is_constant(allocation: Allocation) -> bool:
    return allocation.kind == "constant" and bool(allocation.contents)


class SimulatedTouches:
    """The bytes that a simulated kernel wrote. Which it read is not kept, so all that its site names count as read."""

    is_complete = True

    def __init__(self, command: Command, written: Sequence[Mask]) -> None:
        self._starts = [extent_of(bound.range.placed).start for bound in command.ranges]
        self._written = [zlib.compress(flags.tobytes(), 1) for flags in written]

    def mask_of(self, access: Access) -> Mask | None:
        if not access.is_write or access.binding is None:
            return None
        flags = np.frombuffer(zlib.decompress(self._written[access.binding]), np.bool_)
        extent, start = extent_of(access.range), self._starts[access.binding]
        return flags[extent.start - start : extent.stop - start]


def by_byte(marks: Marks, element_bytes: int, start: int, end: int) -> Marks:
    """Returns a mark for each byte from `start`, where an element starts, up to `end`."""
    first = start // element_bytes
    elements = marks[first : first + (end - start + element_bytes - 1) // element_bytes]
    return np.repeat(elements, element_bytes)[: end - start]
