"""The entries of a profile, which every backend fills in step by step."""

from collections.abc import Sequence

from msgspec.structs import replace

from dispatchlens_analyses.effects.costs import cost_of
from dispatchlens_analyses.host.commands import Dispatch
from dispatchlens_analyses.host.dry_runs import DryRun
from dispatchlens_analyses.model.dispatchables import Dispatchable
from dispatchlens_analyses.symbolic.nodes import total
from dispatchlens_analyses.symbolic.sizes import number_or_none
from dispatchlens_grammar.tree import Op
from dispatchlens_hal.protocol.profiles import SiteProfile, Status


def untimed_sites(dispatchables: Sequence[Dispatchable], reason: str) -> dict[Op, SiteProfile]:
    """Returns an entry for each site, which says that it was skipped for a reason until something else is known."""
    return {
        op: SiteProfile(line=op.line, offset=op.start, symbol=symbol, status=Status.SKIPPED, reason=reason)
        for op, symbol, _ in dispatchables
    }


def with_work(site: SiteProfile, dispatch: Dispatch) -> SiteProfile:
    """Returns an entry that has the sizes and the cost of one execution."""
    cost = cost_of(dispatch)
    return replace(
        site,
        workload=[number_or_none(size) for size in dispatch.workload],
        constants=dispatch.push_constants,
        flops=number_or_none(cost.flops),
        bytes=number_or_none(cost.bytes),
    )


def calls_in(dry_run: DryRun, op: Op) -> int | None:
    """Returns how many times a site runs in a dry run, or None if only a real run can tell."""
    return number_or_none(total(dispatch.times for dispatch in dry_run.dispatches[op]))


def with_shares(
    sites: Sequence[SiteProfile], call_ns: float | None = None, transfers_ns: float = 0
) -> list[SiteProfile]:
    """Returns the entries with their shares of the time of the whole call, which by default is the sum of theirs."""
    times = [_time_in_call(site) for site in sites]
    call_ns = call_ns or transfers_ns + sum(time for time in times if time)
    if not call_ns:
        return list(sites)
    return [
        site if time is None else replace(site, share=round(min(time / call_ns, 1.0), 4))
        for site, time in zip(sites, times)
    ]


def _time_in_call(site: SiteProfile) -> float | None:
    """Returns the nanoseconds of all of a site's executions, or None if it was not timed as a part of the call."""
    if site.status is not Status.OK or site.at_load or not site.calls or site.median_ns is None:
        return None
    return (site.median_ns if site.in_call_ns is None else site.in_call_ns) * site.calls
