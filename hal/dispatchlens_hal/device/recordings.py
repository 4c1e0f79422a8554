"""A call that is recorded once, and replayed for other inputs of the same sizes without evaluating the host code."""

from collections.abc import Sequence
from dataclasses import dataclass

from dispatchlens_analyses.host.commands import Expectation
from dispatchlens_analyses.host.ssa_values import Value
from dispatchlens_hal.device.launches import CommandLaunch
from dispatchlens_hal.device.listeners import Listener
from dispatchlens_hal.device.processor import CommandBuffer

_MOST_WAVES = 200_000


class Recorder(Listener):
    """Collects the launches of one call. It gives up on a call whose course may depend on its data."""

    def __init__(self) -> None:
        self.waves: list[Sequence[CommandLaunch]] | None = []

    def before_launches(self, launches: Sequence[CommandLaunch]) -> None:
        if self.waves is not None and len(self.waves) < _MOST_WAVES:
            self.waves.append(launches)
        else:
            self.waves = None

    def on_read(self) -> None:
        self.waves = None

    def on_expectation(self, expectation: Expectation) -> None:
        self.waves = None


@dataclass
class Recording:
    """The launches keep alive the memory of the arguments and the results, which every replay uses again."""

    arguments: list[Value]
    results: Sequence[object]
    commands: CommandBuffer
    peak_transient_bytes: int
