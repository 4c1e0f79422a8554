"""Lays out the memory of a graph that runs inside IREE, and lists the stages for its drivers."""

import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from dispatchlens_analyses.errors import ProgramError
from dispatchlens_analyses.host.segments import Role
from dispatchlens_analyses.host.size_formulas import HostValue
from dispatchlens_analyses.host.values import Allocation, Range
from dispatchlens_analyses.rewrites.embedding.graph_calls import GraphCall, SegmentCode
from dispatchlens_analyses.rewrites.embedding.host_sizes import is_known_to_host
from dispatchlens_analyses.symbolic.nodes import Index, Parameter, ceil_div, total
from dispatchlens_hal.compiler.emit.drivers import PACKED, WORK, Address, Driver, StageCall, counter_bytes
from dispatchlens_hal.compiler.stages import PREFETCH_REACH, Schedule, Scratch
from dispatchlens_hal.compiler.target import MIB
from dispatchlens_hal.graph.arenas import greatest
from dispatchlens_hal.graph.placing import PlacedGraph, Step, TaskKernel

_MOST_RESOURCES = 30  # IREE's runtime allows a dispatch 32 bindings, and a driver has two of its own.
_MOST_WORDS = 64  # Of push constants.
_LARGE_WEIGHT = 4 * MIB  # It is worth a binding, so that it need not be copied.
_ALIGNMENT = 64
_PAGE = 4096


class ScheduledKernel(NamedTuple):
    """A graph's kernel with its loops. The function of each stage is named after it."""

    name: str
    schedule: Schedule

    @property
    def symbols(self) -> list[str]:
        return [f"{self.name}_{number}" for number in range(len(self.schedule.stages))]

    def stage_numbers(self, at_load: bool) -> list[int]:
        return [number for number, stage in enumerate(self.schedule.stages) if stage.is_constant == at_load]

    def bindings_of(self, number: int) -> list[int]:
        buffers = self.schedule.stages[number].buffers()
        return sorted({buffer.binding for buffer in buffers if buffer.binding is not None})


class LaidOut(NamedTuple):
    code: SegmentCode
    drivers: Sequence[Driver]


def laid_out(graph: PlacedGraph, kernels: Mapping[TaskKernel, ScheduledKernel], name: str, threads: int) -> LaidOut:
    """Returns a graph's code and drivers. Raises `ProgramError` if it is beyond the limits of IREE's runtime."""
    return _Layout(graph, kernels, threads).result(name)


class _Layout:
    """Weights lie among the packed ones in the order of their use, so that a prefetch reaches the next kernel's."""

    def __init__(self, graph: PlacedGraph, kernels: Mapping[TaskKernel, ScheduledKernel], threads: int) -> None:
        self._graph = graph
        self._kernels = kernels
        self._threads = threads
        self._bindings_of = functools.cache(lambda kernel, number: kernels[kernel].bindings_of(number))
        self._packed_bytes = 0
        self._copied: dict[Range, int] = {}
        self._kept: dict[tuple[object, ...], int] = {}
        self._packing_steps: list[Step] = []
        self._resources = self._resources_of_a_call()
        for step in graph.steps:
            self._place_weights(step)
        if self._kept:
            self._take(PREFETCH_REACH)

    def result(self, name: str) -> LaidOut:
        driver = self._driver(name, self._graph.waves, self._resources, self._graph.operands, at_load=False)
        packing = [
            self._driver(f"{name}_packing{number}", [steps], resources, {}, at_load=True)
            for number, (steps, resources) in enumerate(self._packing_groups())
        ]
        last = self._graph.segment.executions[-1]
        if len(self._resources) > _MOST_RESOURCES or len(driver.call.entry.constants) > _MOST_WORDS:
            raise ProgramError("it has more buffers or sizes than IREE's runtime gives one dispatch", last)
        if not is_known_to_host(driver.call.work_bytes):
            raise ProgramError("the host code cannot tell how much scratch memory our kernels need", last)
        calls = [each.call for each in packing]
        graph = self._graph
        code = SegmentCode(graph.segment, driver.call, graph.extents, calls, self._copied, self._packed_bytes)
        return LaidOut(code, [driver, *packing])

    def _used(self, step: Step, at_load: bool) -> list[int]:
        numbers = self._kernels[step.kernel].stage_numbers(at_load)
        return sorted({binding for number in numbers for binding in self._bindings_of(step.kernel, number)})

    def _scratch_of(self, step: Step) -> Scratch:
        return self._kernels[step.kernel].schedule.scratch

    def _is_weight(self, memory: Range) -> bool:
        resource = self._graph.segment.resources.get(memory.allocation)
        is_static = isinstance(memory.offset, int) and isinstance(memory.length, int)
        return resource is not None and resource.role is Role.WEIGHT and is_static

    def _resources_of_a_call(self) -> dict[Allocation, bool]:
        resources: dict[Allocation, bool] = {}
        large: dict[Allocation, int] = {}
        for step in self._graph.steps:
            for binding in self._used(step, at_load=False):
                memory = step.bindings[binding]
                if not self._is_weight(memory):
                    resources[memory.allocation] = resources.get(memory.allocation, False) or binding in step.written
                elif isinstance(memory.length, int) and memory.length >= _LARGE_WEIGHT:
                    large[memory.allocation] = memory.length
        resources.pop(self._graph.arena, None)
        largest = sorted(large, key=large.__getitem__, reverse=True)[: max(_MOST_RESOURCES - len(resources), 0)]
        return dict.fromkeys(largest, False) | resources

    def _kept_key(self, step: Step) -> tuple[object, ...]:
        return step.kernel, *(step.bindings[binding] for binding in self._used(step, at_load=True))

    def _place_weights(self, step: Step) -> None:
        kernel = self._kernels[step.kernel]
        if kernel.stage_numbers(at_load=True) and self._kept_key(step) not in self._kept:
            self._kept[self._kept_key(step)] = self._take(kernel.schedule.scratch.kept_bytes)
            self._packing_steps.append(step)
        for memory in (step.bindings[binding] for binding in self._used(step, at_load=False)):
            if self._is_weight(memory) and memory.allocation not in self._resources and memory not in self._copied:
                self._copied[memory] = self._take(memory.length)

    def _take(self, size: Index) -> int:
        assert isinstance(size, int), "what is made at load time has a static size"
        start = self._packed_bytes
        self._packed_bytes += max(size + -size % _ALIGNMENT, _ALIGNMENT)
        return start

    def _packing_groups(self) -> Iterator[tuple[list[Step], dict[Allocation, bool]]]:
        """Yields as many packing steps at a time as one dispatch can have the weights of."""
        steps: list[Step] = []
        resources: dict[Allocation, bool] = {}
        for step in self._packing_steps:
            own = {step.bindings[binding].allocation: False for binding in self._used(step, at_load=True)}
            if len(resources | own) > _MOST_RESOURCES:
                yield steps, resources
                steps, resources = [], {}
            steps.append(step)
            resources |= own
        if steps:
            yield steps, resources

    def _driver(
        self,
        name: str,
        waves: Sequence[Sequence[Step]],
        resources: Mapping[Allocation, bool],
        operands: Mapping[Parameter, HostValue],
        at_load: bool,
    ) -> Driver:
        """The work area holds the counters, the tensors, the shared arenas of one wave, and the private arenas."""
        stages = {
            kernel: self._kernels[kernel].stage_numbers(at_load)
            for kernel in {step.kernel for wave in waves for step in wave}
        }
        zeroed_bytes = counter_bytes(sum(len(stages[step.kernel]) for wave in waves for step in wave), self._threads)
        shared_start = zeroed_bytes + (0 if at_load else self._graph.arena.size)
        bindings = {allocation: number for number, allocation in enumerate(resources, PACKED + 1)}

        def address(memory: Range) -> Address:
            if memory.allocation is self._graph.arena:
                return Address(WORK, zeroed_bytes + memory.offset)
            if memory.allocation in bindings:
                return Address(bindings[memory.allocation], memory.offset)
            return Address(PACKED, self._copied[memory])

        def calls_of(step: Step, shared_offset: Index) -> Iterator[StageCall]:
            kernel = self._kernels[step.kernel]
            kept = Address(PACKED, self._kept.get(self._kept_key(step), 0))
            for number in stages[step.kernel]:
                table = {each: address(step.bindings[each]) for each in self._bindings_of(step.kernel, number)}
                count = step.in_the_graph(kernel.schedule.stages[number].count)
                operands = {} if at_load else step.operands
                shared = Address(WORK, shared_start + shared_offset)
                yield StageCall(kernel.symbols[number], count, table, operands, shared, kept)

        phases: list[list[StageCall]] = []
        shared_sizes = []
        for wave in waves:
            sizes = [0 if at_load else step.in_the_graph(self._scratch_of(step).shared_bytes) for step in wave]
            calls = [list(calls_of(step, total(sizes[:position]))) for position, step in enumerate(wave)]
            phases += ([call for call in phase if call] for phase in itertools.zip_longest(*calls))
            shared_sizes.append(total(sizes))
        private_sizes = [
            step.in_the_graph(self._scratch_of(step).private_bytes_by_stage[number])
            for wave in waves
            for step in wave
            for number in stages[step.kernel]
        ]
        # A page between two arenas keeps one core's prefetcher out of the lines that another is writing.
        private_bytes = ceil_div(greatest(private_sizes), _ALIGNMENT) * _ALIGNMENT + _PAGE
        private_start = shared_start + greatest(shared_sizes) + _PAGE
        work_bytes = private_start + self._threads * private_bytes
        call = GraphCall(name, self._threads, resources, operands, work_bytes, zeroed_bytes)
        return Driver(call, phases, private_start, private_bytes)
