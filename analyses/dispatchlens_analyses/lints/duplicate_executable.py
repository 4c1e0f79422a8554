"""Flags an executable that repeats another."""

from collections.abc import Iterator

from dispatchlens_analyses.lints.registry import Flag, program_lint
from dispatchlens_analyses.model.executables import exports_of
from dispatchlens_analyses.model.program import Program
from dispatchlens_analyses.model.structure import structure_of
from dispatchlens_grammar.tree import Op
from dispatchlens_grammar.values.patterns import symbol_text


@program_lint("duplicate-executable", "hint")
def duplicate_executable(program: Program) -> Iterator[Flag]:
    """Two executables differ only in their names, so the same kernel is compiled and shipped twice."""
    first_by_structure: dict[str, Op] = {}
    for executable in program.executables:
        if all(export.function is None for export in exports_of(executable)):
            continue  # Declarations look alike, whatever kernels they stand for.
        first = first_by_structure.setdefault(structure_of(executable), executable)
        if first is not executable:
            message = f"this is the same as {symbol_text(first.symbol or '')}"
            yield Flag(executable, message, related=[(first, "the first one")])
