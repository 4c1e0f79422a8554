"""Runs IREE's tools on a machine that has none of our files, through a command that reaches its shell."""

import contextlib
import itertools
import os
import re
import shlex
import subprocess
from collections.abc import Sequence
from pathlib import Path, PurePath
from typing import NamedTuple

from dispatchlens_hal.iree.tools import IreeError
from dispatchlens_hal.processes.children import Child, run_in_own_group

_READ_FILE = re.compile(r"(--module=|--flagfile=|--parameters=[^=]*=|--input=(?:[^@]*=)?@)(.+)", re.DOTALL)
_WRITTEN_FILE = re.compile(r"(--output=@|--device_profiling_output=)(.+)", re.DOTALL)
_PLAIN_SUFFIX = re.compile(r"\.\w+")
_COPIED_AT_ONCE = 64 << 20
_EVERY_BYTE = bytes(range(256))
_ANSWER_SECONDS = 30
_MESSAGE_LENGTH = 300


class Shell(NamedTuple):
    """A command that starts programs on a machine with a POSIX shell."""

    words: Sequence[str]
    joins_words: bool
    """Whether it hands its arguments to a shell as one line, as `ssh` and `adb shell` do."""

    def command(self, script: str) -> list[str]:
        words = ["/bin/sh", "-c", script]
        return [*self.words, shlex.join(words)] if self.joins_words else [*self.words, *words]

    def output(self, script: str, stdin: bytes = b"", timeout: float | None = None) -> bytes:
        """Returns what a script prints. Raises `IreeError` if it fails."""
        try:
            process = run_in_own_group(self.command(script), stdin, timeout)
        except subprocess.TimeoutExpired:
            raise IreeError(f"`{shlex.join(self.words)}` gave no answer to `{script}` in {timeout:g} s") from None
        if process.returncode:
            cause = process.stderr.decode("utf-8", "replace").strip()[:_MESSAGE_LENGTH]
            raise IreeError(f"`{shlex.join(self.words)}` failed at `{script}`: {cause}")
        return process.stdout


def find_shell(words: Sequence[str], timeout: float) -> Shell | None:
    """Returns the shell that a command leads to, or None if there is none."""
    for shell in (Shell(words, joins_words=False), Shell(words, joins_words=True)):
        with contextlib.suppress(IreeError, OSError):
            if b"42 answered" in shell.output("echo $((6 * 7)) answered", timeout=timeout):
                return shell
    return None


class _Copy(NamedTuple):
    there: str
    version: tuple[int, int]


class Board:
    """A temporary folder on another machine. Tools run there, with copies of the files that their flags name."""

    def __init__(self, shell: Shell) -> None:
        """Raises `IreeError` if files cannot be copied through the shell."""
        self._shell = shell
        if shell.output("cat", _EVERY_BYTE, _ANSWER_SECONDS) != _EVERY_BYTE:
            raise IreeError(
                f"files cannot be copied through `{shlex.join(shell.words)}`: "
                "it must pass its input on, use no terminal, and print nothing of its own"
            )
        self._folder = os.fsdecode(shell.output('mktemp -d "${TMPDIR:-/tmp}/dispatchlens-XXXXXX"')).strip()
        self._pid_file = shlex.quote(f"{self._folder}/pid")
        self._end_tool = f"[ ! -e {self._pid_file} ] || kill -9 $(cat {self._pid_file}); rm -f {self._pid_file}"
        # The guard acts when its input closes, and so also if this process is killed or the connection breaks.
        guard = f"trap '' HUP PIPE; cat > /dev/null; {self._end_tool}; rm -rf {shlex.quote(self._folder)}"
        self._guard = Child(shell.command(guard), stderr=subprocess.DEVNULL)
        self._copies: dict[str, _Copy] = {}
        self._numbers = itertools.count()

    def close(self) -> None:
        """Removes the folder."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._guard.process.communicate(timeout=_ANSWER_SECONDS)
        self._guard.close()

    def run(self, command: Sequence[str], stdin: bytes, timeout: float | None) -> subprocess.CompletedProcess[bytes]:
        """Runs a tool, and fetches the files that it writes. The time limit leaves out the copying."""
        self._remove_stale_copies()
        words = []
        written: dict[str, str] = {}
        for word in command:
            if (read := _READ_FILE.fullmatch(word)) and os.path.isfile(read[2]):
                word = read[1] + self._copy_of(read[2])
            elif output := _WRITTEN_FILE.fullmatch(word):
                word = output[1] + written.setdefault(output[2], self._new_path(output[2]))
            words.append(word)
        script = f"{shlex.join(words)} & echo $! > {self._pid_file}; wait $!; s=$?; rm -f {self._pid_file}; exit $s"
        try:
            process = run_in_own_group(self._shell.command(script), stdin, timeout)
        except subprocess.TimeoutExpired:
            self._shell.output(self._end_tool)  # Ending the connection does not end the tool.
            raise
        for here, there in written.items() if process.returncode == 0 else ():
            Path(here).write_bytes(self._shell.output(f"cat {shlex.quote(there)} && rm {shlex.quote(there)}"))
        return process

    def _new_path(self, here: str) -> str:
        """Returns an unused path with a file's suffix, by which IREE tells formats."""
        suffix = PurePath(here).suffix
        return f"{self._folder}/{next(self._numbers)}{suffix if _PLAIN_SUFFIX.fullmatch(suffix) else ''}"

    def _copy_of(self, here: str) -> str:
        if here not in self._copies:
            there = self._new_path(here)
            version = _version(here)
            with open(here, "rb") as file:
                self._shell.output(f"cat > {shlex.quote(there)}", file.read(_COPIED_AT_ONCE))
                while part := file.read(_COPIED_AT_ONCE):
                    self._shell.output(f"cat >> {shlex.quote(there)}", part)
            self._copies[here] = _Copy(there, version)
        return self._copies[here].there

    def _remove_stale_copies(self) -> None:
        stale = [
            here for here, copy in self._copies.items() if not os.path.exists(here) or _version(here) != copy.version
        ]
        if stale:
            self._shell.output(shlex.join(["rm", "-f", *(self._copies.pop(here).there for here in stale)]))


def _version(path: str) -> tuple[int, int]:
    status = os.stat(path)
    return status.st_size, status.st_mtime_ns
