"""Holds the calls that IREE's tools make for us to the user's memory limit."""

from dispatchlens_hal.device.arguments import Call
from dispatchlens_hal.device.storage import Allocator
from dispatchlens_hal.protocol.jobs import RunSettings


def check_memory(call: Call, settings: RunSettings, packed_bytes: int = 0) -> None:
    """Raises `InputError` if a call's inputs and buffers, with a module's packed weights, pass the limit."""
    Allocator(settings.memory_bytes).check(call.least_bytes() + packed_bytes, call.function)
