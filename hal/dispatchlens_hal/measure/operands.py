"""Observes the real operands and results of dispatches, and makes the reproducer of one."""

import contextlib
from collections.abc import Callable, Sequence
from typing import NamedTuple

from dispatchlens_analyses.errors import InputError, ProgramError
from dispatchlens_analyses.host.commands import Command, Dispatch
from dispatchlens_analyses.model.executables import Export
from dispatchlens_analyses.model.program import Program
from dispatchlens_analyses.rewrites.devices import command_line, compile_flags, device_flags
from dispatchlens_analyses.rewrites.mlir_text import spelling_of
from dispatchlens_analyses.rewrites.reproducers import Piece, pieces_of, reproducer_function
from dispatchlens_analyses.rewrites.standalone import standalone_module
from dispatchlens_grammar.tree import Op
from dispatchlens_hal.arrays import array_from
from dispatchlens_hal.device.arguments import Call
from dispatchlens_hal.device.device import DeviceOptions
from dispatchlens_hal.device.launches import Launch
from dispatchlens_hal.device.listeners import CommandRunner
from dispatchlens_hal.device.memory import DeviceMemory
from dispatchlens_hal.measure.context import RunContext
from dispatchlens_hal.protocol.arrays import NumpyArray
from dispatchlens_hal.protocol.common import Data
from dispatchlens_hal.protocol.jobs import Job
from dispatchlens_hal.protocol.requests import OperandsRequest
from dispatchlens_hal.protocol.runs import REPRODUCER_NAME, Reproducer

REPRODUCER_FUNCTION = "main"
_REPRODUCER_BINARY = "reproducer.vmfb"


class Observation(NamedTuple):
    """One execution of a site. The arrays are as a .npy file holds them, which for some types is as bytes."""

    dispatch: Dispatch
    export: Export
    inputs: list[NumpyArray]
    outputs: list[NumpyArray]
    output_pieces: list[Piece]
    """The bindings and the true types of the outputs."""
    data: Data


class StopObserving(Exception):
    """Ends a run that has shown what was wanted."""


class Observer(CommandRunner):
    """Hands the first execution of each selected site to a function, which may raise `StopObserving`."""

    def __init__(self, context: RunContext, job: Job, observe: Callable[[Observation], None]) -> None:
        self.device = context.new_device(DeviceOptions(job.settings, allows_synthetic=True))
        # The selected sites that have run, each with the reason if its operands cannot be told.
        self.reached: dict[Op, str | None] = {}
        self._context = context
        self._job = job
        self._observe = observe

    def run(self, call: Call) -> None:
        instance = self._context.prepare(self.device, call)
        with self.device.listening(self), contextlib.suppress(StopObserving):
            instance.call(call)

    def run_command(self, command: Command) -> None:
        launch = self.device.prepare(command)
        if isinstance(command, Dispatch) and self._job.selects(command.op.start) and command.op not in self.reached:
            self._run_observed(command, launch)
        else:
            self.device.run(launch)

    def _run_observed(self, dispatch: Dispatch, launch: Launch) -> None:
        assert dispatch.export, "a dispatch without an export cannot be prepared"
        self.reached[dispatch.op] = None
        try:
            input_pieces, output_pieces = pieces_of(dispatch)
        except ProgramError as error:
            self.reached[dispatch.op] = error.message
            self.device.run(launch)
            return
        inputs = [copy_of(self.device.memory, dispatch, piece) for piece in input_pieces]
        self.device.run(launch)
        if output_pieces:
            outputs = [copy_of(self.device.memory, dispatch, piece) for piece in output_pieces]
            self._observe(
                Observation(dispatch, dispatch.export, inputs, outputs, output_pieces, self.device.memory.data)
            )


def copy_of(memory: DeviceMemory, dispatch: Dispatch, piece: Piece) -> NumpyArray:
    """Returns a tensor of a dispatch as a .npy file holds it."""
    data = memory.bytes_of(piece.range_in(dispatch), dispatch.op)
    return array_from(data, piece.as_saved.element, piece.as_saved.shape).copy()


def operands(context: RunContext, request: OperandsRequest) -> Reproducer:
    """Returns the reproducer of the first selected site that the call reaches and that can have one."""
    observations: list[Observation] = []

    def keep_first(observation: Observation) -> None:
        observations.append(observation)
        raise StopObserving

    observer = Observer(context, request.job, keep_first)
    call = Call(context.program, request.job)
    observer.run(call)
    if observations:
        return reproducer_of(context.program, observations[0], request.origin)
    if not observer.reached:
        raise InputError(f"a call of @{call.function.symbol} reaches none of the selected sites", call.function)
    first_site, refusal = next(iter(observer.reached.items()))
    raise InputError(refusal or "this dispatch writes nothing", first_site)


def module_of(program: Program, observation: Observation, heading: Sequence[str] = ()) -> bytes:
    """Returns a module whose one function runs the observed dispatch on its arguments."""
    function = reproducer_function(REPRODUCER_FUNCTION, observation.dispatch, spelling_of(program))
    return standalone_module(program, heading, [observation.export], function)


def reproducer_of(program: Program, observation: Observation, origin: str) -> Reproducer:
    """Returns the files that repeat an observed dispatch. `origin` names the file that it came from."""
    inputs = {f"input{position}.npy": array for position, array in enumerate(observation.inputs)}
    outputs = {f"expected{position}.npy": array for position, array in enumerate(observation.outputs)}
    data = "synthetic" if observation.data is Data.SYNTHETIC else "the given"
    heading = [
        f"The dispatch of {observation.export.reference} in {origin}, alone.",
        f"Its inputs come from a run on {data} data. The expected results are those of the Dispatch Lens CPU HAL.",
        "Compile and run:",
        command_line("iree-compile", *compile_flags(program), REPRODUCER_NAME, "-o", _REPRODUCER_BINARY),
        command_line(
            "iree-run-module",
            f"--module={_REPRODUCER_BINARY}",
            *device_flags(program),
            f"--function={REPRODUCER_FUNCTION}",
            *(f"--input=@{name}" for name in inputs),
            *(f"--expected_output=@{name}" for name in outputs),
        ),
    ]
    return Reproducer(
        export=observation.export.name,
        data=observation.data,
        text=module_of(program, observation, heading),
        arrays=inputs | outputs,
    )
