"""The handle of a worker. The process starts on first use, and again after it has died or been stopped."""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
import typing
from collections.abc import Iterator
from typing import IO, Any

import msgspec

from dispatchlens_analyses.records import decode_line
from dispatchlens_analyses.remedies import Remedy, Setting
from dispatchlens_hal.processes.children import ChildProcesses
from dispatchlens_hal.processes.errors import RunError, TimeLimitError, WorkerDiedError
from dispatchlens_hal.processes.folders import TemporaryFolder
from dispatchlens_hal.processes.forks import disown_after_fork, forks_allowed, forks_delayed
from dispatchlens_hal.protocol.jobs import LargeFile
from dispatchlens_hal.protocol.progress import Activity, Failure, Progress, Reply, Success
from dispatchlens_hal.protocol.requests import CrashedSite, ProfileRequest, Request, ResultT
from dispatchlens_hal.worker import FOLDER_VARIABLE, channel
from dispatchlens_hal.worker.partial_profiles import PartialProfile
from dispatchlens_hal.worker.shared_memory import SharedMemory

_DEFAULT_TIMEOUT = 300.0
_CRASHES_SURVIVED = 8
_STDERR_TAIL_BYTES = 2000
# -P keeps the working directory, which may be an untrusted workspace, off the import path.
_COMMAND = (sys.executable, "-P", "-m", "dispatchlens_hal.worker.main")


class _WorkerProcess:
    """One process of a worker, with all that ends with it."""

    def __init__(self, processes: ChildProcesses) -> None:
        self.text_sent: bytes | LargeFile | None = None  # The text that the process has open.
        self._stderr: IO[bytes] | None = None
        with contextlib.ExitStack() as resources:
            environment = {name: value for name, value in os.environ.items() if name != FOLDER_VARIABLE}
            with contextlib.suppress(OSError):  # Most requests need no temporary folder.
                self._stderr = resources.enter_context(tempfile.TemporaryFile())
                # A killed worker cannot remove its temporary files, so they all go into a folder of ours.
                folder = resources.enter_context(TemporaryFolder(is_guarded=False))
                environment |= dict.fromkeys((FOLDER_VARIABLE, "TMPDIR", "TEMP", "TMP"), str(folder))
            self.shared = SharedMemory.create()
            descriptors = [resources.enter_context(contextlib.closing(self.shared)).descriptor] if self.shared else []
            self.child = processes.start(
                [*_COMMAND, *map(str, descriptors)],
                pass_fds=descriptors,
                stderr=self._stderr or subprocess.DEVNULL,
                env=environment,
            )
            resources.callback(self.child.close)
            self._resources = resources.pop_all()

    @property
    def is_running(self) -> bool:
        return self.child.process.poll() is None

    def last_line_of_stderr(self) -> str:
        if self._stderr is None or self._stderr.closed:
            return ""
        size = self._stderr.seek(0, os.SEEK_END)
        self._stderr.seek(max(size - _STDERR_TAIL_BYTES, 0))
        lines = self._stderr.read().decode("utf-8", "replace").strip().splitlines()
        return lines[-1] if lines else ""

    def close(self) -> None:
        """Ends the process and the tools that it has started, and removes its temporary folder."""
        self._resources.close()


class Worker:
    """Runs requests in a subprocess, one at a time. `close` may be called from any thread."""

    def __init__(self) -> None:
        self.generation = 0  # Counts the processes, so that a caller can tell when their state is gone.
        self.is_closed = False
        self._why_stopped: RunError | None = None
        self.disown()
        disown_after_fork(self)

    def disown(self) -> None:
        """Starts over without a process. A forked child leaves the present one to its parent."""
        self._current: _WorkerProcess | None = None
        self._request_lock = threading.Lock()
        self._start_lock = threading.Lock()

    @property
    def pid(self) -> int | None:
        """Returns the id of the process, or None if none is running."""
        current = self._current
        return current.child.process.pid if current and current.is_running else None

    def start(self, processes: ChildProcesses) -> _WorkerProcess:
        """Returns the running process. Call it early to have the process start while other work goes on."""
        processes.require_permission()
        with forks_delayed(), self._start_lock:
            if self.is_closed:
                raise RunError("the worker has been closed")
            if self._current and not self._current.is_running:
                self._current.close()
                self._current = None
            if self._current is None:
                self._current = _WorkerProcess(processes)
                self.generation += 1
            return self._current

    def _stop(self, why: RunError) -> None:
        """Ends the process and the tools that it has started. A request under way fails with `why`."""
        self._why_stopped = why
        if current := self._current:
            current.child.wait()

    def close(self) -> None:
        """Ends the process for good."""
        with self._start_lock:
            self.is_closed = True
        self._stop(RunError("the worker has been closed"))
        self._discard(self._current)

    def request(
        self,
        request: Request[ResultT],
        processes: ChildProcesses,
        progress: Progress | None = None,
        timeout: float = _DEFAULT_TIMEOUT,
    ) -> ResultT:
        """Returns the result of a request, or raises `RunError`. Cancelling `processes` ends the request.

        A profile goes on without a site that has crashed, and at the time limit it has the sites that were timed.
        """
        deadline = time.monotonic() + timeout
        so_far = PartialProfile(progress)
        with forks_allowed(), self._request_lock, forks_delayed():
            try:
                outcome = self._outcome(request, processes, so_far.hear, deadline, timeout)
            except TimeLimitError as error:
                if profile := so_far.stopped_at(error.offset, request.job.terms.advise(error.message, error.remedy)):
                    return typing.cast(ResultT, profile)
                raise
        if isinstance(outcome, Failure):
            raise RunError(outcome.message, outcome.offset, outcome.related, outcome.remedy)
        return msgspec.convert(outcome.result, request.result_type(), dec_hook=decode_line)

    def _outcome(
        self, request: Request[Any], processes: ChildProcesses, progress: Progress, deadline: float, timeout: float
    ) -> Success | Failure:
        """Returns how a request ends, after repeating it in a fresh process for each crash that it can avoid."""
        while True:
            self._why_stopped = None
            current = self.start(processes)
            try:
                with processes.using(current.child), self._time_limit(deadline, timeout):
                    return self._exchange(current, request, progress)
            except BaseException as error:
                # A process that is still at work would send replies that pass for those of the next request.
                self._discard(current)
                if not isinstance(error, WorkerDiedError):
                    raise
                processes.require_permission()  # Cancelling kills the process too.
                retry = _avoiding(request, error)
                if retry is None:
                    raise
                request = retry

    def _exchange(self, current: _WorkerProcess, request: Request[Any], progress: Progress) -> Success | Failure:
        """Sends a request, and passes on the progress notes until it ends."""
        process = current.child.process
        assert process.stdin and process.stdout
        text = request.job.text
        if text is current.text_sent:
            job = msgspec.structs.replace(request.job, text=None, compiled_from=None)
            request = msgspec.structs.replace(request, job=job)
        current_offset = None
        try:
            channel.send(process.stdin, request, current.shared)
            while True:
                with forks_allowed():
                    frame = channel.read_frame(process.stdout)
                reply: Reply = channel.decode(frame, Reply, current.shared)
                if isinstance(reply, Success | Failure):
                    current.text_sent = text if isinstance(reply, Success) else None
                    return reply
                if isinstance(reply, Activity):
                    current_offset = reply.place.offset if reply.place else None
                progress(reply)
        except channel.ChannelClosedError:
            raise self._error_for_ending(current, current_offset) from None

    @contextlib.contextmanager
    def _time_limit(self, deadline: float, timeout: float) -> Iterator[None]:
        """Stops the process if the block has not ended by the deadline."""
        too_late = TimeLimitError(
            f"the run was stopped at its time limit of {timeout:g} s", remedy=Remedy(Setting.TIMEOUT)
        )
        seconds_left = max(deadline - time.monotonic(), 0)
        alarm = threading.Timer(min(seconds_left, threading.TIMEOUT_MAX), self._stop, [too_late])
        alarm.daemon = True
        alarm.start()
        try:
            yield
        finally:
            alarm.cancel()

    def _error_for_ending(self, current: _WorkerProcess, offset: int | None) -> RunError:
        """Returns the error for a process that ended in the middle of a request, at the op at `offset`."""
        if why_stopped := self._why_stopped:
            return type(why_stopped)(why_stopped.message, offset, remedy=why_stopped.remedy)
        message = f"the worker process ended ({_describe_status(current.child.wait())})"
        if last_words := current.last_line_of_stderr():
            message += f": {last_words}"
        return WorkerDiedError(message, offset)

    def _discard(self, process: _WorkerProcess | None) -> None:
        with self._start_lock:
            if process:
                process.close()
            if self._current is process:
                self._current = None


def _avoiding(request: Request[Any], death: WorkerDiedError) -> ProfileRequest | None:
    """Returns the request to repeat without the site that crashed, or None if repeating it would not help."""
    if not isinstance(request, ProfileRequest) or death.offset is None:
        return None
    has_crashed_before = any(site.offset == death.offset for site in request.crashed)
    if has_crashed_before or len(request.crashed) >= _CRASHES_SURVIVED:
        return None
    return msgspec.structs.replace(request, crashed=(*request.crashed, CrashedSite(death.offset, death.message)))


def _describe_status(status: int) -> str:
    if status >= 0:
        return f"exit status {status}"
    return (signal.strsignal(-status) or f"signal {-status}").lower()
