"""Reports as lines of text."""

from collections import Counter
from collections.abc import Iterator

from dispatchlens import phrases
from dispatchlens_analyses.statistics.pretty import aligned, shown, shown_bytes
from dispatchlens_analyses.units import byte_size, counted, duration, flop_count
from dispatchlens_grammar.values.patterns import symbol_path
from dispatchlens_hal.jobs import Json


def export_name(symbol: str) -> str:
    return symbol_path(symbol)[-1] if symbol.startswith("@") else symbol


def _spent(entry: Json) -> float:
    return float((entry["median_ns"] or entry.get("mean_ns") or 0) * (entry["calls"] or 1))


def _profile_row(entry: Json, is_compared: bool) -> list[object]:
    share = "-" if entry.get("share") is None else f"{entry['share']:.1%}"
    roof = f"{entry['roof_share']:.0%} of {entry['bound']}" if entry.get("bound") else "-"
    name = export_name(entry["symbol"]) + (f" ×{entry['calls']}" if (entry["calls"] or 1) > 1 else "")
    if not is_compared:
        return [entry["line"], phrases.time_with_spread(entry), share, phrases.rate(entry) or "-", roof, name]
    theirs = entry["backends"]["iree"]
    return [
        entry["line"],
        phrases.time_with_spread(theirs),
        phrases.time_with_spread(entry),
        duration(entry["roof_ns"]),
        duration(entry["headroom_ns"]),
        name,
    ]


def profile_table(report: Json, top: int = 0) -> Iterator[str]:
    is_compared = "backends" in report
    for backend in report.get("backends") or [{**report["backend"], "total": report["total"]}]:
        total = backend["total"]
        whole = (
            f"{phrases.time_with_spread(total)} a call, {total['samples']} samples"
            if total["median_ns"]
            else f"no time for a whole call: {total['reason']}"
        )
        data = "synthetic" if backend["name"] == "iree" else None
        yield f"{phrases.conditions({**report, 'backend': backend}, data)}: {whole}"
    header = (
        ("line", "IREE", "ours", "roofline", "to win", "dispatch")
        if is_compared
        else ("line", "median", "share", "rate", "roof", "dispatch")
    )
    for at_load, title in ((False, f"@{report['function']}" if report["function"] else "Exports"), (True, "At load")):
        timed = [entry for entry in report["dispatches"] if entry["status"] == "ok" and entry["at_load"] == at_load]
        timed.sort(key=lambda entry: -(entry["headroom_ns"] or 0) if is_compared else -_spent(entry))
        if timed:
            yield f"\n{title}: {counted(len(timed), 'dispatch')}, {duration(sum(map(_spent, timed)))} in sum"
            yield from aligned([header, *(_profile_row(entry, is_compared) for entry in timed[: top or None])])
        if top and len(timed) > top:
            yield f"  and {len(timed) - top} more, {duration(sum(map(_spent, timed[top:])))} in sum (--top 0 lists all)"
    untimed: dict[str, list[int]] = {}
    for entry in report["dispatches"]:
        for name, timing in (entry.get("backends") or {"": entry}).items():
            if timing["status"] != "ok":
                untimed.setdefault(f"{timing['status']}{f' on {name}' if name else ''}: {timing['reason']}", []).append(
                    entry["line"]
                )
    yield from ([""] if untimed else [])
    yield from (f"Line {', '.join(map(str, lines))} {reason}" for reason, lines in untimed.items())
    commands = (
        each.get("commands")
        for entry in report["dispatches"]
        for each in (entry.get("backends") or {"": entry}).values()
    )
    if first := next(filter(None, commands), None):
        yield from (
            "\nTo reproduce IREE's time for the first site (--format json has the commands of each):",
            *(f"  {each}" for each in first),
        )


def lowering_table(report: Json) -> Iterator[str]:
    def place(entry: Json) -> str:
        return f"{entry['access']} {entry['buffer']}[{shown(entry, 'offset')} for {shown(entry, 'bytes')}]"

    def listed(numbers: list[int | None]) -> str:
        return ", ".join("?" if each is None else str(each) for each in numbers)

    yield f"@{report['function']}"
    yield from (f"  {name} is {meaning}" for name, meaning in report["symbols"].items())
    yield "Allocations:" if report["allocations"] else "No allocations."
    yield from aligned([(each["name"], each["kind"], shown_bytes(each, "bytes")) for each in report["allocations"]])
    submission = None
    for command in report["commands"]:
        if command["submission"] != submission:
            yield f"Submission {(submission := command['submission']) + 1}:"
        times = f" ×{shown(command, 'times')}" if command["times"] != 1 else ""
        yield (
            "  barrier"
            if command["kind"] == "barrier"
            else f"  {command['kind']} {command.get('symbol') or ''}".rstrip() + f", line {command['line']}{times}"
        )
        if command["kind"] == "dispatch":
            constants = f"; push constants {listed(command['constants'])}" if command["constants"] else ""
            grid = listed(command["workgroups"]) if command["workgroups"] else "by our tiling"
            yield f"    workgroups {grid}{constants}"
        yield from (f"    {place(each)}" for each in command["ranges"])


def trace_table(report: Json) -> Iterator[str]:
    def size(value: int | None) -> str:
        return "-" if value is None else byte_size(value)

    if "backend" in report:
        yield phrases.conditions(report) + (
            f": {phrases.time_with_spread(report['total'])} a traced call" if report["total"] else ""
        )
    rows = [("site", "line", "workgroups", "grid", "each", "imbalance", "loaded", "stored", "export")]
    for site in report["sites"]:
        each, imbalance = site.get("workgroup_ns"), site.get("imbalance")
        timing = duration(each["median"]) if each else "-", "-" if imbalance is None else f"{imbalance:.0%}"
        grid = "×".join(map(str, site["grid"] or "-"))
        rows.append(
            (
                site["id"],
                site["line"] or "-",
                "lost" if site["workgroups"] is None else site["workgroups"],
                grid,
                *timing,
                size(site["bytes_loaded"]),
                size(site["bytes_stored"]),
                site["export"],
            )
        )
    kept = [place for place, column in enumerate(zip(*rows)) if set(column[1:]) != {"-"}]
    yield from aligned([[row[place] for place in kept] for row in rows])
    for site in (each for each in report["sites"] if each.get("bindings")):
        yield f"Line {site['line']}: {'; '.join(map(phrases.traffic, site['bindings']))}"
    if report.get("watched"):
        yield f"Line {report['watched']['line']}: {phrases.watch_message(report['watched'], report)}"
    if report["wrapped"]:
        counts = (
            "The counts above are kept outside it, and are whole."
            if "backend" in report
            else "The counts above are of the records that survive."
        )
        yield (
            f"The ring wrapped, and its oldest {byte_size(report['lost_bytes'])} are lost; "
            f"a larger --buffer-size keeps them. {counts}"
        )
    for record in report.get("records", ()):
        yield " ".join(f"{key}={hex(value) if key == 'address' else value}" for key, value in record.items())


def diff_table(report: Json) -> Iterator[str]:
    def moved(change: float | None) -> str:
        return "?" if change is None else f"{change:+.1%}" if change else "same"

    def timed(time: Json | None) -> str:
        return (
            f"{duration(time['before_ns'])} → {duration(time['after_ns'])}, "
            f"{'within noise' if time['within_noise'] else moved(time['change'])}"
            if time
            else "-"
        )

    def side(site: Json | None) -> str:
        return f"{site['line']} {export_name(site['symbol'])}" if site else "-"

    for name, each in zip("AB", report["conditions"]):
        yield (
            f"{name}: backend {each['backend']}, "
            f"{counted(each['threads'], 'thread') if each['threads'] else 'threads not known'}, {each['data']} data"
        )
    units = {"flops": flop_count, "bytes": byte_size, "peak_transient_bytes": byte_size}
    rows = [
        (
            key.replace("_", " "),
            *(units.get(key, str)(entry[when]) for when in ("before", "after")),
            moved(entry["change"]),
        )
        for key, entry in report["totals"].items()
    ]
    yield from aligned([("", "A", "B", "change"), *rows])
    yield from ([f"  time of a call: {timed(report['time'])}"] if report["time"] else [])
    yield "\nSites: " + (
        ", ".join(f"{count} {status}" for status, count in Counter(each["status"] for each in report["sites"]).items())
        or "none"
    )
    notable = [
        each
        for each in report["sites"]
        if each["status"] != "same" or (each["time"] and not each["time"]["within_noise"])
    ]
    listing = [
        ("", "A", "B", "time"),
        *((each["status"], side(each["before"]), side(each["after"]), timed(each["time"])) for each in notable),
    ]
    yield from aligned([row[: 3 + bool(report["conditions"])] for row in listing]) if notable else ()
