"""Comparisons of programs and profiles in words."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence

from dispatchlens.comparing.changes import Comparison, GroupChange
from dispatchlens.comparing.conditions import Conditions
from dispatchlens.comparing.outlines import SiteSummary
from dispatchlens.comparing.site_changes import SiteChange, SiteStatus, TimeChange
from dispatchlens.comparing.totals import TotalChange
from dispatchlens.wording.causes import cause_lines
from dispatchlens.wording.columns import aligned
from dispatchlens.wording.figures import flops_text
from dispatchlens.wording.overviews import group_time
from dispatchlens.wording.phrases import export_name
from dispatchlens_analyses.units import byte_size, counted, duration, flop_count
from dispatchlens_grammar.positions import place_name

_SITES_SHOWN = 20
_UNITS: dict[str, Callable[[int | None], str]] = {
    "flops": flop_count,
    "bytes": byte_size,
    "bytes_copied": byte_size,
    "peak_transient_bytes": byte_size,
}


def change_since(time: TimeChange | None, since: str) -> str | None:
    """Returns a phrase such as `+12% since the last run`."""
    if time is None:
        return None
    return f"within noise of {since}" if time.within_noise else f"{time.change:+.0%} since {since}"


def changes_since(times: Mapping[str, TimeChange], first_backend: str, since: str) -> str | None:
    """Returns such a phrase for each backend. Those of all but the first name their backend."""
    phrases = (
        f"{change_since(time, since)}{'' if name == first_backend else f' on {name}'}" for name, time in times.items()
    )
    return ", ".join(phrases) or None


def call_changes(comparison: Comparison) -> dict[str, TimeChange]:
    """Returns the change in the time of a whole call, by the backend of the second profile."""
    if comparison.time and not comparison.backends:
        return {comparison.conditions[1].backend: comparison.time}
    return {name: change.time for name, change in comparison.backends.items() if change.time}


def conditions_text(taken: Conditions) -> str:
    """Says how a profile was taken."""
    threads = counted(taken.threads, "thread") if taken.threads else "threads not known"
    where = ", ".join(filter(None, (taken.device, threads if taken.threads or not taken.device else None)))
    text = f"backend {taken.backend}, {where}, {taken.data} data"
    return f"{text} ({', '.join(taken.inputs)})" if taken.inputs else text


def unlike_conditions(comparison: Comparison) -> str | None:
    """Returns a warning if two profiles were not taken in the same way, or cannot be shown to have been."""
    if comparison.differences:
        differences = " and ".join(comparison.differences)
        return f"the two profiles differ in {differences}, so their times say little about the program"
    if len({taken.inputs is None for taken in comparison.conditions}) > 1:
        return "one of the two profiles does not record its input sizes, which may differ from those of the other"
    return None


def comparison_table(comparison: Comparison, is_complete: bool = False) -> Iterator[str]:
    """Yields the lines of a comparison: its causes, its totals, and the sites that differ, unless those are many."""
    for side, taken in zip("AB", comparison.conditions):
        yield f"{side}: {conditions_text(taken)}"
    if comparison.turns:
        yield f"Each had {comparison.turns} turns, and a time is the median of each turn's fastest sample."
    yield from cause_lines(comparison.causes, is_complete)

    rows = [("", "A", "B", "change")]
    rows += (_total_row(name, total) for name, total in comparison.totals.items() if _says_something(name, total))
    yield from aligned(rows)
    for name, time in call_changes(comparison).items():
        on = f" on {name}" if len(comparison.backends) > 1 else ""
        yield f"  time of a call{on}: {_times(time)}"

    if comparison.groups:
        yield ""
        yield from aligned([("A", "B", "change", "group"), *map(_group_row, comparison.groups)])

    counts = Counter(site.status for site in comparison.sites)
    yield ""
    yield "Sites: " + (", ".join(f"{count} {status}" for status, count in counts.items()) or "none")
    notable = list(filter(is_notable, comparison.sites))
    if comparison.turns and len(comparison.sites) <= _SITES_SHOWN:
        notable = comparison.sites
    if is_complete or len(notable) <= _SITES_SHOWN:
        yield from aligned(_site_rows(comparison, notable)) if notable else ()
        return
    if timed := [site for site in notable if site.time and not site.time.within_noise]:
        yield from aligned(_site_rows(comparison, sorted(timed, key=_time_moved, reverse=True)[:_SITES_SHOWN]))
    yield f"  --all lists the {len(notable)} sites that differ."


def _time_moved(site: SiteChange) -> float:
    return abs((site.after_ns or 0) - (site.before_ns or 0))


def _says_something(name: str, total: TotalChange) -> bool:
    """Returns whether a total is worth a row. Many programs have no copies, and older profiles lack these three."""
    is_optional = name in ("load_dispatches", "call_dispatches", "bytes_copied")
    return not is_optional or bool(total.before or total.after or total.worst)


def _total_row(name: str, total: TotalChange) -> tuple[str, str, str, str]:
    in_unit = _UNITS.get(name, lambda count: "?" if count is None else str(count))
    figures = total.worst or total
    growth = "from 0" if figures.before == 0 and figures.after else _growth(total.change)
    if total.worst:
        growth += " at " + ", ".join(f"{size_name} = {size}" for size_name, size in total.worst.sizes.items())
    return name.replace("_", " "), in_unit(figures.before), in_unit(figures.after), growth


def _site_rows(comparison: Comparison, sites: Sequence[SiteChange]) -> list[Sequence[str]]:
    """Returns a table of sites, with a column of times for each backend."""
    if len(comparison.backends) > 1:
        columns = {f"time on {name}": [site.backends.get(name) for site in sites] for name in comparison.backends}
    else:
        columns = {"time": [site.time for site in sites]} if comparison.conditions else {}
    rows: list[Sequence[str]] = [("", "A", "B", *columns)]
    for site, *times in zip(sites, *columns.values()):
        rows.append((site.status, _site(site.before), _site(site.after), *map(_times, times)))
    return rows


def _group_row(group: GroupChange) -> tuple[str, str, str, str]:
    """Compares the times of a group if it has any, and otherwise its work."""
    sides = (group.before, group if group.sites or group_time(group) else None)
    if any(side and group_time(side) for side in sides):
        figures = [group_time(side) if side else None for side in sides]
        texts = [duration(figure) if side else "-" for side, figure in zip(sides, figures)]
    else:
        figures = [side.flops if side else None for side in sides]
        texts = [flops_text(side.flops_figure) if side else "-" for side in sides]
    before, after = figures
    change = 0 if before == after == 0 else after / before - 1 if before and after is not None else None
    return texts[0], texts[1], _growth(change) if all(sides) else "added" if sides[1] else "removed", group.name


def is_notable(site: SiteChange) -> bool:
    """Returns whether a site's work or its time has changed."""
    times = filter(None, (site.time, *site.backends.values()))
    return site.status is not SiteStatus.SAME or not all(time.within_noise for time in times)


def _growth(change: float | None) -> str:
    if change is None:
        return "?"
    return f"{change:+.1%}" if change else "same"


def _times(time: TimeChange | None) -> str:
    if time is None:
        return "-"
    verdict = "within noise" if time.within_noise else _growth(time.change)
    return f"{duration(time.before_ns)} → {duration(time.after_ns)}, {verdict}"


def _site(site: SiteSummary | None) -> str:
    if site is None:
        return "-"
    return f"{place_name(site.line)} {export_name(site.symbol)}{' (at load)' if site.at_load else ''}"
