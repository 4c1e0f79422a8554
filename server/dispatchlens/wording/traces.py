"""Traces and captures in words."""

from collections.abc import Iterable, Iterator, Sequence

import msgspec

from dispatchlens.wording.columns import aligned
from dispatchlens.wording.phrases import capitalized, conditions, dotted, figure, time_with_spread, value_range
from dispatchlens_analyses.captures import CapturedSite, CaptureSummary, Record
from dispatchlens_analyses.units import byte_size, counted, duration
from dispatchlens_grammar.positions import cited
from dispatchlens_hal.protocol.traces import BindingTraffic, Trace, TracedSite, WatchedValue

_HEADER = ("site", "line", "workgroups", "grid", "each", "imbalance", "loaded", "stored", "export")
_NOTHING = "-"


def traffic(binding: BindingTraffic) -> str:
    """Says how many bytes a site moved through a binding, beside the fewest that it could have."""
    directions = [
        _bytes_moved("loads", binding.bytes_loaded, binding.least_loaded),
        _bytes_moved("stores", binding.bytes_stored, binding.least_stored),
    ]
    return f"binding {binding.binding} {' and '.join(filter(None, directions)) or 'is not touched'}"


def trace_message(site: TracedSite, trace: Trace) -> str:
    """Returns all that a trace knows of a site, on one line."""
    if not site.calls:
        return f"Not traced: a call of @{trace.function} does not reach it"
    if site.stages and len(site.stages) > 1:
        layout = f"stages of {', '.join(map(str, site.stages))}"
    else:
        layout = f"grid {_grid(site.grid)}"
    if site.calls > 1:
        layout += f", {site.calls} calls"
    parts = [f"{counted(site.workgroups, 'workgroup')} ({layout})"]
    if times := site.workgroup_ns:
        extremes = f"{duration(times.min)} to {duration(times.max)}"
        parts.append(f"{duration(times.median)} each ({extremes}, over {times.runs} runs)")
    if site.imbalance is not None:
        parts.append(f"the busiest thread works {site.imbalance:.0%} more than the mean")
    parts += map(traffic, site.bindings or ())
    return dotted(*parts, conditions(trace.backend, trace.data))


def watch_message(watched: WatchedValue, trace: Trace) -> str:
    """Describes the values that a watched op computed."""
    taken_on = conditions(trace.backend, trace.data)
    if not watched.count:
        return dotted(f"{watched.name} was never computed: nothing that the call runs uses it", taken_on)
    return dotted(
        f"{watched.name}: {counted(watched.count, 'value')} {value_range(watched.min, watched.max, watched.mean)}",
        f"{watched.nan} NaN" if watched.nan else None,
        f"first {', '.join(map(figure, watched.samples))}",
        taken_on,
    )


def trace_table(trace: Trace) -> Iterator[str]:
    """Yields the lines of a trace that was taken on our own device."""
    heading = conditions(trace.backend, trace.data)
    yield f"{heading}: {time_with_spread(trace.total)} a traced call" if trace.total else heading
    yield from _site_table([_traced_row(site) for site in trace.sites])
    for site in trace.sites:
        if site.bindings:
            yield f"{capitalized(cited(site.line))}: {'; '.join(map(traffic, site.bindings))}"
    if trace.watched:
        yield f"{capitalized(cited(trace.watched.line))}: {watch_message(trace.watched, trace)}"
    if trace.wrapped:
        yield f"{_wrap_notice(trace.lost_bytes)} The counts above are kept outside it, and are whole."


def capture_table(summary: CaptureSummary) -> Iterator[str]:
    """Yields the lines of a decoded capture."""
    yield from _site_table([_row(site) for site in summary.sites])
    if summary.wrapped:
        yield f"{_wrap_notice(summary.lost_bytes)} The counts above are of the records that survive."


def record_lines(records: Iterable[Record]) -> Iterator[str]:
    """Yields each record as `key=value` pairs."""
    for record in records:
        fields = msgspec.to_builtins(record).items()
        yield " ".join(f"{key}={hex(value) if key == 'address' else value}" for key, value in fields)


def _bytes_moved(verb: str, moved: int, least: int | None) -> str | None:
    if least:
        return f"{verb} {byte_size(moved)} ({moved / least:.2g}× the {byte_size(least)} needed)"
    return f"{verb} {byte_size(moved)}" if moved else None


def _grid(counts: Sequence[int] | None) -> str:
    return "×".join(map(str, counts)) if counts else _NOTHING


def _traced_row(site: TracedSite) -> Sequence[object]:
    workgroup_time = duration(site.workgroup_ns.median) if site.workgroup_ns else _NOTHING
    imbalance = _NOTHING if site.imbalance is None else f"{site.imbalance:.0%}"
    return _row(site, workgroup_time, imbalance)


def _row(
    site: TracedSite | CapturedSite, workgroup_time: str = _NOTHING, imbalance: str = _NOTHING
) -> Sequence[object]:
    return (
        site.id,
        site.line or _NOTHING,
        "lost" if site.workgroups is None else site.workgroups,
        _grid(site.grid),
        workgroup_time,
        imbalance,
        _NOTHING if site.bytes_loaded is None else byte_size(site.bytes_loaded),
        _NOTHING if site.bytes_stored is None else byte_size(site.bytes_stored),
        site.export,
    )


def _site_table(rows: Sequence[Sequence[object]]) -> list[str]:
    """Returns the rows under their header, without the columns in which no site has a figure."""
    columns = [column for column in zip(_HEADER, *rows) if set(column[1:]) != {_NOTHING}]
    return aligned(list(zip(*columns)))


def _wrap_notice(lost_bytes: int) -> str:
    return f"The ring wrapped, and its oldest {byte_size(lost_bytes)} are lost; a larger --buffer-size keeps them."
