"""`check --iree`, its second step: has IREE compile each executable alone, so that every failure gets its site."""

import math
import re
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from dispatchlens.workspace.compiling import CompileError
from dispatchlens.workspace.executables import alone, compile_alone, exports_by_variant, has_source, with_targets
from dispatchlens.workspace.sources import Source
from dispatchlens.workspace.verifier import finding_of
from dispatchlens.workspace.workspace import Workspace
from dispatchlens_analyses.findings import Finding
from dispatchlens_analyses.model.executables import Export
from dispatchlens_analyses.rewrites.mlir_text import safe_name
from dispatchlens_analyses.units import byte_size
from dispatchlens_grammar.tree import Op
from dispatchlens_grammar.values.types import storage_bits
from dispatchlens_hal import machine
from dispatchlens_hal.iree.tools import IreeDiagnostic

_CODE = "compile-failed"
_WARNING = "compile-warning"
_STATIC_TYPE = r"(?P<sizes>(?:\d{1,12}x)+)(?P<element>[a-z]+\d+\w*)"
# What IREE complains of, and where the IR that it prints shows the size behind that.
_SIZES_BY_COMPLAINT = {
    "large vector": re.compile(rf"(?P<kind>vector)<{_STATIC_TYPE}"),
    "stack alloc": re.compile(rf"memref\.alloca.*(?P<kind>memref)<{_STATIC_TYPE}"),
    "shared memory": re.compile(rf"memref\.alloc.*(?P<kind>memref)<{_STATIC_TYPE}"),
}


class CompileFailures(NamedTuple):
    """Where IREE fails or warns, and each executable that it fails on as a file of its own, by name."""

    findings: list[Finding]
    reproducers: dict[str, bytes]


def compile_executables(workspace: Workspace) -> CompileFailures:
    """Returns findings at places in the user's file. Raises `Error` if IREE is missing."""
    workspace.require_trust()
    file = workspace.file
    program = file.program
    has_kernels = file.is_input_program or any(has_source(exports[0]) for exports in exports_by_variant(program))
    if not has_kernels or program.has_gaps:
        return CompileFailures([], {})
    early_warnings: list[IreeDiagnostic] = []
    try:
        source = with_targets(file, workspace, early_warnings.append)
    except CompileError as error:
        if error.failure.output is None:
            raise
        start = (
            file.document.lines.offset(error.place.line - 1, error.place.column - 1)
            if error.place
            else program.chunk.start
        )
        return CompileFailures([Finding((start, start + 1), "error", _CODE, error.message)], {})

    variants = [exports for exports in exports_by_variant(source.program) if not all(map(_is_generated, exports))]
    modules = [alone(source.program, exports) for exports in variants]
    with ThreadPoolExecutor(machine.core_count()) as pool, file.placing_errors():
        compiles = list(pool.map(lambda module: compile_alone(module, workspace), modules))
    failures = CompileFailures([finding_of(program.chunk, warning) for warning in early_warnings], {})
    for (export, *_), module, compiled in zip(variants, modules, compiles):
        executable = export.executable
        name = executable.symbol or "executable"
        for warning in compiled.warnings:
            failures.findings.extend(_findings_at(source, executable, "warning", _WARNING, f"@{name}: {warning}"))
        if failure := compiled.error:
            reason = failure.cause + _size_behind(failure.cause, failure.output or "")
            failures.reproducers[f"{safe_name(name)}.mlir"] = module
            message = f"@{name} does not compile: {reason}"
            failures.findings.extend(_findings_at(source, executable, "error", _CODE, message))
    return failures


def _is_generated(export: Export) -> bool:
    return export.function is not None and not has_source(export)


def _size_behind(cause: str, output: str) -> str:
    """Returns a sentence that names the largest value of the kind that IREE complains of, if it printed any."""
    for complaint, pattern in _SIZES_BY_COMPLAINT.items():
        if complaint in cause and (largest := max(pattern.finditer(output), key=_byte_count, default=None)):
            value_type = f"{largest['kind']}<{largest['sizes']}{largest['element']}>"
            return f" The largest is {value_type}, of {byte_size(_byte_count(largest))}."
    return ""


def _byte_count(match: re.Match[str]) -> int:
    return math.prod(map(int, match["sizes"].split("x")[:-1])) * storage_bits(match["element"]) // 8


def _findings_at(source: Source, executable: Op, severity: str, code: str, message: str) -> list[Finding]:
    """Returns a finding at each site of an executable, or at the executable if it has none."""
    program = source.program
    sites = [
        site.op for site in program.sites if any(export.executable is executable for export in program.exports_at(site))
    ]
    user_chunk = (source.original or source).program.chunk
    ops = (user_chunk.op_at(source.own_offset(op.start)) for op in sites or [executable])
    return [Finding(op.name_span, severity, code, message) for op in dict.fromkeys(ops) if op]
