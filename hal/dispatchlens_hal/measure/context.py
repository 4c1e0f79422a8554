"""What every measurement is given besides its request."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from dispatchlens_analyses.errors import InputError
from dispatchlens_analyses.host.commands import Command, Dispatch
from dispatchlens_analyses.kernels.ir import Repeat, all_statements
from dispatchlens_analyses.model.dispatchables import Dispatchable, dispatchables
from dispatchlens_analyses.model.program import Program, program_of
from dispatchlens_grammar.document import Document
from dispatchlens_grammar.text import mapped_text
from dispatchlens_grammar.tree import Op
from dispatchlens_hal.compiler.library import KernelLibrary
from dispatchlens_hal.device.arguments import Call
from dispatchlens_hal.device.device import Device, DeviceOptions
from dispatchlens_hal.device.instance import Instance
from dispatchlens_hal.device.launches import CommandLaunch
from dispatchlens_hal.device.listeners import Listener
from dispatchlens_hal.measure.roofline import Roofline
from dispatchlens_hal.protocol.common import Place
from dispatchlens_hal.protocol.jobs import Job, LargeFile, file_stamp
from dispatchlens_hal.protocol.progress import Activity, Progress


@dataclass(eq=False)
class RunContext:
    """A program, and what the worker's session keeps for it between requests."""

    program: Program
    kernels: KernelLibrary
    roofline: Roofline
    progress: Progress
    kept_instance: Instance | None = None
    """The loaded module whose globals last from call to call, once a request has asked for that."""

    def selected(self, job: Job) -> list[Dispatchable]:
        """Returns the sites that a job is about, in the order of the text."""
        return [dispatchable for dispatchable in dispatchables(self.program) if job.selects(dispatchable.op.start)]

    def for_job(self, job: Job) -> "RunContext":
        """Returns a context for a job about another text."""
        return RunContext(program_of(parsed(job).chunks[job.chunk]), self.kernels, self.roofline, self.progress)

    def new_device(self, options: DeviceOptions) -> Device:
        """Returns a device that reports its progress."""
        return Device(options, self.kernels, [ProgressNotes(self.progress)])

    def prepare(self, device: Device, call: Call) -> Instance:
        """Returns the program on a device, compiled and ready for a call."""
        instance = Instance(self.program, device)
        self.progress(Activity(doing="compiling"))
        instance.prepare(call)
        return instance


def parsed(job: Job) -> Document:
    """Returns the text of a job as a document. Raises `InputError` if it is in a file that has changed."""
    text = job.text
    assert text is not None, "only a job about the open text may leave its text out"
    if isinstance(text, LargeFile):
        if file_stamp(text.path) != text.stamp:
            raise InputError(f"{text.path} has changed since it was read")
        with open(text.path, "rb") as file:
            return Document(mapped_text(file), job.compiled_from)
    return Document(text, job.compiled_from)


def _running(command: Command) -> Activity:
    return Activity(doing="running", place=Place.of(command.op))


def _has_a_while_loop(command: Command) -> bool:
    export = command.export if isinstance(command, Dispatch) else None
    return export is not None and any(isinstance(each, Repeat) for each in all_statements(export.kernel.statements))


class ProgressNotes(Listener):
    """Says which op a device has reached, once for each, so that a crash or a hang has a place."""

    def __init__(self, progress: Progress, activity_at: Callable[[Command], Activity] = _running) -> None:
        self._progress = progress
        self._activity_at = activity_at
        self._announced: set[Op] = set()

    def before_command(self, command: Command) -> None:
        if command.op not in self._announced:
            self._announced.add(command.op)
            self._progress(self._activity_at(command))

    def before_graph(self, commands: Sequence[Command], waves: Sequence[Sequence[CommandLaunch]]) -> None:
        # A graph runs as a whole, so it is announced by the dispatch that is likeliest to hang.
        dispatches = [command for command in commands if isinstance(command, Dispatch)]
        self.before_command(max(dispatches, key=_has_a_while_loop, default=commands[0]))
