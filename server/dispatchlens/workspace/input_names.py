"""Puts inputs that were given by name in the order of a function's arguments."""

import difflib
from collections.abc import Sequence

from msgspec.structs import replace

from dispatchlens.errors import UsageError
from dispatchlens_analyses.host.dry_runs import dry_run
from dispatchlens_analyses.host.transients import transients_position
from dispatchlens_analyses.model.declarations import input_name
from dispatchlens_analyses.model.program import Program
from dispatchlens_grammar.tree import Op
from dispatchlens_hal.protocol.jobs import Input

_NAMES_LISTED = 12


def in_order(inputs: Sequence[Input], program: Program, function: Op) -> tuple[Input, ...]:
    """Returns a function's inputs in order, without names. Raises `UsageError` for a wrong or a missing name."""
    if not any(argument.name for argument in inputs):
        return tuple(inputs)
    names = [input_name(function, position) for position in range(len(dry_run(program, function).parameters))]
    transients = transients_position(function)
    if transients is not None and transients < len(names) and len(inputs) < len(names):
        del names[transients]  # The device makes that buffer itself.
    return arranged(inputs, names, f"@{function.symbol}", "input")


def arranged(values: Sequence[Input], names: Sequence[str], owner: str, noun: str) -> tuple[Input, ...]:
    """Returns a value for each name. Those that have no name take the places that are left, in order."""
    named: dict[str, Input] = {}
    for value in values:
        if value.name in named:
            raise UsageError(f"the {noun} '{value.name}' is given twice")
        if value.name and value.name not in names:
            raise unknown_name(value.name, names, owner, noun)
        if value.name:
            named[value.name] = replace(value, name=None)
    free_names = [name for name in names if name not in named]
    nameless = [value for value in values if not value.name]
    if missing := free_names[len(nameless) :]:
        raise UsageError(f"{owner} also needs the {noun}{'s' if len(missing) > 1 else ''} {_listed(missing)}")
    if len(nameless) > len(free_names):
        raise UsageError(f"{owner} has the {noun}s {_listed(names)}, but got {len(values)}")
    named.update(zip(free_names, nameless))
    return tuple(named[name] for name in names)


def unknown_name(name: str, names: Sequence[str], owner: str, noun: str) -> UsageError:
    """Returns the error for a name that is none of `names`."""
    alike = difflib.get_close_matches(name, names, 1)
    guess = f" (did you mean '{alike[0]}'?)" if alike else ""
    return UsageError(f"{owner} has no {noun} '{name[:80]}'{guess}; it has {_listed(names) or 'none'}")


def _listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - _NAMES_LISTED} more" if len(names) > _NAMES_LISTED else ""
    return ", ".join(names[:_NAMES_LISTED]) + more
