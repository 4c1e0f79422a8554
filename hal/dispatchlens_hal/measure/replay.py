"""Runs commands again, from the state that they first found."""

from collections.abc import Callable, Iterable

from dispatchlens_analyses.host.commands import Command
from dispatchlens_analyses.host.values import Range
from dispatchlens_analyses.statistics.costs import cost_of
from dispatchlens_analyses.statistics.dependencies import conflict
from dispatchlens_hal.arrays import Bytes
from dispatchlens_hal.device.launches import CommandLaunch
from dispatchlens_hal.device.memory import DeviceMemory

_MOST_WAVES = 200_000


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
    accesses = cost_of(command).accesses
    reads = [access for access in accesses if not access.is_write]
    writes = [access for access in accesses if access.is_write]
    return [
        memory.bytes_of(write.range, command.op) for write in writes if any(conflict(write, read) for read in reads)
    ]


class Replay:
    """Records the launches of a call, with a snapshot of the inputs and globals that they overwrite."""

    def __init__(self, memory: DeviceMemory) -> None:
        self.waves: list[list[CommandLaunch]] = []
        self.snapshot = Snapshot()
        self.why_not: str | None = None  # Why the call cannot be replayed.
        self._memory = memory
        self._saved_ranges: set[Range] = set()

    @property
    def launches(self) -> list[CommandLaunch]:
        return [launch for wave in self.waves for launch in wave]

    def give_up(self, reason: str) -> None:
        """Drops what was recorded and records nothing more. The first reason is kept."""
        self.waves = []
        self.snapshot = Snapshot()
        self.why_not = self.why_not or reason

    def start_wave(self) -> None:
        if len(self.waves) > _MOST_WAVES:
            self.give_up(f"the call makes more than {_MOST_WAVES:,} launches")
        if self._is_recording:
            self.waves.append([])

    def add(self, launch: CommandLaunch) -> None:
        """Adds a launch to the current wave. It must not have run yet."""
        if not self._is_recording:
            return
        self.waves[-1].append(launch)
        for access in cost_of(launch.command).accesses:
            if not access.is_write or access.range in self._saved_ranges:
                continue
            outlives_the_call = self._memory.storage_of(access.range.allocation).call < self._memory.call
            if outlives_the_call:
                self._saved_ranges.add(access.range)
                self.snapshot.add(self._memory.bytes_of(access.range, launch.command.op))

    @property
    def _is_recording(self) -> bool:
        return not self._memory.is_loading and self.why_not is None
