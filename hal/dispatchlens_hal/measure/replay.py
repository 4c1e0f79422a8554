"""Runs commands again, from the state that they first found."""

from collections.abc import Callable, Iterable

from dispatchlens_analyses.effects.costs import cost_of
from dispatchlens_analyses.effects.dependencies import conflict
from dispatchlens_analyses.host.commands import Command
from dispatchlens_analyses.host.values import Range
from dispatchlens_hal.arrays import Bytes
from dispatchlens_hal.device.launch_logs import LaunchLog
from dispatchlens_hal.device.launches import CommandLaunch
from dispatchlens_hal.device.memory import DeviceMemory


class Snapshot:
    """Copies of pieces of memory, which can be put back."""

    def __init__(self, pieces: Iterable[Bytes] = ()) -> None:
        self._copies = [(piece, piece.copy()) for piece in pieces]

    def add(self, piece: Bytes) -> None:
        self._copies.append((piece, piece.copy()))

    def restore(self) -> None:
        """Puts the copies back. Where pieces overlap, the oldest copy wins."""
        for piece, copy in reversed(self._copies):
            piece[:] = copy

    @property
    def restorer(self) -> Callable[[], None] | None:
        """Returns `restore`, or None if there is nothing to put back."""
        return self.restore if self._copies else None


def overwritten_inputs(memory: DeviceMemory, command: Command) -> list[Bytes]:
    """Returns the memory that a command both reads and writes, and would find changed if it ran again."""
    cost = cost_of(command)
    overwritten = (write for write in cost.writes if any(conflict(write, read) for read in cost.reads))
    return [memory.bytes_of(write.range, command.op) for write in overwritten]


class Replay(LaunchLog):
    """The launches of a call, with a snapshot of the inputs and globals that they overwrite."""

    def __init__(self, memory: DeviceMemory) -> None:
        super().__init__(memory)
        self.snapshot = Snapshot()
        self._saved_ranges: set[Range] = set()

    def give_up(self, reason: str) -> None:
        super().give_up(reason)
        self.snapshot = Snapshot()
        self._saved_ranges.clear()

    def before_launch(self, command: Command, launch: CommandLaunch) -> None:
        super().before_launch(command, launch)
        if not self.is_recording:
            return
        for write in cost_of(command).writes:
            outlives_the_call = self._memory.storage_of(write.range.allocation).call < self._memory.call
            if outlives_the_call and write.range not in self._saved_ranges:
                self._saved_ranges.add(write.range)
                self.snapshot.add(self._memory.bytes_of(write.range, command.op))
