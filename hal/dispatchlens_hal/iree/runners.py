"""Starts IREE's runtime tools behind a command prefix, such as an emulator, `ssh board` or `adb shell`."""

import contextlib
import os
import re
import shlex
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec

from dispatchlens_analyses.errors import InputError
from dispatchlens_analyses.remedies import Remedy, Setting
from dispatchlens_hal.iree.boards import Board, find_shell
from dispatchlens_hal.iree.tools import IreeError, IreeTools, Runner
from dispatchlens_hal.processes.children import run_in_own_group

_RUNTIME_TOOLS = ("iree-run-module", "iree-benchmark-module")
_PROBE_SECONDS = 60
_EMULATOR = re.compile(r"qemu.*|emulator-\d+|sde(64)?|valgrind|box64|armie|gem5.*|spike|FEX.*")
# systemd says `qemu` only of a machine that is emulated, and `kvm` of one that runs at the processor's speed.
_SIGNS_OF_EMULATION = "systemd-detect-virt | grep -x qemu; getprop ro.kernel.qemu | grep -x 1"


class Prefix(msgspec.Struct, frozen=True):
    """The words that go before a tool, and the folder in which that command finds the tools."""

    words: tuple[str, ...]
    tools_folder: str | None = None


class Machine(NamedTuple):
    """Where a prefix runs the tools."""

    command: str
    says_emulated: bool
    """Whether the command or the machine is known as an emulator."""
    architecture: str | None = None
    """What `uname` calls its processor, or None if it is this machine."""
    cores: int | None = None


class _PrefixedTools(IreeTools, frozen=True):
    """The user's tools, of which those that run a module start behind a prefix. The others run here."""

    prefix: Prefix = Prefix(())
    board: Board | None = None

    def find(self, tool: str) -> str:
        if tool not in _RUNTIME_TOOLS:
            return super().find(tool)
        if self.prefix.tools_folder:
            return f"{self.prefix.tools_folder}/{tool}"
        return tool if self.board else super().find(tool)

    def run(
        self,
        tool: str,
        *arguments: str,
        stdin: bytes | None = None,
        timeout: float | None = None,
        runner: Runner = run_in_own_group,
    ) -> bytes:
        if tool in _RUNTIME_TOOLS:
            runner = self.board.run if self.board else self._run_here
        return super().run(tool, *arguments, stdin=stdin, timeout=timeout, runner=runner)

    def _run_here(
        self, command: Sequence[str], stdin: bytes, timeout: float | None
    ) -> subprocess.CompletedProcess[bytes]:
        return run_in_own_group([*self.prefix.words, *command], stdin, timeout)


@contextlib.contextmanager
def tools_behind(prefix: Prefix, tools: IreeTools, folder: Path) -> Iterator[tuple[IreeTools, Machine]]:
    """Gives tools that run modules behind a prefix. Raises `InputError` if they cannot be started there.

    A script can hide what a prefix is, so this is found by trial: either a tool behind it can read a file in `folder`,
    or it leads to a shell, through which files are then copied.
    """
    command = shlex.join(prefix.words)
    names_emulator = any(_EMULATOR.fullmatch(os.path.basename(word)) for word in prefix.words)
    here = _PrefixedTools(**msgspec.structs.asdict(tools), prefix=prefix)
    why_not_here = _why_not_sharing_files(here, folder)
    if why_not_here is None:
        yield here, Machine(command, names_emulator)
        return
    shell = find_shell(prefix.words, _PROBE_SECONDS)
    if shell is None:
        raise _refusal(command, why_not_here, prefix)
    with contextlib.closing(Board(shell)) as board:
        there = msgspec.structs.replace(here, board=board)
        if why_not_there := _why_not_sharing_files(there, folder):
            raise _refusal(command, why_not_there, prefix)
        facts = shell.output(f"uname -m; nproc || echo; {{ {_SIGNS_OF_EMULATION}; }}; true").decode("utf-8", "replace")
        architecture, cores, signs = (fact.strip() for fact in f"{facts}\n\n".split("\n", 2))
        is_emulated = names_emulator or bool(signs)
        yield there, Machine(command, is_emulated, architecture, int(cores) if cores.isdecimal() else None)


def _why_not_sharing_files(tools: IreeTools, folder: Path) -> IreeError | None:
    """Has a tool read a file. A shell in between would split the name at its space."""
    flag_file = folder / "a probe"
    flag_file.write_text("--list_drivers\n")
    try:
        printed = tools.run(_RUNTIME_TOOLS[0], f"--flagfile={flag_file}", timeout=_PROBE_SECONDS)
    except IreeError as error:
        return error
    return None if b"driver" in printed else IreeError(f"{_RUNTIME_TOOLS[0]} printed no list of its drivers")


def _refusal(command: str, error: IreeError, prefix: Prefix) -> InputError:
    could_help = error.output is not None and prefix.tools_folder is None
    remedy = Remedy(Setting.RUNNER_TOOLS) if could_help else None
    return InputError(f"behind the runner `{command}`, {error.cause.removesuffix('.')}", remedy=remedy)
