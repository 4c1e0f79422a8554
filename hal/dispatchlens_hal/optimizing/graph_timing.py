"""Times the kernels of some graphs inside the tuning call, on our device, where trying a plan needs no new module."""

import math
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from dispatchlens_analyses.errors import ProgramError
from dispatchlens_hal.compiler.neighbours import USUAL, Tuning
from dispatchlens_hal.compiler.target import Target
from dispatchlens_hal.device.arguments import Call
from dispatchlens_hal.device.device import DeviceOptions
from dispatchlens_hal.device.graph_launcher import StepLaunch
from dispatchlens_hal.device.instance import Instance
from dispatchlens_hal.device.kept_weights import KeptWeights
from dispatchlens_hal.device.launch_logs import LaunchLog
from dispatchlens_hal.device.launches import CommandLaunch
from dispatchlens_hal.device.processor import CommandBuffer
from dispatchlens_hal.graph.placing import PlacedGraph, TaskKernel
from dispatchlens_hal.measure.context import RunContext
from dispatchlens_hal.measure.in_call import InCallTimer
from dispatchlens_hal.protocol.jobs import Job
from dispatchlens_native.objects import host_cpu

Tunings = Mapping[TaskKernel, Tuning]

_FEWEST_ROUNDS = 2
_MOST_ROUNDS = 8
_SECONDS_FOR_A_TIMING = 0.4


class GraphTimer:
    """Records the launches of one call, and replays them with any plans. Raises `ProgramError` if it cannot."""

    def __init__(self, context: RunContext, job: Job, graphs: Sequence[PlacedGraph], target: Target) -> None:
        self.target = replace(target, triple=host_cpu().triple)
        self._device = context.new_device(DeviceOptions(job.settings, keeps_weights=True, target=self.target))
        self._device.graph_launcher.add(graphs)
        call = Call(context.program, job)
        instance = Instance(context.program, self._device)
        instance.prepare(call)
        arguments = instance.upload(call)
        log = LaunchLog(self._device.memory)
        with self._device.listening(log):
            instance.enter(call.function, arguments)
        if log.why_not:
            raise ProgramError(log.why_not)
        self._waves = log.waves

    def compile(self, kernel: TaskKernel, tuning: Tuning) -> None:
        """Compiles a plan ahead of its timing. Raises `PlanError` or `ProgramError` if it cannot be used."""
        target = replace(self.target, constant_bindings=kernel.weight_bindings)
        self._device.kernels.compile(kernel.kernel, target, fixed=tuning.steps)

    def times(self, rivals: Sequence[Tunings]) -> list[dict[StepLaunch, float]]:
        """Returns the nanoseconds of each launch under each of some sets of plans, which take turns to be timed."""
        kept_weights = KeptWeights(self._device.memory.allocator, self.target.threads)
        timers = []
        for tunings in rivals:
            waves = [[self._tuned(launch, tunings, kept_weights) for launch in wave] for wave in self._waves]
            timers.append(InCallTimer(waves, CommandBuffer(waves), self.target.threads))
        end = time.monotonic() + _SECONDS_FOR_A_TIMING * len(rivals)
        for done in range(_MOST_ROUNDS):
            if done >= _FEWEST_ROUNDS and time.monotonic() > end:
                break
            for timer in timers:
                timer.take_round(math.inf, restore=None)
        launches = [launch for wave in self._waves for launch in wave]
        return [
            {launch: own for launch, own in zip(launches, timer.lower_quartiles()) if isinstance(launch, StepLaunch)}
            for timer in timers
        ]

    def _tuned(self, launch: CommandLaunch, tunings: Tunings, kept_weights: KeptWeights) -> CommandLaunch:
        if not isinstance(launch, StepLaunch) or (tuning := tunings.get(launch.step.kernel, USUAL)) == USUAL:
            return launch
        return self._device.graph_launcher.replanned(launch, tuning.steps, kept_weights)


def by_kernel(times: Mapping[StepLaunch, float]) -> dict[TaskKernel, float]:
    """Returns the time of all launches of each kernel."""
    totals: dict[TaskKernel, float] = defaultdict(float)
    for launch, nanoseconds in times.items():
        totals[launch.step.kernel] += nanoseconds
    return dict(totals)
