"""Copies to files what one execution of a dispatch reads and makes, or the arguments and results of a call."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dispatchlens_analyses.effects.costs import parameter_values
from dispatchlens_analyses.errors import InputError, ProgramError
from dispatchlens_analyses.host.commands import Command, Dispatch
from dispatchlens_analyses.host.values import Array, array_type_text
from dispatchlens_analyses.kernels.elements import part_type
from dispatchlens_analyses.kernels.footprints import Footprint, element_as_used
from dispatchlens_analyses.kernels.ir import Buffer, Storage
from dispatchlens_analyses.rewrites.site_text import export_of
from dispatchlens_analyses.symbolic.nodes import Index
from dispatchlens_analyses.symbolic.sizes import evaluate
from dispatchlens_analyses.units import counted
from dispatchlens_grammar.tree import Op
from dispatchlens_grammar.values.scalars import numpy_type, scalar_size
from dispatchlens_grammar.values.types import is_float, storage_bits
from dispatchlens_hal.arrays import Bytes, array_from
from dispatchlens_hal.device.arguments import Call
from dispatchlens_hal.device.device import Device, DeviceOptions
from dispatchlens_hal.device.instance import tensor_values
from dispatchlens_hal.device.listeners import Listener
from dispatchlens_hal.measure.context import RunContext
from dispatchlens_hal.measure.exposing import ExposedKernel
from dispatchlens_hal.protocol.arrays import NumpyArray
from dispatchlens_hal.protocol.captures import Capture, CapturedTensor, ReachedSite, Role
from dispatchlens_hal.protocol.requests import CaptureRequest

_ROLE_ORDER: tuple[Role, ...] = ("result", "output", "inner", "argument", "input")


def capture(context: RunContext, request: CaptureRequest) -> Capture:
    device = context.new_device(DeviceOptions(request.job.settings, allows_synthetic=True))
    return Capturer(context, request, device).captured_call()


class _Values(NamedTuple):
    array: NumpyArray
    element: str
    part_of: str | None = None
    weight: str | None = None


class Capturer(Listener):
    """Listens to a call on a device. No command of a wave touches what another writes, so it copies around waves."""

    def __init__(self, context: RunContext, request: CaptureRequest, device: Device) -> None:
        self.dispatch: Dispatch | None = None
        """The execution that was asked for, once it is reached."""
        self.executions_at_load = 0
        self._context = context
        self._request = request
        self._device = device
        self._site = None if request.site is None else context.program.sites[request.site].op
        self._executions = Counter[Op]()
        self._tensors: list[CapturedTensor] = []
        self._ops: dict[Role, dict[Storage, Op]] = {"input": {}, "output": {}}  # The kernel's, by their memory.
        self._bytes_left = request.most_bytes
        self._notes: list[str] = []

    def captured_call(self) -> Capture:
        """Makes the call. Raises `ProgramError` if that fails before, or never reaches, what was asked for."""
        call = Call(self._context.program, self._request.job)
        instance = self._context.prepare(self._device, call)
        try:
            with self._device.listening(self):
                arguments = instance.upload(call)
                for number, argument in enumerate(() if self._site else arguments):
                    if isinstance(argument, Array):
                        array = tensor_values(self._device.memory, argument, call.function)
                        self._keep("argument", number, _as_reals(array, argument.element or "i8"))
                results = instance.typed_results(call.function, instance.enter(call.function, arguments))
            for number, result in enumerate(() if self._site else results):
                self._keep("result", number, _as_reals(result.values, result.element))
        except ProgramError as error:
            if not self._tensors:
                raise
            self._notes.append(f"The call did not end: {error.with_line(self._request.job.terms)}.")
        if self._site and self.dispatch is None:
            count = self._executions[self._site]
            raise InputError(
                f"this site runs only {counted(count, 'time')}" if count else call.why_unreached, self._site
            )
        return Capture(
            tensors=sorted(self._tensors, key=lambda tensor: _ROLE_ORDER.index(tensor.role)),
            sites=list(self._reached_sites()),
            data=self._device.memory.data,
            notes=self._notes,
        )

    def before_call(self) -> None:
        self.executions_at_load = self._executions[self._site] if self._site else 0

    def before_wave(self, wave: Sequence[Command]) -> None:
        for command in wave:
            is_wanted = command.op is self._site and self._executions[command.op] == self._request.execution
            self._executions[command.op] += 1
            if is_wanted and isinstance(command, Dispatch):
                self.dispatch = command
                self._before(command)

    def after_wave(self, wave: Sequence[Command]) -> None:
        if self.dispatch and any(command is self.dispatch for command in wave):
            self._bytes_left += self._output_bytes(self.dispatch)
            self._keep_bindings(self.dispatch, "output")

    def _before(self, dispatch: Dispatch) -> None:
        self._device.prepare(dispatch)  # That loads the weights, and checks the bounds.
        self._bytes_left -= self._output_bytes(dispatch)  # The outputs come last, and matter most.
        try:
            self._keep_inner_tensors(dispatch)
        except ProgramError as error:
            self._notes.append(f"The tensors inside the kernel are left out: {error.message}.")
        self._keep_bindings(dispatch, "input")

    def _output_bytes(self, dispatch: Dispatch) -> int:
        sizes = (self._number(footprint.size, dispatch) for footprint in _footprints(dispatch, "output"))
        return sum(size or 0 for size in sizes)

    def _keep_inner_tensors(self, dispatch: Dispatch) -> None:
        exposed = ExposedKernel(self._device, dispatch)
        readers = exposed.readers()
        makers = {storage: op for storage, op in exposed.makers().items() if op not in readers.values()}
        self._ops = {"input": readers, "output": makers}
        stored = {makers.get(footprint.span.storage) for footprint in _footprints(dispatch, "output")}
        inner = {buffer: makers[buffer] for buffer in exposed.temporaries if buffer in makers}
        inner = {buffer: op for buffer, op in inner.items() if op not in stored}
        if inner:
            exposed.run(self._device.target)
        for number, (buffer, op) in enumerate(sorted(inner.items(), key=lambda item: item[1].start)):
            data = exposed.binding_of(buffer)
            if data is not None and (array := self._array_in(data, buffer, buffer.element, dispatch)) is not None:
                self._keep("inner", number, _Values(array, buffer.element), op)

    def _keep_bindings(self, dispatch: Dispatch, role: Role) -> None:
        for number, footprint in enumerate(_footprints(dispatch, role)):
            span = footprint.span
            element = element_as_used(export_of(dispatch).kernel, span) if role == "input" else span.element
            element = element if storage_bits(element) == storage_bits(span.element) else span.element
            data = self._device.memory.bytes_of(dispatch.bindings[span.binding or 0].range, dispatch.op)
            array = self._array_in(data, span, element, dispatch)
            if array is None:
                self._notes.append(f"The place of {role} {number} depends on the data, so it is left out.")
                continue
            part = array[self._box(footprint, dispatch)]
            whole = array_type_text(array.shape, element) if part.size != array.size else None
            weight = self._weight_in(span, dispatch)
            self._keep(role, number, _Values(part, element, whole, weight), self._ops[role].get(span.storage))

    def _weight_in(self, span: Buffer, dispatch: Dispatch) -> str | None:
        """Returns the name of the parameter that a span holds, if it holds just one."""
        binding = self._device.memory.region_of(dispatch.bindings[span.binding or 0].range, dispatch.op)
        start, length = (self._number(size, dispatch) or 0 for size in (span.offset, span.byte_length))
        weights = binding.part(start, start + length).weights()
        return weights[0].key if len(weights) == 1 else None

    def _array_in(self, data: Bytes, buffer: Buffer, element: str, dispatch: Dispatch) -> NumpyArray | None:
        """Returns the elements of a buffer, or None if its place is not known or is not all inside its binding."""
        layout = [buffer.offset, buffer.byte_length, *buffer.shape, *buffer.strides]
        numbers = [number for size in layout if (number := self._number(size, dispatch)) is not None]
        if len(numbers) < len(layout) or min(numbers) < 0:
            return None
        offset, length, *sizes = numbers
        if offset + length > data.size:
            return None
        bits = storage_bits(element)
        stored_as = f"ui{bits}" if bits < 8 and is_float(element) else element
        flat = array_from(data[offset : offset + length], stored_as, [length * 8 // bits]).view(numpy_type(element))
        rank = len(buffer.shape)
        return np.lib.stride_tricks.as_strided(flat, sizes[:rank], [step * flat.itemsize for step in sizes[rank:]])

    def _box(self, footprint: Footprint, dispatch: Dispatch) -> tuple[slice, ...]:
        """Returns the part of a tensor that a dispatch touches."""
        if footprint.corners is None:
            return ()
        first, last = ([self._number(index, dispatch) for index in corner] for corner in footprint.corners)
        return tuple(
            slice(None if start is None else max(start, 0), None if stop is None else stop + 1)
            for start, stop in zip(first, last)
        )

    def _number(self, size: Index, dispatch: Dispatch) -> int | None:
        number = evaluate(size, parameter_values(dispatch, export_of(dispatch).kernel))
        return number if isinstance(number, int) else None

    def _keep(self, role: Role, number: int, values: _Values, op: Op | None = None) -> None:
        array = np.asarray(values.array)
        size = math.prod(array.shape) * scalar_size(values.element)
        path = str(Path(self._request.folder, f"{role}-{number}")) if size <= self._bytes_left else None
        if path:
            self._bytes_left -= size
            write_elements(path, array)
        tensor = CapturedTensor(
            role=role,
            number=number,
            op_offset=op.start if op else None,
            label=op.name if op and role != "input" else values.weight,
            shape=array.shape,
            element=values.element,
            is_unsigned=array.dtype.kind == "u",
            part_of=values.part_of,
            path=path,
        )
        self._tensors.append(tensor)

    def _reached_sites(self) -> Iterator[ReachedSite]:
        for number, site in enumerate(self._context.program.sites):
            if count := self._executions[site.op]:
                op = site.op
                yield ReachedSite(line=op.line, offset=op.start, number=number, symbol=site.symbol, executions=count)


def write_elements(path: str, array: NumpyArray) -> None:
    Path(path).write_bytes(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)


def _footprints(dispatch: Dispatch, role: Role) -> list[Footprint]:
    return [footprint for footprint in export_of(dispatch).footprints if footprint.is_write == (role == "output")]


def _as_reals(array: NumpyArray, element: str) -> _Values:
    part = part_type(element)
    return _Values(np.stack([array.real, array.imag], -1), part) if part else _Values(array, element)
