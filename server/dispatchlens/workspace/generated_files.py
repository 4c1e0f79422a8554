"""What `iree-compile` leaves when it dumps all that it generates for one executable."""

import functools
import re
from pathlib import Path
from typing import Literal

from msgspec.structs import replace

from dispatchlens.workspace.executables import Compile, compile_alone
from dispatchlens.workspace.workspace import Workspace
from dispatchlens_analyses.model.configurations import Configuration, configuration_of
from dispatchlens_analyses.model.executables import Export, exports_of, target_names
from dispatchlens_analyses.model.program import program_of
from dispatchlens_analyses.statistics.generated_code import CodegenFigures
from dispatchlens_grammar.document import Document
from dispatchlens_grammar.values.attributes import as_int, as_list
from dispatchlens_hal.iree import machine_code
from dispatchlens_hal.iree.machine_code import Resources
from dispatchlens_hal.iree.tools import IreeError, IreeTools

Form = Literal["configured", "llvm", "assembly"]

_PATTERNS: dict[Form, tuple[str, ...]] = {
    "configured": ("configured_*.mlir",),
    "llvm": ("*.optimized.ll",),
    "assembly": ("*.s", "*.rocmasm", "*.ptx"),
}
_DUMPED = ("configurations", "intermediates", "binaries")
_PRINT_FINAL_EXPORTS = "--mlir-print-ir-before=iree-hal-serialize-all-executables"
_PROCESSOR = re.compile(r'\b(?:arch|cpu) = "([^"]+)"')
_CPU_BACKEND = "llvm-cpu"
_FROM_MACHINE_CODE = ("vector_width", "stack_bytes", "registers", "spills")
_NO_PTXAS = "PTX has only virtual registers, and NVIDIA's ptxas was not found"


class GeneratedFiles:
    """Compiles the text of an executable, and reads the dumps. Raises `IreeError` if IREE is missing."""

    def __init__(self, module: bytes, workspace: Workspace, folder: Path) -> None:
        self._workspace = workspace
        self._folder = folder
        dumps = (f"--iree-hal-dump-executable-{kind}-to={folder}" for kind in _DUMPED)
        self.compile: Compile = compile_alone(
            module, workspace, *dumps, _PRINT_FINAL_EXPORTS, *machine_code.REMARK_FLAGS
        )
        self._log = self.compile.log.decode("utf-8", "replace")
        paths = {form: self._path(form) for form in _PATTERNS}
        self.files = {form: (path.suffix, path.read_bytes()) for form, path in paths.items() if path}
        """The suffix and the content of each form that IREE wrote."""
        self._ptxas_report, self._why_no_report = self._run_ptxas(paths["assembly"])

    def figures(self, export: Export) -> CodegenFigures:
        """Returns the figures of one of the executable's exports. If it failed, only its configuration is known."""
        configuration = self._configurations.get(export.name, Configuration(None, None, None))
        backend = next(iter(target_names(export.variant)[1:]), None) if export.variant else None
        chosen = CodegenFigures(
            target=_target_of(export, backend),
            pipeline=configuration.pipeline,
            tile_sizes=configuration.tile_sizes,
            matrix_instruction=configuration.matrix_kind,
        )
        if self.compile.error:
            return replace(chosen, failure=self.compile.error.cause)

        function = machine_code.llvm_function(self._text("llvm"), export.name)
        instructions = machine_code.assembly_function(self._text("assembly"), export.name)
        resources = self._resources(export.name, backend, instructions)
        workgroup_size = self._stated(export.name, "workgroup_size")
        subgroup_size = self._stated(export.name, "subgroup_size")
        figures = replace(
            chosen,
            workgroup_size=list(map(as_int, as_list(workgroup_size))) if workgroup_size else None,
            subgroup_size=int(subgroup_size) if subgroup_size else None,
            matrix_instruction=chosen.matrix_instruction or machine_code.matrix_mnemonics(instructions or ""),
            vector_width=machine_code.vector_width(function, backend != _CPU_BACKEND) if function else None,
            compile_ns=self.compile.nanoseconds,
            **resources._asdict(),
        )
        reason = self._why_no_report or f"what IREE generates for {backend or 'this target'} does not show it"
        wanted = _FROM_MACHINE_CODE if backend == _CPU_BACKEND else (*_FROM_MACHINE_CODE, "shared_memory_bytes")
        return replace(figures, unknown={name: reason for name in wanted if getattr(figures, name) is None})

    def _resources(self, name: str, backend: str | None, instructions: str | None) -> Resources:
        stated = self._stated(name, "workgroup_local_memory")
        dynamic_bytes = int(stated) if stated else None  # What the runtime allocates beside the kernel's own.
        if instructions is None:
            return Resources(shared_memory_bytes=dynamic_bytes)
        if backend == _CPU_BACKEND:
            return machine_code.cpu_resources(instructions, self._log, name)._replace(shared_memory_bytes=dynamic_bytes)
        if backend == "cuda":
            resources = machine_code.nvidia_resources(self._ptxas_report, name)
            if self._why_no_report and ".shared " in instructions:
                return resources  # It has static shared memory, of which only ptxas gives the size.
        else:
            resources = machine_code.amd_resources(self._text("assembly"), name)
            if resources.shared_memory_bytes is None:
                return resources
        return resources._replace(shared_memory_bytes=(resources.shared_memory_bytes or 0) + (dynamic_bytes or 0))

    def _stated(self, name: str, attribute: str) -> str | None:
        """Returns a number or a list that the export states once its code is generated."""
        export = rf'hal\.executable\.export \w+ @"?{re.escape(name)}"? (.*?)(?=hal\.executable\.export|builtin\.module)'
        _, _, printed = self._log.rpartition("IR Dump Before")
        text = re.search(export, printed, re.DOTALL)
        value = re.search(rf"\b{attribute} = (\[.*?\]|\d+)", text[1]) if text else None
        return value[1] if value else None

    @functools.cached_property
    def _configurations(self) -> dict[str, Configuration]:
        _, text = self.files.get("configured", ("", b""))
        exports = (each for op in program_of(Document(text).chunks[0]).executables for each in exports_of(op))
        return {export.name: configuration_of(export.function) for export in exports if export.function}

    def _path(self, form: Form) -> Path | None:
        return next((path for pattern in _PATTERNS[form] for path in sorted(self._folder.glob(pattern))), None)

    def _text(self, form: Form) -> str:
        _, content = self.files.get(form, ("", b""))
        return content.decode("utf-8", "replace")

    def _run_ptxas(self, assembly: Path | None) -> tuple[str, str | None]:
        """Returns the report of NVIDIA's assembler if the assembly is PTX, and why it is missing."""
        if assembly is None or assembly.suffix != ".ptx":
            return "", None
        arguments = [*machine_code.ptxas_flags(self._text("assembly")), str(assembly), "-o", f"{assembly}.cubin"]
        timeout, runner = self._workspace.settings.timeout, self._workspace.access.processes.run
        try:
            process = IreeTools().completed("ptxas", *arguments, stdin=None, timeout=timeout, runner=runner)
        except IreeError as error:
            return "", _NO_PTXAS if error.output is None else error.cause
        return (process.stderr + process.stdout).decode("utf-8", "replace"), None


def _target_of(export: Export, backend: str | None) -> str | None:
    processor = (
        _PROCESSOR.search(export.variant.anchor.chunk.expand(export.variant.own_text())) if export.variant else None
    )
    return f"{processor[1]} ({backend})" if processor else backend
