"""Lays the report out. Everything from the IR is escaped, and the policy admits only our own style and script."""

import base64
import hashlib
from collections import Counter
from collections.abc import Iterator, Sequence
from html import escape
from pathlib import Path

from dispatchlens import phrases
from dispatchlens.report import figures
from dispatchlens.report.gathering import Contents
from dispatchlens.tables import export_name
from dispatchlens_analyses.statistics.pretty import shown, shown_bytes, shown_flops
from dispatchlens_analyses.units import counted, duration
from dispatchlens_hal.jobs import Json

Cell = tuple[object, float | None] | str  # Text, and for a figure the number to sort by.
_HOT_SHARE = 0.5  # The slowest sites, which together take this much of the time, stand out.


def _table(header: Sequence[str], rows: Sequence[tuple[dict[str, object], Sequence[Cell]]], identity: str = "") -> str:
    def cell(content: Cell) -> str:
        if isinstance(content, str):
            return f"<td>{escape(content)}</td>"
        number = "" if content[1] is None else f"{content[1]:.9g}"
        return f'<td data-n="{number}">{escape(str(content[0]))}</td>'

    def row(data: dict[str, object], cells: Sequence[Cell]) -> str:
        attributes = "".join(
            f' data-{name}="{escape(str(value))}"' for name, value in data.items() if value is not None
        )
        return f'<tr tabindex="0"{attributes}>{"".join(map(cell, cells))}</tr>'

    if not rows:
        return ""
    kinds = ["" if isinstance(content, str) else ' class="n"' for content in rows[0][1]]
    head = "".join(f"<th{kind}><button>{escape(name)}</button></th>" for name, kind in zip(header, kinds))
    named, body = f' id="{identity}"' if identity else "", "".join(row(*each) for each in rows)
    return f'<div class="scroll"><table{named}><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table></div>'


def _section(title: str, caption: str, body: str | None, missing: str = "") -> str:
    content = f'<p class="caption">{escape(caption)}</p>{body}' if body else f'<p class="caption">{escape(missing)}</p>'
    return f"<section><h2>{escape(title)}</h2>{content}</section>"


def _sites(contents: Contents) -> list[Json]:
    timings = contents.profile["dispatches"] if contents.profile else []
    own = contents.stats["dispatches"] or [
        dict.fromkeys(("intensity", "live_bytes", "root_op", "entry_point", "bytes_read", "bytes_written"))
        for _ in timings
    ]
    sites = [
        {**timing, **static, "row": row, "is_hot": False}
        for row, (static, timing) in enumerate(zip(own, timings or [{}] * len(own)))
    ]
    covered = 0.0
    for site in sorted((site for site in sites if site.get("share")), key=lambda site: -site["share"]):
        site["is_hot"], covered = covered < _HOT_SHARE, covered + site["share"]
    return sites


def _summary(contents: Contents) -> str:
    function, profile, counts = contents.function, contents.profile, contents.stats["stream-aggregate"]
    total = profile and profile["total"]
    tiles = [
        ("Time of a call", phrases.time_with_spread(total) if total and total["median_ns"] else "not measured"),
        ("Dispatches", shown(function, "dispatches") if function else str(counts["execution"]["dispatch-count"])),
        *(
            [
                ("Work", shown_flops(function)),
                ("Read", shown_bytes(function, "bytes_read")),
                ("Peak transient", shown_bytes(function, "peak_transient_bytes")),
            ]
            if function
            else []
        ),
        ("Executables", str(counts["executable"]["executable-count"])),
    ]
    facts = [
        f"{contents.stats['phase']} phase",
        function and f"@{function['name']}({', '.join(function['arguments'])})",
    ]
    facts += [f"{name} is {meaning}" for name, meaning in function["symbols"].items()] if function else []
    basis = f"Timings: {phrases.conditions(profile)}" if profile else f"No timings: {contents.why_not_timed}"
    basis += f". No time for a whole call: {total['reason']}" if total and not total["median_ns"] else ""
    cards = "".join(f"<div><dt>{escape(name)}</dt><dd>{escape(value)}</dd></div>" for name, value in tiles)
    return (
        f"<header><h1>{escape(contents.name)}</h1><p "
        f'class="caption">{escape(phrases.dotted(*facts))}<br>{escape(basis)}</p><dl>{cards}</dl></header>'
    )


def _dispatch_table(sites: Sequence[Json], is_timed: bool) -> str:
    def cells(site: Json) -> Iterator[Cell]:
        yield site["line"], site["line"]
        yield (
            export_name(site["symbol"])
            + (" (at load)" if site["at_load"] else "")
            + (f" ×{site['calls']}" if (site["calls"] or 1) > 1 else "")
        )
        if is_timed:
            yield phrases.time_with_spread(site) if site["status"] == "ok" else site["status"], site["median_ns"]
            yield "-" if site["share"] is None else f"{site['share']:.1%}", site["share"]
            yield phrases.rate(site) or "-", site["median_ns"] and (site["flops"] or 0) / site["median_ns"]
            yield f"{site['roof_share']:.0%} of {site['bound']}" if site["bound"] else "-", site["roof_share"]
        yield shown_flops(site), site["flops"]
        yield from ((shown_bytes(site, key), site[key]) for key in ("bytes_read", "bytes_written"))

    def reason(site: Json) -> str | None:
        return site.get("reason") or site.get("unknown", {}).get("flops")  # type: ignore[no-any-return]

    ranked = sorted(
        sites,
        key=lambda site: (
            bool(site["at_load"]),
            -(site.get("median_ns") or 0) * (site["calls"] or 1),
            -(site["flops"] or 0),
        ),
    )
    header = ["Line", "Dispatch", *(["Median", "Share", "Rate", "Roof"] if is_timed else []), "Work", "Read", "Written"]
    rows = [
        (
            {"site": site["row"], "line": site["line"], "hot": site["is_hot"] or None, "why": reason(site)},
            list(cells(site)),
        )
        for site in ranked
    ]
    reasons = Counter(filter(None, map(reason, sites)))
    notes = "".join(
        f'<p class="caption">{counted(count, "site")}: {escape(text)}</p>' for text, count in reasons.most_common(8)
    )
    return (
        '<input id="filter" type="search" placeholder="Filter by name" aria-label="Filter by name">'
        + _table(header, rows, "sites")
        + notes
        if rows
        else ""
    )


def _comparisons(contents: Contents, sites: Sequence[Json]) -> Iterator[str]:
    if contents.profile and "backends" in contents.profile:
        rows: list[tuple[dict[str, object], Sequence[Cell]]] = []
        for site in sorted(sites, key=lambda site: -(site["headroom_ns"] or 0)):
            times = [(phrases.time_with_spread(each), each["median_ns"]) for each in (site["backends"]["iree"], site)]
            extras = [(duration(site[key]), site[key]) for key in ("roof_ns", "headroom_ns")]
            rows.append(
                ({"line": site["line"]}, [(site["line"], site["line"]), export_name(site["symbol"]), *times, *extras])
            )
        caption = (
            "IREE's times are of benchmark modules on zeroed buffers. "
            "To win is what IREE would save per call at our speed."
        )
        yield _section(
            "IREE and our CPU HAL", caption, _table(("Line", "Dispatch", "IREE", "Ours", "Roofline", "To win"), rows)
        )
    if contents.comparison:
        rows = []
        for each in contents.comparison["sites"]:
            site, time = each["after"] or each["before"], each["time"] or {}
            verdict = ("within noise" if time["within_noise"] else f"{time['change']:+.1%}") if time else "-"
            times = [(duration(time[key]) if time else "-", time.get(key)) for key in ("before_ns", "after_ns")]
            rows.append(
                (
                    {"line": each["after"] and site["line"]},
                    [
                        (site["line"], site["line"]),
                        export_name(site["symbol"]),
                        each["status"],
                        *times,
                        (verdict, time.get("change")),
                    ],
                )
            )
        whole = phrases.change(contents.comparison["time"], "the baseline")
        first = contents.comparison["conditions"][0]
        caption = (
            f"The baseline ran on {first['backend']}, "
            f"{counted(first['threads'], 'thread') if first['threads'] else 'threads not known'}, {first['data']} data."
            + (f" A whole call: {whole}." if whole else "")
        )
        yield _section(
            "Against the baseline", caption, _table(("Line", "Dispatch", "Site", "Baseline", "Now", "Change"), rows)
        )


def _pictures(contents: Contents, sites: Sequence[Json]) -> Iterator[str]:
    function, profile, trace = contents.function, contents.profile, contents.trace
    own = [site for site in sites if function and site["entry_point"] == function["name"]]
    untimed = (
        f"This needs timings: {contents.why_not_timed}."
        if contents.why_not_timed
        else "This needs a whole call on our CPU HAL."
    )
    roofline = figures.roofline([site for site in sites if not site["at_load"]], profile and profile.get("roofs"))
    memory = figures.live_memory(own, function["peak_transient_bytes"] if function else None)
    no_memory = (
        "The sizes are dynamic; give the inputs' shapes."
        if any(site["live_bytes"] is None for site in own)
        else "The function needs no transient memory."
    )
    yield '<div class="pair">'
    yield _section(
        "Roofline",
        "Area is time. The roofs are measured on this machine.",
        roofline,
        untimed if not profile else "No timed site does arithmetic.",
    )
    yield _section("Live memory", "The transient tensors that are still needed at each dispatch.", memory, no_memory)
    yield "</div>"
    if function and (fullest := function["fullest"]) and fullest["tensors"]:
        names = {site["line"]: export_name(site["symbol"]) for site in sites}
        rows: list[tuple[dict[str, object], Sequence[Cell]]] = [
            (
                {"line": each["producer"]},
                [
                    (each["producer"], each["producer"]),
                    names.get(each["producer"], "fill or copy"),
                    each["type"] or "bytes",
                    (shown_bytes(each, "bytes"), each["bytes"]),
                ],
            )
            for each in fullest["tensors"]
        ]
        yield _section(
            "Tensors at the peak",
            f"Most is needed at line {fullest['line']}: {shown_bytes(fullest, 'live_bytes')}.",
            _table(("Line", "Produced by", "Tensor", "Size"), rows),
        )
    bars = trace and figures.timeline(
        trace.get("timeline", ()), {site["offset"]: site for site in sites}, trace["backend"]["threads"]
    )
    yield _section(
        "Timeline",
        "The median of several traced calls. The slowest dispatches, which take half of the time, stand out.",
        bars or None,
        untimed,
    )
    submissions = [
        each for each in contents.stats["submissions"] if function and each["entry_point"] == function["name"]
    ]
    if largest := max(submissions, key=lambda each: len(each["graph"]), default=None):
        graph = figures.dependency_graph(largest, {site["line"]: site for site in sites})
        which = f"The largest of {len(submissions)} submissions" if len(submissions) > 1 else "The submission"
        caption = (
            f"{which}, at line {largest['line']}: {counted(len(largest['graph']), 'command')}, "
            f"with a critical path of {len(largest['critical_path'])} along the top. Area is FLOPs."
        )
        yield _section(
            "Dependencies", caption, graph and f'<div class="wide">{graph}</div>', "The submission holds no command."
        )


def render(contents: Contents) -> str:
    style, script = (Path(__file__).with_suffix(suffix).read_text(encoding="utf-8") for suffix in (".css", ".js"))
    hashes = [
        f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'" for text in (style, script)
    ]
    policy = (
        f"default-src 'none'; style-src {hashes[0]}; script-src {hashes[1]}; "
        "img-src data:; base-uri 'none'; form-action 'none'"
    )
    sites = _sites(contents)
    table = _section(
        "Dispatches",
        "Click a heading to sort.",
        _dispatch_table(sites, contents.profile is not None),
        "The file has no dispatch.",
    )
    body = "\n".join([_summary(contents), table, *_comparisons(contents, sites), *_pictures(contents, sites)])
    return f"""<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<meta name="viewport" content="width=device-width, initial-scale=1"><link rel="icon" href="data:,">
<title>{escape(contents.name)} · Dispatch Lens</title><style>{style}</style></head>
<body><main>{body}</main><div id="tip" hidden></div><script>{script}</script></body></html>
"""
