"""The handle of a worker. It starts on first use, and again after it has died or been stopped."""

import contextlib
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
import time
from dataclasses import replace
from typing import IO, Any

from dispatchlens_hal.jobs import Job, Json, Progress

DEFAULT_TIMEOUT = 300.0
_CRASHES_SURVIVED = 8


class RunError(Exception):
    """A run failed or was refused. The offsets are places in the text."""

    def __init__(self, message: str, offset: int | None = None, related: tuple[int, ...] = ()) -> None:
        super().__init__(message, offset, related)
        self.message, self.offset, self.related = message, offset, related

    def __str__(self) -> str:
        return self.message


class WorkerDiedError(RunError):
    pass


class RunCancelledError(RunError):
    pass


class Worker:
    """One request runs at a time. `stop` may be called from any thread."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._errors: IO[bytes] | None = None
        self._turn = threading.Lock()
        self._starting = threading.Lock()
        self._why_stopped: RunError | None = None
        self.generation = 0  # Counts the processes, so that a caller can tell when their state is gone.

    @property
    def pid(self) -> int | None:
        return self._process.pid if self._process and self._process.poll() is None else None

    def start(self) -> subprocess.Popen[bytes]:
        with self._starting:
            if self._process is None or self._process.poll() is not None:
                self._discard()
                with contextlib.suppress(OSError):
                    self._errors = tempfile.TemporaryFile()  # noqa: SIM115
                # -P keeps the working directory, which may be an untrusted workspace, off the import path.
                command = [sys.executable, "-P", "-m", "dispatchlens_hal.worker.main"]
                pipes = {
                    "stdin": subprocess.PIPE,
                    "stdout": subprocess.PIPE,
                    "stderr": self._errors or subprocess.DEVNULL,
                }
                self._process = subprocess.Popen(command, start_new_session=True, **pipes)  # type: ignore[call-overload]
                self.generation += 1
            assert self._process
            return self._process

    def stop(self, why: RunError | None = None) -> None:
        """Ends the process and the tools that it has started."""
        self._why_stopped = why or RunCancelledError("the run was cancelled")
        if (process := self._process) and process.poll() is None:
            end_process_group(process.pid)
            process.wait()

    def close(self) -> None:
        self.stop()
        with self._starting:
            self._discard()

    def request(
        self, operation: str, job: Job, progress: Progress | None = None, timeout: float = DEFAULT_TIMEOUT
    ) -> Any:
        """A profile goes on without a site whose kernel has crashed."""
        deadline = time.monotonic() + timeout
        with self._turn:
            while True:
                try:
                    return self._exchange(operation, job, progress, deadline, timeout)
                except WorkerDiedError as death:
                    if (
                        operation != "profile"
                        or death.offset is None
                        or death.offset in job.avoided
                        or len(job.avoided) >= _CRASHES_SURVIVED
                    ):
                        raise
                    job = replace(job, avoided={**job.avoided, death.offset: death.message})

    def _exchange(self, operation: str, job: Job, progress: Progress | None, deadline: float, timeout: float) -> Any:
        self._why_stopped = None
        process, place = self.start(), None
        assert process.stdin and process.stdout
        late = RunError(f"the run was stopped at its time limit of {timeout:g} s (--timeout)")
        alarm = threading.Timer(min(max(deadline - time.monotonic(), 0), threading.TIMEOUT_MAX), self.stop, [late])
        alarm.daemon = True
        alarm.start()
        try:
            request = pickle.dumps((operation, job), pickle.HIGHEST_PROTOCOL)
            process.stdin.writelines((len(request).to_bytes(8, "little"), request))
            process.stdin.flush()
            while (message := pickle.load(process.stdout))[0] == "progress":
                note: Json = message[1]
                place = note.get("offset") if "doing" in note else place
                if progress:
                    progress(note)
        except (OSError, EOFError, ValueError, pickle.UnpicklingError):
            why = self._why_stopped
            self.stop()
            raise (
                type(why)(why.message, place) if why else WorkerDiedError(self._death_notice(process), place)
            ) from None
        except BaseException:
            self.stop()
            raise
        finally:
            alarm.cancel()
        if message[0] == "error":
            raise RunError(*message[1])
        return message[1]

    def _death_notice(self, process: subprocess.Popen[bytes]) -> str:
        status, said = process.wait(), ""
        if self._errors:
            self._errors.seek(max(self._errors.seek(0, 2) - 2000, 0))
            said = "".join(self._errors.read().decode("utf-8", "replace").strip().splitlines()[-1:])
        how = (signal.strsignal(-status) or f"signal {-status}").lower() if status < 0 else f"exit status {status}"
        return f"the worker process ended ({how})" + (f": {said}" if said else "")

    def _discard(self) -> None:
        for stream in (self._process.stdin, self._process.stdout, self._errors) if self._process else ():
            with contextlib.suppress(OSError):
                stream.close() if stream else None
        self._process = self._errors = None


def end_process_group(pid: int) -> None:
    with contextlib.suppress(OSError):
        if hasattr(os, "killpg"):
            os.killpg(pid, signal.SIGKILL)
        else:
            os.kill(pid, signal.SIGTERM)
