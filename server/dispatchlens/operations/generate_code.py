"""`stats --codegen`: what IREE generates for each site. It needs the compiler, and no device."""

import tempfile
from collections.abc import Container, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from dispatchlens.workspace.access import temporary_folder
from dispatchlens.workspace.executables import alone, exports_by_variant, has_source, with_targets
from dispatchlens.workspace.generated_files import Form, GeneratedFiles
from dispatchlens.workspace.sources import Source
from dispatchlens.workspace.workspace import Workspace
from dispatchlens_analyses.model.dispatchables import Dispatchable, dispatchables
from dispatchlens_analyses.model.executables import EARLIER_PHASE, Export
from dispatchlens_analyses.statistics.generated_code import CodegenFigures, CompiledExecutable
from dispatchlens_hal import machine


class SiteCode(NamedTuple):
    """What IREE generates for one site."""

    figures: CodegenFigures
    export: str | None = None
    files: dict[Form, tuple[str, bytes]] = {}  # noqa: RUF012
    """The suffix and the content of each form of its executable."""


class GeneratedCode(NamedTuple):
    sites: dict[int, SiteCode]
    """By the offset of each site in `workspace.source` or, in a file without sites, of each export."""
    executables: list[CompiledExecutable]


def generate_code(workspace: Workspace, offsets: Container[int] | None = None) -> GeneratedCode:
    """Compiles the executables of the sites at some offsets, or of all. Raises `Error` if IREE is missing."""
    workspace.require_trust()
    source = workspace.checked_source()
    wanted = [each for each in dispatchables(source.program) if offsets is None or each.op.start in offsets]
    targeted = with_targets(source, workspace) if wanted else source
    exports = _targeted_exports(wanted, source, targeted)
    needed = set(filter(has_source, filter(None, exports)))
    variants = [variant for variant in exports_by_variant(targeted.program) if not needed.isdisjoint(variant)]

    with temporary_folder() as folder, ThreadPoolExecutor(machine.core_count()) as pool, source.placing_errors():
        modules = [alone(targeted.program, variant) for variant in variants]
        outputs = list(
            pool.map(lambda module: GeneratedFiles(module, workspace, Path(tempfile.mkdtemp(dir=folder))), modules)
        )
    code = {
        export: SiteCode(output.figures(export), export.name, output.files)
        for variant, output in zip(variants, outputs)
        for export in variant
    }
    executables = [
        CompiledExecutable(
            symbol=variant[0].executable.symbol or variant[0].name,
            sites=[source.line(each.op) for each, export in zip(wanted, exports) if export in variant],
            compile_ns=None if output.compile.error else output.compile.nanoseconds,
            warnings=output.compile.warnings,
            failure=output.compile.error.cause if output.compile.error else None,
        )
        for variant, output in zip(variants, outputs)
    ]
    sites = {
        each.op.start: code[export] if export in code else _without_code(each, export)
        for each, export in zip(wanted, exports)
    }
    return GeneratedCode(sites, executables)


def _targeted_exports(sites: Sequence[Dispatchable], source: Source, targeted: Source) -> list[Export | None]:
    """Returns the export that each site dispatches once the executables have their targets."""
    if targeted is source:
        return [site.export for site in sites]
    program = targeted.program
    exports = []
    for site in sites:
        # A site keeps its location, also where IREE has yet to outline its kernel or to merge it with another.
        later = [program.export_at(each) for each in targeted.sites_by_origin.get(site.op.start, ())]
        namesakes = (export for export in later if export and site.export and export.name == site.export.name)
        exports.append(next(namesakes, next(iter(later), None)))
    return exports


def _without_code(site: Dispatchable, export: Export | None) -> SiteCode:
    if export is None:
        reason = "IREE removes this site" if site.export else "its executable is not in this file"
    elif export.function or export.op is None:
        reason = f"its code is already generated; {EARLIER_PHASE}"
    else:
        reason = "its kernel is not in this file"
    return SiteCode(CodegenFigures(failure=reason))
