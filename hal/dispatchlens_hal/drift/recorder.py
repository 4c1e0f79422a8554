"""Makes the `Recording` of a call on our device."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from dispatchlens_analyses.effects.costs import cost_of
from dispatchlens_analyses.effects.span_maps import SpanMap
from dispatchlens_analyses.host.commands import Command, Dispatch
from dispatchlens_analyses.host.values import Array, Range
from dispatchlens_analyses.rewrites.site_text import export_of
from dispatchlens_analyses.statistics.labels import label_of
from dispatchlens_grammar.origins import origins_of
from dispatchlens_grammar.values.types import is_float
from dispatchlens_hal.comparing import is_integer
from dispatchlens_hal.device.instance import Result, tensor_values
from dispatchlens_hal.drift.following import Follower, Written, function_of
from dispatchlens_hal.drift.kernel_ops import allowed_error_of, computing_types, kernel_ops, stores_unsigned, work_of
from dispatchlens_hal.drift.recordings import add_tensor, new_recording, values_of
from dispatchlens_hal.measure.context import RunContext
from dispatchlens_hal.protocol.arrays import NumpyArray
from dispatchlens_hal.protocol.drifts import RecordedTensor, Recording
from dispatchlens_hal.protocol.requests import DriftRequest, RecordRequest


def record(context: RunContext, request: RecordRequest | DriftRequest) -> Recording:
    """Makes a call, and returns its tensors with the tensors that each was computed from."""
    return Recorder(context, request).recorded_call()


class Recorder(Follower):
    """Adds each tensor to a recording as soon as its dispatch has run."""

    def __init__(self, context: RunContext, request: RecordRequest | DriftRequest) -> None:
        super().__init__(context, request)
        self._recording = new_recording(Path(request.folder))
        self._sources = SpanMap[tuple[int, ...]]()  # The recorded tensors that some bytes hold, or were computed from.

    def recorded_call(self) -> Recording:
        function = self.call.function
        instance = self._context.prepare(self.device, self.call)
        with self.device.listening(self):
            arguments = instance.upload(self.call)
            for argument in arguments:
                if isinstance(argument, Array) and argument.element:
                    given = tensor_values(self.device.memory, argument, function)
                    number = self._add_at_function(given, argument.element, [])
                    self._sources.assign(argument.range.placed, (number,))
                    self._recording.arguments.append(number)
            values = instance.enter(function, arguments)
        with_data = [value for value in values if isinstance(value, Array | Range | int | float)]
        for value, result in zip(with_data, instance.typed_results(function, values)):
            self._recording.results.append(self._add_result(result, value))
        return self._recording

    def after(self, command: Command, outputs: Sequence[Written]) -> None:
        accesses = cost_of(command).accesses
        reads = [access for access in accesses if not access.is_write]
        operands = self._sources_of(access.range for access in reads)
        unsigned_bindings = {
            access.binding
            for access in reads
            if any(self._recording.tensors[number].element == "ui8" for number in self._sources_of([access.range]))
        }
        for access in filter(lambda access: access.is_write, accesses):
            self._sources.assign(access.range, tuple(operands))
        if isinstance(command, Dispatch):
            for output in outputs:
                self._sources.assign(output.range, (self._add_output(command, output, operands, unsigned_bindings),))

    def _sources_of(self, ranges: Iterable[Range]) -> list[int]:
        return sorted({number for part in ranges for sources in self._sources.at(part.placed) for number in sources})

    def _add_result(self, result: Result, value: object) -> int:
        buffer = value.range if isinstance(value, Array) else value
        sources = self._sources_of([buffer] if isinstance(buffer, Range) else [])
        if len(sources) == 1 and values_of(self._recording, sources[0]).tobytes() == result.values.tobytes():
            return sources[0]
        return self._add_at_function(result.values, result.element, sources)

    def _add_output(
        self, dispatch: Dispatch, output: Written, operands: list[int], unsigned_bindings: set[int | None]
    ) -> int:
        function, program = function_of(dispatch), self.call.program
        export = export_of(dispatch)
        is_unsigned = output.element == "i8" and stores_unsigned(export, output.slot.output, unsigned_bindings)
        elements = (output.element, *(element for op in kernel_ops(function) for element in op.elements))
        is_mask = output.element == "i8" and output.values.view(np.uint8).max() <= 1
        types = computing_types(function) | (set() if is_mask else {output.element})
        site = program.site_of(dispatch.op)
        tensor = RecordedTensor(
            line=dispatch.op.line,
            offset=dispatch.op.start,
            shape=output.values.shape,
            element="ui8" if is_unsigned else output.element,
            operands=operands,
            slot=output.slot,
            work=dict(work_of(function)),
            allowed_error=allowed_error_of(*types),
            rounding_error=allowed_error_of(*filter(is_float, types)),
            is_exact=not any(map(is_float, elements)),
            origin=next((f"{file}:{line}:{column}" for file, line, column in origins_of(dispatch.op)), None),
            weight=label_of(program, site, self.call.dry_run()).weight if site else None,
        )
        return add_tensor(self._recording, tensor, output.values)

    def _add_at_function(self, values: NumpyArray, element: str, operands: list[int]) -> int:
        """Adds an argument, or a result that no one site wrote."""
        tensor = RecordedTensor(
            line=self.call.function.line,
            offset=self.call.function.start,
            shape=values.shape,
            element=element,
            operands=operands,
            allowed_error=allowed_error_of(element),
            rounding_error=allowed_error_of(*filter(is_float, [element])),
            is_exact=is_integer(values),
        )
        return add_tensor(self._recording, tensor, values)
