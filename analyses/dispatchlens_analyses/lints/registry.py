"""How a lint is declared."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from dispatchlens_analyses.findings import Fix
from dispatchlens_analyses.host.dry_runs import DryRun
from dispatchlens_analyses.model.program import Program
from dispatchlens_grammar.tree import Op


class Flag(NamedTuple):
    """What a lint says about one op."""

    op: Op
    message: str
    related: Sequence[tuple[Op, str]] = ()  # Other ops that take part, each with what it is.
    fix: Fix | None = None
    severity: str | None = None  # If it is not the lint's usual one.


CallCheck = Callable[[DryRun], Iterator[Flag]]
ProgramCheck = Callable[[Program], Iterator[Flag]]


class CallLint(NamedTuple):
    """A lint that looks at what one call of an entry point or an initializer does."""

    name: str
    severity: str
    explanation: str
    check: CallCheck


class ProgramLint(NamedTuple):
    """A lint that looks at the declarations of the whole module."""

    name: str
    severity: str
    explanation: str
    check: ProgramCheck


Lint = CallLint | ProgramLint
LINTS: dict[str, Lint] = {}


def lint(name: str, severity: str) -> Callable[[CallCheck], CallCheck]:
    """Registers a function that flags ops in a dry run."""

    def register(check: CallCheck) -> CallCheck:
        LINTS[name] = CallLint(name, severity, inspect.getdoc(check) or "", check)
        return check

    return register


def program_lint(name: str, severity: str) -> Callable[[ProgramCheck], ProgramCheck]:
    """Registers a function that flags ops in a whole program."""

    def register(check: ProgramCheck) -> ProgramCheck:
        LINTS[name] = ProgramLint(name, severity, inspect.getdoc(check) or "", check)
        return check

    return register
