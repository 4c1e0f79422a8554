"""Calls a function and gives its results."""

from collections.abc import Sequence

from dispatchlens_analyses.host.commands import Command
from dispatchlens_analyses.model.program import Program
from dispatchlens_grammar.tree import Op
from dispatchlens_hal.device.device import Device
from dispatchlens_hal.device.instance import Instance, complete_inputs
from dispatchlens_hal.jobs import Job, Json, Progress
from dispatchlens_hal.measure.sites import place_of


class AnnouncingDevice(Device):
    """Says which command it is at, so that a crash or a hang has a place."""

    def __init__(self, job: Job, progress: Progress) -> None:
        super().__init__(job.settings)
        self.progress = progress
        self._announced: set[Op] = set()

    def announce(self, command: Command) -> None:
        if command.op not in self._announced:
            self._announced.add(command.op)
            self.progress({"doing": "running", **place_of(command.op)})

    def execute(self, stretches: Sequence[Sequence[Command]]) -> None:
        for wave in stretches:
            self.announce(wave[0])
            super().execute([wave])


def run(program: Program, job: Job, progress: Progress) -> Json:
    """With the option `keep`, the module stays loaded, and the next such call finds its globals."""
    function = program.entry_point(job.function)
    inputs = complete_inputs(program, function, job.inputs)
    instance = program.chunk.cache.get("instance") if job.options.get("keep") else None
    if not isinstance(instance, Instance):
        instance = Instance(program, AnnouncingDevice(job, progress))
    progress({"doing": "compiling"})
    instance.prepare(function, inputs)
    instance.load()
    if job.options.get("keep"):
        program.chunk.cache["instance"] = instance
    results, device = instance.results(function, instance.call(function, inputs)), instance.device
    return {
        "function": function.symbol,
        "results": results,
        "synthetic": sorted(device.synthetic),
        "peak_transient_bytes": device.peak_transient_bytes,
    }
