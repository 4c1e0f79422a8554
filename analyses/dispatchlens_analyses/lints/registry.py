"""How a lint is declared."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

from dispatchlens_analyses.findings import Fix
from dispatchlens_grammar.tree import Op


class Flag(NamedTuple):
    op: Op
    message: str
    related: Sequence[tuple[Op, str]] = ()
    fix: Fix | None = None
    severity: str | None = None  # If not the lint's usual one.


class Lint(NamedTuple):
    name: str
    severity: str
    explanation: str
    check: Callable[[Any], Iterator[Flag]]
    is_whole_program: bool  # It takes a `Program`; the others take the `Dry run` of one entry point or initializer.


LINTS: dict[str, Lint] = {}
_Check = TypeVar("_Check", bound=Callable[[Any], Iterator[Flag]])


def lint(name: str, severity: str, is_whole_program: bool = False) -> Callable[[_Check], _Check]:
    def register(check: _Check) -> _Check:
        LINTS[name] = Lint(name, severity, inspect.getdoc(check) or "", check, is_whole_program)
        return check

    return register
