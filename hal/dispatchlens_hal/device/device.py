"""Our device, as the machine that the host evaluator drives. Each submission runs as it is made."""

from collections.abc import Sequence

from dispatchlens_analyses.host.commands import IMMEDIATE, Allocated, Command, Event, Machine, Released, Submission
from dispatchlens_analyses.host.values import Allocation, Range
from dispatchlens_analyses.statistics.dependencies import waves
from dispatchlens_grammar.tree import Op
from dispatchlens_grammar.values.scalars import scalar_from_bytes
from dispatchlens_hal.compiler.library import PLAIN, KernelLibrary
from dispatchlens_hal.compiler.target import Instruments, host_target
from dispatchlens_hal.device.launcher import Launcher
from dispatchlens_hal.device.launches import CommandLaunch, Launch
from dispatchlens_hal.device.memory import DeviceMemory
from dispatchlens_hal.device.processor import CommandBuffer
from dispatchlens_hal.device.recordings import Recorder
from dispatchlens_hal.protocol.jobs import RunSettings


class Device(Machine):
    """Runs commands on this machine's cores. A measurement overrides `run_wave` to do its work around them."""

    is_exact = True
    allows_synthetic = False
    """Whether missing weights may be made up. They may not where the results are what the user wants."""
    keeps_weights = False
    """Whether every call finds the weights packed."""
    instruments = PLAIN
    """What is built into the kernels, unless a launch asks for something else."""

    def __init__(self, settings: RunSettings, kernels: KernelLibrary) -> None:
        super().__init__()
        self.threads = settings.thread_count
        self.target = host_target(self.threads, settings.is_scalar)
        self.kernels = kernels
        self.memory = DeviceMemory(settings, self.allows_synthetic)
        self.peak_transient_bytes = 0
        self._transient_bytes = 0
        self.recorder: Recorder | None = None
        self.scalar_sites: set[Op] = set()  # They sum in the order and at the precision that the IR states.
        self.launcher = Launcher(self.memory, kernels, self.target)
        self._scalar_launcher = Launcher(self.memory, kernels, host_target(self.threads, is_scalar=True))

    def begin_call(self) -> None:
        self.memory.call += 1
        self.peak_transient_bytes = 0
        self._transient_bytes = 0

    def record(self, event: Event) -> None:
        """Carries out what the host code asks for."""
        if isinstance(event, Submission):
            self.submit(event)
            # Its timepoint lives on, and must not keep the memory of this and all earlier work from being freed.
            event.commands = ()
            event.awaited = IMMEDIATE
        elif isinstance(event, Allocated) and not event.allocation.contents:  # A constant is loaded when it is used.
            self._allocate(event.allocation)
        elif isinstance(event, Released):
            self._release(event.allocation)

    def submit(self, submission: Submission) -> None:
        """Runs the commands of a submission, wave by wave."""
        for wave in waves(submission.commands):
            self.run_wave(wave)

    def read(self, source: Range, element: str, op: Op) -> int | float:
        """Returns the number that the host code reads back from a buffer."""
        if self.recorder:
            self.recorder.give_up()
        return scalar_from_bytes(self.memory.read_as(source, element, op).tobytes(), element)

    def run_wave(self, wave: Sequence[Command]) -> None:
        """Runs commands that do not depend on each other."""
        launches = [self.prepare(command) for command in wave]
        if self.recorder:
            self.recorder.add(launches)
        self.run_together(launches)

    def prepare(self, command: Command, instruments: Instruments | None = None) -> CommandLaunch:
        """Returns a command ready to run. Raises `ProgramError` if it cannot be compiled or would leave its buffers."""
        if self.keeps_weights and not self.memory.is_loading:
            return self.launcher.prepare_with_kept_weights(command)
        launcher = self._scalar_launcher if command.op in self.scalar_sites else self.launcher
        return launcher.prepare(command, instruments or self.instruments)

    def run_together(self, launches: Sequence[Launch]) -> int:
        """Runs launches as one wave, and returns the nanoseconds that they took."""
        return CommandBuffer([launches]).run(self.threads)

    def _allocate(self, allocation: Allocation) -> None:
        storage = self.memory.storage_of(allocation)
        if allocation.kind == "transient":
            self._transient_bytes += storage.data.size
            self.peak_transient_bytes = max(self.peak_transient_bytes, self._transient_bytes)

    def _release(self, allocation: Allocation) -> None:
        if allocation.memory is None or allocation.kind not in ("transient", "staging"):
            return
        if allocation.kind == "transient":
            self._transient_bytes -= self.memory.storage_of(allocation).data.size
        self.memory.release(allocation)
