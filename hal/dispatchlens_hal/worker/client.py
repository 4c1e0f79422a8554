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
from dispatchlens_hal.protocol.jobs import LargeFile
from dispatchlens_hal.protocol.progress import Activity, Failure, Progress, Reply, Success
from dispatchlens_hal.protocol.requests import CrashedSite, ProfileRequest, Request, ResultT
from dispatchlens_hal.worker import channel
from dispatchlens_hal.worker.partial_profiles import PartialProfile
from dispatchlens_hal.worker.processes import end_process_group
from dispatchlens_hal.worker.shared_memory import SharedMemory

DEFAULT_TIMEOUT = 300.0
_CRASHES_SURVIVED = 8
_STDERR_TAIL_BYTES = 2000
# -P keeps the working directory, which may be an untrusted workspace, off the import path.
_COMMAND = (sys.executable, "-P", "-m", "dispatchlens_hal.worker.main")


class RunError(Exception):
    """A run failed or was refused. The offsets are places in the analysed text."""

    def __init__(self, message: str, offset: int | None = None, related: tuple[int, ...] = ()) -> None:
        super().__init__(message, offset, related)
        self.message = message
        self.offset = offset
        self.related = related

    def __str__(self) -> str:
        return self.message


class WorkerDiedError(RunError):
    """The process ended by itself, as it does when a kernel crashes."""


class RunCancelledError(RunError):
    """The process was stopped because nobody wants its answer."""


class TimeLimitError(RunError):
    """The process was stopped at the time limit."""


class Worker:
    """Runs requests in a subprocess, one at a time. `stop` may be called from any thread."""

    def __init__(self) -> None:
        self.generation = 0  # Counts the processes, so that a caller can tell when their state is gone.
        self._process: subprocess.Popen[bytes] | None = None
        self._stderr: IO[bytes] | None = None
        self._shared: SharedMemory | None = None
        self._text_sent: bytes | LargeFile | None = None  # The text that the process has open.
        self._request_lock = threading.Lock()
        self._start_lock = threading.Lock()
        self._why_stopped: RunError | None = None

    @property
    def pid(self) -> int | None:
        """Returns the id of the process, or None if none is running."""
        process = self._live_process()
        return process.pid if process else None

    def start(self) -> subprocess.Popen[bytes]:
        """Returns the running process. Call it early to have the process start while other work goes on."""
        with self._start_lock:
            if process := self._live_process():
                return process
            self._discard()
            with contextlib.suppress(OSError):
                self._stderr = tempfile.TemporaryFile()  # noqa: SIM115
            self._shared = SharedMemory.create()
            descriptors = [self._shared.descriptor] if self._shared else []
            self._process = subprocess.Popen(
                [*_COMMAND, *map(str, descriptors)],
                pass_fds=descriptors,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._stderr or subprocess.DEVNULL,
                start_new_session=True,
            )
            self.generation += 1
            return self._process

    def stop(self, why: RunError | None = None) -> None:
        """Ends the process and the tools that it has started. A request under way fails with `why`."""
        self._why_stopped = why or RunCancelledError("the run was cancelled")
        if process := self._live_process():
            end_process_group(process.pid)
            process.wait()

    def close(self) -> None:
        """Ends the process and closes its pipes."""
        self.stop()
        with self._start_lock:
            self._discard()

    def request(
        self, request: Request[ResultT], progress: Progress | None = None, timeout: float = DEFAULT_TIMEOUT
    ) -> ResultT:
        """Returns the result of a request, or raises `RunError`.

        A profile goes on without a site that has crashed, and at the time limit it has the sites that were timed.
        """
        deadline = time.monotonic() + timeout
        so_far = PartialProfile(progress)
        with self._request_lock:
            try:
                outcome = self._outcome(request, so_far.hear, deadline, timeout)
            except TimeLimitError as error:
                if profile := so_far.stopped_at(error.offset, error.message):
                    return typing.cast(ResultT, profile)
                raise
        if isinstance(outcome, Failure):
            raise RunError(outcome.message, outcome.offset, outcome.related)
        return msgspec.convert(outcome.result, request.result_type(), dec_hook=decode_line)

    def _live_process(self) -> subprocess.Popen[bytes] | None:
        process = self._process
        return process if process and process.poll() is None else None

    def _outcome(
        self, request: Request[Any], progress: Progress | None, deadline: float, timeout: float
    ) -> Success | Failure:
        """Returns how a request ends, after repeating it in a fresh process for each crash that it can avoid."""
        while True:
            self._why_stopped = None
            process = self.start()
            try:
                with self._time_limit(deadline, timeout):
                    return self._exchange(process, request, progress)
            except WorkerDiedError as death:
                retry = _avoiding(request, death)
                if retry is None:
                    raise
                request = retry

    def _exchange(
        self, process: subprocess.Popen[bytes], request: Request[Any], progress: Progress | None
    ) -> Success | Failure:
        """Sends a request, and passes on the progress notes until it ends."""
        assert process.stdin and process.stdout
        current_offset = None
        try:
            channel.send(process.stdin, self._without_known_text(request), self._shared)
            while True:
                reply: Reply = channel.decode(channel.read_frame(process.stdout), Reply, self._shared)
                if isinstance(reply, Success | Failure):
                    self._text_sent = request.job.text if isinstance(reply, Success) else None
                    return reply
                if isinstance(reply, Activity):
                    current_offset = reply.place.offset if reply.place else None
                if progress:
                    progress(reply)
        except channel.ChannelClosedError:
            raise self._error_for_ending(process, current_offset) from None
        except BaseException:
            # The process is still at work, and its replies would be taken for those of the next request.
            self.stop()
            raise

    def _without_known_text(self, request: Request[Any]) -> Request[Any]:
        if request.job.text is not self._text_sent:
            return request
        return msgspec.structs.replace(request, job=msgspec.structs.replace(request.job, text=None))

    @contextlib.contextmanager
    def _time_limit(self, deadline: float, timeout: float) -> Iterator[None]:
        """Stops the process if the block has not ended by the deadline."""
        too_late = TimeLimitError(f"the run was stopped at its time limit of {timeout:g} s (--timeout)")
        seconds_left = max(deadline - time.monotonic(), 0)
        alarm = threading.Timer(min(seconds_left, threading.TIMEOUT_MAX), self.stop, [too_late])
        alarm.daemon = True
        alarm.start()
        try:
            yield
        finally:
            alarm.cancel()

    def _error_for_ending(self, process: subprocess.Popen[bytes], offset: int | None) -> RunError:
        """Returns the error for a process that ended in the middle of a request, at the op at `offset`."""
        why_stopped = self._why_stopped
        self.stop()
        if why_stopped:
            return type(why_stopped)(why_stopped.message, offset)
        message = f"the worker process ended ({_describe_status(process.wait())})"
        if last_words := self._last_line_of_stderr():
            message += f": {last_words}"
        return WorkerDiedError(message, offset)

    def _last_line_of_stderr(self) -> str:
        if self._stderr is None:
            return ""
        size = self._stderr.seek(0, os.SEEK_END)
        self._stderr.seek(max(size - _STDERR_TAIL_BYTES, 0))
        lines = self._stderr.read().decode("utf-8", "replace").strip().splitlines()
        return lines[-1] if lines else ""

    def _discard(self) -> None:
        if self._process:
            for stream in filter(None, (self._process.stdin, self._process.stdout, self._stderr)):
                with contextlib.suppress(OSError):
                    stream.close()
        if self._shared:
            self._shared.close()
        self._process = None
        self._stderr = None
        self._shared = None
        self._text_sent = None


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
