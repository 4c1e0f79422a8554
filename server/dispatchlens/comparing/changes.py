"""What has changed between two programs, or between two profiles."""

from collections.abc import Mapping, Sequence
from statistics import fmean

import msgspec
from msgspec import UNSET, UnsetType

from dispatchlens.comparing.causes import Causes, causes_of
from dispatchlens.comparing.conditions import Conditions, conditions_of, differences_between, shared_backends
from dispatchlens.comparing.outlines import Outline
from dispatchlens.comparing.site_changes import SiteChange, SiteStatus, TimeChange, site_changes
from dispatchlens.comparing.totals import TotalChange, total_changes
from dispatchlens_analyses.statistics.groups import Group
from dispatchlens_grammar.positions import cited
from dispatchlens_hal.protocol.profiles import Profile, SiteProfile, Status, Timing

LEAST_NOISE = 0.05
_MOST_NOISE = 0.5  # However wide the samples are spread, a larger change is real.


class GroupChange(Group, frozen=True, kw_only=True):
    """A group of the second side, which is empty if only the first has it."""

    before: Group | None
    """The group of that name on the first side."""


class BackendChange(msgspec.Struct, frozen=True, kw_only=True):
    """The times of one backend in two profiles."""

    time: TimeChange | None
    """The change in the time of a whole call, if both profiles have one."""
    sites_time: TimeChange | None
    """The change in the times alone of all the sites of a call, added up, if both profiles have them all."""
    lost: list[str]
    """What the first profile has a time for, and the second has none."""


class Comparison(msgspec.Struct, frozen=True, kw_only=True):
    """What has changed between two programs, or between two saved profiles."""

    causes: Causes = Causes()
    """Why the programs differ."""
    totals: dict[str, TotalChange]
    """The change in each of the programs' totals, such as `dispatches`, `flops` and `peak_transient_bytes`."""
    time: TimeChange | None = None
    """The change in the time of a whole call, on the first backend that both profiles hold, as are the sites' times."""
    backends: dict[str, BackendChange] = {}
    """The changes on each backend that both profiles hold, by its name."""
    differences: list[str] = []
    """The conditions in which the profiles differ, such as their inputs or threads."""
    conditions: list[Conditions] = []
    """How each profile was taken. The list is empty for programs that were not timed."""
    turns: int | None = None
    """With `--time`, how many turns each program had. Every time is then the median of each turn's fastest sample."""
    sites: list[SiteChange]
    """The sites of the second program, then those that only the first has."""
    groups: list[GroupChange] | UnsetType = UNSET
    """With `--by`, the groups of both sides."""


def group_changes(before: Sequence[Group], after: Sequence[Group]) -> list[GroupChange]:
    """Returns the groups of both sides, paired by name."""
    old = {group.name: group for group in before}
    new = {group.name: group for group in after}
    gone = [Group(name=name, sites=0, flops=0, bytes=0) for name in old if name not in new]
    return [GroupChange(**msgspec.structs.asdict(group), before=old.get(group.name)) for group in (*after, *gone)]


def compare_profiles(before: Profile, outline_before: Outline, after: Profile, outline_after: Outline) -> Comparison:
    """Returns what has changed between two profiles and between their programs.

    Profiles that have no backend in common are compared by their first ones.
    """
    shared = {new.backend.name: _ProfilePair(old, new) for old, new in shared_backends(before, after)}
    first = next(iter(shared.values()), None) or _ProfilePair(before, after)
    sites = [_with_times(site, first, shared) for site in site_changes(outline_before, outline_after)]
    return Comparison(
        causes=causes_of(sites, outline_before, outline_after),
        totals=total_changes(outline_before.totals, outline_after.totals),
        time=_time_change(first.before.total, first.after.total),
        backends={name: timings.overall_change(sites) for name, timings in shared.items()},
        differences=differences_between(before, after),
        conditions=[conditions_of(first.before), conditions_of(first.after)],
        sites=sites,
    )


class _ProfilePair:
    """The profiles of one backend before and after a change."""

    def __init__(self, before: Profile, after: Profile) -> None:
        self.before = before
        self.after = after
        self._sites_before = {site.offset: site for site in before.dispatches}
        self._sites_after = {site.offset: site for site in after.dispatches}

    def of_site(self, site: SiteChange) -> tuple[SiteProfile | None, SiteProfile | None]:
        return (
            self._sites_before.get(site.before.offset) if site.before else None,
            self._sites_after.get(site.after.offset) if site.after else None,
        )

    def site_change(self, site: SiteChange) -> TimeChange | None:
        is_pair = site.status in (SiteStatus.SAME, SiteStatus.CHANGED)
        return _time_change(*self.of_site(site)) if is_pair else None

    def overall_change(self, sites: Sequence[SiteChange]) -> BackendChange:
        lost = [
            f"the site at {cited(new.line)}"
            for old, new in map(self.of_site, sites)
            if old and new and old.median_ns and new.status is Status.FAILED
        ]
        is_of_whole_call = any(site.share is not None for site in self.after.dispatches)
        if is_of_whole_call and self.before.total.median_ns and not self.after.total.median_ns:
            lost.insert(0, "the call")
        return BackendChange(
            time=_time_change(self.before.total, self.after.total),
            sites_time=_time_change(_sum_of_sites(self.before), _sum_of_sites(self.after)),
            lost=lost,
        )


def _with_times(site: SiteChange, first: _ProfilePair, shared: Mapping[str, _ProfilePair]) -> SiteChange:
    before, after = first.of_site(site)
    return msgspec.structs.replace(
        site,
        time=first.site_change(site),
        before_ns=before.median_ns if before else None,
        after_ns=after.median_ns if after else None,
        backends={name: change for name, timings in shared.items() if (change := timings.site_change(site))},
    )


def _sum_of_sites(profile: Profile) -> Timing | None:
    """Returns the time of all executions of a call's sites, if each has one. A selection has no shares."""
    sites = [site for site in profile.dispatches if site.calls and not site.at_load]
    if not sites or not all(site.median_ns and site.share is not None for site in sites):
        return None
    times = [(site.median_ns or 0) * (site.calls or 1) for site in sites]
    return Timing(median_ns=sum(times), spread=fmean([site.spread or 0 for site in sites], times))


def _time_change(before: Timing | None, after: Timing | None) -> TimeChange | None:
    if before is None or after is None or not before.median_ns or not after.median_ns:
        return None
    smaller, larger = sorted((before.median_ns, after.median_ns))
    spreads = (before.spread or 0) + (after.spread or 0)
    noise = min(max(spreads, LEAST_NOISE), _MOST_NOISE)
    return TimeChange(
        before_ns=before.median_ns,
        after_ns=after.median_ns,
        change=round(after.median_ns / before.median_ns - 1, 4),
        within_noise=larger <= smaller * (1 + noise),
    )
