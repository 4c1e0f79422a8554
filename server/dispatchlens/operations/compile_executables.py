"""`check --iree`, its second step: has IREE compile each executable alone, so that every failure gets its site."""

import math
import re
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from dispatchlens.workspace.compiling import CompileError, compiled_text
from dispatchlens.workspace.iree import run_tool
from dispatchlens.workspace.sources import Source
from dispatchlens.workspace.workspace import Workspace
from dispatchlens_analyses.findings import Finding
from dispatchlens_analyses.model.executables import exports_of
from dispatchlens_analyses.model.program import Program
from dispatchlens_analyses.rewrites.devices import command_line
from dispatchlens_analyses.rewrites.mlir_text import safe_name
from dispatchlens_analyses.rewrites.standalone import standalone_module
from dispatchlens_analyses.units import byte_size
from dispatchlens_grammar.document import Document
from dispatchlens_grammar.tree import Op
from dispatchlens_grammar.values.types import storage_bits
from dispatchlens_hal import machine
from dispatchlens_hal.iree.tools import IreeError

_CODE = "compile-failed"
_SOURCES_PHASE = "executable-sources"
_READY_PHASES = (_SOURCES_PHASE, "executable-configurations")
_LATER_PHASES = ("executable-targets", "hal")
_ALONE = "--compile-mode=hal-executable"
_STATIC_TYPE = r"(?P<sizes>(?:\d{1,12}x)+)(?P<element>[a-z]+\d+\w*)"
# What IREE complains of, and where the IR that it prints shows the size behind that.
_SIZES_BY_COMPLAINT = {
    "large vector": re.compile(rf"(?P<kind>vector)<{_STATIC_TYPE}"),
    "stack alloc": re.compile(rf"memref\.alloca.*(?P<kind>memref)<{_STATIC_TYPE}"),
    "shared memory": re.compile(rf"memref\.alloc.*(?P<kind>memref)<{_STATIC_TYPE}"),
}


class CompileFailures(NamedTuple):
    """Where IREE fails, and each executable that it fails on as a file of its own, by name."""

    findings: list[Finding]
    reproducers: dict[str, bytes]


def compile_executables(workspace: Workspace) -> CompileFailures:
    """Returns findings at places in the user's file. Raises `Error` if IREE is missing."""
    workspace.require_trust()
    file = workspace.file
    program = file.program
    has_kernels = file.is_input_program or (program.executables and program.phase not in _LATER_PHASES)
    if not has_kernels or program.has_gaps:
        return CompileFailures([], {})
    try:
        source = _with_executable_sources(workspace)
    except CompileError as error:
        if error.failure.output is None:
            raise
        start = (
            file.document.lines.offset(error.place.line - 1, error.place.column - 1)
            if error.place
            else program.chunk.start
        )
        return CompileFailures([Finding((start, start + 1), "error", _CODE, error.message)], {})

    modules = {op: _alone(source.program, op) for op in source.program.executables if exports_of(op)}
    with ThreadPoolExecutor(machine.core_count()) as pool, file.placing_errors():
        reasons = list(pool.map(lambda module: _why_failing(module, workspace), modules.values()))
    failures = CompileFailures([], {})
    for (executable, module), reason in zip(modules.items(), reasons):
        if reason:
            name = executable.symbol or "executable"
            failures.reproducers[f"{safe_name(name)}.mlir"] = module
            failures.findings.extend(_findings_at(source, executable, f"@{name} does not compile: {reason}"))
    return failures


def _with_executable_sources(workspace: Workspace) -> Source:
    file = workspace.file
    if file.program.phase in _READY_PHASES or not (file.program.sites or file.is_input_program):
        return file
    return Source(
        file.name, Document(compiled_text(file, _SOURCES_PHASE, workspace.settings, workspace.access)), 0, file
    )


def _alone(program: Program, executable: Op) -> bytes:
    heading = ["Compile this executable alone:", command_line("iree-compile", _ALONE, "FILE", "-o", "executable.bin")]
    module = standalone_module(program, heading, exports_of(executable), host_code="")
    # IREE drops a private executable that nothing dispatches, and then crashes for lack of one.
    return module.replace(b"hal.executable private ", b"hal.executable public ")


def _why_failing(module: bytes, workspace: Workspace) -> str | None:
    settings = workspace.settings
    arguments = (_ALONE, *settings.iree_compile_flags, "-")
    try:
        run_tool(workspace.access, settings, "iree-compile", *arguments, stdin=module)
    except IreeError as error:
        if error.output is None:
            raise
        return error.cause + _size_behind(error.cause, error.output)
    return None


def _size_behind(cause: str, output: str) -> str:
    """Returns a sentence that names the largest value of the kind that IREE complains of, if it printed any."""
    for complaint, pattern in _SIZES_BY_COMPLAINT.items():
        if complaint in cause and (largest := max(pattern.finditer(output), key=_byte_count, default=None)):
            value_type = f"{largest['kind']}<{largest['sizes']}{largest['element']}>"
            return f" The largest is {value_type}, of {byte_size(_byte_count(largest))}."
    return ""


def _byte_count(match: re.Match[str]) -> int:
    return math.prod(map(int, match["sizes"].split("x")[:-1])) * storage_bits(match["element"]) // 8


def _findings_at(source: Source, executable: Op, message: str) -> list[Finding]:
    """Returns a finding at each site of an executable, or at the executable if it has none."""
    program = source.program
    sites = [
        site.op for site in program.sites if any(export.executable is executable for export in program.exports_at(site))
    ]
    user_chunk = (source.original or source).program.chunk
    ops = (user_chunk.op_at(source.own_offset(op.start)) for op in sites or [executable])
    return [Finding(op.name_span, "error", _CODE, message) for op in dict.fromkeys(ops) if op]
