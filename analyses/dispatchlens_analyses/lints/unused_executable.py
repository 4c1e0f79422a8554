"""Flags an executable that nothing refers to."""

import functools
from collections.abc import Iterator

from dispatchlens_analyses.findings import Fix
from dispatchlens_analyses.lints.registry import Flag, program_lint
from dispatchlens_analyses.model.caching import own_cache
from dispatchlens_analyses.model.executables import EXECUTABLES
from dispatchlens_analyses.model.functions import root_symbol
from dispatchlens_analyses.model.program import Program
from dispatchlens_analyses.rewrites.edits import Edit, removal
from dispatchlens_grammar.names import global_references
from dispatchlens_grammar.tree import Op


@program_lint("unused-executable", "hint")
def unused_executable(program: Program) -> Iterator[Flag]:
    """Nothing refers to a private executable, in a module that dispatches others. The quick fix removes it."""
    dispatched = {root_symbol(reference) for site in program.sites for reference in site.references}
    if not dispatched or program.has_gaps:
        return
    candidates = [op for op in program.executables if op.symbol not in dispatched and not op.is_public]
    if not candidates:
        return  # This is the usual case, and spares reading every op for its symbols.
    mentioned = _mentioned_by_host_code(program)
    for executable in candidates:
        if executable.symbol not in mentioned:
            fix = Fix("Remove it", functools.partial(_remove, executable))
            yield Flag(executable, "nothing dispatches this executable", fix=fix)


def _mentioned_by_host_code(program: Program) -> set[str]:
    names: set[str] = set()
    for declaration in program.declarations:
        if declaration.name not in EXECUTABLES:
            names |= own_cache(declaration, "mentioned", functools.partial(_mentioned_by, declaration))
    return names


def _mentioned_by(declaration: Op) -> set[str]:
    """Returns the names of the module's symbols that any op of a declaration refers to."""
    names = set()
    for op in declaration.walk():
        for _, reference in global_references(op):
            if reference.startswith("@") and (name := root_symbol(reference)) is not None:
                names.add(name)
    return names


def _remove(executable: Op) -> list[Edit]:
    return [removal(executable)]
