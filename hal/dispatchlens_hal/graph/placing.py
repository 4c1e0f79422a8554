"""Makes kernels of the tasks, orders them in waves, and gives each internal tensor its place in one arena."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from dispatchlens_analyses.host.packing import LiveInterval, pack
from dispatchlens_analyses.host.segments import Role, Segment
from dispatchlens_analyses.host.size_formulas import HostValue
from dispatchlens_analyses.host.values import Allocation, Range
from dispatchlens_analyses.kernels.ir import Buffer, Kernel, all_expressions, loads_in
from dispatchlens_analyses.symbolic.building import build, rewrite
from dispatchlens_analyses.symbolic.nodes import INDEX, Index, Node, Parameter, Symbol, nodes_in, plain
from dispatchlens_grammar.tree import Op
from dispatchlens_hal.compiler.printing import kernel_text
from dispatchlens_hal.graph.building import Operands
from dispatchlens_hal.graph.copying import Copier
from dispatchlens_hal.graph.graphs import Task, Tensor, View, must_wait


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
    written: frozenset[int]
    """The bindings that it writes."""
    commands: Sequence[Op]


@dataclass(eq=False)
class PlacedGraph:
    """A segment as waves of steps. Its sizes are formulas of the parameters."""

    segment: Segment
    waves: Sequence[Sequence[Step]]
    """The steps of a wave may run at the same time."""
    arena: Allocation
    operands: Mapping[Parameter, HostValue]
    signed_sizes: Mapping[Parameter, bool]
    """The parameters that hold an index in 32 bits, and whether it may be negative."""

    @property
    def steps(self) -> list[Step]:
        return [step for wave in self.waves for step in wave]


def placed(tasks: Sequence[Task], segment: Segment, operands: Operands, kernels: dict[str, TaskKernel]) -> PlacedGraph:
    """Returns the graph of some tasks. `kernels` gains its kernels by their text, so that equal ones are one."""
    waves = _waves(tasks)
    homes, arena = _arena(waves)
    maker = _StepMaker(segment, operands, homes, kernels)
    steps = [[maker.step(task) for task in wave] for wave in waves]
    arena.size = maker.of_parameters(arena.size)
    return PlacedGraph(segment, steps, arena, operands.values, maker.signed_sizes)


def _waves(tasks: Sequence[Task]) -> list[list[Task]]:
    waves: list[list[Task]] = []
    for task in tasks:
        if not waves or any(must_wait(task, earlier) for earlier in waves[-1]):
            waves.append([])
        waves[-1].append(task)
    return waves


def _arena(waves: Sequence[Sequence[Task]]) -> tuple[dict[Tensor, Range], Allocation]:
    intervals: dict[Tensor, LiveInterval] = {}
    for number, wave in enumerate(waves):
        for tensor in (tensor for task in wave for tensor in (*task.reads, *task.writes) if tensor.home is None):
            intervals[tensor] = LiveInterval(intervals[tensor].first if tensor in intervals else number, number)
    if not intervals:
        return {}, Allocation(0, "transient", None)
    allocations = {tensor: Allocation(tensor.size, "tensor", None) for tensor in intervals}
    arena = pack({allocations[tensor]: interval for tensor, interval in intervals.items()})
    return {tensor: allocation.whole.placed for tensor, allocation in allocations.items()}, arena


class _StepMaker:
    def __init__(
        self, segment: Segment, operands: Operands, homes: Mapping[Tensor, Range], kernels: dict[str, TaskKernel]
    ) -> None:
        self.signed_sizes: dict[Parameter, bool] = {}
        self._segment = segment
        self._operands = operands
        self._homes = homes
        self._kernels = kernels

    def of_parameters(self, size: Index) -> Index:
        return plain(rewrite([size], lambda _, rebuilt: self._parameter_for(rebuilt) or rebuilt)[0])

    def _parameter_for(self, node: Node) -> Node | None:
        if not isinstance(node, Symbol):
            return None
        parameter = self._operands.parameter(self._segment.symbols[node], "i32")
        self.signed_sizes[parameter] = node.least < 0
        return build("index_cast" if node.least < 0 else "index_castui", INDEX, parameter)

    def step(self, task: Task) -> Step:
        starts: dict[tuple[Tensor, Index], int] = {}

        def bound_buffer(view: Buffer) -> Buffer:
            # Each start of a view is a binding, so that a kernel does not depend on where its tensors lie.
            assert isinstance(view, View)
            binding = starts.setdefault((view.tensor, view.offset), len(starts))
            return Buffer(view.element, view.shape, binding, stated_strides=view.stated_strides)

        statements = Copier(self._parameter_for, bound_buffer).statements(task.statements)
        roots = all_expressions(statements)
        buffers = list(dict.fromkeys(access.buffer for access in loads_in(roots)))
        sizes = [size for buffer in buffers for size in (*buffer.shape, *buffer.strides)]
        parameters = {parameter.slot: parameter for parameter in nodes_in([*roots, *sizes], Parameter)}
        kernel = Kernel(statements, parameters, [buffer for buffer in buffers if buffer.binding is not None])

        weights = tuple(binding for (tensor, _), binding in starts.items() if tensor.role is Role.WEIGHT)
        if not weights and any(buffer.data for buffer in buffers):
            weights = (len(starts),)  # No binding has this number, and the kernel's own constants are packed ahead.
        shared = self._kernels.setdefault(f"{weights} {kernel_text(kernel)}", TaskKernel(kernel, weights))
        bindings = [self._range_from(tensor, offset) for tensor, offset in starts]
        written = frozenset(binding for (tensor, _), binding in starts.items() if tensor in task.writes)
        return Step(shared, bindings, written, task.commands)

    def _range_from(self, tensor: Tensor, offset: Index) -> Range:
        allocation, start, length = tensor.home or self._homes[tensor]
        return Range(allocation, self.of_parameters(start) + offset, self.of_parameters(length) - offset)
