"""Has IREE compile the executables of a module one by one, each as a file of its own."""

import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from dispatchlens.workspace.compiling import compiled_text
from dispatchlens.workspace.iree import completed_tool
from dispatchlens.workspace.sources import Source
from dispatchlens.workspace.workspace import Workspace
from dispatchlens_analyses.model.executables import Export, exports_of, is_target_code
from dispatchlens_analyses.model.program import Program
from dispatchlens_analyses.rewrites.devices import command_line
from dispatchlens_analyses.rewrites.standalone import standalone_module
from dispatchlens_grammar.document import Document
from dispatchlens_hal.iree.tools import IreeDiagnostic, IreeError, warnings_in

_SOURCES_PHASE = "executable-sources"
_PHASES_WITH_TARGETS = (_SOURCES_PHASE, "executable-configurations", "executable-targets", "hal")
_ALONE = "--compile-mode=hal-executable"


class Compile(NamedTuple):
    """One run of `iree-compile` on an executable."""

    nanoseconds: int
    log: bytes
    """What it printed to standard error."""
    error: IreeError | None = None

    @property
    def warnings(self) -> list[str]:
        return list(dict.fromkeys(warning.message for warning in warnings_in(self.log)))


def with_targets(
    source: Source, workspace: Workspace, on_warning: Callable[[IreeDiagnostic], None] | None = None
) -> Source:
    """Returns a module at a phase at which its executables have their targets. Raises `CompileError`."""
    if not source.is_input_program and (source.program.phase in _PHASES_WITH_TARGETS or not source.program.sites):
        return source
    text = compiled_text(source, _SOURCES_PHASE, workspace.settings, workspace.access, on_warning=on_warning)
    return Source(source.name, Document(text), 0, source)


def has_source(export: Export) -> bool:
    """Returns whether IREE has yet to generate the code of an export."""
    return export.function is not None and not is_target_code(export.function)


def alone(program: Program, exports: Sequence[Export]) -> bytes:
    """Returns a file with just the executable of some exports, and their variants."""
    heading = ["Compile this executable alone:", command_line("iree-compile", _ALONE, "FILE", "-o", "executable.bin")]
    module = standalone_module(program, heading, exports, host_code="")
    # IREE drops a private executable that nothing dispatches, and then crashes for lack of one.
    return module.replace(b"hal.executable private ", b"hal.executable public ")


def exports_by_variant(program: Program) -> list[list[Export]]:
    """Returns the exports of each variant, or of each executable that has none. IREE compiles one at a time."""
    groups: dict[object, list[Export]] = {}
    for export in (export for executable in program.executables for export in exports_of(executable)):
        groups.setdefault(export.variant or export.executable, []).append(export)
    return list(groups.values())


def compile_alone(module: bytes, workspace: Workspace, *flags: str) -> Compile:
    """Compiles the text of `alone` with the user's flags, and then these. Raises `IreeError` if IREE is missing."""
    settings = workspace.settings
    arguments = (_ALONE, *settings.iree_compile_flags, *flags, "-")
    start = time.perf_counter_ns()
    try:
        process = completed_tool(workspace.access, settings, "iree-compile", *arguments, stdin=module)
    except IreeError as error:
        if error.output is None:
            raise
        return Compile(time.perf_counter_ns() - start, error.output.encode(), error)
    return Compile(time.perf_counter_ns() - start, process.stderr)
