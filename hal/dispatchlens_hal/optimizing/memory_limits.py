"""Holds the calls that IREE's tools make for us to the user's memory limit."""

from dispatchlens_analyses.effects.peaks import peaks_of
from dispatchlens_analyses.host.values import byte_length
from dispatchlens_analyses.symbolic.nodes import bounds
from dispatchlens_hal.device.arguments import Call
from dispatchlens_hal.device.storage import Allocator
from dispatchlens_hal.protocol.jobs import RunSettings


def check_memory(call: Call, settings: RunSettings, packed_bytes: int = 0) -> None:
    """Raises `InputError` if a call's inputs and buffers, with a module's packed weights, pass the limit."""
    peak_bytes = max(bounds(peaks_of(call.dry_run()).overall)[0], 0)
    input_bytes = sum(bounds(byte_length(argument.shape, argument.element))[0] for argument in call.inputs)
    Allocator(settings.memory_bytes).check(input_bytes + peak_bytes + packed_bytes, call.function)
