"""Profiles in words: a message for each site, and a table for the whole call."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from dispatchlens.comparing.rates import rate_of, spent_ns
from dispatchlens.wording.columns import aligned, without_nodes
from dispatchlens.wording.node_groups import node_group_table
from dispatchlens.wording.overviews import advice_lines, group_table, marked_time
from dispatchlens.wording.phrases import capitalized, conditions, dotted, site_name, time_with_spread
from dispatchlens_analyses.units import byte_size, counted, duration
from dispatchlens_grammar.positions import Line, cited, place_name
from dispatchlens_hal.backends.registry import BASELINE, PEER_NAME, backend_of
from dispatchlens_hal.protocol.common import BackendDescription, Data
from dispatchlens_hal.protocol.profiles import BackendTiming, Bound, CallTiming, Profile, SiteProfile, Status

_HEADER = ("line", "in call", "share", "alone", "rate", "limit", "dispatch")
_LINES_NAMED = 8
_AT_LOAD_SHOWN = 3
_COMPARED_HEADER = ("line", BASELINE.label, "ours", "roofline", "to win", "dispatch")


def rate(site: SiteProfile) -> str | None:
    """Returns GFLOP/s where computing is the limit, and otherwise GB/s."""
    measured = rate_of(site)
    if measured is None:
        return None
    unit = "GFLOP/s" if measured.bound is Bound.COMPUTE else "GB/s"
    return f"{measured.per_ns:.0f} {unit}" if measured.per_ns >= 100 else f"{measured.per_ns:.3g} {unit}"


def roof(site: SiteProfile) -> str | None:
    """Says what limits a site on this machine, and how near it comes."""
    if site.bound is None or site.roof_share is None:
        return None
    return f"{site.bound}-bound, {site.roof_share:.0%} of that roof"


def limit_text(site: SiteProfile) -> str:
    """Returns how near a site comes to its limit: that of cold weights in the call, or else its roof alone."""
    if site.cold_weights:
        return f"{site.cold_weights:.0%} of cold memory"
    return f"{site.roof_share:.0%} of {site.bound}" if site.bound else "-"


def in_call_text(site: SiteProfile) -> str:
    return marked_time(site.in_call_ns, bool(site.in_call_noisy))


def baseline_timing(site: SiteProfile) -> BackendTiming | None:
    """Returns a site's time on the backend that the user ships, if several backends timed it."""
    return (site.backends or {}).get(BASELINE.name)


def timing_message(
    site: SiteProfile, backend: BackendDescription, data: Data, function: str | None = None, change: str | None = None
) -> str:
    """Returns all that is known of a site's time, on one line. `data` is that of the whole run."""
    if site.status is not Status.OK:
        return f"Not timed: {site.reason}"
    parts = [time_with_spread(site), rate(site), roof(site)]
    if site.in_call_ns is not None:
        parts[0] = f"{in_call_text(site)} in the call, {parts[0]} alone"
    if site.cold_weights:
        parts.append(f"bound by cold weights, at {site.cold_weights:.0%} of the memory's bandwidth")
    if site.at_load:
        parts.append("at load")
    elif site.share is not None:
        parts.append(f"{site.share:.1%} of @{function}")
    if site.calls and site.calls > 1:
        parts.append(f"{site.calls} calls")
    if site.pooled:
        parts.append("over all sites of this export")
    if site.scalar_reason:
        parts.append(f"scalar code: {site.scalar_reason}")
    parts += [change, f"{site.samples} samples", conditions(backend, site.data or data)]
    if theirs := baseline_timing(site):
        parts.append(f"{BASELINE.label}: {time_with_spread(theirs) if theirs.status is Status.OK else theirs.reason}")
    if site.headroom_ns:
        parts.append(f"{duration(site.headroom_ns)} to win")
    return dotted(*parts)


def backend_conditions(backend: BackendDescription, profile: Profile) -> str:
    """Says whose time it is for one of a profile's backends. Only our own device times a site on real operands."""
    info = backend_of(backend)
    has_own_operands = info is not None and not info.is_our_device
    return conditions(backend, Data.SYNTHETIC if has_own_operands else profile.data)


def call_times(profile: Profile) -> list[str]:
    """Returns a line for each backend, with its conditions and its time for the whole call."""
    return [f"{backend_conditions(backend, profile)}: {_whole_call(total)}" for backend, total in _totals(profile)]


def call_summary(profile: Profile) -> str:
    """Returns the same with the times first, for a notification that shows only its start."""
    parts = (f"{_whole_call(total)} ({backend_conditions(backend, profile)})" for backend, total in _totals(profile))
    return f"@{profile.function}: {'; '.join(parts)}"


def _totals(profile: Profile) -> Sequence[tuple[BackendDescription, CallTiming]]:
    return [(backend, backend.total) for backend in profile.backends or ()] or [(profile.backend, profile.total)]


def profile_table(profile: Profile, top: int = 0) -> Iterator[str]:
    """Yields the lines of a profile, with the slowest sites first. `top` limits the rows, unless it is 0."""
    yield from call_times(profile)
    if profile.gpu_targets and profile.backend.threads:
        targets = ", ".join(profile.gpu_targets)
        yield f"This program is compiled for {targets}. Times on this CPU say nothing of that GPU, and have no roof."

    yield from advice_lines(profile.advice)

    timed = [site for site in profile.dispatches if site.status is Status.OK]
    if profile.node_groups:
        yield ""
        yield from node_group_table(profile.node_groups, top)
    if profile.backend.name == PEER_NAME:
        return
    if profile.groups:
        yield ""
        yield from group_table(profile.groups, top or None, "--top 0 lists all")
    title = f"@{profile.function}" if profile.function else "Exports"
    yield from _ranking(title, [site for site in timed if not site.at_load], top)
    yield from (f"  {sentence}" for sentence in beside_the_sites(profile.total))
    yield from _on_unwritten_buffers(timed)
    yield from _ranking("At load", [site for site in timed if site.at_load], min(top, _AT_LOAD_SHOWN))

    if remarks := list(site_remarks(profile.dispatches)):
        yield ""
        yield from remarks
    yield from _reproduction(sorted(timed, key=_rank))


def _on_unwritten_buffers(sites: Sequence[SiteProfile]) -> Iterator[str]:
    times = [f"{duration(site.unwritten_ns)} at {cited(site.line)}" for site in sites if site.unwritten_ns]
    if times:
        yield f"  On buffers that nothing has written, as in IREE's own benchmarks: {', '.join(times)}."
        yield "  Those all read one page of zeros, which never misses the cache, so a model may take longer."


def beside_the_sites(total: CallTiming) -> Iterator[str]:
    """Yields sentences on what a call does that the times of its sites do not show."""
    if total.transfers_ns:
        yield f"Fills and copies take {duration(total.transfers_ns)} more."
    if total.packed_bytes:
        packed = byte_size(total.packed_bytes)
        yield f"The call finds {packed} of weights packed once and for all. A time alone includes the packing."


def _whole_call(total: CallTiming) -> str:
    if not total.median_ns:
        return f"no time for a whole call: {total.reason}"
    return f"{time_with_spread(total)} a call, {total.samples} samples"


def _rank(site: SiteProfile) -> tuple[bool, float]:
    """Sorts the sites of the call before those of the load, by what there is to win or else by their time."""
    return site.at_load, -(site.headroom_ns or 0) if baseline_timing(site) else -spent_ns(site)


def _ranking(title: str, sites: Sequence[SiteProfile], top: int) -> Iterator[str]:
    if not sites:
        return
    is_compared = baseline_timing(sites[0]) is not None
    ranked = sorted(sites, key=_rank)
    shown = ranked[: top or None]
    hidden = ranked[len(shown) :]
    yield ""
    yield f"{title}: {counted(len(sites), 'dispatch')}, {_sum_of(sites)} in sum"
    rows = [_COMPARED_HEADER if is_compared else _HEADER, *map(_row, shown)]
    has_only_times_alone = not is_compared and all(site.in_call_ns is None for site in sites)
    yield from aligned(without_nodes([(row[0], *row[2:]) for row in rows] if has_only_times_alone else rows))
    if hidden:
        yield f"  and {len(hidden)} more, {_sum_of(hidden)} in sum (--top 0 lists all)"


def _sum_of(sites: Sequence[SiteProfile]) -> str:
    return duration(sum(map(spent_ns, sites)))


def _row(site: SiteProfile) -> Sequence[object]:
    name = site_name(site.symbol, site.label)
    if site.calls and site.calls > 1:
        name += f" ×{site.calls}"
    if theirs := baseline_timing(site):
        headroom = site.headroom_ns if isinstance(site.headroom_ns, int | float) else None
        return (
            site.line,
            time_with_spread(theirs),
            time_with_spread(site),
            duration(site.roof_ns),
            duration(headroom),
            name,
        )
    share = "-" if site.share is None else f"{site.share:.1%}"
    return site.line, in_call_text(site), share, time_with_spread(site), rate(site) or "-", limit_text(site), name


def site_remarks(sites: Sequence[SiteProfile]) -> Iterator[str]:
    """Yields a line for each reason that sites were not timed, or ran as scalar code."""
    lines_by_remark: dict[str, list[Line]] = defaultdict(list)
    for site in sites:
        if not site.backends and site.status is not Status.OK:
            lines_by_remark[f"{site.status}: {site.reason}"].append(site.line)
        for name, timing in (site.backends or {}).items():
            if timing.status is not Status.OK:
                lines_by_remark[f"{timing.status} on {name}: {timing.reason}"].append(site.line)
        if site.scalar_reason:
            lines_by_remark[f"ran as scalar code: {site.scalar_reason}"].append(site.line)
    for remark, lines in lines_by_remark.items():
        if len(lines) > _LINES_NAMED:
            yield f"{len(lines)} sites, from {cited(min(lines))} to {place_name(max(lines))}, {remark}"
        else:
            yield f"{capitalized(cited(*lines))} {remark}"


def _reproduction(sites: Sequence[SiteProfile]) -> Iterator[str]:
    for site in sites:
        if commands := (baseline_timing(site) or site).commands:
            yield ""
            yield f"To reproduce IREE's time for {cited(site.line)} (--format json has the commands of each site):"
            yield from (f"  {command}" for command in commands)
            return
