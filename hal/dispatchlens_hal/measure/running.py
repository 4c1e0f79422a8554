"""Calls a function and returns its results."""

import numpy as np

from dispatchlens_analyses.errors import ProgramError
from dispatchlens_analyses.host.commands import Expectation
from dispatchlens_analyses.host.values import Array
from dispatchlens_analyses.model.declarations import input_name
from dispatchlens_grammar.tree import Op
from dispatchlens_hal.comparing import difference
from dispatchlens_hal.device.arguments import Call
from dispatchlens_hal.device.device import DeviceOptions
from dispatchlens_hal.device.instance import FinishedCall, Instance, tensor_values
from dispatchlens_hal.device.listeners import Listener
from dispatchlens_hal.device.memory import DeviceMemory
from dispatchlens_hal.graph.passes import GraphOptions
from dispatchlens_hal.measure.context import RunContext
from dispatchlens_hal.protocol.arrays import NumpyArray
from dispatchlens_hal.protocol.progress import Activity
from dispatchlens_hal.protocol.requests import RunRequest
from dispatchlens_hal.protocol.runs import RunResult, WrittenArgument


class _CheckOps(Listener):
    """Judges the `check` ops of a test. A measurement passes over them, as its data may be synthetic."""

    def __init__(self, memory: DeviceMemory) -> None:
        self._memory = memory

    def on_expectation(self, expectation: Expectation) -> None:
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
        return np.array(value) if isinstance(value, int) else tensor_values(self._memory, value, op)


def run(context: RunContext, request: RunRequest) -> RunResult:
    """Returns the results of a call. It is refused if any weight that it reads is missing."""
    call = Call(context.program, request.job)
    instance = context.kept_instance if request.keeps_globals else None
    finished = instance.replay(call) if instance else None
    if instance is None:
        settings = request.job.settings
        graphs = None if settings.is_scalar else GraphOptions()
        options = DeviceOptions(settings, keeps_weights=request.keeps_globals, graphs=graphs)
        instance = Instance(context.program, context.new_device(options))
    if finished is None:
        context.progress(Activity(doing="compiling"))
        instance.prepare(call)
        with instance.device.listening(_CheckOps(instance.device.memory)):
            instance.load()
            if request.keeps_globals:
                context.kept_instance = instance
                finished = instance.call_and_record(call)
            else:
                arguments = instance.upload(call)
                finished = FinishedCall(arguments, instance.enter(call.function, arguments))
    results = instance.typed_results(call.function, finished.results)
    written = instance.written_arguments(call, finished.arguments)
    return RunResult(
        function=call.function.symbol,
        results=[result.values for result in results],
        elements=[result.element for result in results],
        written=[
            WrittenArgument(input_name(call.function, position), position, argument.values, argument.element)
            for position, argument in written.items()
        ],
        synthetic=sorted(instance.device.memory.stand_ins),
        peak_transient_bytes=instance.device.memory.transients.peak,
    )
