"""Runs a call one command at a time, so that each dispatch and its outputs can be inspected."""

import contextlib
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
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
from dispatchlens_hal.arrays import array_from
from dispatchlens_hal.compiler.target import Instruments
from dispatchlens_hal.device.arguments import Call
from dispatchlens_hal.device.device import DeviceOptions
from dispatchlens_hal.device.instance import Result
from dispatchlens_hal.device.launches import Launch
from dispatchlens_hal.device.listeners import CommandRunner
from dispatchlens_hal.device.processor import CommandBuffer
from dispatchlens_hal.drift.differences import is_comparable
from dispatchlens_hal.iree.tools import IreeError
from dispatchlens_hal.measure.context import RunContext
from dispatchlens_hal.measure.operands import Observation, StopObserving, copy_of
from dispatchlens_hal.measure.replay import Snapshot, overwritten_inputs
from dispatchlens_hal.measure.rounding import narrow_accumulator
from dispatchlens_hal.measure.site_on_iree import outputs_on_iree
from dispatchlens_hal.protocol.arrays import NumpyArray
from dispatchlens_hal.protocol.drifts import Execution, Slot
from dispatchlens_hal.protocol.requests import DriftRequest, RecordRequest

_EXECUTIONS_FOLLOWED = 64  # Of one site. A long loop would otherwise fill the disk.


class Written(NamedTuple):
    """A tensor that a dispatch has just written. Its values are a view of the device's memory."""

    slot: Slot
    range: Range
    element: str
    values: NumpyArray


class Follower(CommandRunner):
    """Runs each dispatch at the precision that the IR states, or on IREE if the request gives its tools."""

    def __init__(self, context: RunContext, request: RecordRequest | DriftRequest) -> None:
        self.device = context.new_device(DeviceOptions(request.job.settings))
        self.call = Call(context.program, request.job)
        self._counts = Counter[Op]()  # How often each site has run.
        self._before_dispatch: Callable[[Dispatch], None] = lambda dispatch: None
        self._context = context
        self._request = request

    def results(self) -> list[Result]:
        """Makes the call."""
        instance = self._context.prepare(self.device, self.call)
        with self.device.listening(self):
            return instance.typed_results(self.call.function, instance.call(self.call))

    def visit(self, executions: Collection[Execution], action: Callable[[Dispatch, Execution], None]) -> None:
        """Makes the call as far as the last of some executions, and calls `action` just before each of them."""
        waiting = set(executions)

        def act_if_wanted(dispatch: Dispatch) -> None:
            execution = self._execution_of(dispatch)
            if execution in waiting:
                waiting.remove(execution)
                action(dispatch, execution)
            if not waiting:
                raise StopObserving

        self._before_dispatch = act_if_wanted
        with contextlib.suppress(StopObserving):
            self.results()

    def after(self, command: Command, outputs: Sequence[Written]) -> None:
        """Is called when a command of the call has run. Only a dispatch has outputs."""

    def run_command(self, command: Command) -> None:
        if self.device.memory.is_loading:
            self.device.run(self.device.prepare(command))
        elif isinstance(command, Dispatch):
            self._before_dispatch(command)
            self._run_dispatch(command)
            self.after(command, self.outputs_of(command))
            self._counts[command.op] += 1
        else:
            self.device.run(self.device.prepare(command))
            self.after(command, ())

    def outputs_of(self, dispatch: Dispatch) -> list[Written]:
        """Returns the tensors of real numbers that a dispatch writes, as far as their places are known."""
        execution = self._execution_of(dispatch)
        try:
            parts = written_parts(dispatch) if execution.number < _EXECUTIONS_FOLLOWED else []
        except ProgramError:
            return []
        writes = [access.range for access in cost_of(dispatch).writes]
        outputs = []
        for number, ((piece, box), written) in enumerate(zip(parts, writes)):
            if is_comparable(piece.element):
                data = self.device.memory.bytes_of(piece.range_in(dispatch), dispatch.op)
                values = array_from(data, piece.element, piece.shape)
                values = values[box] if box else values
                outputs.append(Written(Slot(execution, number), written, piece.element, values))
        return [output for output in outputs if output.values.size]

    def launch_of(self, dispatch: Dispatch, is_as_stated: bool, instruments: Instruments | None = None) -> Launch:
        """Returns the launch of a dispatch: of its plain kernel if `is_as_stated`, and otherwise of its fast one."""
        return self.device.prepare(dispatch, instruments, is_scalar=is_as_stated)

    @contextlib.contextmanager
    def trial_run(self, dispatch: Dispatch, launch: Launch) -> Iterator[None]:
        """Runs a launch on one thread. Afterwards, the operands that it has overwritten are put back."""
        operands = Snapshot(overwritten_inputs(self.device.memory, dispatch))
        CommandBuffer([[launch]]).run(1)  # The figures of a watched value are not updated atomically.
        yield
        operands.restore()

    def _execution_of(self, dispatch: Dispatch) -> Execution:
        return Execution(dispatch.op.start, self._counts[dispatch.op])

    def _run_dispatch(self, dispatch: Dispatch) -> None:
        launch = self.launch_of(dispatch, is_as_stated=bool(accumulator_of(dispatch)))  # The fast one adds up in f32.
        if self._request.on_iree is None:
            self.device.run(launch)
            return
        input_pieces, output_pieces = pieces_of(dispatch)
        inputs = [copy_of(self.device.memory, dispatch, piece) for piece in input_pieces]
        observation = Observation(dispatch, export_of(dispatch), inputs, [], output_pieces, self.device.memory.data)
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
    kernel = export_of(dispatch).kernel
    return own_cache(function_of(dispatch), "narrow accumulator", lambda: narrow_accumulator(kernel) or "") or None
