"""Compiles the segments of a module, each as one graph, to objects that IREE's linker takes."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from dispatchlens_analyses.errors import ProgramError
from dispatchlens_analyses.host.segments import EXECUTE, Segment, segments_of
from dispatchlens_analyses.model.functions import is_initializer
from dispatchlens_analyses.model.program import Program
from dispatchlens_analyses.rewrites.embedding.graph_calls import SegmentsCode
from dispatchlens_analyses.rewrites.embedding.segment_code import check_rewritable
from dispatchlens_grammar.tree import Op
from dispatchlens_hal.compiler.assembling import assemble, assemble_all, helpers_for
from dispatchlens_hal.compiler.cache_keys import cache_key
from dispatchlens_hal.compiler.decisions import FixedSteps
from dispatchlens_hal.compiler.emit.drivers import emit_drivers
from dispatchlens_hal.compiler.emit.entries import emit_stages
from dispatchlens_hal.compiler.schedule import schedule
from dispatchlens_hal.compiler.stages import Schedule
from dispatchlens_hal.compiler.target import Instruments, Target
from dispatchlens_hal.graph.passes import GraphOptions, graph_of
from dispatchlens_hal.graph.placing import PlacedGraph, TaskKernel
from dispatchlens_hal.optimizing.graph_layouts import LaidOut, ScheduledKernel, laid_out
from dispatchlens_hal.optimizing.objects import undefined_symbols
from dispatchlens_native.cache import digest, read_entry, write_entry

_CACHE_GROUP = "kernels"
_DIGEST_LENGTH = 20
_DRIVERS_FILE = "graph_drivers.o"
_UNREADABLE = "their submission has a form or a command that a graph cannot take the place of"


class EmbeddedGraphs(NamedTuple):
    code: SegmentsCode
    objects: dict[str, bytes]

    @property
    def packed_bytes(self) -> int:
        return sum(code.packed_bytes for code in self.code.codes)


class Refusal(NamedTuple):
    """Why some submissions do not run as a graph."""

    submissions: Sequence[Op]
    reason: str
    op: Op
    """The place of the cause."""


class GraphEmbedder:
    """Knows which segments of some functions can run as graphs, and why the others cannot."""

    def __init__(self, program: Program, functions: Iterable[Op], target: Target, options: GraphOptions) -> None:
        self.target = target
        self.graphs: list[PlacedGraph] = []
        self.refusals: list[Refusal] = []
        self._scheduled: dict[tuple[TaskKernel, str], ScheduledKernel] = {}
        kernels: dict[str, TaskKernel] = {}
        for function in (function for function in functions if not is_initializer(function)):
            segments = segments_of(program, function)
            followed = {op for segment in segments for op in segment.executions}
            self.refusals += (Refusal([op], _UNREADABLE, op) for op in function.find(EXECUTE) if op not in followed)
            for segment in segments:
                try:
                    check_rewritable(program, segment)
                    self.graphs.append(graph_of(program, segment, target, options, kernels))
                except ProgramError as error:
                    self._refuse(segment, error)
        self.kernel_texts = set(kernels)

    def target_for(self, kernel: TaskKernel) -> Target:
        return replace(self.target, constant_bindings=kernel.weight_bindings)

    def scheduled(self, kernel: TaskKernel, fixed: FixedSteps) -> ScheduledKernel:
        """Returns a kernel's loops, with its weights packed ahead if an initializer knows enough for that."""
        key = (kernel, repr(fixed))
        if key not in self._scheduled:
            target = self.target_for(kernel)
            loops = schedule(kernel.kernel, target, fixed).with_kept_arena()
            if not _can_pack_at_load(loops):
                target = self.target
                loops = schedule(kernel.kernel, target).with_kept_arena()
            name = digest(cache_key(kernel.kernel, target, Instruments()), loops.plan.to_json())[:_DIGEST_LENGTH]
            self._scheduled[key] = ScheduledKernel(f"graph_kernel_{name}", loops)
        return self._scheduled[key]

    def embedded(self, plans: Mapping[TaskKernel, FixedSteps], most_packed_bytes: int) -> EmbeddedGraphs | None:
        """Compiles the graphs, with the given steps in some kernels. Returns None if none of them can be embedded."""
        layouts: dict[PlacedGraph, LaidOut] = {}
        used: dict[PlacedGraph, list[ScheduledKernel]] = {}
        for number, graph in enumerate(self.graphs):
            try:
                kernels = {step.kernel: self.scheduled(step.kernel, plans.get(step.kernel, {})) for step in graph.steps}
                layout = laid_out(graph, kernels, f"graph{number}", self.target.threads)
                if layout.code.packed_bytes > most_packed_bytes:
                    raise ProgramError("its packed weights would pass the memory limit")
            except ProgramError as error:
                self._refuse(graph.segment, error)
                continue
            most_packed_bytes -= layout.code.packed_bytes
            layouts[graph], used[graph] = layout, list(kernels.values())

        objects = self._objects([kernel for kernels in used.values() for kernel in kernels])
        missing = {name: undefined_symbols(code) for name, code in objects.items()}
        for graph, own in used.items():
            if calls := sorted({symbol for kernel in own for symbol in missing[kernel.name]}):
                reason = f"a kernel calls {', '.join(calls)}, which IREE's linker does not have"
                self._refuse(graph.segment, ProgramError(reason))
                del layouts[graph]
        self.graphs = list(layouts)
        if not layouts:
            return None
        files = {f"{kernel.name}.o": objects[kernel.name] for graph in layouts for kernel in used[graph]}
        drivers = [driver for layout in layouts.values() for driver in layout.drivers]
        files[_DRIVERS_FILE] = assemble(emit_drivers(drivers, self.target), self.target.processor).code
        return EmbeddedGraphs(SegmentsCode([layout.code for layout in layouts.values()], list(files)), files)

    def _refuse(self, segment: Segment, error: ProgramError) -> None:
        self.refusals.append(Refusal(segment.executions, error.message, error.op or segment.executions[0]))

    def _objects(self, kernels: Sequence[ScheduledKernel]) -> dict[str, bytes]:
        by_name = {kernel.name: kernel for kernel in kernels}
        objects = {name: code for name in by_name if (code := read_entry(_CACHE_GROUP, name)) is not None}
        missing = [kernel for name, kernel in by_name.items() if name not in objects]
        modules = ((emit_stages(each.schedule, each.symbols, self.target), self.target.processor) for each in missing)
        for kernel, assembled in zip(missing, assemble_all(modules, helpers_for(len(missing)))):
            write_entry(_CACHE_GROUP, kernel.name, assembled.code)
            objects[kernel.name] = assembled.code
        return objects


def _can_pack_at_load(loops: Schedule) -> bool:
    sizes = zip(loops.stages, loops.scratch.private_bytes_by_stage)
    needed = [loops.scratch.kept_bytes, *(size for stage, size in sizes if stage.is_constant)]
    return not loops.constant_parameters and all(isinstance(size, int) for size in needed)
