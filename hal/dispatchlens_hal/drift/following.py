"""Stops a device after each dispatch of a call, with the tensors that it has written."""

from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dispatchlens_analyses.effects.costs import cost_of
from dispatchlens_analyses.errors import ProgramError
from dispatchlens_analyses.host.commands import Command, Dispatch
from dispatchlens_analyses.host.values import Range
from dispatchlens_analyses.model.caching import own_cache
from dispatchlens_analyses.rewrites.reproducers import pieces_of, written_parts
from dispatchlens_analyses.rewrites.site_text import export_of
from dispatchlens_grammar.tree import Op
from dispatchlens_grammar.values.types import storage_bits
from dispatchlens_hal.arrays import array_from
from dispatchlens_hal.device.arguments import Call
from dispatchlens_hal.device.device import DeviceOptions
from dispatchlens_hal.device.instance import Result
from dispatchlens_hal.device.listeners import CommandRunner
from dispatchlens_hal.iree.tools import IreeError
from dispatchlens_hal.measure.context import RunContext
from dispatchlens_hal.measure.operands import Observation, copy_of
from dispatchlens_hal.measure.rounding import narrow_accumulator
from dispatchlens_hal.measure.site_on_iree import outputs_on_iree
from dispatchlens_hal.protocol.arrays import NumpyArray
from dispatchlens_hal.protocol.requests import DriftRequest, RecordRequest

_EXECUTIONS_FOLLOWED = 64  # Of one site. A long loop would otherwise fill the disk.


class Slot(NamedTuple):
    """Names a tensor in every run of a call."""

    site: Op
    execution: int
    output: int


class Written(NamedTuple):
    """A tensor that a dispatch has just written. Its values are a view of the device's memory."""

    slot: Slot
    range: Range
    element: str
    values: NumpyArray


class Follower(CommandRunner):
    """Runs one command at a time, at the precision that the IR states, or with IREE's result for each dispatch."""

    def __init__(self, context: RunContext, request: RecordRequest | DriftRequest) -> None:
        self.device = context.new_device(DeviceOptions(request.job.settings))
        self.call = Call(context.program, request.job)
        self.executions = Counter[Op]()
        self.before_dispatch: Callable[[Dispatch], None] | None = None
        self._context = context
        self._request = request

    def results(self) -> list[Result]:
        """Makes the call."""
        instance = self._context.prepare(self.device, self.call)
        with self.device.listening(self):
            return instance.typed_results(self.call.function, instance.call(self.call))

    def after(self, command: Command, outputs: Sequence[Written]) -> None:
        """Hears of a command of the call that has run. Only a dispatch has outputs."""

    def run_command(self, command: Command) -> None:
        if self.device.memory.is_loading:
            self.device.run(self.device.prepare(command))
        elif isinstance(command, Dispatch):
            if self.before_dispatch:
                self.before_dispatch(command)
            self._run_dispatch(command)
            self.after(command, self.outputs_of(command))
            self.executions[command.op] += 1
        else:
            self.device.run(self.device.prepare(command))
            self.after(command, ())

    def outputs_of(self, dispatch: Dispatch) -> list[Written]:
        """Returns the tensors of real numbers that a dispatch writes, as far as their places are known."""
        execution = self.executions[dispatch.op]
        try:
            parts = written_parts(dispatch) if execution < _EXECUTIONS_FOLLOWED else []
        except ProgramError:
            return []
        writes = [access.range for access in cost_of(dispatch).accesses if access.is_write]
        outputs = []
        for number, ((piece, box), written) in enumerate(zip(parts, writes)):
            if is_comparable(piece.element):
                data = self.device.memory.bytes_of(piece.range_in(dispatch), dispatch.op)
                values = array_from(data, piece.element, piece.shape)
                values = values[box] if box else values
                outputs.append(Written(Slot(dispatch.op, execution, number), written, piece.element, values))
        return [output for output in outputs if output.values.size]

    def _run_dispatch(self, dispatch: Dispatch) -> None:
        if accumulator_of(dispatch):
            self.device.scalar_sites.add(dispatch.op)  # Our vector code would add up in f32.
        launch = self.device.prepare(dispatch)
        if self._request.on_iree is None:
            self.device.run(launch)
            return
        assert dispatch.export, "a dispatch without an export cannot be prepared"
        input_pieces, output_pieces = pieces_of(dispatch)
        inputs = [copy_of(self.device.memory, dispatch, piece) for piece in input_pieces]
        observation = Observation(dispatch, dispatch.export, inputs, [], output_pieces, self.device.memory.data)
        folder = Path(self._request.folder)
        try:
            outputs = outputs_on_iree(self._context.program, observation, self._request.on_iree, folder)
        except IreeError as error:
            raise ProgramError(error.message, dispatch.op, remedy=error.remedy) from None
        for piece, output in zip(output_pieces, outputs):
            self.device.memory.bytes_of(piece.range_in(dispatch), dispatch.op)[:] = output.ravel().view(np.uint8)


def function_of(dispatch: Dispatch) -> Op:
    """Returns the function of the kernel of a dispatch that our device has prepared."""
    function = export_of(dispatch).function
    assert function, "a dispatch without a kernel cannot be prepared"
    return function


def accumulator_of(dispatch: Dispatch) -> str | None:
    """Returns the type in which a dispatch adds up, if that is narrower than f32."""
    export = dispatch.export
    if export is None or export.function is None:
        return None
    return own_cache(export.function, "narrow accumulator", lambda: narrow_accumulator(export.kernel) or "") or None


def is_comparable(element: str) -> bool:
    return storage_bits(element) >= 8 and element != "i1" and not element.startswith("complex")
