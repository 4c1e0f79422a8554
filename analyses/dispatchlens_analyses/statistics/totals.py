"""Costs added up: over the executions of a site, and over a call."""

from collections.abc import Iterable
from typing import NamedTuple

from dispatchlens_analyses.host.commands import Command, Dispatch
from dispatchlens_analyses.host.survey import Inputs, Survey, executions
from dispatchlens_analyses.model.program import Program, Site
from dispatchlens_analyses.statistics.costs import Cost, cost_of
from dispatchlens_analyses.statistics.memory import incompleteness
from dispatchlens_analyses.symbolic.nodes import Index, total, unknown

NOT_REACHED = "no call reaches it"


class Totals(NamedTuple):
    dispatches: Index
    flops: Index
    bytes_read: Index
    bytes_written: Index


class SiteCost(NamedTuple):
    """`cost` is that of the site's first execution, and `varies` says whether a later one costs something else."""

    survey: Survey
    dispatch: Dispatch | None
    cost: Cost
    calls: Index
    varies: bool


def totals_of(commands: Iterable[Command], start: Index = 0) -> Totals:
    costs = [(command.times, cost_of(command)) for command in commands if isinstance(command, Dispatch)]
    columns = zip(
        (start,) * 4,
        *((times, times * cost.flops, times * cost.bytes_read, times * cost.bytes_written) for times, cost in costs),
    )
    return Totals(*map(total, columns))


def call_totals(survey: Survey) -> Totals:
    if "totals" not in survey.memo:
        survey.memo["totals"] = totals_of(survey.commands, incompleteness(survey))
    found: Totals = survey.memo["totals"]
    return found


def site_cost(program: Program, site: Site, inputs: Inputs | None = None) -> SiteCost:
    survey, dispatches = executions(program, site, inputs)
    if not dispatches:
        calls = incompleteness(survey)
        missing = calls or unknown(NOT_REACHED)
        return SiteCost(survey, None, Cost(missing, missing, missing, ()), calls, False)
    first = dispatches[0]
    others = {tuple(each.constants): each for each in dispatches if each.constants != first.constants}
    varies = any(cost_of(each)[:3] != cost_of(first)[:3] for each in others.values())
    return SiteCost(survey, first, cost_of(first), total(each.times for each in dispatches), varies)
