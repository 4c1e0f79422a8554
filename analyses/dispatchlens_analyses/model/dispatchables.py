"""What a user can select and measure in a program."""

from collections.abc import Container
from typing import NamedTuple

from dispatchlens_analyses.model.executables import Export, exports_of
from dispatchlens_analyses.model.program import Program
from dispatchlens_analyses.model.sites import Site
from dispatchlens_grammar.tree import Op


class Dispatchable(NamedTuple):
    """A dispatch site or, in a file that has no host code, an export."""

    op: Op
    symbol: str
    export: Export | None


def dispatchables(program: Program) -> list[Dispatchable]:
    """Returns the program's sites in the order of the text, or its exports if it has no site."""
    if program.sites:
        return [Dispatchable(site.op, site.symbol, program.export_at(site)) for site in program.sites]
    exports = (export for executable in program.executables for export in exports_of(executable))
    return [Dispatchable(export.op, export.reference, export) for export in exports if export.op]


def sites_or_exports(program: Program, ops: Container[Op]) -> list[Site | Export]:
    """Returns those of the program's dispatchables whose ops are given: as sites, or without host code as exports."""
    if program.sites:
        return [site for site in program.sites if site.op in ops]
    return [export for op, _, export in dispatchables(program) if export and op in ops]
