"""Copies the real operands and results of a dispatch, and makes a reproducer of them."""

import contextlib
from collections.abc import Sequence
from typing import NamedTuple

from dispatchlens_analyses.errors import InputError, ProgramError
from dispatchlens_analyses.host.commands import Command, Dispatch
from dispatchlens_analyses.model.executables import Export
from dispatchlens_analyses.model.program import Program
from dispatchlens_analyses.rewrites.devices import command_line, compile_flags, device_flags
from dispatchlens_analyses.rewrites.mlir_text import spelling_of
from dispatchlens_analyses.rewrites.reproducers import Piece, pieces_of, reproducer_function
from dispatchlens_analyses.rewrites.standalone import standalone_module
from dispatchlens_hal.arrays import array_from
from dispatchlens_hal.device.arguments import Call
from dispatchlens_hal.device.device import Device, DeviceOptions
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
    """A listener raises this to end a run early, once it has what it needs."""


class _FirstObservation(CommandRunner):
    """Runs a call up to the first selected site whose operands and results can be copied."""

    def __init__(self, device: Device, job: Job) -> None:
        self.observation: Observation | None = None
        self.refusal: InputError | None = None  # Why the first selected site could not be observed.
        self._device = device
        self._job = job

    def run_command(self, command: Command) -> None:
        launch = self._device.prepare(command)
        if not (isinstance(command, Dispatch) and command.export and self._job.selects(command.op.start)):
            self._device.run(launch)
            return
        try:
            input_pieces, output_pieces = pieces_of(command)
            if not output_pieces:
                raise ProgramError("this dispatch writes nothing")
        except ProgramError as error:
            self.refusal = self.refusal or InputError(error.message, command.op)
            self._device.run(launch)
            return
        memory = self._device.memory
        inputs = [copy_of(memory, command, piece) for piece in input_pieces]
        self._device.run(launch)
        outputs = [copy_of(memory, command, piece) for piece in output_pieces]
        self.observation = Observation(command, command.export, inputs, outputs, output_pieces, memory.data)
        raise StopObserving


def copy_of(memory: DeviceMemory, dispatch: Dispatch, piece: Piece) -> NumpyArray:
    """Returns a tensor of a dispatch as a .npy file holds it."""
    data = memory.bytes_of(piece.range_in(dispatch), dispatch.op)
    return array_from(data, piece.as_saved.element, piece.as_saved.shape).copy()


def operands(context: RunContext, request: OperandsRequest) -> Reproducer:
    """Returns the reproducer of the first selected site that the call reaches and that can have one."""
    call = Call(context.program, request.job)
    device = context.new_device(DeviceOptions(request.job.settings, allows_synthetic=True))
    first = _FirstObservation(device, request.job)
    with device.listening(first), contextlib.suppress(StopObserving):
        context.prepare(device, call).call(call)
    if first.observation:
        return reproducer_of(context.program, first.observation, request.origin)
    unreached = f"a call of @{call.function.symbol} reaches none of the selected sites"
    raise first.refusal or InputError(unreached, call.function)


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
