"""What has changed between two programs, or between two profiles."""

from collections.abc import Mapping, Sequence
from enum import StrEnum

import msgspec
from msgspec import UNSET, UnsetType

from dispatchlens.comparing.outlines import Outline, OutlinedSite, SiteSummary, Totals
from dispatchlens.comparing.pairing import absorbing_site, paired_sites
from dispatchlens_analyses.statistics.groups import Group
from dispatchlens_hal.protocol.common import Data
from dispatchlens_hal.protocol.profiles import Profile, Timing

_LEAST_NOISE = 0.05
_MOST_NOISE = 0.5  # However wide the samples are spread, a larger change is real.


class SiteStatus(StrEnum):
    """What became of a site."""

    SAME = "same"
    CHANGED = "changed"
    ADDED = "added"
    REMOVED = "removed"
    FUSED = "fused"
    SPLIT = "split"


class TimeChange(msgspec.Struct, frozen=True, kw_only=True):
    """Two medians of the same work."""

    before_ns: float
    """The median in the first profile."""
    after_ns: float
    """The median in the second profile."""
    change: float
    """The growth, as a share of the first median."""
    within_noise: bool
    """Whether the medians differ by less than 5%, or by less than their spreads together, and by less than half."""


class TotalChange(msgspec.Struct, frozen=True, kw_only=True):
    """One total of two programs."""

    before: int | None
    """The figure of the first program."""
    after: int | None
    """The figure of the second program."""
    change: float | None
    """The growth, as a share of the first figure. It is null if a figure is unknown, or the first is 0."""


class SiteChange(msgspec.Struct, frozen=True, kw_only=True):
    """One site, or one pair of sites."""

    status: SiteStatus
    """What became of the site. A fused one went into `after`, and a split one came out of `before`."""
    before: SiteSummary | None
    """The site in the first program."""
    after: SiteSummary | None
    """The site in the second program."""
    time: TimeChange | None = None
    """How its time changed, if both profiles have one."""
    before_ns: float | None = None
    """The median of `before`, which a site has even if it is not paired."""
    after_ns: float | None = None
    """The median of `after`."""


class GroupChange(Group, frozen=True, kw_only=True):
    """A group of the second side, which is empty if only the first has it."""

    before: Group | None
    """The group of that name on the first side."""


class Conditions(msgspec.Struct, frozen=True, kw_only=True):
    """How a profile was taken."""

    backend: str
    """The backend's name."""
    threads: int | None
    """How many threads ran the kernels."""
    data: Data
    """Whether the run used only the user's data."""
    function: str | None
    """The function that was called."""
    inputs: list[str] | None
    """The shape and type of each input, or null if the profile does not record them."""


class Comparison(msgspec.Struct, frozen=True, kw_only=True):
    """What has changed between two programs, or between two saved profiles."""

    totals: dict[str, TotalChange]
    """The change in `dispatches`, `executables`, `flops`, `bytes` and `peak_transient_bytes`."""
    time: TimeChange | None = None
    """The change in the time of a whole call, if both profiles have one."""
    conditions: list[Conditions] = []
    """How each profile was taken. The list is empty for programs."""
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


def compare_outlines(before: Outline, after: Outline) -> Comparison:
    """Returns what has changed between two programs."""
    return Comparison(totals=_total_changes(before.totals, after.totals), sites=_site_changes(before, after, {}, {}))


def compare_profiles(before: Profile, outline_before: Outline, after: Profile, outline_after: Outline) -> Comparison:
    """Returns what has changed between two profiles and between their programs."""
    timings_before = {site.offset: site for site in before.dispatches}
    timings_after = {site.offset: site for site in after.dispatches}
    return Comparison(
        totals=_total_changes(outline_before.totals, outline_after.totals),
        time=_time_change(before.total, after.total),
        conditions=[conditions_of(before), conditions_of(after)],
        sites=_site_changes(outline_before, outline_after, timings_before, timings_after),
    )


def regressions(comparison: Comparison, percent: float) -> list[str]:
    """Returns a sentence for each figure that grew by more than `percent`, or that cannot be shown not to have.

    Profiles are judged by the time of the whole call, or else of their sites. Programs are judged by their totals.
    """
    limit = percent / 100
    if comparison.conditions:
        return _time_regressions(comparison, limit)
    sentences = []
    for name, total in comparison.totals.items():
        if total.change is None:
            sentences.append(f"{name} cannot be compared")
        elif total.change > limit:
            sentences.append(f"{name} grew by {total.change:.1%}")
    return sentences


def _time_regressions(comparison: Comparison, limit: float) -> list[str]:
    if comparison.time:
        times = {"the call's time": comparison.time}
    else:
        times = {
            f"the time at line {site.after.line}": site.time for site in comparison.sites if site.after and site.time
        }
    if not times:
        return ["the profiles share no timing"]
    return [
        f"{name} grew by {time.change:.1%}"
        for name, time in times.items()
        if time.change > limit and not time.within_noise
    ]


def conditions_of(profile: Profile) -> Conditions:
    return Conditions(
        backend=profile.backend.name,
        threads=profile.backend.threads,
        data=profile.data,
        function=profile.function,
        inputs=profile.inputs,
    )


def _time_change(before: Timing | None, after: Timing | None) -> TimeChange | None:
    if before is None or after is None or not before.median_ns or not after.median_ns:
        return None
    change = after.median_ns / before.median_ns - 1
    spreads = (before.spread or 0) + (after.spread or 0)
    noise = min(max(spreads, _LEAST_NOISE), _MOST_NOISE)
    return TimeChange(
        before_ns=before.median_ns, after_ns=after.median_ns, change=round(change, 4), within_noise=abs(change) <= noise
    )


def _total_changes(before: Totals, after: Totals) -> dict[str, TotalChange]:
    figures = zip(Totals.__struct_fields__, msgspec.structs.astuple(before), msgspec.structs.astuple(after))
    return {name: TotalChange(before=old, after=new, change=_growth(old, new)) for name, old, new in figures}


def _growth(before: int | None, after: int | None) -> float | None:
    if before == after == 0:
        return 0
    if not before or after is None:
        return None
    return round(after / before - 1, 4)


def _site_changes(
    before: Outline, after: Outline, timings_before: Mapping[int, Timing], timings_after: Mapping[int, Timing]
) -> list[SiteChange]:
    def change(status: SiteStatus, old: OutlinedSite | None, new: OutlinedSite | None) -> SiteChange:
        timing_before = timings_before.get(old.offset) if old else None
        timing_after = timings_after.get(new.offset) if new else None
        is_pair = status in (SiteStatus.SAME, SiteStatus.CHANGED)
        return SiteChange(
            status=status,
            before=old.summary() if old else None,
            after=new.summary() if new else None,
            time=_time_change(timing_before, timing_after) if is_pair else None,
            before_ns=timing_before.median_ns if timing_before else None,
            after_ns=timing_after.median_ns if timing_after else None,
        )

    pairs = paired_sites(before.sites, after.sites)
    successors = {old.offset: new for old, new in pairs}
    predecessors = {new.offset: old for old, new in pairs}

    changes = []
    for index, new in enumerate(after.sites):
        if old := predecessors.get(new.offset):
            changes.append(change(SiteStatus.SAME if old.does_the_same_as(new) else SiteStatus.CHANGED, old, new))
        else:
            whole = absorbing_site(index, after.sites, predecessors)
            changes.append(change(SiteStatus.SPLIT if whole else SiteStatus.ADDED, whole, new))
    for index, old in enumerate(before.sites):
        if old.offset not in successors:
            whole = absorbing_site(index, before.sites, successors)
            changes.append(change(SiteStatus.FUSED if whole else SiteStatus.REMOVED, old, whole))
    return changes
