"""What a call of a function does, found without running anything."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from dispatchlens_analyses.errors import InputError, ProgramError
from dispatchlens_analyses.host import ops
from dispatchlens_analyses.host.arguments import Parameter, Shape, given_arguments, open_arguments, parameters_of
from dispatchlens_analyses.host.commands import Command, Dispatch, Event, Machine, Submission
from dispatchlens_analyses.host.evaluator import Host
from dispatchlens_analyses.host.values import Allocation, Array
from dispatchlens_analyses.model.program import Program, Site
from dispatchlens_analyses.symbolic.nodes import unknown
from dispatchlens_grammar.tree import Op
from dispatchlens_grammar.values.patterns import MalformedError

Inputs = Mapping[str, Sequence[Shape]]  # By the name of the entry point.


@dataclass(eq=False)
class DryRun:
    function: Op
    events: list[Event]
    parameters: Sequence[Parameter]
    inputs: Sequence[Allocation]
    results: Sequence[Any]
    symbols: dict[str, str]
    stored: dict[Op, Any]
    gaps: Sequence[ProgramError]
    failure: ProgramError | None  # Why the dry run stopped before the function's end.
    is_sized: bool  # Whether it holds only for the inputs that were given.
    first_turns: dict[Op, Dispatch]
    memo: dict[str, Any] = field(default_factory=dict)

    @property
    def submissions(self) -> list[Submission]:
        return [event for event in self.events if isinstance(event, Submission)]

    @property
    def commands(self) -> Iterator[Command]:
        return (command for submission in self.submissions for command in submission.commands)

    @functools.cached_property
    def dispatches(self) -> dict[Op, list[Dispatch]]:
        found: dict[Op, list[Dispatch]] = {}
        for command in self.commands:
            if isinstance(command, Dispatch):
                found.setdefault(command.op, []).append(command)
        return found


def dry_run(program: Program, function: Op, inputs: Inputs | None = None, is_first_call: bool = False) -> DryRun:
    """Without inputs for the function, its dynamic sizes stay symbols. Only a first call knows mutable scalars."""
    shapes = (inputs or {}).get(function.symbol or "")
    key = ("dry_run", is_first_call, None if shapes is None else tuple(shapes))
    return program.remember(function, key, lambda: _dry_run(program, function, shapes, is_first_call))


def executions(program: Program, site: Site, inputs: Inputs | None = None) -> tuple[DryRun, list[Dispatch]]:
    """The dispatches of a site in the first entry point that reaches it. Those with inputs come first."""
    roots = sorted(program.roots_reaching(site.function), key=lambda root: root.symbol not in (inputs or ()))
    if site.op.name.startswith("hal.") and roots[0].name == "util.initializer":
        roots += program.entry_points  # They submit the command buffers that initializers record.
    for root in roots:
        found = dry_run(program, root, inputs)
        if site.op in found.dispatches:
            return found, found.dispatches[site.op]
    return dry_run(program, roots[0], inputs), []


def value_after_loading(program: Program, variable: Op, before: Op | None = None) -> Any:
    for initializer in reversed(program.initializers_of(variable)):
        if before is None or initializer.start < before.start:
            stored = dry_run(program, initializer).stored
            if variable in stored:
                return stored[variable]
    return ops.scalar.declared_value(variable)


def _dry_run(program: Program, function: Op, shapes: Sequence[Shape] | None, is_first_call: bool) -> DryRun:
    is_initializer = function.name == "util.initializer"

    def initial_value(host: Host, variable: Op) -> Any:
        value = value_after_loading(program, variable, function if is_initializer else None)
        if (
            isinstance(value, int | float)
            and not (is_initializer or is_first_call)
            and variable.view.attribute("is_mutable") is not None
        ):
            return unknown(f"it depends on the mutable global @{variable.symbol}")
        return value

    host = Host(program, Machine(), initial_value)
    known = None if shapes is None else dry_run(program, function).parameters
    arguments: list[Any] = []
    results, failure = [], None
    try:
        arguments = (
            open_arguments(host, function)
            if known is None or shapes is None
            else given_arguments(function, known, shapes)
        )
        results = host.enter(function, arguments) if function.regions else []
    except (ProgramError, MalformedError) as error:
        if isinstance(error, InputError) and shapes is not None:
            raise
        failure = error if isinstance(error, ProgramError) else ProgramError(str(error), function)
    parameters = parameters_of(function, arguments) if known is None else known
    inputs = [value.range.allocation for value in arguments if isinstance(value, Array)]
    return DryRun(
        function,
        host.machine.events,
        parameters,
        inputs,
        results,
        host.symbols,
        host.globals,
        host.gaps,
        failure,
        shapes is not None,
        host.first_turns,
    )
