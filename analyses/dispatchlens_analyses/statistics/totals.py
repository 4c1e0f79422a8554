"""Costs added up: over the executions of a site, and over a call."""

from collections.abc import Iterable
from typing import NamedTuple

from dispatchlens_analyses.host.commands import Command, Dispatch
from dispatchlens_analyses.host.dry_runs import DryRun, Inputs, executions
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

    dry_run: DryRun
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


def call_totals(dry_run: DryRun) -> Totals:
    if "totals" not in dry_run.memo:
        dry_run.memo["totals"] = totals_of(dry_run.commands, incompleteness(dry_run))
    found: Totals = dry_run.memo["totals"]
    return found


def site_cost(program: Program, site: Site, inputs: Inputs | None = None) -> SiteCost:
    dry_run, dispatches = executions(program, site, inputs)
    if not dispatches:
        calls = incompleteness(dry_run)
        missing = calls or unknown(NOT_REACHED)
        return SiteCost(dry_run, None, Cost(missing, missing, missing, ()), calls, False)
    first = dispatches[0]
    others = {tuple(each.constants): each for each in dispatches if each.constants != first.constants}
    varies = any(cost_of(each)[:3] != cost_of(first)[:3] for each in others.values())
    return SiteCost(dry_run, first, cost_of(first), total(each.times for each in dispatches), varies)
