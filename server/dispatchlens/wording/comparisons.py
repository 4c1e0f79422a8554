"""Comparisons of programs and profiles in words."""

from collections import Counter
from collections.abc import Callable, Iterator

from dispatchlens.comparing.changes import Comparison, Conditions, GroupChange, SiteChange, SiteStatus, TimeChange
from dispatchlens.comparing.outlines import SiteSummary
from dispatchlens.wording.columns import aligned
from dispatchlens.wording.figures import flops_text
from dispatchlens.wording.overviews import group_time
from dispatchlens.wording.phrases import export_name
from dispatchlens_analyses.units import byte_size, counted, duration, flop_count

_UNITS: dict[str, Callable[[int | None], str]] = {
    "flops": flop_count,
    "bytes": byte_size,
    "peak_transient_bytes": byte_size,
}


def change_since(time: TimeChange | None, since: str) -> str | None:
    """Returns a phrase such as `+12% since the last run`."""
    if time is None:
        return None
    return f"within noise of {since}" if time.within_noise else f"{time.change:+.0%} since {since}"


def conditions_text(taken: Conditions) -> str:
    """Says how a profile was taken."""
    threads = counted(taken.threads, "thread") if taken.threads else "threads not known"
    text = f"backend {taken.backend}, {threads}, {taken.data} data"
    return f"{text} ({', '.join(taken.inputs)})" if taken.inputs else text


def unlike_conditions(comparison: Comparison) -> str | None:
    """Returns a warning if two profiles were not taken in the same way, or cannot be shown to have been."""
    if not comparison.conditions:
        return None
    before, after = comparison.conditions
    settings = {
        "backend": (before.backend, after.backend),
        "thread count": (before.threads, after.threads),
        "data": (before.data, after.data),
        "function": (before.function, after.function),
        "input sizes": (_inputs_text(before), _inputs_text(after)),
    }
    differences = [f"{name} ({old} against {new})" for name, (old, new) in settings.items() if old != new]
    if not differences:
        return None
    return f"the two profiles differ in {' and '.join(differences)}, so their times say little about the program"


def _inputs_text(taken: Conditions) -> str:
    return "not recorded" if taken.inputs is None else ", ".join(taken.inputs)


def comparison_table(comparison: Comparison) -> Iterator[str]:
    """Yields the lines of a comparison: its totals, and then the sites that differ."""
    for side, taken in zip("AB", comparison.conditions):
        yield f"{side}: {conditions_text(taken)}"

    rows = [("", "A", "B", "change")]
    for name, total in comparison.totals.items():
        in_unit = _UNITS.get(name, str)
        rows.append((name.replace("_", " "), in_unit(total.before), in_unit(total.after), _growth(total.change)))
    yield from aligned(rows)
    if comparison.time:
        yield f"  time of a call: {_times(comparison.time)}"

    if comparison.groups:
        yield ""
        yield from aligned([("A", "B", "change", "group"), *map(_group_row, comparison.groups)])

    counts = Counter(site.status for site in comparison.sites)
    yield ""
    yield "Sites: " + (", ".join(f"{count} {status}" for status, count in counts.items()) or "none")
    if notable := list(filter(is_notable, comparison.sites)):
        rows = [("", "A", "B", "time")]
        rows += ((site.status, _site(site.before), _site(site.after), _times(site.time)) for site in notable)
        has_times = bool(comparison.conditions)
        yield from aligned(rows if has_times else [row[:-1] for row in rows])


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
    return site.status is not SiteStatus.SAME or (site.time is not None and not site.time.within_noise)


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
    return f"{site.line} {export_name(site.symbol)}" if site else "-"
