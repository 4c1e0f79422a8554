"""Finds and runs the command-line tools of the user's IREE. They are started without a shell."""

import importlib.util
import os
import re
import shlex
import signal
import subprocess
import sys
from collections.abc import Callable, Sequence
from typing import NamedTuple

import msgspec

from dispatchlens_analyses.errors import ProgramError
from dispatchlens_analyses.remedies import Remedy, Setting
from dispatchlens_hal.processes.children import run_in_own_group

_HOW_TO_GET = "install it with `pip install iree-base-compiler iree-base-runtime` (our `iree` extra)"
_DIAGNOSTIC = re.compile(r"^.*?:(\d+):(\d+): (error|warning): (.*)$", re.MULTILINE)
_WARNING = re.compile(r"^(?:\S.*?:(?:(\d+):(\d+):)? )?warning: (.*)$", re.MULTILINE)
_FOLDERS_IN_WHEELS = ("compiler/_mlir_libs", "_runtime_libs")
_OUTPUT_BYTES_READ = 1_000_000
_MESSAGE_LENGTH = 600
_LINES_QUOTED = 3
_COMMAND_FOLLOWS = "The command was: "


class IreeDiagnostic(NamedTuple):
    """A message of a tool that has a place in the tool's input."""

    line: int
    byte_column: int
    severity: str
    message: str


class IreeError(ProgramError):
    """A tool is missing, or it failed."""

    def __init__(self, message: str, diagnostics: Sequence[IreeDiagnostic] = (), output: str | None = None) -> None:
        super().__init__(message)
        self.diagnostics = diagnostics
        self.output = output  # What the tool printed, or None if it did not start.

    @property
    def cause(self) -> str:
        """The message without the command."""
        return self.message.partition(_COMMAND_FOLLOWS)[0].rstrip()


class IreeTimeoutError(IreeError):
    """A tool was stopped at its time limit."""


Runner = Callable[[Sequence[str], bytes, float | None], subprocess.CompletedProcess[bytes]]
"""Runs a command with an input and a time limit. A front passes `ChildProcesses.run`."""


class IreeTools(msgspec.Struct, frozen=True):
    """Where the user's IREE is, and the flags that the user wants it to get."""

    folder: str | None = None
    compile_flags: Sequence[str] = ()
    run_flags: Sequence[str] = ()
    device: str | None = None

    def find(self, tool: str) -> str:
        """Returns the path of a tool. Raises `IreeError` if it is missing."""
        if self.folder:
            folders = [os.path.abspath(os.path.join(self.folder, inner)) for inner in ("", "tools", "bin")]
            missing = IreeError(f"{tool} is not in {self.folder}")
        else:
            folders = _installed_folders()
            missing = IreeError(f"this needs IREE, and {tool} was not found; {_HOW_TO_GET}")
            missing.remedy = Remedy(Setting.IREE_PATH)
        # `shutil.which` would also look in the current folder on Windows, which may not be trusted.
        suffixes = (".exe", ".cmd", ".bat") if sys.platform == "win32" else ("",)
        for path in (os.path.join(folder, tool + suffix) for folder in folders for suffix in suffixes):
            if os.path.isfile(path) and os.access(path, os.X_OK):
                return path
        raise missing

    def run(
        self,
        tool: str,
        *arguments: str,
        stdin: bytes | None = None,
        timeout: float | None = None,
        runner: Runner = run_in_own_group,
    ) -> bytes:
        """Runs a tool and returns what it prints. Raises `IreeError`, which quotes the command, if it fails."""
        return self.completed(tool, *arguments, stdin=stdin, timeout=timeout, runner=runner).stdout

    def completed(
        self, tool: str, *arguments: str, stdin: bytes | None, timeout: float | None, runner: Runner
    ) -> subprocess.CompletedProcess[bytes]:
        """Does the same, and returns the process, which also has the tool's warnings and remarks."""
        command = [self.find(tool), *arguments]
        quote = f"{_COMMAND_FOLLOWS}{shlex.join([tool, *arguments])}"
        try:
            process = runner(command, stdin or b"", timeout)
        except subprocess.TimeoutExpired:
            message = f"{tool} was stopped at the time limit of {timeout:g} s. {quote}"
            raise IreeTimeoutError(message, output="") from None
        except OSError as error:
            raise IreeError(f"{tool} could not be started: {error.strerror}. {quote}") from None
        if process.returncode != 0:
            raise _failure(tool, process, quote)
        return process


def warnings_in(log: bytes) -> list[IreeDiagnostic]:
    """Returns the distinct warnings that a tool printed. The line of one that has no place is 0."""
    found = _WARNING.findall(log.decode("utf-8", "replace"))
    warnings = (
        IreeDiagnostic(int(line or 0), int(column or 0), "warning", message[:_MESSAGE_LENGTH])
        for line, column, message in found
    )
    return list(dict.fromkeys(warnings))


def _installed_folders() -> list[str]:
    """Returns the folders to search for a tool. The wheels' binaries come first: they start faster than scripts."""
    package = importlib.util.find_spec("iree")
    roots = package.submodule_search_locations if package else None
    folders = [os.path.join(root, inner) for root in roots or () for inner in _FOLDERS_IN_WHEELS]
    if folders and os.path.isdir(folders[0]):
        folders.append(os.path.dirname(sys.executable))
    folders += os.get_exec_path()
    # A relative entry of PATH would run a tool out of the workspace, which may not be trusted.
    return [folder for folder in folders if os.path.isabs(folder)]


def _failure(tool: str, process: subprocess.CompletedProcess[bytes], quote: str) -> IreeError:
    """Returns the error for a tool that ended badly, with its first error or else the first lines that it printed."""
    output = (process.stderr or process.stdout)[:_OUTPUT_BYTES_READ].decode("utf-8", "replace")
    diagnostics = [
        IreeDiagnostic(int(line), int(column), severity, message[:_MESSAGE_LENGTH])
        for line, column, severity, message in _DIAGNOSTIC.findall(output)
    ]
    first_error = next((diagnostic.message for diagnostic in diagnostics if diagnostic.severity == "error"), None)
    first_lines = " ".join(output.strip().splitlines()[:_LINES_QUOTED])[:_MESSAGE_LENGTH]
    outcome = f"crashed ({signal.strsignal(-process.returncode)})" if process.returncode < 0 else "failed"
    is_stack_dump = first_lines.startswith("Please report issues")
    if cause := first_error or ("" if is_stack_dump else first_lines):
        outcome += f": {cause}"
    return IreeError(f"{tool} {outcome}. {quote}", diagnostics, output)
