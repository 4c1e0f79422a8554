"""Joins the comparisons of two programs that were timed in turns."""

import math
from collections.abc import Sequence
from statistics import median

from msgspec.structs import replace

from dispatchlens.comparing.changes import LEAST_NOISE, BackendChange, Comparison
from dispatchlens.comparing.site_changes import SiteChange, TimeChange

_DEVIATIONS = 1.96  # Two equal programs get this far from a tie once in 20 times.


def over_all_turns(turns: Sequence[Comparison]) -> Comparison:
    """Returns the comparison with the median of each time. The turns are of the same programs, on one backend."""
    first = turns[0]
    backends = {
        name: BackendChange(
            time=_joined([turn.backends[name].time for turn in turns]),
            sites_time=_joined([turn.backends[name].sites_time for turn in turns]),
            lost=list(dict.fromkeys(lost for turn in turns for lost in turn.backends[name].lost)),
        )
        for name in first.backends
    }
    sites = [_joined_site(versions) for versions in zip(*(turn.sites for turn in turns))]
    return replace(first, time=_joined([turn.time for turn in turns]), backends=backends, sites=sites, turns=len(turns))


def _joined_site(turns: Sequence[SiteChange]) -> SiteChange:
    time = _joined([turn.time for turn in turns])
    return replace(
        turns[0],
        time=time,
        before_ns=_median([turn.before_ns for turn in turns]),
        after_ns=_median([turn.after_ns for turn in turns]),
        backends=dict.fromkeys(turns[0].backends, time) if time else {},
    )


def _median(times: Sequence[float | None]) -> float | None:
    return round(median(filter(None, times)), 1) if all(times) else None


def _joined(changes: Sequence[TimeChange | None]) -> TimeChange | None:
    """Returns the change over all turns. It is real only if the turns agree on its direction.

    Whatever else runs on the machine slows both programs in a turn, or one of them in a few turns.
    """
    turns = [change for change in changes if change]
    if len(turns) < len(changes):
        return None
    before, after = median(turn.before_ns for turn in turns), median(turn.after_ns for turn in turns)
    gains = [math.log(turn.after_ns / turn.before_ns) * math.copysign(1, after - before) for turn in turns]
    is_small = max(before, after) <= min(before, after) * (1 + LEAST_NOISE)
    return TimeChange(
        before_ns=round(before, 1),
        after_ns=round(after, 1),
        change=round(after / before - 1, 4),
        within_noise=is_small or not _are_mostly_positive(gains),
    )


def _are_mostly_positive(differences: Sequence[float]) -> bool:
    """Returns the verdict of Wilcoxon's signed-rank test, in its normal approximation."""
    ranks = enumerate(sorted(differences, key=abs), 1)
    signed = [rank if difference > 0 else -rank for rank, difference in ranks]
    return sum(signed) > _DEVIATIONS * math.hypot(*signed)
