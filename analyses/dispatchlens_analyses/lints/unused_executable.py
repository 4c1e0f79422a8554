import functools
from collections.abc import Iterator

from dispatchlens_analyses.findings import Fix
from dispatchlens_analyses.lints.registry import Flag, lint
from dispatchlens_analyses.model.executables import EXECUTABLES
from dispatchlens_analyses.model.program import Program, own_cache
from dispatchlens_analyses.rewrites.edits import Edit, removal
from dispatchlens_grammar.names import global_references
from dispatchlens_grammar.tree import Op
from dispatchlens_grammar.values.patterns import symbol_path


def _mentioned(member: Op) -> set[str]:
    return {symbol_path(text)[0] for op in member.walk() for _, text in global_references(op) if text[0] == "@"}


def _removed(executable: Op) -> list[Edit]:
    return [removal(executable)]


@lint("unused-executable", "hint", is_whole_program=True)
def unused_executable(program: Program) -> Iterator[Flag]:
    """Nothing refers to a private executable, in a module that dispatches others. The quick fix removes it."""
    used = {symbol_path(reference)[0] for site in program.sites for reference in site.references}
    unused = [each for each in program.executables if each.symbol not in used and not each.is_public] if used else []
    for member in (each for each in program.declarations if unused and each.name not in EXECUTABLES):
        used |= own_cache(member, "mentioned", functools.partial(_mentioned, member))
    for executable in (each for each in unused if each.symbol not in used):
        yield Flag(
            executable,
            "nothing dispatches this executable",
            fix=Fix("Remove it", functools.partial(_removed, executable)),
        )
