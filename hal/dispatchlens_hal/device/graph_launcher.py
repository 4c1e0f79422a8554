"""Turns the graphs of a module into launches. The host code runs as it is, and says what each graph is given."""

import contextlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from dispatchlens_analyses.errors import ProgramError
from dispatchlens_analyses.host.segments import segments_of
from dispatchlens_analyses.host.size_formulas import HostValue
from dispatchlens_analyses.host.ssa_values import Value, range_of
from dispatchlens_analyses.host.values import Allocation, Range
from dispatchlens_analyses.model.program import Program
from dispatchlens_analyses.symbolic.nodes import Constant, Index, Parameter
from dispatchlens_analyses.symbolic.sizes import evaluate
from dispatchlens_grammar.memoizing import memoized
from dispatchlens_grammar.tree import Op
from dispatchlens_hal.compiler.decisions import FixedSteps
from dispatchlens_hal.compiler.library import KernelLibrary
from dispatchlens_hal.compiler.target import Target
from dispatchlens_hal.device.kept_weights import KeptWeights
from dispatchlens_hal.device.launcher import reinterpreted
from dispatchlens_hal.device.launches import CommandLaunch, CommandOutline, LoadedKernel, ParameterValues, load_kernel
from dispatchlens_hal.device.memory import DeviceMemory, StorageRegion
from dispatchlens_hal.device.storage import LOAD_TIME
from dispatchlens_hal.graph.passes import GraphOptions, graph_of
from dispatchlens_hal.graph.placing import PlacedGraph, Step, TaskKernel

_SIZE_BITS = 32


class StepLaunch(CommandLaunch):
    """The launch that carries out a step of a graph."""

    def __init__(
        self, step: Step, loaded: LoadedKernel, parameters: ParameterValues, bindings: Sequence[StorageRegion]
    ) -> None:
        outline = CommandOutline(step.commands[0], "dispatch", None, ())
        super().__init__(outline, loaded, parameters, bindings, is_heavy=False)
        self.step = step


@memoized
def _graphs_of(program: Program, function: Op, target: Target, options: GraphOptions) -> list[PlacedGraph]:
    """Returns the graphs of a function. They are kept with the program, as making them takes longer than most calls."""
    graphs = []
    kernels: dict[str, TaskKernel] = {}
    for segment in (segment for segment in segments_of(program, function) if len(segment.commands) > 1):
        with contextlib.suppress(ProgramError):
            graphs.append(graph_of(program, segment, target, options, kernels))
    return graphs


class GraphLauncher:
    """Holds the graphs of one device, by each of their submissions. It packs weights only if given a place for them."""

    def __init__(
        self, memory: DeviceMemory, kernels: KernelLibrary, target: Target, kept_weights: KeptWeights | None
    ) -> None:
        self.graphs: dict[Op, PlacedGraph] = {}
        self._memory = memory
        self._library = kernels
        self._target = target
        self._kept_weights = kept_weights
        self._loaded: dict[tuple[TaskKernel, tuple[int, ...]], LoadedKernel] = {}
        self._functions: set[Op] = set()

    def add_functions(self, program: Program, functions: Iterable[Op], options: GraphOptions) -> None:
        """Compiles the segments of some functions. One that fails is left to its sites, which report the fault."""
        new = [function for function in dict.fromkeys(functions) if function not in self._functions]
        self._functions.update(new)
        self.add([graph for function in new for graph in _graphs_of(program, function, self._target, options)])

    def add(self, graphs: Sequence[PlacedGraph]) -> None:
        """Compiles graphs, which then run in the place of their segments."""
        kernels = dict.fromkeys(step.kernel for graph in graphs for step in graph.steps)
        self._library.compile_all((kernel.kernel, self._target_for(self._weights_of(kernel))) for kernel in kernels)
        for graph in graphs:
            with contextlib.suppress(ProgramError):
                for step in graph.steps:
                    self._load(step.kernel, self._weights_of(step.kernel))
                self.graphs |= dict.fromkeys(graph.segment.executions, graph)

    def launches(self, graph: PlacedGraph, values: Mapping[str, Value]) -> tuple[list[list[CommandLaunch]], Allocation]:
        """Returns the waves of a graph for the host code's present values, and the arena that they are to free."""
        last = graph.segment.executions[-1]
        parameters: ParameterValues = {
            parameter: self._operand(graph, parameter, value, values) for parameter, value in graph.operands.items()
        }
        # The meter of transients reports what the program asks for, which the host code has allocated already.
        arena = Allocation(evaluate(graph.arena.size, parameters), "staging", last)
        self._memory.allocate(arena)
        homes = {each: range_of(values[resource.name]) for each, resource in graph.segment.resources.items()}
        homes[graph.arena] = arena.whole

        def region(memory: Range) -> StorageRegion:
            home = homes[memory.allocation]
            assert home, "the commands have been checked"
            offset: Index = evaluate(memory.offset, parameters)
            # Each command was checked against its own ranges, which may be less than a view of the whole tensor.
            return self._memory.region_of(home.part(offset, 0), last)

        waves = [
            [self._launch(step, parameters, list(map(region, step.bindings))) for step in wave] for wave in graph.waves
        ]
        return waves, arena

    def _operand(
        self, graph: PlacedGraph, parameter: Parameter, source: HostValue, values: Mapping[str, Value]
    ) -> int | float:
        value = values[source.name]
        last = graph.segment.executions[-1]
        if not isinstance(value, int | float):
            raise ProgramError(f"{source.name} is not a number", last)
        if parameter in graph.extents and not 0 <= value < 1 << _SIZE_BITS:
            raise ProgramError(f"the size {source.name} is {value}, which does not fit {_SIZE_BITS} bits", last)
        return reinterpreted(value, source.type, parameter.type)

    def replanned(self, launch: StepLaunch, fixed: FixedSteps, kept_weights: KeptWeights) -> StepLaunch:
        """Returns a launch again with some steps of its plan given. Raises `ProgramError` if memory is short."""
        kernel = launch.step.kernel
        compiled = self._library.compile(kernel.kernel, self._target_for(kernel.weight_bindings), fixed=fixed)
        new = StepLaunch(launch.step, LoadedKernel(kernel.kernel, compiled), launch.parameters, launch.bindings)
        if not kept_weights.attach(new):
            raise ProgramError("the weights do not fit the memory limit in two layouts", launch.command.op)
        return new

    def _launch(self, step: Step, operands: ParameterValues, bindings: list[StorageRegion]) -> CommandLaunch:
        parameters: ParameterValues = {
            own: given.value if isinstance(given, Constant) else operands[given] for own, given in step.operands.items()
        }
        weights = self._weights_of(step.kernel)
        are_loaded = all(each.storage.call == LOAD_TIME for number, each in enumerate(bindings) if number in weights)
        if self._kept_weights and weights and are_loaded:
            launch = StepLaunch(step, self._load(step.kernel, weights), parameters, bindings)
            if self._kept_weights.attach(launch):
                return launch
        launch = StepLaunch(step, self._load(step.kernel, ()), parameters, bindings)
        scratch_bytes = launch.shared_bytes + launch.private_bytes * self._target.threads
        self._memory.allocator.check(scratch_bytes, launch.command.op)
        return launch

    def _weights_of(self, kernel: TaskKernel) -> tuple[int, ...]:
        return kernel.weight_bindings if self._kept_weights else ()

    def _target_for(self, weights: tuple[int, ...]) -> Target:
        return replace(self._target, constant_bindings=weights)

    def _load(self, kernel: TaskKernel, weights: tuple[int, ...]) -> LoadedKernel:
        if (kernel, weights) not in self._loaded:
            self._loaded[kernel, weights] = load_kernel(self._library, kernel.kernel, self._target_for(weights))
        return self._loaded[kernel, weights]
