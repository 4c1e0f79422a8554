"""Judges a comparison against a threshold. What cannot be shown not to have grown does not pass."""

from collections.abc import Iterator

from dispatchlens.comparing.changes import Comparison
from dispatchlens.comparing.site_changes import TimeChange
from dispatchlens.comparing.totals import TotalChange
from dispatchlens_grammar.positions import cited

# Work that moves from the calls to loading is a gain. Work that is added at load shows in `dispatches`.
_UNJUDGED_TOTALS = ("load_dispatches",)


def regressions(comparison: Comparison, percent: float) -> list[str]:
    """Returns a sentence for each figure that grew by more than `percent`, or that cannot be compared.

    Profiles are judged on each backend by the time of the whole call, or else of their sites. Programs are judged by
    their totals.
    """
    limit = percent / 100
    if comparison.conditions:
        return [sentence for name in comparison.backends for sentence in _time_regressions(comparison, name, limit)]
    judged = ((name, total) for name, total in comparison.totals.items() if name not in _UNJUDGED_TOTALS)
    return [f"{name} {verdict}" for name, total in judged if (verdict := _total_regression(total, limit))]


def _total_regression(total: TotalChange, limit: float) -> str | None:
    figures = total.worst or total
    where = ", ".join(f"{name} = {size}" for name, size in total.worst.sizes.items()) if total.worst else ""
    if figures.before is None or figures.after is None:
        return "cannot be compared, as it is not known for both programs; give dynamic sizes with --input"
    if total.change is not None and total.change <= limit:
        return None
    growth = f"from 0 to {figures.after}" if total.change is None else f"by {total.change:.1%}"
    return f"grew {growth} at {where}" if where else f"grew {growth}"


def _time_regressions(comparison: Comparison, backend: str, limit: float) -> Iterator[str]:
    overall = comparison.backends[backend]
    times = {"the call's time": overall.time} if overall.time else dict(_site_times(comparison, backend))
    if not times and not overall.lost:
        yield f"the profiles share no timing on {backend}"
    for lost in overall.lost:
        yield f"{lost} no longer has a time on {backend}"
    for name, time in times.items():
        if time.change > limit and not time.within_noise:
            yield f"{name} grew by {time.change:.1%} on {backend}"


def _site_times(comparison: Comparison, backend: str) -> Iterator[tuple[str, TimeChange]]:
    """Yields the sum over the sites, which also shows those that were added, and then each site."""
    if in_sum := comparison.backends[backend].sites_time:
        yield "the sum of the sites' times", in_sum
    for site in comparison.sites:
        if site.after and backend in site.backends:
            when = ", which runs at load," if site.after.at_load else ""
            yield f"the time at {cited(site.after.line)}{when}", site.backends[backend]
