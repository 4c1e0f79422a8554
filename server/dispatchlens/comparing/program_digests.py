"""Tells whether two texts are the same program."""

from dispatchlens_analyses.model.program import Program
from dispatchlens_analyses.model.structure import structure_of
from dispatchlens_native.cache import digest


def program_digest(program: Program) -> str:
    """Returns a digest of a module's kernels and functions, without their names, comments and locations."""
    initializers = set(program.initializers)
    functions = (function for function in program.functions if function not in initializers)
    return digest(*map(structure_of, (*program.executables, *functions)))
