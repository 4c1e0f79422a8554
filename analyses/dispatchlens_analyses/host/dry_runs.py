"""What a call of a function does, found by evaluating its host code without running any kernel."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from dispatchlens_analyses.errors import InputError, ProgramError
from dispatchlens_analyses.host import ops  # noqa: F401 - Importing the ops registers their handlers.
from dispatchlens_analyses.host.arguments import Parameter, Shape, given_arguments, open_arguments, parameters_of
from dispatchlens_analyses.host.commands import Command, Dispatch, Event, Machine, Submission
from dispatchlens_analyses.host.constants import declared_value
from dispatchlens_analyses.host.evaluator import Host
from dispatchlens_analyses.host.ssa_values import Value
from dispatchlens_analyses.host.values import Allocation, Array
from dispatchlens_analyses.model.caching import own_cache
from dispatchlens_analyses.model.functions import is_initializer
from dispatchlens_analyses.model.program import Program
from dispatchlens_analyses.model.promises import PromisedSize
from dispatchlens_analyses.model.sites import Site
from dispatchlens_analyses.symbolic.nodes import unknown
from dispatchlens_grammar.errors import MalformedError
from dispatchlens_grammar.memoizing import Memoizing
from dispatchlens_grammar.tree import Op

# The shapes of the inputs that the user gave, by the name of the entry point.
Inputs = Mapping[str, Sequence[Shape]]


@dataclass(eq=False, kw_only=True)
class DryRun(Memoizing):
    """The record of one call. Its sizes are numbers, expressions of the dynamic sizes, or unknowns."""

    function: Op
    events: list[Event]
    parameters: Sequence[Parameter]
    inputs: Sequence[Allocation]  # The memory of the arguments that are arrays.
    results: Sequence[Value]
    symbols: dict[str, str]  # What each dynamic size stands for, by its letter.
    stored: dict[Op, Value]  # What the globals that the call used hold at its end.
    gaps: Sequence[ProgramError]  # Why each op failed that the dry run went on without.
    failure: ProgramError | None  # Why the dry run stopped before the function's end.
    is_sized: bool  # Whether it holds only for the inputs that were given.
    first_turns: dict[Op, Dispatch]  # What each site of a summarised loop does the first time.
    promises: Sequence[PromisedSize]  # What the call assumes of its dynamic sizes.
    listed: Sequence[Value]  # What it puts in lists.

    @property
    def submissions(self) -> list[Submission]:
        return [event for event in self.events if isinstance(event, Submission)]

    @property
    def commands(self) -> Iterator[Command]:
        return (command for submission in self.submissions for command in submission.commands)

    @functools.cached_property
    def dispatches(self) -> dict[Op, list[Dispatch]]:
        """Returns the dispatches of each site that the call reaches. A loop that was followed makes several."""
        by_site: dict[Op, list[Dispatch]] = {}
        for command in self.commands:
            if isinstance(command, Dispatch):
                by_site.setdefault(command.op, []).append(command)
        return by_site


def dry_run(program: Program, function: Op, inputs: Inputs | None = None, is_first_call: bool = False) -> DryRun:
    """Returns what a call of a function does. Raises `InputError` if the inputs for it do not fit.

    Without inputs for the function, its dynamic sizes stay symbols. A mutable scalar global is unknown, unless this is
    the first call after the module is loaded.
    """
    shapes = inputs.get(function.symbol or "") if inputs else None
    key = ("dry_run", is_first_call, None if shapes is None else tuple(shapes))
    return program.remember(function, key, lambda: _evaluate_call(program, function, shapes, is_first_call))


def executions(program: Program, site: Site, inputs: Inputs | None = None) -> tuple[DryRun, list[Dispatch]]:
    """Returns the dry run of the first entry point that reaches a site, and the dispatches of the site in it.

    Entry points that have inputs are tried first. There are no dispatches if no call reaches the site.
    """
    names_with_inputs = inputs or ()
    roots = sorted(program.roots_reaching(site.function), key=lambda root: root.symbol not in names_with_inputs)
    if site.op.name.startswith("hal.") and is_initializer(roots[0]):
        roots += program.entry_points  # They submit the command buffers that initializers record.
    for root in roots:
        call = dry_run(program, root, inputs)
        if site.op in call.dispatches:
            return call, call.dispatches[site.op]
    return dry_run(program, roots[0], inputs), []


def value_after_loading(program: Program, variable: Op, before: Op | None = None) -> Value:
    """Returns what a global holds once the initializers have run, or only those above the initializer `before`."""
    for initializer in reversed(program.initializers_of(variable)):
        if before is None or initializer.start < before.start:
            run = dry_run(program, initializer)
            if variable in run.stored:
                return run.stored[variable]
            # The store may be in the part that was not evaluated.
            if skipped := run.failure or next((gap for gap in run.gaps if gap.op and gap.op.regions), None):
                return unknown(skipped.message)
    # Every dry run must get the same allocation, or a weight would count once for each.
    return own_cache(variable, "declared value", lambda: declared_value(variable))


def _value_at_entry(function: Op, is_first_call: bool, host: Host, variable: Op) -> Value:
    """Returns what a global holds when a function is called."""
    if is_initializer(function):
        return value_after_loading(host.program, variable, before=function)
    value = value_after_loading(host.program, variable)
    if isinstance(value, int | float) and not is_first_call and variable.view.attribute("is_mutable") is not None:
        return unknown(f"it depends on the mutable global @{variable.symbol}")
    return value


def _evaluate_call(program: Program, function: Op, shapes: Sequence[Shape] | None, is_first_call: bool) -> DryRun:
    host = Host(program, Machine(), functools.partial(_value_at_entry, function, is_first_call))
    host.size_names = {
        (position, axis): name
        for (owner, position, axis), name in program.size_names.items()
        if owner == (function.symbol or "").removesuffix("$async")
    }
    # Inputs are checked against what a dry run without them has learned.
    parameters = () if shapes is None else dry_run(program, function).parameters
    arguments: list[Value] = []
    results: list[Value] = []
    failure = None
    try:
        arguments = open_arguments(host, function) if shapes is None else given_arguments(function, parameters, shapes)
        if function.regions:
            results = host.enter(function, arguments)
    except MalformedError as error:
        failure = ProgramError(str(error), function)
    except ProgramError as error:
        if isinstance(error, InputError) and shapes is not None:
            raise
        failure = error
    return DryRun(
        function=function,
        events=host.machine.events,
        parameters=parameters_of(program, function, arguments) if shapes is None else parameters,
        inputs=[argument.range.allocation for argument in arguments if isinstance(argument, Array)],
        results=results,
        symbols=host.symbols,
        stored=host.globals,
        gaps=host.gaps,
        failure=failure,
        is_sized=shapes is not None,
        first_turns=host.first_turns,
        promises=host.promises,
        listed=host.listed,
    )
