"""The function that a job calls, and its inputs."""

from collections.abc import Sequence

import numpy as np

from dispatchlens_analyses.effects.costs import cost_of
from dispatchlens_analyses.effects.peaks import peaks_of
from dispatchlens_analyses.errors import InputError
from dispatchlens_analyses.host.arguments import Parameter, dynamic_sizes_error, is_benchmark
from dispatchlens_analyses.host.dry_runs import DryRun, Inputs, dry_run
from dispatchlens_analyses.host.ssa_values import range_of
from dispatchlens_analyses.host.transients import transients_position, transients_size
from dispatchlens_analyses.host.values import Allocation, byte_length
from dispatchlens_analyses.kernels.footprints import element_as_used
from dispatchlens_analyses.model.program import Program
from dispatchlens_analyses.symbolic.nodes import bounds
from dispatchlens_grammar.memoizing import memoized
from dispatchlens_grammar.tree import Op
from dispatchlens_grammar.values.scalars import scalar_bytes, scalar_from_bytes
from dispatchlens_grammar.values.types import is_float, signless, storage_bits
from dispatchlens_hal.protocol.jobs import Input, Job


class Call:
    """The function that a job calls, with an input for each of its arguments."""

    def __init__(self, program: Program, job: Job) -> None:
        self.program = program
        self.function = program.entry_point(job.function)
        self.parameters = dry_run(program, self.function).parameters
        self._transients_position = transients_position(self.function)
        self.inputs = self._converted(
            self._with_transients(self._default_inputs() if job.inputs is None else job.inputs)
        )

    @property
    def shapes(self) -> Inputs:
        """Returns the inputs as the static analyses take them."""
        return {self.function.symbol or "": [argument.outline for argument in self.inputs]}

    @property
    def why_unreached(self) -> str:
        """Returns the reason to give for a site that this call does not run."""
        return f"a call of @{self.function.symbol} does not reach it"

    def dry_run(self) -> DryRun:
        """Returns what the call would do with inputs of these sizes. Raises `InputError` if they do not fit."""
        return dry_run(self.program, self.function, self.shapes)

    def load_runs(self) -> list[DryRun]:
        """Returns what the module's initializers would do before the call."""
        return [dry_run(self.program, initializer) for initializer in self.program.initializers]

    def least_bytes(self) -> int:
        """Returns the memory that the call surely needs for its inputs and its buffers."""
        peak_bytes = max(bounds(peaks_of(self.dry_run()).overall).low, 0)
        return peak_bytes + sum(bounds(byte_length(argument.shape, argument.element)).low for argument in self.inputs)

    def written_inputs(self) -> list[int]:
        """Returns the positions of the inputs that the call writes, but for its scratch and its results' storage."""
        run = self.dry_run()
        returned = {held.placed.allocation for held in map(range_of, run.results) if held}
        arrays = [position for position, parameter in enumerate(self.parameters) if not parameter.is_scalar]
        return [
            position
            for position, allocation in zip(arrays, run.inputs)
            if allocation in _written_allocations(run)
            and position != self._transients_position
            and not (self.parameters[position].is_storage and allocation in returned)
        ]

    def element_as_used(self, position: int) -> str:
        """Returns the element type that kernels read an input as. An input of bytes may hold narrow floats."""
        element = signless(self.inputs[position].element)
        if element != "i8":
            return element
        run = self.dry_run()
        array_positions = [number for number, parameter in enumerate(self.parameters) if not parameter.is_scalar]
        allocation = dict(zip(array_positions, run.inputs)).get(position)
        for dispatch, *_ in run.dispatches.values():
            if dispatch.export is None or cost_of(dispatch).why_unknown:
                continue
            for access, footprint in zip(cost_of(dispatch).accesses, dispatch.export.footprints):
                if access.range.allocation is allocation and not access.is_write:
                    return element_as_used(dispatch.export.kernel, footprint.span)
        return element

    def _default_inputs(self) -> list[Input]:
        """Returns synthetic inputs, which only arguments of static size can have."""
        if is_benchmark(self.function):
            batch_size = np.array(1, np.int32)
            return [Input((), "i32", batch_size)]
        parameters = [
            parameter for position, parameter in enumerate(self.parameters) if position != self._transients_position
        ]
        if not all(parameter.is_static for parameter in parameters):
            raise dynamic_sizes_error(self.function, parameters)
        return [_synthetic_input(parameter) for parameter in parameters]

    def _with_transients(self, inputs: Sequence[Input]) -> Sequence[Input]:
        """Returns the inputs with a buffer for the function's transients added, if that is the one they lack."""
        position = self._transients_position
        if position is None or len(inputs) != len(self.parameters) - 1:
            return inputs

        def with_buffer(size: int) -> list[Input]:
            return [*inputs[:position], Input((size,), "i8", np.zeros(1, np.int8)), *inputs[position:]]

        size = transients_size(self.program, self.function, [argument.outline for argument in with_buffer(0)])
        return inputs if size is None else with_buffer(size)

    def _converted(self, inputs: Sequence[Input]) -> list[Input]:
        """Returns the inputs, with scalars and sub-byte integers converted to the types of their parameters."""
        converted = list(inputs)
        for position, (parameter, argument) in enumerate(zip(self.parameters, inputs)):
            if not parameter.element or argument.values is None:
                continue
            if parameter.is_scalar and not argument.shape:
                number = argument.values.item()
                converted[position] = _scalar_input(number, signless(parameter.element), position, self.function)
            elif _holds_narrow_integers(argument, parameter.element):
                converted[position] = Input(argument.shape, parameter.element, argument.values)
        return converted


@memoized
def _written_allocations(run: DryRun) -> set[Allocation]:
    ranges = (bound for command in run.commands for bound in command.ranges)
    return {bound.range.placed.allocation for bound in ranges if bound.access != "ro"}


def _holds_narrow_integers(argument: Input, element: str) -> bool:
    """Returns whether an input has a byte for each element of a type narrower than that, and all of them fit it."""
    bits = storage_bits(element)
    if bits >= 8 or is_float(element) or signless(argument.element) != "i8" or argument.values is None:
        return False
    return bool(((argument.values >= -(1 << bits - 1)) & (argument.values < 1 << bits)).all())


def _synthetic_input(parameter: Parameter) -> Input:
    shape = tuple(bounds(size).low for size in parameter.shape or ())
    return Input(shape, parameter.element or "")


def _scalar_input(number: int | float, element: str, position: int, function: Op) -> Input:
    is_whole = isinstance(number, int) or float(number).is_integer()
    if not is_whole and not is_float(element):
        raise InputError(f"input {position} is {number}, but @{function.symbol} expects {element}", function)
    rounded = scalar_from_bytes(scalar_bytes(number, element), element)
    return Input((), element, np.array(rounded))
