"""The words and tables for what `optimize` found."""

import shlex
from collections import Counter
from collections.abc import Sequence

from dispatchlens.wording.columns import aligned
from dispatchlens_analyses.units import byte_size, counted, duration
from dispatchlens_grammar.positions import cited
from dispatchlens_hal.protocol.common import Data, StandIn
from dispatchlens_hal.protocol.optimizations import Optimization, OutputCheck, SiteChoice, Trial

_SITES_LISTED = 15
_GRAPH_TIMES = "* On our CPU HAL, with all that is fused into the kernel. The other times are on IREE's runtime."
_IREE_KERNEL = "IREE's kernel"


def headline(optimization: Optimization) -> str:
    """Returns a sentence on what was gained."""
    speedup = optimization.speedup
    behind = f" behind `{optimization.runner}`" if optimization.runner else ""
    if optimization.optimized_ns is None:
        outcome = f"verified{behind}, but not timed" if optimization.checks else "built, but not run"
        return f"The module for {optimization.target} was {outcome}."
    where = optimization.device
    if optimization.threads:
        where += f" with {counted(optimization.threads, 'thread')}"
    made_up = " and ".join(optimization.synthetic or [StandIn.INPUTS])
    data = f", synthetic {made_up}" if optimization.data is Data.SYNTHETIC else ""
    median = (
        f"median of {optimization.rounds} alternating rounds" if optimization.rounds else "median of repeated calls"
    )
    conditions = f"on IREE's {where}{behind}, {median}{data}"
    if speedup is None or optimization.stock_ns is None:
        return f"A call takes {duration(optimization.optimized_ns)} ({conditions}). Stock IREE gave no time."
    if speedup == 1:
        return f"No gain beyond noise: stock IREE takes {duration(optimization.stock_ns)} ({conditions})."
    times = f"{duration(optimization.stock_ns)} → {duration(optimization.optimized_ns)}"
    return f"{speedup:.2f}x the speed of stock IREE: {times} ({conditions})."


def contents(optimization: Optimization) -> list[str]:
    """Returns sentences on what the chosen module is made of."""
    ours = sum(site.chosen == "ours" for site in optimization.dispatches)
    sites = counted(len(optimization.dispatches), "site")
    sentences = [f"It is for {optimization.target}, and runs our kernels at {ours} of {sites}."]
    if optimization.flags:
        sentences.append(f"It adds the flags {shlex.join(optimization.flags)}.")
    if optimization.packed_bytes:
        sentences.append(f"When it is loaded, it packs weights into {byte_size(optimization.packed_bytes)}.")
    return [*sentences, *calls_checked(optimization.checks), *accuracy(optimization.checks), *notes(optimization)]


def notes(optimization: Optimization) -> list[str]:
    """Returns a sentence for each of the notes."""
    return [f"Note: {note}." for note in optimization.notes]


def calls_checked(checks: Sequence[OutputCheck]) -> list[str]:
    """Returns the sentence on what the chosen module was checked on, if it was."""
    calls = dict.fromkeys(check.call for check in checks)
    return [f"It was checked on {'; '.join(calls)}."] if calls else []


def accuracy(checks: Sequence[OutputCheck]) -> list[str]:
    """Returns sentences on the largest error that was measured in the chosen module."""
    if not checks:
        return []
    worst = max(checks, key=lambda check: check.error)
    measured = f"Its outputs equal those of {worst.against}"
    if worst.error:
        allowed = "within your tolerances" if worst.tolerance is None else f"where {worst.tolerance:.2g} is allowed"
        measured = f"Its largest relative error against {worst.against} is {worst.error:.2g}, {allowed}"
    sentences = [f"{measured}."]
    if sensitive := [check for check in checks if check.is_sensitive]:
        typical = max(check.typical_error for check in sensitive)
        sentences.append(
            f"The program enlarges rounding, so its tolerance was measured. The typical error is up to {typical:.2g}."
        )
    if unsettled := [check for check in checks if check.left_out]:
        elements = counted(sum(check.left_out for check in unsettled), "element")
        names = "; ".join(dict.fromkeys(check.call for check in unsettled))
        sentences.append(f"The references disagree on {elements} with {names}, which were left out.")
    return sentences


def choice_text(site: SiteChoice) -> str:
    """Returns what a site runs, and why."""
    text = _choice(site)
    return text if site.graph_ns is None else f"{text}, and takes {duration(site.graph_ns)} of a call on our CPU HAL"


def _choice(site: SiteChoice) -> str:
    text = f"{'our kernel' if site.chosen == 'ours' else _IREE_KERNEL}: {site.reason}"
    return text if site.fused_into is None else f"{text}, that of {cited(site.fused_into)}"


def choice_hint(sites: Sequence[SiteChoice]) -> str:
    """Returns in a few words what the sites of one line run, and what that gains."""
    if all(site.chosen == "iree" for site in sites):
        return f"optimised: {_IREE_KERNEL}"
    if graph_ns := sum(site.graph_ns or 0 for site in sites):
        return f"optimised: ours, {duration(graph_ns)} on our CPU HAL"
    if all(site.fused_into for site in sites):
        return "optimised: fused"
    before = [site.iree_ns or 0 for site in sites]
    after = [(site.ours_ns if site.chosen == "ours" else site.iree_ns) or 0 for site in sites]
    return f"optimised: ours, {sum(before) / sum(after):.1f}x" if all(before + after) else "optimised: ours"


def optimization_lines(optimization: Optimization) -> list[str]:
    """Returns the table of trials, that of the costliest sites, and the conclusion."""
    trials = [("", "trial", "time", "outcome"), *map(_trial_row, optimization.trials)]
    return [
        *aligned(trials),
        "",
        *_site_lines(optimization.dispatches),
        headline(optimization),
        *contents(optimization),
    ]


def _trial_row(trial: Trial) -> tuple[str, ...]:
    outcome = f"{trial.status}: {trial.reason}" if trial.reason else shlex.join(trial.flags)
    return "*" if trial.is_chosen else "", trial.name, _time(trial.median_ns), outcome


def _site_lines(sites: Sequence[SiteChoice]) -> list[str]:
    counts = Counter((site.symbol, site.chosen, site.reason) for site in sites)
    firsts = {(site.symbol, site.chosen, site.reason): site for site in reversed(sites)}
    ranked = sorted(
        firsts.items(),
        key=lambda item: -counts[item[0]] * (item[1].iree_ns or item[1].ours_ns or item[1].graph_ns or 0),
    )
    rows: list[Sequence[object]] = [("line", "sites", "IREE", "ours", "export", "chosen")]
    for key, site in ranked[:_SITES_LISTED]:
        export = site.symbol.rpartition("@")[2]
        ours = _time(site.ours_ns) if site.graph_ns is None else f"{duration(site.graph_ns)}*"
        rows.append((site.line, counts[key], _time(site.iree_ns), ours, export, _choice(site)))
    left_out = len(ranked) - _SITES_LISTED
    more = [f"--format json lists {counted(left_out, 'more export')}."] if left_out > 0 else []
    has_graph_times = any(site.graph_ns is not None for _, site in ranked[:_SITES_LISTED])
    return [*aligned(rows), *([_GRAPH_TIMES] if has_graph_times else []), *more, ""] if sites else []


def _time(nanoseconds: float | None) -> str:
    return "" if nanoseconds is None else duration(nanoseconds)
