"""Makes kernels of the tasks, orders them in waves, and binds each to the places of its tensors."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from dispatchlens_analyses.host.segments import Role, Segment
from dispatchlens_analyses.host.size_formulas import HostValue
from dispatchlens_analyses.host.values import Allocation, Range
from dispatchlens_analyses.kernels.ir import GRID_SLOTS, Buffer, Kernel, all_expressions, loads_in
from dispatchlens_analyses.symbolic.building import build, rewrite
from dispatchlens_analyses.symbolic.nodes import INDEX, Constant, Index, Node, Parameter, Symbol, plain
from dispatchlens_grammar.tree import Op
from dispatchlens_hal.compiler.printing import kernel_text
from dispatchlens_hal.graph.arenas import arena_of
from dispatchlens_hal.graph.building import Operands
from dispatchlens_hal.graph.copying import Copier, WithSizes
from dispatchlens_hal.graph.graphs import Task, Tensor, View, must_wait
from dispatchlens_hal.graph.literals import generalized


@dataclass(frozen=True, eq=False)
class TaskKernel:
    """The kernel of one or more equal tasks."""

    kernel: Kernel
    weight_bindings: tuple[int, ...]


class Step(NamedTuple):
    """One execution of a kernel."""

    kernel: TaskKernel
    bindings: Sequence[Range]
    """Parts of the arena, or of the segment's resources."""
    operands: Mapping[Parameter, Parameter | Constant]
    """The graph's parameter, or the number, for each of the kernel's parameters."""
    written: frozenset[int]
    """The bindings that it writes."""
    commands: Sequence[Op]

    def in_the_graph(self, size: Index) -> Index:
        """Returns a formula of the kernel's parameters as one of the graph's."""
        given: dict[Node, Node] = dict(self.operands.items())
        return plain(rewrite([size], lambda original, rebuilt: given.get(original, rebuilt))[0])


@dataclass(eq=False)
class PlacedGraph:
    """A segment as waves of steps. Its sizes are formulas of the parameters."""

    segment: Segment
    waves: Sequence[Sequence[Step]]
    """The steps of a wave may run at the same time."""
    arena: Allocation
    operands: Mapping[Parameter, HostValue]
    extents: Sequence[Parameter]
    """The parameters that hold an index in only 32 bits, which a call must therefore check."""

    @property
    def steps(self) -> list[Step]:
        return [step for wave in self.waves for step in wave]


def placed(tasks: Sequence[Task], segment: Segment, operands: Operands, kernels: dict[str, TaskKernel]) -> PlacedGraph:
    """Returns the graph of some tasks. `kernels` gains its kernels by their text, so that equal ones are one."""
    waves = _waves(tasks)
    homes, arena = arena_of(waves)
    maker = _StepMaker(segment, operands, homes, kernels)
    steps = _with_literals_as_operands([[maker.step(task) for task in wave] for wave in waves], kernels)
    arena.size = maker.of_parameters(arena.size)
    return PlacedGraph(segment, steps, arena, operands.values, list(maker.extents))


def _shared(kernel: Kernel, weights: tuple[int, ...], kernels: dict[str, TaskKernel]) -> TaskKernel:
    return kernels.setdefault(f"{weights} {kernel_text(kernel)}", TaskKernel(kernel, weights))


def _with_literals_as_operands(waves: Sequence[Sequence[Step]], kernels: dict[str, TaskKernel]) -> list[list[Step]]:
    general = generalized(dict.fromkeys(step.kernel.kernel for wave in waves for step in wave))

    def changed(step: Step) -> Step:
        if step.kernel.kernel not in general:
            return step
        kernel, literals = general[step.kernel.kernel]
        shared = _shared(kernel, step.kernel.weight_bindings, kernels)
        return step._replace(kernel=shared, operands={**step.operands, **literals})

    return [list(map(changed, wave)) for wave in waves]


def _waves(tasks: Sequence[Task]) -> list[list[Task]]:
    waves: list[list[Task]] = []
    for task in tasks:
        if not waves or any(must_wait(task, earlier) for earlier in waves[-1]):
            waves.append([])
        waves[-1].append(task)
    return waves


class _StepMaker:
    def __init__(
        self, segment: Segment, operands: Operands, homes: Mapping[Tensor, Range], kernels: dict[str, TaskKernel]
    ) -> None:
        self.extents: dict[Parameter, None] = {}
        self._segment = segment
        self._operands = operands
        self._homes = homes
        self._kernels = kernels

    def of_parameters(self, size: Index) -> Index:
        def rule(original: Node, rebuilt: Node) -> Node:
            return _as_index(self._parameter_for(original)) if isinstance(original, Symbol) else rebuilt

        return plain(rewrite([size], rule)[0])

    def _parameter_for(self, size: Symbol) -> Parameter:
        if size not in self._segment.extents:
            return self._operands.parameter(self._segment.symbols[size], "i64")
        parameter = self._operands.parameter(self._segment.symbols[size], "i32")
        self.extents[parameter] = None
        return parameter

    def step(self, task: Task) -> Step:
        """Bindings and parameters are numbered in the order of their use, so that equal tasks get equal kernels."""
        starts: dict[tuple[Tensor, Index], int] = {}
        own_parameters: dict[Parameter, Parameter] = {}

        def replacement(node: Node) -> Node | None:
            given = self._parameter_for(node) if isinstance(node, Symbol) else node
            if not isinstance(given, Parameter):
                return None
            own = own_parameters.setdefault(given, Parameter(GRID_SLOTS + len(own_parameters), given.type))
            return _as_index(own) if isinstance(node, Symbol) else own

        def bound_buffer(view: Buffer, with_sizes: WithSizes) -> Buffer:
            assert isinstance(view, View)
            binding = starts.setdefault((view.tensor, view.offset), len(starts))
            return with_sizes(Buffer(view.element, view.shape, binding, stated_strides=view.stated_strides))

        statements = Copier(replacement, bound_buffer).statements(task.statements)
        buffers = list(dict.fromkeys(access.buffer for access in loads_in(all_expressions(statements))))
        parameters = {parameter.slot: parameter for parameter in own_parameters.values()}
        kernel = Kernel(statements, parameters, [buffer for buffer in buffers if buffer.binding is not None])

        weights = tuple(binding for (tensor, _), binding in starts.items() if tensor.role is Role.WEIGHT)
        if not weights and any(buffer.data for buffer in buffers):
            weights = (len(starts),)  # No binding has this number, and the kernel's own constants are packed ahead.
        bindings = [self._range_from(tensor, offset) for tensor, offset in starts]
        written = frozenset(binding for (tensor, _), binding in starts.items() if tensor in task.writes)
        operands = {own: given for given, own in own_parameters.items()}
        return Step(_shared(kernel, weights, self._kernels), bindings, operands, written, task.commands)

    def _range_from(self, tensor: Tensor, offset: Index) -> Range:
        allocation, start, length = tensor.home or self._homes[tensor]
        return Range(allocation, self.of_parameters(start + offset), self.of_parameters(length - offset))


def _as_index(parameter: Parameter) -> Node:
    return build("index_castui", INDEX, parameter)
