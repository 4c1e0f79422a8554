"""Calls a function and returns its results."""

from dispatchlens_hal.device.arguments import Call
from dispatchlens_hal.device.instance import Instance
from dispatchlens_hal.measure.context import AnnouncingDevice, RunContext
from dispatchlens_hal.protocol.progress import Activity
from dispatchlens_hal.protocol.requests import RunRequest
from dispatchlens_hal.protocol.runs import RunResult


def run(context: RunContext, request: RunRequest) -> RunResult:
    """Returns the results of a call. It is refused if any weight that it reads is missing."""
    call = Call(context.program, request.job)
    instance = context.kept_instance if request.keeps_globals else None
    if instance is None:
        instance = Instance(context.program, AnnouncingDevice(context, request.job.settings))
    context.progress(Activity(doing="compiling"))
    instance.prepare(call)
    instance.load()
    if request.keeps_globals:
        context.kept_instance = instance
    results = instance.download(call.function, instance.call(call))
    return RunResult(
        function=call.function.symbol,
        results=results,
        synthetic=sorted(instance.device.memory.stand_ins),
        peak_transient_bytes=instance.device.peak_transient_bytes,
    )
