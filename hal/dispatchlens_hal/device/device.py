"""Our device, as the machine that the host evaluator drives. Each submission runs as it is made."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import final

from dispatchlens_analyses.effects.dependencies import waves
from dispatchlens_analyses.host.commands import (
    IMMEDIATE,
    Allocated,
    Barrier,
    Command,
    Dispatch,
    Event,
    Expectation,
    Machine,
    Released,
    Submission,
)
from dispatchlens_analyses.host.ssa_values import Value
from dispatchlens_analyses.host.values import Allocation, Range
from dispatchlens_grammar.tree import Op
from dispatchlens_grammar.values.scalars import scalar_from_bytes
from dispatchlens_hal.compiler.library import PLAIN, KernelLibrary
from dispatchlens_hal.compiler.target import Instruments, Target, host_target
from dispatchlens_hal.device.graph_launcher import GraphLauncher
from dispatchlens_hal.device.launcher import Launcher
from dispatchlens_hal.device.launches import CommandLaunch, Launch
from dispatchlens_hal.device.listeners import CommandRunner, Listener
from dispatchlens_hal.device.memory import DeviceMemory
from dispatchlens_hal.device.processor import CommandBuffer
from dispatchlens_hal.graph.passes import GraphOptions
from dispatchlens_hal.graph.placing import PlacedGraph
from dispatchlens_hal.protocol.jobs import RunSettings


@dataclass(frozen=True)
class DeviceOptions:
    """How a device treats weights and builds its kernels."""

    settings: RunSettings
    allows_synthetic: bool = False
    """Whether missing weights may be made up. They may not where the results are what the user wants."""
    keeps_weights: bool = False
    """Whether weights are packed once for all calls, which pays for a module that is called again."""
    graphs: GraphOptions | None = None
    """How segments run as graphs. Without that each command runs by itself, as a measurement or a check needs."""
    target: Target | None = None
    """What kernels are compiled for, if not for all that this machine has."""
    instruments: Instruments = PLAIN
    """What is built into the kernels, unless a launch asks for something else."""


def is_stepped(command: Command) -> bool:
    """Returns whether a command runs a kernel that is simulated op by op."""
    return isinstance(command, Dispatch) and command.export is not None and command.export.is_stepped


@final
class Device(Machine):
    """Runs commands on this machine's cores, and tells its listeners."""

    is_exact = True

    def __init__(self, options: DeviceOptions, kernels: KernelLibrary, listeners: Iterable[Listener] = ()) -> None:
        super().__init__()
        self.options = options
        self.target = options.target or host_target(options.settings.thread_count, options.settings.is_scalar)
        self.threads = self.target.threads
        self.kernels = kernels
        self.memory = DeviceMemory(options.settings, options.allows_synthetic)
        self.launcher = Launcher(self.memory, kernels, self.target)
        self._scalar_launcher = Launcher(self.memory, kernels, host_target(self.threads, is_scalar=True))
        kept_weights = self.launcher.kept_weights if options.keeps_weights else None
        self.graph_launcher = GraphLauncher(self.memory, kernels, self.target, kept_weights)
        self._listeners = tuple(listeners)
        self._host_values: Callable[[], Mapping[str, Value]] = dict
        self._postponed_releases: list[Allocation] | None = None  # It is a list while a graph's submissions come in.

    @contextlib.contextmanager
    def listening(self, *listeners: Listener) -> Iterator[None]:
        """Adds listeners for a while.

        Use this for a listener that holds the device. If the device held it for good, the two would form a cycle, and
        the device's memory would last until the garbage collector next runs.
        """
        earlier = self._listeners
        self._listeners = (*earlier, *listeners)
        try:
            yield
        finally:
            self._listeners = earlier

    @contextlib.contextmanager
    def calling(self, host_values: Callable[[], Mapping[str, Value]]) -> Iterator[None]:
        """Marks what happens inside the `with` block as one call. A graph takes its operands from the host's values."""
        self.memory.begin_call()
        self._host_values = host_values
        for listener in self._listeners:
            listener.before_call()
        try:
            yield
        finally:
            self._host_values = dict
            self._postponed_releases = None
            for listener in self._listeners:
                listener.after_call()

    def record(self, event: Event) -> None:
        """Carries out what the host code asks for."""
        try:
            self._carry_out(event)
        finally:
            for listener in self._listeners:
                listener.after_event(event)
        if isinstance(event, Submission):
            # Its timepoint lives on, and must not keep the memory of this and all earlier work from being freed.
            event.commands = ()
            event.awaited = IMMEDIATE

    def read(self, source: Range, element: str, op: Op) -> int | float:
        """Returns the number that the host code reads back from a buffer."""
        for listener in self._listeners:
            listener.on_read()
        return scalar_from_bytes(self.memory.read_as(source, element, op).tobytes(), element)

    def expect(self, expectation: Expectation) -> None:
        for listener in self._listeners:
            listener.on_expectation(expectation)

    def note_broken_promise(self, op: Op, message: str) -> None:
        for listener in self._listeners:
            listener.on_broken_promise(op, message)

    def prepare(
        self, command: Command, instruments: Instruments | None = None, is_scalar: bool = False
    ) -> CommandLaunch:
        """Returns a command ready to run. Raises `ProgramError` if it cannot be compiled or would leave its buffers.

        Scalar code sums in the order and at the precision that the IR states.
        """
        if self.options.keeps_weights and not self.memory.is_loading:
            return self.launcher.prepare_with_kept_weights(command)
        launcher = self._scalar_launcher if is_scalar else self.launcher
        return launcher.prepare(command, instruments or self.options.instruments)

    def run(self, *launches: Launch) -> int:
        """Runs launches as one wave, and returns the nanoseconds that they took."""
        return CommandBuffer([launches]).run(self.threads)

    def _carry_out(self, event: Event) -> None:
        graphs = {} if self.memory.is_loading else self.graph_launcher.graphs
        if isinstance(event, Submission) and event.op in graphs:
            self._submit_to_graph(event, graphs[event.op])
        elif isinstance(event, Submission):
            for wave in waves(event.commands):
                self._run_wave(wave)
        elif isinstance(event, Allocated) and not event.allocation.contents:  # A constant is loaded when it is used.
            self.memory.allocate(event.allocation)
        elif isinstance(event, Released) and self._postponed_releases is not None:
            self._postponed_releases.append(event.allocation)
        elif isinstance(event, Released):
            self.memory.release(event.allocation)

    def _submit_to_graph(self, submission: Submission, graph: PlacedGraph) -> None:
        """Checks the commands of a submission. The last one of a segment then runs the whole graph."""
        for command in submission.commands:
            if not isinstance(command, Barrier):
                self.launcher.check(command)
        releases = self._postponed_releases = self._postponed_releases or []
        if submission.op is not graph.segment.executions[-1]:
            return
        launches, arena = self.graph_launcher.launches(graph, self._host_values())
        for listener in self._listeners:
            listener.before_graph(graph.segment.commands, launches)
        CommandBuffer(launches).run(self.threads)
        self._postponed_releases = None
        for allocation in (arena, *releases):
            self.memory.release(allocation)

    def _simulate(self, dispatch: Command) -> None:
        from dispatchlens_hal.device.simulation import raise_if_stopped, simulate  # Few runs need the stepper.

        for listener in self._listeners:
            listener.before_simulation(dispatch)
        raise_if_stopped(dispatch, simulate(dispatch, self.memory))

    def _run_wave(self, wave: Sequence[Command]) -> None:
        """Runs commands that do not depend on each other."""
        listeners = self._listeners
        runner = next((listener for listener in listeners if isinstance(listener, CommandRunner)), None)
        for listener in listeners:
            listener.before_wave(wave)
        launches = []
        for command in wave:
            for listener in listeners:
                listener.before_command(command)
            if runner:
                runner.run_command(command)
                continue
            if is_stepped(command):
                self._simulate(command)
                continue
            launches.append(self.prepare(command))
            for listener in listeners:
                listener.before_launch(command, launches[-1])
        if launches:
            self.run(*launches)
        for listener in listeners:
            listener.after_wave(wave)
