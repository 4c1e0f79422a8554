"""Running commands again, from the state that they first found."""

from collections.abc import Callable, Sequence

from dispatchlens_analyses.host.commands import Command
from dispatchlens_analyses.statistics.costs import cost_of
from dispatchlens_analyses.statistics.dependencies import conflict
from dispatchlens_hal.device.device import Device
from dispatchlens_hal.device.launches import Launch
from dispatchlens_hal.device.storage import Bytes

_LAUNCH_LIMIT = 200_000


def restorer(pieces: Sequence[Bytes]) -> Callable[[], None] | None:
    saved = [piece.copy() for piece in pieces]

    def restore() -> None:
        for piece, copy in zip(pieces, saved):
            piece[:] = copy

    return restore if pieces else None


def overwritten_inputs(device: Device, command: Command) -> list[Bytes]:
    """What a command both reads and writes, and would find changed if it ran again."""
    accesses = cost_of(command).accesses
    changed = (
        each
        for each in accesses
        if each.is_write and any(not other.is_write and conflict(each, other) for other in accesses)
    )
    return [device.bytes_of(each.range, command.op) for each in changed]


class Replay:
    """The launches of a call, and the inputs and globals that they overwrite."""

    def __init__(self) -> None:
        self.waves: list[list[Launch]] = []
        self.why_not: str | None = None
        self._restores: list[Callable[[], None]] = []
        self._saved: set[object] = set()

    @property
    def restore(self) -> Callable[[], None] | None:
        def restore() -> None:
            for each in reversed(self._restores):
                each()

        return restore if self._restores else None

    def give_up(self, reason: str) -> None:
        self.waves, self._restores, self.why_not = [], [], self.why_not or reason

    def start_wave(self, device: Device) -> None:
        if len(self.waves) > _LAUNCH_LIMIT:
            self.give_up(f"the call makes more than {_LAUNCH_LIMIT:,} launches")
        if device.call and not self.why_not:
            self.waves.append([])

    def add(self, device: Device, launch: Launch) -> None:
        """Call this before the launch runs."""
        if not device.call or self.why_not:
            return
        self.waves[-1].append(launch)
        for access in cost_of(launch.command).accesses:
            if (
                access.is_write
                and access.range not in self._saved
                and device.storage_of(access.range.allocation).call < device.call
            ):
                self._saved.add(access.range)
                self._restores += filter(None, [restorer([device.bytes_of(access.range, launch.command.op)])])
