"""A module loaded on a device: its initializers have run, and its globals last from call to call."""

import itertools
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from dispatchlens_analyses.errors import ProgramError
from dispatchlens_analyses.host.arguments import Shape, given_arguments
from dispatchlens_analyses.host.constants import declared_value
from dispatchlens_analyses.host.evaluator import Host
from dispatchlens_analyses.host.ssa_values import HostList, Value
from dispatchlens_analyses.host.values import Array, Range, byte_length
from dispatchlens_analyses.model.executables import Export
from dispatchlens_analyses.model.program import Program
from dispatchlens_analyses.model.sites import sites_in
from dispatchlens_analyses.symbolic.nodes import bounds
from dispatchlens_grammar.tree import Op
from dispatchlens_grammar.values.scalars import numpy_type
from dispatchlens_hal.arrays import array_from, copy_into
from dispatchlens_hal.device.arguments import Call
from dispatchlens_hal.device.device import Device
from dispatchlens_hal.device.kept_weights import outline_of
from dispatchlens_hal.device.launch_logs import LaunchLog
from dispatchlens_hal.device.memory import DeviceMemory, TransientMeter
from dispatchlens_hal.device.processor import CommandBuffer
from dispatchlens_hal.device.weight_checks import check_sizes
from dispatchlens_hal.protocol.arrays import NumpyArray
from dispatchlens_hal.protocol.common import StandIn
from dispatchlens_hal.protocol.jobs import Input

_SYNTHETIC_SCALAR = 1
_RECORDED_CALLS_KEPT = 4  # Each holds the memory of a whole call.
_ROOM_FOR_GRAPHS = 4
_TYPES_WITHOUT_DATA = ("!hal.fence", "!stream.timepoint")


class Result(NamedTuple):
    """A result of a call. Its element type may be one that numpy lacks."""

    values: NumpyArray
    element: str


class FinishedCall(NamedTuple):
    """The host's values once a call has returned."""

    arguments: Sequence[Value]
    results: Sequence[object]


class _RecordedCall(NamedTuple):
    """A call that can be replayed. Every replay uses the same memory for the arguments and the results."""

    arguments: list[Value]
    results: Sequence[object]
    commands: CommandBuffer
    transients: TransientMeter


class Instance:
    """Evaluates a module's host code, with a device to run its commands."""

    def __init__(self, program: Program, device: Device) -> None:
        self.program = program
        self.device = device
        self._host = Host(program, device, lambda _, variable: declared_value(variable))
        self._is_loaded = False
        self._recorded_calls: dict[Hashable, _RecordedCall] = {}
        device.memory.allocator.call_on_shortage(self._forget_calls)

    def prepare(self, call: Call) -> None:
        """Checks the inputs and the memory that a call needs, and compiles, before anything is allocated."""
        needed_bytes = call.least_bytes()
        device = self.device
        device.memory.parameters.check_unchanged()
        if device.memory.parameters.has_files and not self._is_loaded:
            check_sizes(device.memory.parameters, [*call.load_runs(), call.dry_run()])
        device.memory.allocator.check(needed_bytes, call.function)
        roots = [] if self._is_loaded else list(self.program.initializers)
        # A graph's arena comes on top of the memory that the host code allocates.
        if device.options.graphs and _ROOM_FOR_GRAPHS * needed_bytes <= device.memory.allocator.limit:
            options = device.options.graphs.within(device.memory.allocator.limit, self.program)
            device.graph_launcher.add_functions(self.program, self.program.reachable(call.function), options)
        if device.options.keeps_weights:
            commands = (command for command in call.dry_run().commands if not self._is_in_a_graph(command.op))
            device.launcher.compile_for_kept_weights(map(outline_of, commands))
        else:
            roots.append(call.function)
        device.kernels.compile_ahead(self._exports_needed(roots), device.target, device.options.instruments)

    def load(self) -> None:
        """Runs the initializers, unless they have run."""
        if self._is_loaded:
            return
        for initializer in self.program.initializers:
            self._host.enter(initializer, [])
        self._is_loaded = True

    def call(self, call: Call) -> Sequence[object]:
        """Runs a call and returns the host's values, which `typed_results` turns into arrays."""
        return self.enter(call.function, self.upload(call))

    def call_and_record(self, call: Call) -> FinishedCall:
        """Runs a call, and keeps it for `replay` if its host code neither reads data nor changes a global."""
        self.load()
        globals_before = dict(self._host.globals)
        arguments = self.upload(call)
        log = LaunchLog(self.device.memory)
        try:
            with self.device.listening(log):
                results = self.enter(call.function, arguments)
        except BaseException:
            self._forget_calls()  # It may have changed a global halfway.
            raise
        if any(self._has_changed(variable, globals_before) for variable in self._host.globals):
            self._forget_calls()
        elif not log.why_not and not log.depends_on_data:
            self._recorded_calls = dict(list(self._recorded_calls.items())[1 - _RECORDED_CALLS_KEPT :])
            recorded = _RecordedCall(arguments, results, CommandBuffer(log.waves), self.device.memory.transients)
            self._recorded_calls[_sizes_of(call)] = recorded
        return FinishedCall(arguments, results)

    def _forget_calls(self) -> None:
        self._recorded_calls = {}

    def _has_changed(self, variable: Op, before: Mapping[Op, Value]) -> bool:
        """Returns whether a call may have changed a global. A mutable one that it used first counts as changed."""
        value = self._host.globals[variable]
        if isinstance(value, HostList):
            return True  # It changes in place.
        if variable not in before:
            return variable.view.attribute("is_mutable") is not None
        is_timepoint = isinstance(value, frozenset)  # All work has ended by the time that a call returns.
        return not is_timepoint and value != before[variable]

    def replay(self, call: Call) -> FinishedCall | None:
        """Runs the launches of an earlier call with the same sizes. Returns None if no such call was kept."""
        recorded = self._recorded_calls.get(_sizes_of(call))
        if recorded is None:
            return None
        device = self.device
        device.memory.parameters.check_unchanged()
        self._copy_inputs(call, recorded.arguments)
        recorded.commands.run(device.threads)
        device.memory.transients = recorded.transients
        return FinishedCall(recorded.arguments, recorded.results)

    def upload(self, call: Call) -> list[Value]:
        """Returns the arguments of a call, with its inputs copied to the device, since a dispatch may write to them."""
        self.load()
        values = given_arguments(call.function, call.parameters, [_outline(argument) for argument in call.inputs])
        self._copy_inputs(call, values)
        return values

    def _copy_inputs(self, call: Call, values: Sequence[Value]) -> None:
        memory = self.device.memory
        arrays = {value.argument: value for value in values if isinstance(value, Array)}
        for position, argument in enumerate(call.inputs):
            if argument.values is None:
                memory.stand_ins.add(StandIn.INPUTS)
            if position not in arrays:
                continue
            data = memory.bytes_of(arrays[position].range, call.function)
            if argument.values is None:
                memory.make_up(data, call.element_as_used(position), argument.shape, StandIn.INPUTS)
            else:
                copy_into(data, argument.values, argument.element, argument.shape)

    def enter(self, function: Op, arguments: Sequence[Value]) -> Sequence[object]:
        """Runs a function on arguments that are on the device."""
        with self.device.calling(lambda: self._host.values):
            return self._host.enter(function, arguments)

    def typed_results(self, function: Op, values: Sequence[object]) -> list[Result]:
        """Returns a function's results as arrays, without its fences. They may be views of the device's memory."""
        _, result_types = function.view.signature
        results = []
        for value, result_type in zip(values, itertools.chain(result_types, itertools.repeat(""))):
            if isinstance(value, Array | Range):
                element = value.element if isinstance(value, Array) and value.shape is not None else None
                results.append(Result(tensor_values(self.device.memory, value, function), element or "i8"))
            elif isinstance(value, int | float):
                results.append(Result(np.array(value).astype(numpy_type(result_type)), result_type))
            elif result_type not in _TYPES_WITHOUT_DATA:
                raise ProgramError(f"a result of the type {result_type} cannot be returned as an array", function)
        return results

    def written_arguments(self, call: Call, arguments: Sequence[Value]) -> dict[int, Result]:
        """Returns the inputs that a call has written in place, by position. They may be views of its memory."""
        arrays = {argument.argument: argument for argument in arguments if isinstance(argument, Array)}
        return {
            position: Result(
                tensor_values(self.device.memory, arrays[position], call.function), call.inputs[position].element
            )
            for position in call.written_inputs()
        }

    def _exports_needed(self, roots: Sequence[Op]) -> list[Export]:
        """Returns the exports that these functions may dispatch."""
        functions = (callee for root in roots for callee in self.program.reachable(root))
        sites = (site for function in functions for site in sites_in(function).values())
        alone = (site for site in sites if not self._is_in_a_graph(site.op))
        return [export for export in dict.fromkeys(map(self.program.export_at, alone)) if export]

    def _is_in_a_graph(self, command: Op) -> bool:
        return any(op in self.device.graph_launcher.graphs for op in command.ancestors())


def tensor_values(memory: DeviceMemory, value: Array | Range, op: Op) -> NumpyArray:
    """Returns a buffer as its tensor, or as bytes if it has no shape and type."""
    if isinstance(value, Range):
        return memory.read_as(value, "i8", op)
    if not value.element or value.shape is None:
        return memory.read_as(value.range, "i8", op)
    tensor_range = value.range.part(0, byte_length(value.shape, value.element))
    data = memory.read_as(tensor_range, value.element, op)
    return array_from(data, value.element, [bounds(size).low for size in value.shape])


def _sizes_of(call: Call) -> Hashable:
    return call.function, tuple(map(str, call.inputs))


def _outline(argument: Input) -> Shape:
    """Returns an input's shape and type. A scalar that was given no value gets a synthetic one."""
    if argument.values is None:
        return Shape(argument.shape, argument.element, _SYNTHETIC_SCALAR)
    return argument.outline
