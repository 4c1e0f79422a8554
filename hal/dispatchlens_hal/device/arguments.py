"""The inputs of a call, and the conversions between arrays and the bytes of the device."""

import math
from collections.abc import Sequence

import numpy as np

from dispatchlens_analyses.errors import InputError
from dispatchlens_analyses.host.arguments import Parameter, is_benchmark
from dispatchlens_analyses.host.dry_runs import DryRun, Inputs, dry_run
from dispatchlens_analyses.kernels.footprints import element_as_used
from dispatchlens_analyses.model.program import Program
from dispatchlens_analyses.statistics.costs import cost_of
from dispatchlens_analyses.symbolic.nodes import bounds
from dispatchlens_grammar.tree import Op
from dispatchlens_grammar.values.scalars import numpy_type, pack_bits, scalar_bytes, scalar_from_bytes
from dispatchlens_grammar.values.types import is_float, signless, storage_bits
from dispatchlens_hal.device.storage import Bytes
from dispatchlens_hal.protocol.arrays import NumpyArray
from dispatchlens_hal.protocol.jobs import Input, Job


class Call:
    """The function that a job calls, with an input for each of its arguments."""

    def __init__(self, program: Program, job: Job) -> None:
        self.program = program
        self.function = program.entry_point(job.function)
        self.parameters = dry_run(program, self.function).parameters
        self.inputs = self._default_inputs() if job.inputs is None else self._converted(job.inputs)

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

    def element_as_used(self, position: int) -> str:
        """Returns the type that kernels take an input's elements for, which for bytes may be a narrow float."""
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
        if not all(parameter.is_static for parameter in self.parameters):
            flags = " ".join(f"--input={parameter}".replace("×", "x") for parameter in self.parameters)
            raise InputError(f"@{self.function.symbol} has dynamic sizes; give them, as in {flags}", self.function)
        return [_synthetic_input(parameter) for parameter in self.parameters]

    def _converted(self, inputs: Sequence[Input]) -> list[Input]:
        """Returns the inputs, with each number in the type of its parameter."""
        converted = list(inputs)
        for position, (parameter, argument) in enumerate(zip(self.parameters, inputs)):
            if parameter.is_scalar and parameter.element and not argument.shape and argument.values is not None:
                number = argument.values.item()
                converted[position] = _scalar_input(number, signless(parameter.element), position, self.function)
        return converted


def _synthetic_input(parameter: Parameter) -> Input:
    shape = tuple(bounds(size)[0] for size in parameter.shape or ())
    return Input(shape, parameter.element or "")


def _scalar_input(number: int | float, element: str, position: int, function: Op) -> Input:
    is_whole = isinstance(number, int) or float(number).is_integer()
    if not is_whole and not is_float(element):
        raise InputError(f"input {position} is {number}, but @{function.symbol} expects {element}", function)
    rounded = scalar_from_bytes(scalar_bytes(number, element), element)
    return Input((), element, np.array(rounded))


def array_from(data: Bytes, element: str, shape: Sequence[int]) -> NumpyArray:
    """Returns bytes as an array: a view where elements take whole bytes, and otherwise a copy with a byte for each."""
    bits = storage_bits(element)
    if bits < 8:
        # Each element moves to the top of a byte of its own, so that shifting it back extends its sign.
        shifts = np.arange(8 - bits, -1, -bits, dtype=np.uint8)
        lifted = (data[:, None] << shifts).view(numpy_type(element))
        elements: NumpyArray = (lifted >> (8 - bits)).reshape(-1)[: math.prod(shape)]
    elif element == "i1":
        elements = data != 0
    else:
        elements = data.view(numpy_type(element))
    return elements.reshape(shape)


def copy_into(data: Bytes, values: NumpyArray, element: str, shape: Sequence[int]) -> None:
    """Writes all elements of a tensor, or one element repeated, as the device stores them."""
    bits = storage_bits(element)
    if bits < 8:
        elements = np.broadcast_to(values.reshape(-1), math.prod(shape)).astype(np.uint8)
        data[:] = np.frombuffer(pack_bits(elements.tobytes(), bits), np.uint8)
    else:
        data.view(numpy_type(element))[:] = values.reshape(-1)
