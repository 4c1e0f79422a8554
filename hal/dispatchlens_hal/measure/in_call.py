"""Times each command inside the whole call, where the caches hold what the commands before it left there."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from dispatchlens_grammar.tree import Op
from dispatchlens_hal.device import processor_loop as layout
from dispatchlens_hal.device.launches import CommandLaunch
from dispatchlens_hal.device.processor import CommandBuffer
from dispatchlens_hal.protocol.profiles import NOISY_SPREAD

_SAMPLES_IN_A_ROUND = 3
_SHORT_CALL_NS = (
    2_000_000  # A shorter call is run twice in a row, since our Python code evicts its data from the caches.
)


class InCallTimer:
    """Reads the clock around each workgroup of a replayed call."""

    def __init__(self, waves: Sequence[Sequence[CommandLaunch]], buffer: CommandBuffer, threads: int) -> None:
        self._buffer = buffer
        self._threads = threads
        self._timeline = buffer.new_timeline()
        self._samples: list[NDArray[np.float64]] = []
        launches = [launch for wave in waves for launch in wave]
        numbers = {op: number for number, op in enumerate(dict.fromkeys(launch.command.op for launch in launches))}
        self._ops = list(numbers)
        tickets = [len(tickets) for tickets in buffer.ticket_ranges]
        self._op_of_launch = np.array([numbers[launch.command.op] for launch in launches], int)
        self._launch_of_ticket = np.repeat(np.arange(len(launches)), tickets)
        wave_of_launch = np.repeat(np.arange(len(waves)), [len(wave) for wave in waves])
        _, self._wave_starts, self._wave_of_ticket = np.unique(
            np.repeat(wave_of_launch, tickets), return_index=True, return_inverse=True
        )

    def take_round(self, call_ns: float, restore: Callable[[], None] | None) -> None:
        """Adds a few samples. `restore` undoes what a call does to its inputs and to the globals."""
        repeats = 2 if call_ns < _SHORT_CALL_NS and not restore else 1
        for _ in range(_SAMPLES_IN_A_ROUND):
            if restore:
                restore()
            self._buffer.run(self._threads, repeats, self._timeline)
            self._samples.append(self._time_of_each_launch())

    def medians(self) -> dict[Op, float]:
        """Returns the nanoseconds that all executions of each op take in one call."""
        return dict(zip(self._ops, np.median(self._samples_by_op(), axis=0).tolist()))

    def lower_quartiles(self) -> list[float]:
        """Returns the nanoseconds of each launch in its better samples, which other work has disturbed least."""
        return list(map(float, np.percentile(self._samples, 25, axis=0)))

    def noisy_ops(self) -> set[Op]:
        """Returns the ops whose samples are spread too widely."""
        first_quartiles, medians, third_quartiles = np.percentile(self._samples_by_op(), (25, 50, 75), axis=0)
        are_noisy = third_quartiles - first_quartiles > NOISY_SPREAD * medians
        return {op for op, is_noisy in zip(self._ops, are_noisy) if is_noisy}

    def _samples_by_op(self) -> list[NDArray[np.float64]]:
        return [np.bincount(self._op_of_launch, sample, len(self._ops)).astype(float) for sample in self._samples]

    def _time_of_each_launch(self) -> NDArray[np.float64]:
        """Returns each launch's time in the last run. A wave's time is shared out by how long each was busy."""
        if not self._buffer.tickets:
            return np.zeros(len(self._op_of_launch))
        starts = self._timeline[:, layout.SPAN_START]
        ends = self._timeline[:, layout.SPAN_END]
        wave_ns = np.diff(np.maximum.reduceat(ends, self._wave_starts), prepend=starts.min())
        busy_ns = np.maximum(ends - starts, 1)
        scale = wave_ns / np.add.reduceat(busy_ns, self._wave_starts)
        shares = busy_ns * scale[self._wave_of_ticket]
        return np.bincount(self._launch_of_ticket, shares, len(self._op_of_launch)).astype(float)
