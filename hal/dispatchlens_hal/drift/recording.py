"""Writes the tensors of a call to a file as they are made, so that memory holds no more than the call does."""

import os
import uuid
from collections.abc import Iterable, Sequence
from typing import IO

import numpy as np

from dispatchlens_analyses.effects.costs import cost_of
from dispatchlens_analyses.effects.span_maps import SpanMap
from dispatchlens_analyses.host.commands import Command, Dispatch
from dispatchlens_analyses.host.values import Array, Range
from dispatchlens_analyses.statistics.labels import label_of
from dispatchlens_grammar.origins import origins_of
from dispatchlens_grammar.tree import Op
from dispatchlens_grammar.values.scalars import numpy_type
from dispatchlens_grammar.values.types import is_float
from dispatchlens_hal.comparing import is_integer
from dispatchlens_hal.device.instance import Result, tensor_values
from dispatchlens_hal.drift.following import Follower, Slot, Written
from dispatchlens_hal.drift.kernel_ops import allowed_error, allowed_error_of, kernel_ops, work_of
from dispatchlens_hal.measure.context import RunContext
from dispatchlens_hal.protocol.arrays import NumpyArray
from dispatchlens_hal.protocol.drifts import RecordedTensor, Recording
from dispatchlens_hal.protocol.requests import DriftRequest, RecordRequest


def record(context: RunContext, request: RecordRequest) -> Recording:
    """Returns the recording of a call."""
    return Recorder(context, request).recorded_call()


def values_of(recording: Recording, number: int) -> NumpyArray:
    """Reads one tensor of a recording, as a flat array."""
    tensor = recording.tensors[number]
    kind = np.dtype(np.uint8) if tensor.element == "ui8" else numpy_type(tensor.element)
    size = int(np.prod(tensor.shape)) * kind.itemsize
    return np.fromfile(recording.path, np.uint8, size, offset=tensor.file_position).view(kind)


class Recorder(Follower):
    """Records one call, and which tensors each was made from."""

    _file: IO[bytes]

    def __init__(self, context: RunContext, request: RecordRequest | DriftRequest) -> None:
        super().__init__(context, request)
        self.slots: dict[int, Slot] = {}  # By the number of the tensor.
        self._tensors: list[RecordedTensor] = []
        path = os.path.join(request.folder, f"{uuid.uuid4()}.tensors")
        self._recording = Recording(path=path, tensors=self._tensors, arguments=[], results=[])
        self._makers = SpanMap[tuple[int, ...]]()  # The recorded tensors that some bytes hold, or were made from.

    def recorded_call(self) -> Recording:
        function = self.call.function
        instance = self._context.prepare(self.device, self.call)
        with open(self._recording.path, "wb") as self._file, self.device.listening(self):
            arguments = instance.upload(self.call)
            for argument in arguments:
                if isinstance(argument, Array) and argument.element:
                    self._recording.arguments.append(self._add_argument(argument))
            values = instance.enter(function, arguments)
            with_data = [value for value in values if isinstance(value, Array | Range | int | float)]
            for value, result in zip(with_data, instance.typed_results(function, values)):
                self._recording.results.append(self._add_result(result, value))
        return self._recording

    def after(self, command: Command, outputs: Sequence[Written]) -> None:
        accesses = cost_of(command).accesses
        operands = self._makers_of(access.range for access in accesses if not access.is_write)
        for access in filter(lambda access: access.is_write, accesses):
            self._makers.assign(access.range, tuple(operands))
        for output in outputs:
            self._makers.assign(output.range, (self._add_output(command, output, operands),))

    def _makers_of(self, ranges: Iterable[Range]) -> list[int]:
        return sorted({number for part in ranges for makers in self._makers.at(part.placed) for number in makers})

    def _add_argument(self, argument: Array) -> int:
        values = tensor_values(self.device.memory, argument, self.call.function)
        number = self._add(self._at_function(values, argument.element or "", []), values)
        self._makers.assign(argument.range.placed, (number,))
        return number

    def _add_result(self, result: Result, value: object) -> int:
        buffer = value.range if isinstance(value, Array) else value
        makers = self._makers_of([buffer] if isinstance(buffer, Range) else [])
        if len(makers) == 1 and self._is_recorded_as(makers[0], result.values):
            return makers[0]
        return self._add(self._at_function(result.values, result.element, makers), result.values)

    def _is_recorded_as(self, number: int, values: NumpyArray) -> bool:
        self._file.flush()
        return values_of(self._recording, number).tobytes() == values.tobytes()

    def _add_output(self, dispatch: Command, output: Written, operands: list[int]) -> int:
        assert isinstance(dispatch, Dispatch) and dispatch.export and dispatch.export.function
        function = dispatch.export.function
        work = work_of(function)
        element = output.element
        takes_unsigned = any(self._tensors[operand].element == "ui8" for operand in operands)
        if element == "i8" and ("arith.fptoui" in work or (takes_unsigned and "arith.fptosi" not in work)):
            element = "ui8"
        tensor = RecordedTensor(
            line=dispatch.op.line,
            offset=dispatch.op.start,
            shape=output.values.shape,
            element=element,
            file_position=self._file.tell(),
            operands=operands,
            work=dict(work),
            allowed_error=max(allowed_error(function), allowed_error_of(output.element)),
            origin=_origin_of(dispatch.op),
            weight=self._weight_of(dispatch.op),
            is_of_site=True,
            execution=output.slot.execution,
            is_exact=not any(map(is_float, (element, *(name for op in kernel_ops(function) for name in op.elements)))),
        )
        self.slots[len(self._tensors)] = output.slot
        return self._add(tensor, output.values)

    def _weight_of(self, op: Op) -> str | None:
        program = self.call.program
        site = program.site_of(op)
        return label_of(program, site, self.call.dry_run()).weight if site else None

    def _at_function(self, values: NumpyArray, element: str, operands: list[int]) -> RecordedTensor:
        function = self.call.function
        return RecordedTensor(
            line=function.line,
            offset=function.start,
            shape=values.shape,
            element=element,
            file_position=self._file.tell(),
            operands=operands,
            allowed_error=allowed_error_of(element),
            is_exact=is_integer(values),
        )

    def _add(self, tensor: RecordedTensor, values: NumpyArray) -> int:
        self._file.write(np.ascontiguousarray(values).reshape(-1).view(np.uint8).data)
        self._tensors.append(tensor)
        return len(self._tensors) - 1


def _origin_of(site: Op) -> str | None:
    return next((f"{file}:{line}:{column}" for file, line, column in origins_of(site)), None)
