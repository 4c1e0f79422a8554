"""A module loaded on a device: its initializers have run, and its globals last from call to call."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from dispatchlens_analyses.errors import InputError, ProgramError
from dispatchlens_analyses.host.arguments import given_arguments, is_benchmark
from dispatchlens_analyses.host.dry_runs import dry_run
from dispatchlens_analyses.host.evaluator import Host
from dispatchlens_analyses.host.ops.scalar import declared_value
from dispatchlens_analyses.host.values import Array, Range, byte_length
from dispatchlens_analyses.model.program import Program, sites_in
from dispatchlens_analyses.statistics.memory import memory_of
from dispatchlens_analyses.symbolic.nodes import bounds
from dispatchlens_grammar.tree import Op
from dispatchlens_grammar.values.constants import numpy_type, pack_bits, scalar_bytes, scalar_from_bytes
from dispatchlens_grammar.values.types import is_float, signless, storage_bits
from dispatchlens_hal.compiler.compiling import compile_ahead
from dispatchlens_hal.device.device import Device
from dispatchlens_hal.device.storage import Bytes
from dispatchlens_hal.jobs import Input


def complete_inputs(program: Program, function: Op, inputs: Sequence[Input] | None) -> list[Input]:
    """Without inputs, static arguments get synthetic data. Scalars take the type that the function wants."""
    parameters = dry_run(program, function).parameters
    if inputs is None and is_benchmark(function):
        return [Input((), "i32", np.int32(1))]
    if inputs is None:
        if not all(parameter.is_static for parameter in parameters):
            wanted = " ".join(f"--input={parameter}".replace("×", "x") for parameter in parameters)
            raise InputError(f"@{function.symbol} has dynamic sizes; give them, as in {wanted}", function)
        return [Input(tuple(bounds(size)[0] for size in each.shape or ()), each.element or "") for each in parameters]
    completed = list(inputs)
    for position, (parameter, given) in enumerate(zip(parameters, inputs)):
        if parameter.is_scalar and parameter.element and not given.shape and given.values is not None:
            value, kind = given.values.item(), signless(parameter.element)
            if not is_float(kind) and not (isinstance(value, int) or float(value).is_integer()):
                raise InputError(f"input {position} is {value}, but @{function.symbol} expects {kind}", function)
            completed[position] = Input((), kind, np.array(scalar_from_bytes(scalar_bytes(value, kind), kind)))
    return completed


def array_from(data: Bytes, element: str, shape: Sequence[int]) -> Any:
    """A view where the elements take whole bytes, and otherwise a copy with a byte for each."""
    bits = storage_bits(element)
    if bits < 8:
        lifted = (data[:, None] << np.arange(8 - bits, -1, -bits, dtype=np.uint8)).view(numpy_type(element))
        return (lifted >> (8 - bits)).reshape(-1)[: math.prod(shape)].reshape(shape)
    return (data != 0 if element == "i1" else data.view(numpy_type(element))).reshape(shape)


class Instance:
    def __init__(self, program: Program, device: Device) -> None:
        self.program, self.device = program, device
        self.host = Host(program, device, lambda _, variable: declared_value(variable))
        self.is_loaded = False

    def prepare(self, function: Op, inputs: Sequence[Input]) -> None:
        """Checks the inputs and the memory that the call needs, and compiles, before anything is allocated."""
        found = dry_run(self.program, function, {function.symbol or "": [each.outline for each in inputs]})
        given = sum(bounds(byte_length(each.shape, each.element))[0] for each in inputs)
        self.device.allocator.check(given + max(bounds(memory_of(found).peak)[0], 0), function)
        roots = [*(() if self.is_loaded else self.program.initializers), function]
        sites = (site for root in roots for each in self.program.reachable(root) for site in sites_in(each).values())
        exports = dict.fromkeys(self.program.export_at(site) for site in sites)
        compile_ahead(filter(None, exports), self.device.target, self.device.instruments)

    def load(self) -> None:
        if not self.is_loaded:
            for initializer in self.program.initializers:
                self.host.enter(initializer, [])
            self.is_loaded = True

    def call(self, function: Op, inputs: Sequence[Input]) -> list[Any]:
        """Gives the host's values; `results` turns them into arrays."""
        self.load()
        outlines = [each.outline._replace(value=1) if each.values is None else each.outline for each in inputs]
        arguments = given_arguments(function, dry_run(self.program, function).parameters, outlines)
        arrays = {value.argument: value for value in arguments if isinstance(value, Array)}
        for position, given in enumerate(inputs):
            if position in arrays:
                self._upload(given, self.device.bytes_of(arrays[position].range, function))
            elif given.values is None:
                self.device.synthetic.add("inputs")
        self.device.call += 1
        self.device.peak_transient_bytes = self.device.transient_bytes = 0
        return self.host.enter(function, arguments)

    def results(self, function: Op, values: Sequence[Any]) -> list[Any]:
        arrays = []
        for value, kind in zip(values, [*function.view.signature[1], *[""] * len(values)]):
            if isinstance(value, Array) and value.element and value.shape is not None:
                data = self.device.bytes_of(
                    value.range.part(0, byte_length(value.shape, value.element)), function, value.element
                )
                arrays.append(array_from(data, value.element, [bounds(size)[0] for size in value.shape]).copy())
            elif isinstance(value, Range | Array):
                arrays.append(
                    self.device.bytes_of(value if isinstance(value, Range) else value.range, function, "i8").copy()
                )
            elif isinstance(value, int | float):
                arrays.append(np.array(value).astype(numpy_type(kind)))
            elif kind not in ("!hal.fence", "!stream.timepoint"):
                raise ProgramError(f"a result of the type {kind} cannot be returned as an array", function)
        return arrays

    def _upload(self, given: Input, data: Bytes) -> None:
        """Inputs are copied, as a dispatch may write to them."""
        if given.values is None:
            self.device.stand_in(data, signless(given.element), given.shape, "inputs")
        elif (bits := storage_bits(given.element)) < 8:
            elements = np.broadcast_to(given.values.reshape(-1), math.prod(given.shape)).astype(np.uint8)
            data[:] = np.frombuffer(pack_bits(elements.tobytes(), bits), np.uint8)
        else:
            data.view(numpy_type(given.element))[:] = given.values.reshape(-1)
