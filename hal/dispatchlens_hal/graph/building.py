"""Turns the commands of a segment into tasks, whose sizes are formulas of the segment's symbols."""

from collections import Counter
from collections.abc import Sequence

from dispatchlens_analyses.errors import ProgramError
from dispatchlens_analyses.host.commands import Command, Constant, Copy, Dispatch, Fill
from dispatchlens_analyses.host.segments import Role, Segment
from dispatchlens_analyses.host.size_formulas import HostValue, joins_words
from dispatchlens_analyses.host.values import Range
from dispatchlens_analyses.kernels.ir import (
    GRID_SLOTS,
    Buffer,
    Kernel,
    Load,
    Loop,
    Nest,
    Statement,
    Store,
    all_expressions,
    loads_in,
)
from dispatchlens_analyses.rewrites.embedding.shims import check_portable
from dispatchlens_analyses.symbolic.nodes import (
    INDEX,
    Index,
    Node,
    Parameter,
    constant,
    first_unknown,
    is_unknown,
    lift,
    variable,
)
from dispatchlens_analyses.symbolic.sizes import evaluate
from dispatchlens_grammar.tree import Op
from dispatchlens_grammar.values.scalars import scalar_bytes, scalar_from_bytes
from dispatchlens_grammar.values.types import storage_bits
from dispatchlens_hal.graph.copying import Copier, WithSizes
from dispatchlens_hal.graph.graphs import Task, Tensor, View, with_accesses


class Operands:
    """The values of the host code that a graph's kernels are given. Each has the same slot in all of them."""

    def __init__(self) -> None:
        self.values: dict[Parameter, HostValue] = {}
        self._parameters: dict[tuple[HostValue, str], Parameter] = {}

    def parameter(self, value: HostValue, kind: str) -> Parameter:
        """Returns the parameter that holds the low bits of a value, as a type that is no wider."""
        if (value, kind) not in self._parameters:
            parameter = self._parameters[value, kind] = Parameter(GRID_SLOTS + len(self.values), kind)
            self.values[parameter] = value
        return self._parameters[value, kind]


def tasks_of(segment: Segment, operands: Operands) -> list[Task]:
    """Returns the tasks of a segment, with a tensor for each allocation. Raises `ProgramError` if that fails."""
    builder = _Builder(segment, operands)
    return [task for command in segment.commands for task in builder.tasks(command)]


class _Builder:
    def __init__(self, segment: Segment, operands: Operands) -> None:
        self._segment = segment
        self._operands = operands
        self._tensors: dict[Range, Tensor] = {}

    def tasks(self, command: Command) -> list[Task]:
        if isinstance(command, Dispatch):
            return _split(self._statements(command), command.op)
        if isinstance(command, Fill):
            value = self._scalar(command.pattern, command.op.view.one("scalar"), command.pattern.type, command.op)
            if storage_bits(value.type) < 8:
                raise ProgramError("a fill's pattern is smaller than a byte", command.op)
            target = self._flat_view(command.target, value.type, command.op)
            position = variable(target.shape[0])
        else:
            assert isinstance(command, Copy)
            target = self._flat_view(command.target, "i8", command.op)
            position = variable(target.shape[0])
            value = self._flat_view(command.source, "i8", command.op).load([position])
        nest = Nest([position], target.shape, [Store(target.load([position]), value)])
        return [Task([nest], [command.op], is_transfer=True)]

    def _flat_view(self, memory: Range, element: str, op: Op) -> View:
        return self._view(memory, Buffer(element, (memory.length // (storage_bits(element) // 8),)), op)

    def _view(self, memory: Range, buffer: Buffer, op: Op) -> View:
        """Returns the view for a buffer that lies in a range."""
        allocation = memory.allocation
        offset = memory.offset + buffer.offset
        sizes = [offset, allocation.size, *buffer.shape]
        if first_unknown(sizes) or any(lift(size).free or lift(size).is_data for size in sizes):
            raise ProgramError("the host code does not know which bytes a kernel is given", op)
        role = self._segment.resources[allocation].role
        home = allocation.whole
        if role is Role.WEIGHT and isinstance(offset, int) and isinstance(buffer.byte_length, int):
            # Nothing writes weights, so each can be a tensor by itself.
            home, offset = home.part(offset, buffer.byte_length), 0
        elif role is Role.WEIGHT:
            role = Role.GIVEN
        if home not in self._tensors:
            self._tensors[home] = Tensor(home.length, role, None if role is Role.INTERNAL else home)
        return self._tensors[home].view(buffer.element, buffer.shape, offset, buffer.stated_strides)

    def _scalar(self, given: Constant, name: str, kind: str, op: Op) -> Node:
        """Returns a scalar of the host code, as the type with which a kernel reads it."""
        if storage_bits(kind) > storage_bits(given.type):
            raise ProgramError(f"{name} is narrower than the kernel takes it to be", op)
        if isinstance(given.value, Node):
            return self._operands.parameter(HostValue(name, given.type), kind)
        content = scalar_bytes(given.value, given.type)[: max(storage_bits(kind) // 8, 1)]
        return constant(scalar_from_bytes(content, kind), kind)

    def _statements(self, dispatch: Dispatch) -> list[Statement]:
        kernel = _kernel_of(dispatch)
        names = dispatch.op.view.all("operand")
        arguments = {
            kernel.parameters[slot]: argument
            for slot, argument in enumerate(zip(dispatch.constants, names), GRID_SLOTS)
            if slot in kernel.parameters
        }
        indices = {
            parameter: self._segment.words.get(name, given.value) for parameter, (given, name) in arguments.items()
        }

        def replacement(node: Node) -> Index | None:
            if node.type == INDEX and not node.free and not node.is_data and joins_words(node):
                index = evaluate(node, indices)
                if not is_unknown(index):
                    return index
            if not isinstance(node, Parameter):
                return None
            if node not in arguments:
                raise ProgramError("the kernel needs a push constant that the site does not give", dispatch.op)
            return self._scalar(*arguments[node], node.type, dispatch.op)

        def bound_buffer(buffer: Buffer, with_sizes: WithSizes) -> Buffer:
            if buffer.binding is None or buffer.binding >= len(dispatch.bindings):
                raise ProgramError("the kernel uses more bindings than the site gives", dispatch.op)
            return self._view(dispatch.bindings[buffer.binding].range, with_sizes(buffer), dispatch.op)

        return Copier(replacement, bound_buffer).statements(kernel.statements)


def _kernel_of(dispatch: Dispatch) -> Kernel:
    export = dispatch.export
    if export is None or export.executable.name != "stream.executable":
        raise ProgramError("its kernel is not a stream.executable of this file", dispatch.op)
    check_portable(export)
    return export.kernel


def _split(statements: Sequence[Statement], site: Op) -> list[Task]:
    """Returns a task for each statement of a kernel, whose temporaries become tensors, or else one task for all."""
    buffers = [{access.buffer for access in loads_in(all_expressions([statement]))} for statement in statements]
    users = Counter(buffer for used in buffers for buffer in used if buffer.is_temporary)
    shared = [buffer for buffer, count in users.items() if count > 1]
    are_parallel = all(isinstance(each, Nest) or (isinstance(each, Loop) and each.is_parallel) for each in statements)
    if not are_parallel or any(lift(size).is_data for buffer in shared for size in buffer.shape):
        return [Task(statements, [site])]

    views = {buffer: Tensor(buffer.byte_length).view(buffer.element, buffer.shape) for buffer in shared}

    def in_tensor(access: Load) -> Load:
        return views[access.buffer].load(access.args) if access.buffer in views else access

    return [Task([statement], [site]) for statement in (with_accesses(statements, in_tensor) if views else statements)]
