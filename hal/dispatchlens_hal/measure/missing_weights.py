"""Checks that a call has all its weights. IREE cannot use synthetic ones, as our device can."""

from dispatchlens_analyses.errors import InputError
from dispatchlens_hal.device.arguments import Call
from dispatchlens_hal.device.memory import missing_weight
from dispatchlens_hal.device.parameters import Parameters
from dispatchlens_hal.protocol.jobs import RunSettings


def why_weights_are_missing(call: Call, settings: RunSettings) -> InputError | None:
    """Returns the error for the first constant that is neither in the text nor in a parameter file."""
    parameters = Parameters(settings.parameters)
    commands = (command for run in (*call.load_runs(), call.dry_run()) for command in run.commands)
    allocations = {binding.range.allocation: None for command in commands for binding in command.ranges}
    for part in (part for allocation in allocations for part in allocation.contents):
        if not part.decode and not (part.parameter and parameters.find(*part.parameter)):
            return missing_weight(part, None)
    return None
