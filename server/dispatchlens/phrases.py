"""Measurements in words, the same in the terminal, the editor and the report."""

from dispatchlens_analyses.units import byte_size, counted, duration
from dispatchlens_hal.jobs import Json


def dotted(*parts: object) -> str:
    """Joins the parts that are text."""
    return " · ".join(part for part in parts if part and isinstance(part, str))


def conditions(report: Json, data: str | None = None) -> str:
    """Whose time it is, and on what."""
    backend = report["backend"]
    name = backend.get("label", "Dispatch Lens CPU HAL") + (" (numba)" if backend["name"] == "numba" else "")
    parts = [
        name,
        backend.get("device"),
        backend["threads"] and counted(backend["threads"], "thread"),
        f"{data or report['data']} data",
    ]
    return ", ".join(filter(None, parts))


def time_with_spread(timing: Json) -> str:
    if timing.get("median_ns") is None:
        return f"mean {duration(timing['mean_ns'])}" if timing.get("mean_ns") else "?"
    spread = "" if timing.get("spread") is None else f" ±{timing['spread'] / 2:.1%}"
    return (
        duration(timing["median_ns"])
        + spread
        + (" (one run)" if timing.get("samples") == 1 else (" (noisy)" if timing.get("noisy") else ""))
    )


def rate(entry: Json) -> str | None:
    """GFLOP/s where computing is the limit, and otherwise GB/s."""
    time, flops, size = entry.get("median_ns") or entry.get("mean_ns"), entry.get("flops"), entry.get("bytes")
    if not time or flops is None or not size:
        return None
    computes = entry["bound"] == "compute" if entry.get("bound") else flops > 4 * size
    value, unit = (flops / time, "GFLOP/s") if computes else (size / time, "GB/s")
    return f"{value:.0f} {unit}" if value >= 100 else f"{value:.3g} {unit}"


def roof(entry: Json) -> str | None:
    return f"{entry['bound']}-bound, {entry['roof_share']:.0%} of that roof" if entry.get("bound") else None


def change(time: Json | None, since: str) -> str | None:
    if not time:
        return None
    return f"within noise of {since}" if time["within_noise"] else f"{time['change']:+.0%} since {since}"


def timing_message(entry: Json, report: Json, changed: str | None = None) -> str:
    if entry["status"] != "ok":
        return f"Not timed: {entry['reason']}"
    share = (
        "at load"
        if entry.get("at_load")
        else entry.get("share") is not None and f"{entry['share']:.1%} of @{report['function']}"
    )
    calls = (entry.get("calls") or 1) > 1 and f"{entry['calls']} calls"
    pooled = entry.get("pooled") and "over all sites of this export"
    other = entry.get("backends", {}).get("iree")
    theirs = other and (f"IREE: {time_with_spread(other)}" if other["status"] == "ok" else f"IREE: {other['reason']}")
    headroom = entry.get("headroom_ns") and f"{duration(entry['headroom_ns'])} to win"
    parts = [
        time_with_spread(entry),
        rate(entry),
        roof(entry),
        share,
        calls,
        pooled,
        changed,
        f"{entry['samples']} samples",
        conditions(report, entry.get("data")),
        theirs,
        headroom,
    ]
    return dotted(*parts)


def traffic(binding: Json) -> str:
    def side(verb: str, moved: int, least: int | None) -> str | None:
        ratio = f" ({moved / least:.2g}× the {byte_size(least)} needed)" if least else ""
        return f"{verb} {byte_size(moved)}{ratio}" if moved or least else None

    sides = (
        side("loads", binding["bytes_loaded"], binding["least_loaded"]),
        side("stores", binding["bytes_stored"], binding["least_stored"]),
    )
    return f"binding {binding['binding']} {' and '.join(filter(None, sides)) or 'is not touched'}"


def trace_message(site: Json, report: Json) -> str:
    if not site["calls"]:
        return f"Not traced: a call of @{report['function']} does not reach it"
    times, stages = site["workgroup_ns"], site["stages"]
    grid = f"stages of {', '.join(map(str, stages))}" if len(stages) > 1 else "grid " + "×".join(map(str, site["grid"]))
    calls = f", {site['calls']} calls" if site["calls"] > 1 else ""
    parts = [
        f"{counted(site['workgroups'], 'workgroup')} ({grid}{calls})",
        times
        and (
            f"{duration(times['median'])} each ({duration(times['min'])} to {duration(times['max'])}, "
            f"over {times['runs']} runs)"
        ),
        site["imbalance"] is not None and f"the busiest thread works {site['imbalance']:.0%} more than the mean",
        *map(traffic, site["bindings"] or ()),
        conditions(report),
    ]
    return dotted(*parts)


def figure(value: float | str | None) -> str:
    return "?" if value is None else value if isinstance(value, str) else f"{value:.6g}"


def watch_message(watched: Json, report: Json) -> str:
    if not watched["count"]:
        return f"{watched['name']} was never computed: nothing that the call runs uses it · {conditions(report)}"
    spread = f"from {figure(watched['min'])} to {figure(watched['max'])}, mean {figure(watched['mean'])}"
    parts = [
        f"{watched['name']}: {counted(watched['count'], 'value')} {spread}",
        watched["nan"] and f"{watched['nan']} NaN",
    ]
    return dotted(*parts, f"first {', '.join(map(figure, watched['samples']))}", conditions(report))


def output_summary(output: Json) -> str:
    if output["nan"] is None:
        return f"{output['type']}, written in part"
    spread = f"from {figure(output['min'])} to {figure(output['max'])}, mean {figure(output['mean'])}"
    return f"{output['type']}: {spread}; {output['nan']} NaN, {output['inf']} Inf, {output['zero']} zero"
