"""Starts the child processes of a front, if that is allowed, and ends them together with all that they started."""

import contextlib
import os
import signal
import subprocess
import sys
from collections.abc import Iterator, Sequence
from typing import Any

from dispatchlens_hal.processes.errors import RunCancelledError, RunError
from dispatchlens_hal.processes.forks import disown_after_fork, forks_allowed, forks_delayed

_HAS_PROCESS_GROUPS = hasattr(os, "killpg")


class Child:
    """A process with pipes for its input and output. It leads a new process group, or joins that of `leader`."""

    def __init__(self, command: Sequence[str], leader: "Child | None" = None, **options: Any) -> None:
        with forks_delayed():
            self.process: subprocess.Popen[bytes] = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                process_group=leader.process.pid if leader else 0,
                **options,
            )
            self._group = (leader or self).process.pid
            self._is_ours = True  # Once the process has been collected, its id may be given to another.
            disown_after_fork(self)

    def kill(self) -> None:
        """Kills the process and its descendants. Any thread may call this."""
        if self._is_ours:
            kill_process_group(self._group)

    def wait(self) -> int:
        """Kills whatever is left of the process and its descendants, and returns its exit status."""
        self.kill()
        self._is_ours = False
        return self.process.wait()

    def close(self) -> None:
        """Ends the process and closes its pipes."""
        self.wait()
        for pipe in filter(None, (self.process.stdin, self.process.stdout, self.process.stderr)):
            with contextlib.suppress(OSError):
                pipe.close()

    def disown(self) -> None:
        """Lets go of the pipes in a forked child, or the process would never see its input close."""
        self._is_ours = False
        self.process.returncode = 0
        # A pipe object may be locked by a thread that the fork left behind, so only its descriptor is replaced.
        with open(os.devnull, "r+b") as nothing:
            for pipe in filter(None, (self.process.stdin, self.process.stdout, self.process.stderr)):
                if not pipe.closed:
                    os.dup2(nothing.fileno(), pipe.fileno(), inheritable=False)
        self.process.stdin = self.process.stdout = self.process.stderr = None


class ChildProcesses:
    """The child processes of one command. Every process that a front starts is started here."""

    def __init__(self, *, may_execute: bool) -> None:
        self.may_execute = may_execute
        self._is_cancelled = False
        self._in_use: set[Child] = set()

    def require_permission(self) -> None:
        """Raises `RunError` if nothing may execute, and `RunCancelledError` if the command has been cancelled."""
        if not self.may_execute:
            raise RunError("nothing executes in a workspace that is not trusted")
        if self._is_cancelled:
            raise RunCancelledError("the run was cancelled")

    def cancel(self) -> None:
        """Kills the processes that the command is waiting for, and refuses any more. Any thread may call this."""
        self._is_cancelled = True
        for child in self._in_use.copy():
            child.kill()

    def start(self, command: Sequence[str], leader: Child | None = None, **options: Any) -> Child:
        """Starts a process, which the caller must close. The options are those of `subprocess.Popen`."""
        self.require_permission()
        return Child(command, leader, **options)

    @contextlib.contextmanager
    def using(self, child: Child) -> Iterator[None]:
        """Lets `cancel` kill a process during the block."""
        self._in_use.add(child)
        try:
            self.require_permission()
            yield
        finally:
            self._in_use.discard(child)

    def run(self, command: Sequence[str], stdin: bytes, timeout: float | None) -> subprocess.CompletedProcess[bytes]:
        """Runs a program to its end, as `subprocess.run` does. It does not outlive this process."""
        self.require_permission()
        with contextlib.ExitStack() as stack:
            leader = None
            if _HAS_PROCESS_GROUPS:
                leader = stack.enter_context(contextlib.closing(start_guard("os.killpg(0, signal.SIGKILL)")))
            child = stack.enter_context(contextlib.closing(self.start(command, leader, stderr=subprocess.PIPE)))
            with self.using(child), forks_allowed():
                stdout, stderr = child.process.communicate(stdin, timeout)
        self.require_permission()
        return subprocess.CompletedProcess(command, child.process.returncode, stdout, stderr)


def run_in_own_group(command: Sequence[str], stdin: bytes, timeout: float | None) -> subprocess.CompletedProcess[bytes]:
    """Runs a program in this process's group. That suits the worker, whose whole group its front ends."""
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        try:
            stdout, stderr = process.communicate(stdin, timeout)
        except BaseException:
            _kill_tree(process.pid)  # The program may be a script, whose child does the work.
            raise
    return subprocess.CompletedProcess(command, process.returncode, stdout, stderr)


def start_guard(statement: str, *arguments: str) -> Child:
    """Starts a process that runs a Python statement once this process has ended, unless it is closed before that.

    It notices the end by its input closing, so it also works after a signal that we cannot or may not handle.
    """
    program = f"import os, signal, sys; sys.stdin.buffer.read(); {statement}"
    return Child([sys.executable, "-I", "-S", "-c", program, *arguments], stderr=subprocess.DEVNULL)


def kill_process_group(pid: int) -> None:
    """Kills the group that a process leads or, where the system has no groups, the process and its descendants."""
    if _HAS_PROCESS_GROUPS:
        with contextlib.suppress(OSError):
            os.killpg(pid, signal.SIGKILL)
    else:
        _kill_tree(pid)


def _kill_tree(pid: int) -> None:
    import psutil

    with contextlib.suppress(psutil.Error):
        leader = psutil.Process(pid)
        for process in (*leader.children(recursive=True), leader):
            with contextlib.suppress(psutil.Error):
                process.kill()
