"""Runs a scenario on our own device, for a second opinion on IREE and to see how far rounding moves the outputs."""

from collections.abc import Sequence

import msgspec

from dispatchlens_hal.device.arguments import Call
from dispatchlens_hal.device.device import DeviceOptions
from dispatchlens_hal.device.instance import Instance
from dispatchlens_hal.measure.coarse_rounding import CoarseRounding
from dispatchlens_hal.measure.context import RunContext
from dispatchlens_hal.protocol.arrays import NumpyArray
from dispatchlens_hal.protocol.jobs import Job


def outputs_on_device(
    context: RunContext, jobs: Sequence[Job], is_scalar: bool = False, rounds_coarsely: bool = False
) -> list[NumpyArray]:
    """Returns the outputs of some calls, flat, in the order of `outputs_of`. Raises `ProgramError` if one fails."""
    device = context.new_device(DeviceOptions(msgspec.structs.replace(jobs[0].settings, is_scalar=is_scalar)))
    instance = Instance(context.program, device)
    outputs = []
    with device.listening(*([CoarseRounding(device.memory)] if rounds_coarsely else [])):
        for job in jobs:
            call = Call(context.program, job)
            instance.prepare(call)
            arguments = instance.upload(call)
            results = instance.typed_results(call.function, instance.enter(call.function, arguments))
            written = instance.written_arguments(call, arguments).values()
            outputs += [output.values.flatten() for output in (*results, *written)]
    return outputs
