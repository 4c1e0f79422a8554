"""Runs a scenario on our own device, for a second opinion on IREE and to see how far rounding moves the outputs."""

from collections.abc import Sequence

import msgspec

from dispatchlens_analyses.effects.costs import cost_of
from dispatchlens_analyses.host.commands import Command, Dispatch
from dispatchlens_grammar.values.types import storage_bits
from dispatchlens_hal.device.arguments import Call
from dispatchlens_hal.device.device import DeviceOptions
from dispatchlens_hal.device.instance import Instance
from dispatchlens_hal.device.listeners import Listener
from dispatchlens_hal.device.memory import DeviceMemory
from dispatchlens_hal.measure.context import RunContext
from dispatchlens_hal.protocol.arrays import NumpyArray
from dispatchlens_hal.protocol.jobs import Job

_CLEARED_BITS = {"f64": 6, "f32": 6, "f16": 1, "bf16": 1}  # Somewhat more than another order of a sum changes.


class _CoarseRounding(Listener):
    """Clears the last bits of each float that a dispatch writes.

    Unlike random noise, this leaves equal values equal and whole numbers whole, so it changes only what rounding can.
    """

    def __init__(self, memory: DeviceMemory) -> None:
        self._memory = memory

    def after_wave(self, wave: Sequence[Command]) -> None:
        for command in wave:
            for access in cost_of(command).accesses if isinstance(command, Dispatch) else ():
                element = access.element
                if access.is_write and access.is_exact and element in _CLEARED_BITS:
                    bits = self._memory.bytes_of(access.range, command.op).view(f"i{storage_bits(element) // 8}")
                    bits &= -1 << _CLEARED_BITS[element]


def outputs_on_device(
    context: RunContext, jobs: Sequence[Job], is_scalar: bool = False, rounds_coarsely: bool = False
) -> list[NumpyArray]:
    """Returns the outputs of some calls, flat, in the order of `outputs_of`. Raises `ProgramError` if one fails."""
    device = context.new_device(DeviceOptions(msgspec.structs.replace(jobs[0].settings, is_scalar=is_scalar)))
    instance = Instance(context.program, device)
    outputs = []
    with device.listening(*([_CoarseRounding(device.memory)] if rounds_coarsely else [])):
        for job in jobs:
            call = Call(context.program, job)
            instance.prepare(call)
            arguments = instance.upload(call)
            results = instance.typed_results(call.function, instance.enter(call.function, arguments))
            written = instance.written_arguments(call, arguments).values()
            outputs += [output.values.flatten() for output in (*results, *written)]
    return outputs
