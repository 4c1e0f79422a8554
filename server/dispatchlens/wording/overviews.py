"""Advice, groups and memory in words, as `stats` and `profile` both show them."""

import textwrap
from collections.abc import Iterator, Sequence

from dispatchlens.wording.columns import aligned
from dispatchlens.wording.figures import bytes_text, flops_text
from dispatchlens.wording.phrases import capitalized
from dispatchlens_analyses.advice.evidence import Advice
from dispatchlens_analyses.statistics.groups import Group
from dispatchlens_analyses.statistics.memory_needs import MemoryFit, MemoryNeeds
from dispatchlens_analyses.units import byte_size, counted, duration
from dispatchlens_grammar.positions import cited, is_citable

_WIDTH = 116


def stake(advice: Advice) -> str | None:
    """Says what following a piece of advice would save."""
    if advice.share is None:
        return None
    if advice.saves_bytes is not None:
        return f"{byte_size(advice.saves_bytes)}, {advice.share:.0%} of the memory"
    return f"about {advice.share:.0%} of the memory"


def advice_text(advice: Advice) -> str:
    lines = list(filter(is_citable, advice.lines))
    saving = f"at stake: {stake(advice)}" if stake(advice) else None
    details = "; ".join(filter(None, (cited(*lines) if lines else None, saving)))
    text = f"{advice.evidence} {advice.remedy}"
    return f"{text} ({capitalized(details)}.)" if details else text


def advice_lines(advice: Sequence[Advice]) -> Iterator[str]:
    if advice:
        yield ""
        yield "What to try:"
    for number, entry in enumerate(advice, 1):
        wrapper = textwrap.TextWrapper(_WIDTH, f"  {number}. ", " " * 5, break_on_hyphens=False, break_long_words=False)
        yield from wrapper.wrap(advice_text(entry))


def group_time(group: Group) -> float | None:
    """Returns the time inside the call, or else the time alone, which is all that IREE's tools give."""
    return group.alone_ns if group.in_call_ns is None else group.in_call_ns


def marked_time(nanoseconds: float | None, is_noisy: bool) -> str:
    """Returns a time that has no spread of its own, such as `1.2 ms (noisy)`."""
    return f"{duration(nanoseconds)} (noisy)" if is_noisy and nanoseconds is not None else duration(nanoseconds)


def group_time_text(group: Group) -> str:
    return marked_time(group_time(group), bool(group.noisy))


def ranked_groups(groups: Sequence[Group]) -> list[Group]:
    return sorted(groups, key=lambda group: (group_time(group) or 0, group.flops_figure.magnitude), reverse=True)


def group_table(groups: Sequence[Group], limit: int | None, how_to_list_all: str) -> Iterator[str]:
    """Yields the groups with the costliest first, by time if they were timed."""
    ranked = ranked_groups(groups)
    all_ns = sum(group_time(group) or 0 for group in groups)
    time_title = "alone" if all(group.in_call_ns is None for group in groups) else "in call"
    rows: list[Sequence[object]] = [(*((time_title, "share") if all_ns else ()), "sites", "work", "traffic", "group")]
    for group in ranked[:limit]:
        time = group_time(group)
        times = (group_time_text(group), "?" if time is None else f"{time / all_ns:.1%}") if all_ns else ()
        rows.append((*times, group.sites, flops_text(group.flops_figure), bytes_text(group.bytes_figure), group.name))
    yield from aligned(rows)
    if hidden := ranked[len(rows) - 1 :]:
        yield f"  and {counted(len(hidden), 'more group')} ({how_to_list_all})"


def memory_lines(needs: MemoryNeeds, is_exact: bool = False) -> Iterator[str]:
    """Yields what a call needs, with its parts, and what loading needs."""
    parts = {
        "weights": needs.weights_figure,
        "state": needs.state_figure,
        "inputs": needs.inputs_figure,
        "results": needs.results_figure,
        "transients": needs.transients_figure,
    }
    load_peak = bytes_text(needs.load_peak_figure, is_exact)
    yield f"Memory: {bytes_text(needs.call_figure, is_exact)} for a call, {load_peak} while loading"
    yield "  " + ", ".join(f"{name} {bytes_text(figure, is_exact)}" for name, figure in parts.items())
    if needs.load_transients:
        yield f"  while loading, {bytes_text(needs.load_transients_figure)} are transients"


def fit_text(fit: MemoryFit) -> str:
    budget = byte_size(fit.budget)
    if not fit.fits:
        verdict = "may or may not" if fit.fits is None else "does not"
        return f"@{fit.function} {verdict} fit in {budget}: {fit.reason}."
    equal = f"{' = '.join(fit.symbols)} = {fit.largest_size}"
    each = ", ".join(f"{name} = {size}" for name, size in fit.sizes.items())
    sizes = f" up to {equal if len(set(fit.sizes.values())) == 1 else each}" if fit.sizes else ""
    if fit.is_largest_allowed:
        sizes += ", the most that the program allows"
    return f"@{fit.function} fits in {budget}{sizes}, where a call needs {byte_size(fit.bytes)}."
