"""Keeps the launches of a call, so that they can run again without the host code."""

from collections.abc import Sequence

from dispatchlens_analyses.host.commands import Command, Expectation
from dispatchlens_hal.device.launches import CommandLaunch
from dispatchlens_hal.device.listeners import Listener
from dispatchlens_hal.device.memory import DeviceMemory

_MOST_WAVES = 200_000


class LaunchLog(Listener):
    """The launches of one call, wave by wave. Those of the initializers are left out.

    A launch keeps its memory alive. So that a loop does not leave one buffer for each of its turns, the allocator
    reuses what the program has dropped. If the log would still need more memory than a plain run, it gives up.
    """

    def __init__(self, memory: DeviceMemory) -> None:
        self.waves: list[list[CommandLaunch]] = []
        self.why_not: str | None = None  # Why the call cannot be replayed.
        self.depends_on_data = False  # Whether other inputs of the same sizes may need other launches or checks.
        self._memory = memory
        memory.allocator.call_on_shortage(self._make_room)

    @property
    def is_recording(self) -> bool:
        return not self._memory.is_loading and self.why_not is None

    @property
    def launches(self) -> list[CommandLaunch]:
        return [launch for wave in self.waves for launch in wave]

    def give_up(self, reason: str) -> None:
        """Drops what was recorded and records nothing more. The first reason is kept."""
        self.waves = []
        self.why_not = self.why_not or reason
        self._memory.allocator.recycles = False
        self._memory.allocator.free_spare_blocks()

    def before_call(self) -> None:
        self._memory.allocator.recycles = self.is_recording

    def after_call(self) -> None:
        self._memory.allocator.recycles = False

    def before_wave(self, wave: Sequence[Command]) -> None:
        if not self.is_recording:
            return
        if len(self.waves) >= _MOST_WAVES:
            self.give_up(f"the call makes more than {_MOST_WAVES:,} launches")
        elif self._memory.allocator.is_wasteful:
            self.give_up("a replay would hold all buffers of the call at once, since their sizes keep changing")
        else:
            self.waves.append([])

    def before_launch(self, command: Command, launch: CommandLaunch) -> None:
        if self.is_recording:
            self.waves[-1].append(launch)

    def before_graph(self, commands: Sequence[Command], waves: Sequence[Sequence[CommandLaunch]]) -> None:
        self.before_wave(())
        if self.is_recording:
            self.waves[-1:] = map(list, waves)

    def before_simulation(self, dispatch: Command) -> None:
        if self.is_recording:
            self.give_up("a kernel is simulated, as it is in the middle of code generation")

    def on_read(self) -> None:
        self.depends_on_data = True

    def on_expectation(self, expectation: Expectation) -> None:
        self.depends_on_data = True

    def _make_room(self) -> None:
        self.give_up("a replay of the call would pass the memory limit")
