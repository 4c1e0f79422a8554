"""The ways in which a program can fail: in IREE's compiler, in a run, or by the user's own test."""

import dataclasses
import os
import shlex
import subprocess
import sys
from collections.abc import Sequence
from typing import Literal, NamedTuple, Protocol

from msgspec.structs import replace

from dispatchlens.errors import Error
from dispatchlens.workspace.calls import CallSpec, ResolvedCall
from dispatchlens.workspace.execution import execute, job_for, parameter_files, prepare_call
from dispatchlens.workspace.iree import iree_tools, run_tool
from dispatchlens.workspace.reducing import signatures
from dispatchlens.workspace.sources import Source
from dispatchlens.workspace.workspace import Workspace
from dispatchlens_hal.iree.tools import IreeError, IreeTimeoutError
from dispatchlens_hal.protocol.findings import Check, FindingCode, VerifyResult
from dispatchlens_hal.protocol.requests import BisectRequest, SanitizeRequest, VerifyRequest

FailureKind = Literal["error", "crash", "mismatch", "run-error", "test"]

FILE_MARK = "{}"
_SHELL = ("cmd", "/c") if sys.platform == "win32" else ("/bin/sh", "-c")
_LONGEST_QUOTE = 200
_SECONDS_TO_BISECT = 30
_UNDEFINED_BEHAVIOUR = frozenset({Check.BOUNDS, Check.UNINITIALIZED, Check.DIVISION})


class Specimen(NamedTuple):
    """A program as it would be written, and how it is called."""

    text: bytes
    call: CallSpec = CallSpec()


class Failure(NamedTuple):
    """How a program fails."""

    kind: FailureKind
    message: str
    signature: tuple[str, ...] = ()
    """Two programs fail in the same way if these are equal, and their kinds."""
    line: int | None = None
    alone: bytes | None = None
    """For a mismatch at a site, a module with only that dispatch."""


class Criterion(Protocol):
    def failure_of(self, specimen: Specimen, seconds: float) -> Failure | None:
        """Returns how a program fails, if it does. Raises `Error` if that cannot be found out in time, or at all."""


class Compiling:
    """Finds errors and crashes of `iree-compile`."""

    def __init__(self, workspace: Workspace, flags: Sequence[str]) -> None:
        self._workspace = workspace
        self._flags = flags

    def failure_of(self, specimen: Specimen, seconds: float) -> Failure | None:
        settings = replace(self._workspace.settings, timeout=seconds)
        arguments = (*self._flags, "-", "-o", os.devnull)
        try:
            run_tool(self._workspace.access, settings, "iree-compile", *arguments, stdin=specimen.text)
        except IreeError as error:
            if error.output is None or isinstance(error, IreeTimeoutError):
                raise Error(error.message, remedy=error.remedy) from None
            return _failure_of_compiler(error, specimen.text)
        return None


def _failure_of_compiler(error: IreeError, text: bytes) -> Failure:
    first = next((each for each in error.diagnostics if each.severity == "error"), None)
    line = first.line if first else None
    message = error.cause.removesuffix(".")
    if signatures.is_crash(error):
        message = message.partition(":")[0]
        if words := signatures.last_words(error):
            return Failure("crash", f"{message}: {words}", (signatures.gist_of(words),), line)
        return Failure("crash", message, (message, signatures.crash_site(error)), line)
    quoted = b"".join(text.splitlines()[line - 1 : line]).decode("latin-1") if line else ""
    op = signatures.framework_op(quoted)
    return Failure("error", f"{message} ({op})" if op else message, (signatures.gist_of(message), op), line)


class Verifying:
    """Finds results of IREE that differ from ours, and failures of its runtime.

    A program that reads what nothing wrote, say, has no right result. So what the sanitizer finds is part of a failure.
    So is the guilty pass, or the search could drift from one fault of IREE to another.
    """

    def __init__(self, workspace: Workspace, rtol: float | None, atol: float | None) -> None:
        files = parameter_files(workspace.file, workspace.settings)
        parameters = tuple(f"{file.scope}={file.path}" if file.scope else file.path for file in files)
        settings = replace(workspace.settings, parameters=parameters, inputs={}, function=None)
        self._workspace = dataclasses.replace(workspace, settings=settings, on_note=None, on_progress=None)
        self._rtol = rtol
        self._atol = atol
        self._shows_at_a_site = False
        self._names_a_pass: bool | None = None  # Whether bisecting the first mismatch did. If not, no other is.

    def opened(self, specimen: Specimen, seconds: float) -> tuple[Workspace, ResolvedCall]:
        """Returns a workspace for a program, and its call."""
        source = Source.of_text(self._workspace.file.name, specimen.text)
        settings = replace(self._workspace.settings, timeout=seconds)
        workspace = dataclasses.replace(self._workspace, file=source, settings=settings, compiled=None)
        return workspace, prepare_call(workspace, specimen.call)

    def failure_of(self, specimen: Specimen, seconds: float) -> Failure | None:
        workspace, call = self.opened(specimen, seconds)
        if self._shows_at_a_site:  # With a selection, the whole call is not compiled too.
            call = dataclasses.replace(call, sites=frozenset(site.op.start for site in call.source.program.sites))
        tools = iree_tools(workspace.settings)
        result = execute(workspace, VerifyRequest(job=job_for(call), tools=tools, rtol=self._rtol, atol=self._atol))
        if not result.verification.findings:
            return None
        finding, *_ = result.verification.findings
        if finding.code is FindingCode.IREE_FAILED:
            cause = IreeError(finding.message).cause.removesuffix(".")
            return Failure("run-error", cause, (signatures.gist_of(cause),), finding.line)
        if result.culprit and result.culprit.side == "ours":
            raise Error(f"IREE is not at fault: {finding.message}")
        self._shows_at_a_site |= result.reproducer is not None
        checked = execute(workspace, SanitizeRequest(job=job_for(call), checks=_UNDEFINED_BEHAVIOUR))
        faults = tuple(sorted({each.code for each in checked.findings if each.severity == "error"}))
        guilty = "" if self._names_a_pass is False else self._guilty_pass(workspace, call, result, seconds)
        self._names_a_pass = self._names_a_pass or bool(guilty)
        message = f"IREE computes a wrong result{f' after {guilty}' if guilty else ''}"
        message += f": {finding.message.partition('. ')[0]}"
        return Failure(
            "mismatch", message, (guilty, *faults), finding.line, result.reproducer.text if result.reproducer else None
        )

    def _guilty_pass(self, workspace: Workspace, call: ResolvedCall, verified: VerifyResult, seconds: float) -> str:
        """Returns the pass that `bisect` names, or nothing if it finds none."""
        if verified.culprit is None or verified.reproducer is None:
            return ""
        request = BisectRequest(
            job=job_for(dataclasses.replace(call, sites=frozenset({verified.culprit.offset}))),
            tools=iree_tools(workspace.settings),
            rtol=self._rtol,
            atol=self._atol,
            seconds=min(seconds / 2, _SECONDS_TO_BISECT),
            stops_at_fault=True,
        )
        try:
            wrong = execute(workspace, request).bisection.first_wrong
        except Error:
            return ""
        return wrong.pass_name if wrong else ""


class Testing:
    """Runs the user's command on a file with the program. It exits with 0 if the program is one to keep."""

    def __init__(self, workspace: Workspace, command: str) -> None:
        self.outcome = ""  # Of the last run, in words.
        self._processes = workspace.access.processes
        self._path = workspace.access.temporary_folder() / "candidate.mlir"
        self._command = with_file(command, str(self._path))

    def failure_of(self, specimen: Specimen, seconds: float) -> Failure | None:
        self._path.write_bytes(specimen.text)
        try:
            done = self._processes.run([*_SHELL, self._command], b"", seconds)
        except subprocess.TimeoutExpired:
            raise Error(f"the test was stopped after {seconds:.3g} s") from None
        last_line = "".join(done.stderr.decode(errors="replace").strip().splitlines()[-1:])[:_LONGEST_QUOTE]
        self.outcome = f"it exits with {done.returncode}{f': {last_line}' if last_line else ''}"
        return None if done.returncode else Failure("test", "Your test exits with 0")


def with_file(command: str, path: str) -> str:
    """Returns a shell command with a file in the place of each `{}`, or else as its last argument."""
    quoted = subprocess.list2cmdline([path]) if sys.platform == "win32" else shlex.quote(path)
    return command.replace(FILE_MARK, quoted) if FILE_MARK in command else f"{command} {quoted}"
