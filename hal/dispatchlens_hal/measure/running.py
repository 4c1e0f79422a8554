"""Calls a function and returns its results."""

import numpy as np

from dispatchlens_analyses.errors import ProgramError
from dispatchlens_analyses.host.commands import Expectation
from dispatchlens_analyses.host.values import Array
from dispatchlens_grammar.tree import Op
from dispatchlens_hal.comparing import difference
from dispatchlens_hal.device.arguments import Call
from dispatchlens_hal.device.instance import Instance, tensor_values
from dispatchlens_hal.measure.context import AnnouncingDevice, RunContext
from dispatchlens_hal.protocol.arrays import NumpyArray
from dispatchlens_hal.protocol.progress import Activity
from dispatchlens_hal.protocol.requests import RunRequest
from dispatchlens_hal.protocol.runs import RunResult


class _TestingDevice(AnnouncingDevice):
    """Judges the `check` ops of a test. A measurement passes over them, as its data may be synthetic."""

    def expect(self, expectation: Expectation) -> None:
        if self.recorder:
            self.recorder.give_up()
        if fault := self._fault(expectation):
            raise ProgramError(f"{expectation.op.name} failed: {fault}", expectation.op)

    def _fault(self, expectation: Expectation) -> str | None:
        actual = self._values(expectation.actual, expectation.op)
        if expectation.expected:
            expected = self._values(expectation.expected, expectation.op)
            return difference(actual, expected, expectation.rtol, expectation.atol)
        wrong_count = np.count_nonzero((actual != 0) != expectation.is_true)
        if not wrong_count:
            return None
        return f"{wrong_count} of {actual.size} elements are {'false' if expectation.is_true else 'true'}"

    def _values(self, value: Array | int, op: Op) -> NumpyArray:
        return np.array(value) if isinstance(value, int) else tensor_values(self.memory, value, op)


class _LastingDevice(_TestingDevice):
    """Holds a module that is called again, for which packing the weights pays."""

    keeps_weights = True


def run(context: RunContext, request: RunRequest) -> RunResult:
    """Returns the results of a call. It is refused if any weight that it reads is missing."""
    call = Call(context.program, request.job)
    instance = context.kept_instance if request.keeps_globals else None
    values = instance.replay(call) if instance else None
    if instance is None:
        device = _LastingDevice if request.keeps_globals else _TestingDevice
        instance = Instance(context.program, device(context, request.job.settings))
    if values is None:
        context.progress(Activity(doing="compiling"))
        instance.prepare(call)
        instance.load()
        if request.keeps_globals:
            context.kept_instance = instance
        values = instance.call_and_record(call) if request.keeps_globals else instance.call(call)
    results = instance.typed_results(call.function, values)
    return RunResult(
        function=call.function.symbol,
        results=[result.values for result in results],
        elements=[result.element for result in results],
        synthetic=sorted(instance.device.memory.stand_ins),
        peak_transient_bytes=instance.device.peak_transient_bytes,
    )
