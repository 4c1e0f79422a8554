"""Makes a run round more coarsely, which shows how far rounding can move its results."""

from collections.abc import Sequence

from dispatchlens_analyses.effects.costs import cost_of
from dispatchlens_analyses.host.commands import Command, Dispatch
from dispatchlens_grammar.values.types import storage_bits
from dispatchlens_hal.device.listeners import Listener
from dispatchlens_hal.device.memory import DeviceMemory

_CLEARED_BITS = {"f64": 6, "f32": 6, "f16": 1, "bf16": 1}  # Somewhat more than another order of a sum changes.


class CoarseRounding(Listener):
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
