"""What has become of each site of a program in another."""

from enum import StrEnum

import msgspec

from dispatchlens.comparing.outlines import Outline, OutlinedSite, SiteSummary
from dispatchlens.comparing.pairing import absorbing_site, paired_sites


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
    """Whether the larger median exceeds the smaller by at most 5%, or by at most their spreads together and a half.

    For programs that were timed in turns, the second condition is that the turns disagree on which is faster.
    """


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
    backends: dict[str, TimeChange] = {}
    """How its time changed on each backend that timed it in both profiles."""


def site_changes(before: Outline, after: Outline) -> list[SiteChange]:
    """Returns what became of each site of two programs, without times."""

    def change(status: SiteStatus, old: OutlinedSite | None, new: OutlinedSite | None) -> SiteChange:
        return SiteChange(status=status, before=old.summary() if old else None, after=new.summary() if new else None)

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
