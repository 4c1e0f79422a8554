"""`stats`: the counts, costs, memory and dependencies of a module."""

import msgspec

from dispatchlens.comparing.budgets import parse_budget
from dispatchlens.workspace.calls import Call, resolve
from dispatchlens.workspace.workspace import Workspace
from dispatchlens_analyses.statistics.excerpts import Excerpts, excerpts_of
from dispatchlens_analyses.statistics.report import Statistics, statistics


class StatsRequest(msgspec.Struct, frozen=True, kw_only=True):
    """Asks for the statistics of every function. The call's inputs give the dynamic sizes of one."""

    call: Call = Call()
    budgets: tuple[str, ...] = ()
    """Conditions that must not hold, such as `dispatches > 200`."""
    with_excerpts: bool = False


class StatsOutcome(msgspec.Struct, frozen=True, kw_only=True):
    """The statistics, and what else was asked for."""

    statistics: Statistics
    breaches: list[str]
    """A sentence for each budget that is not kept."""
    excerpts: Excerpts | None
    """The IR of submissions and executables. An input program has none that the user could look up."""


def stats(workspace: Workspace, request: StatsRequest) -> StatsOutcome:
    """Returns the statistics. A module with errors has them too, as long as its text can be followed."""
    source = workspace.source
    if source.program.has_gaps:
        workspace.note("dots stand for parts of this program, and the counts cover only what is there")
    shapes = resolve(source, workspace.settings, request.call).input_shapes()
    with source.placing_errors():
        result = source.with_own_lines(statistics(source.program, shapes))
        excerpts = excerpts_of(source.program, result) if request.with_excerpts and not source.original else None
    return StatsOutcome(statistics=result, breaches=_breaches(request.budgets, result), excerpts=excerpts)


def _breaches(budgets: tuple[str, ...], result: Statistics) -> list[str]:
    verdicts = [parse_budget(text).breach(result) for text in budgets]
    return [verdict for verdict in verdicts if verdict]
