"""The top of the page: what it is about, its headline figures, and what to know before trusting them."""

from collections.abc import Iterator
from typing import NamedTuple

from dispatchlens.operations.report import Report
from dispatchlens.wording.figures import bytes_text, count_text, flops_text
from dispatchlens.wording.phrases import dotted, time_with_spread
from dispatchlens.wording.profiles import call_times
from dispatchlens_analyses.symbolic.sizes import TYPICAL_SIZE
from dispatchlens_hal.backends.registry import OUR_DEVICE, backend_of

_GAPS_SHOWN = 5


class Tile(NamedTuple):
    """A headline figure."""

    name: str
    text: str


def facts(report: Report) -> Iterator[str]:
    """Yields the lines that say which function the page is about, at which sizes, and whose times it shows."""
    subject = [f"{report.statistics.phase} phase"]
    if targets := report.statistics.gpu_targets:
        subject.append(f"GPU target: {', '.join(targets)}")
    if function := report.function:
        subject.append(f"@{function.name}({', '.join(report.inputs or function.arguments)})")
        subject += (f"{letter} is {meaning}" for letter, meaning in function.symbols.items())
    yield dotted(*subject)
    if sizes := typical_sizes(report):
        yield f"Formulas are ranked and drawn at {sizes}. Give the shapes of the inputs to get numbers."
    yield from call_times(report.profile) if report.profile else [f"No timings: {report.why_not_timed}"]


def typical_sizes(report: Report) -> str | None:
    """Says at which sizes formulas are evaluated, if the function has dynamic sizes that were not given."""
    symbols = report.function.symbols if report.function else {}
    return " = ".join([*symbols, str(TYPICAL_SIZE)]) if symbols else None


def tiles(report: Report) -> Iterator[Tile]:
    total = report.profile.total if report.profile else None
    title = "Time of a call on this CPU" if _has_cpu_times_for_a_gpu(report) else "Time of a call"
    yield Tile(title, time_with_spread(total) if total and total.median_ns else "not measured")
    if function := report.function:
        yield Tile("Dispatches", count_text(function.dispatches_figure))
        yield Tile("Work", flops_text(function.flops_figure))
        yield Tile("Read", bytes_text(function.bytes_read_figure))
        yield Tile("Peak transient", bytes_text(function.peak_transient_bytes_figure))
        if function.memory:
            yield Tile("Memory of a call", bytes_text(function.memory.call_figure))
            yield Tile("Memory while loading", bytes_text(function.memory.load_peak_figure))
    yield Tile("Executables", str(report.statistics.stream_aggregate.executable.executable_count))


def caveats(report: Report) -> Iterator[str]:
    """Yields the reason for each `?` among the headline figures, and what else limits the page."""
    if _has_cpu_times_for_a_gpu(report):
        yield (
            f"This program is compiled for {', '.join(report.statistics.gpu_targets)}. Our CPU HAL timed it on this "
            "machine's CPU, so its times say nothing of that GPU, and no roof is shown."
        )
    if report.has_gaps:
        yield "Dots stand for parts of this program, and the counts cover only what is there."
    if function := report.function:
        entries = filter(None, (function, function.memory))
        reasons = (reason for entry in entries for reason in (entry.unknown or {}).values())
        yield from (f"Not known: {reason}" for reason in dict.fromkeys(reasons))
        yield from (f"Not evaluated: {reason}" for reason in function.not_evaluated[:_GAPS_SHOWN])
        if hidden := function.not_evaluated[_GAPS_SHOWN:]:
            yield f"Not evaluated: {len(hidden)} more, which `stats --format verbose` lists."


def _has_cpu_times_for_a_gpu(report: Report) -> bool:
    profile = report.profile
    return bool(report.statistics.gpu_targets and profile and backend_of(profile.backend) is OUR_DEVICE)
