"""The ways in which a measurement takes part in a run. See `Device.listening`."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from dispatchlens_analyses.host.commands import Command, Event, Expectation
from dispatchlens_grammar.tree import Op
from dispatchlens_hal.device.launches import CommandLaunch


class Listener:
    """Hears of what a device does, in the initializers and in calls. A listener overrides the methods that it needs."""

    def before_call(self) -> None:
        """The initializers have run, and a call begins."""

    def after_call(self) -> None:
        """The call has returned, or has failed."""

    def before_wave(self, wave: Sequence[Command]) -> None:
        """Commands that do not depend on each other are about to run."""

    def before_command(self, command: Command) -> None:
        """A command is about to be compiled and checked."""

    def before_launch(self, command: Command, launch: CommandLaunch) -> None:
        """The device is about to run a command. It never does while a `CommandRunner` listens."""

    def before_graph(self, commands: Sequence[Command], waves: Sequence[Sequence[CommandLaunch]]) -> None:
        """The device is about to run some commands as a graph. A listener hears nothing else of them."""

    def before_simulation(self, dispatch: Command) -> None:
        """The device is about to run a kernel op by op, which needs no launch."""

    def after_wave(self, wave: Sequence[Command]) -> None:
        """All commands of a wave have run."""

    def after_event(self, event: Event) -> None:
        """The device has carried out a request of the host code, or has failed at it."""

    def on_read(self) -> None:
        """The host code reads a number from the device, so what it does next may depend on the data."""

    def on_broken_promise(self, op: Op, message: str) -> None:
        """A number in the host code is not what a `util.assume.int` says."""

    def on_expectation(self, expectation: Expectation) -> None:
        """The host code has reached a `check` op."""


class CommandRunner(Listener, ABC):
    """A listener that runs the commands in the device's place, one at a time. A device has at most one."""

    @abstractmethod
    def run_command(self, command: Command) -> None:
        """Carries out a command, usually with `Device.prepare` and `Device.run`."""
