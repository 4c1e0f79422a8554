"""Costs added up: over the executions of a site, and over a call."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from dispatchlens_analyses.effects.costs import Cost, cost_of
from dispatchlens_analyses.effects.gaps import missed_memory, missed_work
from dispatchlens_analyses.host.commands import Command, Copy, Dispatch, Fill
from dispatchlens_analyses.host.dry_runs import DryRun, Inputs, executions
from dispatchlens_analyses.model.program import Program
from dispatchlens_analyses.model.sites import Site
from dispatchlens_analyses.symbolic.nodes import Index, total, unknown
from dispatchlens_grammar.memoizing import memoized

NOT_REACHED = "no call reaches it"


class WorkTotals(NamedTuple):
    """The number of dispatches that some commands execute, and the sums of their costs."""

    dispatches: Index
    flops: Index
    bytes_read: Index
    bytes_written: Index


class Transfers(NamedTuple):
    """How many copies and fills a call executes, and how many bytes those write."""

    copies: Index
    bytes_copied: Index
    fills: Index
    bytes_filled: Index


class SiteCost(NamedTuple):
    """What a site costs in the first entry point that reaches it."""

    dry_run: DryRun  # The call of that entry point.
    dispatch: Dispatch | None  # The site's first execution, if the call reaches it.
    cost: Cost  # The cost of that execution.
    calls: Index  # How often the call executes the site.
    varies: bool  # Whether a later execution costs something else.


def totals_of(commands: Iterable[Command], start: Index = 0) -> WorkTotals:
    """Returns the totals of the dispatches among some commands. Each total begins at `start`."""
    repeated_costs = [(command.times, cost_of(command)) for command in commands if isinstance(command, Dispatch)]
    return WorkTotals(
        dispatches=total([start, *(times for times, _ in repeated_costs)]),
        flops=total([start, *(times * cost.flops for times, cost in repeated_costs)]),
        bytes_read=total([start, *(times * cost.bytes_read for times, cost in repeated_costs)]),
        bytes_written=total([start, *(times * cost.bytes_written for times, cost in repeated_costs)]),
    )


@memoized
def call_totals(run: DryRun) -> WorkTotals:
    """Returns the totals of a whole call. They are unknown if the dry run may have missed some of its work."""
    return totals_of(run.commands, start=missed_work(run))


def call_transfers(run: DryRun) -> Transfers:
    """Returns the copies and fills of a whole call. One in a loop counts once for each turn."""
    missed = missed_memory(run)
    copies = [command for command in run.commands if isinstance(command, Copy)]
    fills = [command for command in run.commands if isinstance(command, Fill)]
    return Transfers(
        copies=missed + total(copy.times for copy in copies),
        bytes_copied=missed + total(copy.times * copy.target.length for copy in copies),
        fills=missed + total(fill.times for fill in fills),
        bytes_filled=missed + total(fill.times * fill.target.length for fill in fills),
    )


def site_cost(program: Program, site: Site, inputs: Inputs | None = None) -> SiteCost:
    """Returns the cost of a site's first execution, and how often a call executes it."""
    run, dispatches = executions(program, site, inputs)
    if not dispatches:
        calls = missed_work(run)
        missing = unknown(NOT_REACHED) if calls == 0 else calls
        return SiteCost(run, dispatch=None, cost=Cost.not_known(missing), calls=calls, varies=False)
    first = dispatches[0]
    calls = unknown(run.failure.message) if run.failure else total(dispatch.times for dispatch in dispatches)
    return SiteCost(run, dispatch=first, cost=cost_of(first), calls=calls, varies=_costs_vary(dispatches))


def _costs_vary(dispatches: Sequence[Dispatch]) -> bool:
    """Returns whether the executions of a site differ in cost. Only those with other push constants are compared."""
    first = dispatches[0]
    others = {tuple(dispatch.constants): dispatch for dispatch in dispatches if dispatch.constants != first.constants}
    costs = map(cost_of, (first, *others.values()))
    return len({(cost.flops, cost.bytes_read, cost.bytes_written) for cost in costs}) > 1
