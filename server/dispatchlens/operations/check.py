"""`check`: the static errors and lints of every chunk of a file."""

import dataclasses
from collections.abc import Iterable, Sequence
from itertools import chain

import msgspec

from dispatchlens.workspace.calls import CallSpec, resolve
from dispatchlens.workspace.findings import ReportedFinding, reported
from dispatchlens.workspace.sources import Source
from dispatchlens.workspace.workspace import Workspace
from dispatchlens_analyses.checking import lint_findings, static_findings
from dispatchlens_analyses.findings import Finding
from dispatchlens_analyses.model.program import program_of
from dispatchlens_grammar.tree import Chunk


class CheckRequest(msgspec.Struct, frozen=True, kw_only=True):
    """Asks for the findings of a file. The call's inputs give the lints its dynamic sizes."""

    call: CallSpec = CallSpec()
    with_iree: bool = False
    """Whether IREE verifies the file too, and compiles each of its executables."""


class CheckReport(msgspec.Struct, frozen=True, kw_only=True):
    """What is wrong with files before they run."""

    findings: list[ReportedFinding]
    """The errors and lints, in the order of the files and their text."""


class CheckOutcome(msgspec.Struct, frozen=True, kw_only=True):
    """The findings, and each executable that IREE cannot compile as a file of its own."""

    report: CheckReport
    reproducers: dict[str, bytes]


def check(workspace: Workspace, request: CheckRequest) -> CheckOutcome:
    """Returns the findings of every chunk of the file. Of an input program, the lints see what IREE makes of it."""
    file = workspace.file
    count = len(file.document.chunks)
    sources = [file] if count == 1 else [Source(file.name, file.document, index) for index in range(count)]
    if not file.model:
        _require_function(sources, request.call.function)
    findings: list[ReportedFinding] = []
    reproducers: dict[str, bytes] = {}
    for source in sources:
        chunk = source.program.chunk
        of_chunk = workspace if source is file else dataclasses.replace(workspace, file=source, compiled=None)
        own_findings = _findings_of(source, workspace, request)
        if request.with_iree and _may_compile(chunk, own_findings):
            from dispatchlens.operations.compile_executables import compile_executables

            failures = compile_executables(of_chunk)
            # The verifier and the compiler may both give a warning.
            own_findings += [finding for finding in failures.findings if finding not in own_findings]
            reproducers |= failures.reproducers
        # A pass log has too many dumps to compile, and its later ones show what became of the first.
        if source.is_input_program and not (chunk.title and count > 1):
            from dispatchlens.operations.lint_compiled import compiled_findings

            own_findings += compiled_findings(of_chunk, request.call, own_findings)
        findings += (reported(source, finding) for finding in sorted(own_findings, key=lambda finding: finding.span))
    return CheckOutcome(report=CheckReport(findings=findings), reproducers=reproducers)


def _require_function(sources: Sequence[Source], name: str | None) -> None:
    """Raises `Error` if a function is named that no chunk has. A chunk with errors may hide it."""
    if name and not any(source.program.chunk.problems or _has_function(source, name) for source in sources):
        with sources[-1].placing_errors():
            sources[-1].program.entry_point(name)


def _has_function(source: Source, name: str) -> bool:
    return any(function.symbol == name.removeprefix("@") and function.regions for function in source.program.functions)


def _may_compile(chunk: Chunk, findings: Sequence[Finding]) -> bool:
    """Returns whether IREE has accepted a chunk. A pass log has too many to compile them all."""
    return (
        not chunk.title and may_lint(chunk, findings) and all(finding.code != "other-release" for finding in findings)
    )


def may_lint(chunk: Chunk, findings: Iterable[Finding]) -> bool:
    """Returns whether a chunk is free of errors. In one that is not, the lints would only report their effects."""
    error_offsets = (finding.span[0] for finding in findings if finding.severity == "error")
    return not any(chunk.start <= offset <= chunk.end for offset in error_offsets)


def verifier_findings(chunk: Chunk, workspace: Workspace) -> list[Finding]:
    """Returns what IREE's verifier says of a chunk. Raises `IreeError` if IREE is missing."""
    from dispatchlens.workspace.verifier import iree_findings
    from dispatchlens_analyses.checking import first_error

    workspace.require_trust()
    if chunk.is_excerpt or program_of(chunk).has_gaps or first_error(chunk):
        return []
    return iree_findings(chunk, workspace.settings, workspace.access)


def _findings_of(source: Source, workspace: Workspace, request: CheckRequest) -> list[Finding]:
    if source.model:
        return []  # Its text is not the user's, and IREE verifies it when it compiles it.
    chunk = source.program.chunk
    with source.placing_errors():
        findings = list(chain.from_iterable(static_findings(chunk)))
        if may_lint(chunk, findings):
            is_called = source.program.sites and (
                not request.call.function or _has_function(source, request.call.function)
            )
            shapes = resolve(source, workspace.settings, request.call).input_shapes() if is_called else {}
            findings += chain.from_iterable(lint_findings(chunk, shapes, workspace.settings.disabled_lints))
        if request.with_iree:
            findings += verifier_findings(chunk, workspace)
    return findings
