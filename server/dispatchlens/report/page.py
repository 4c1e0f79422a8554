"""Lays a report out as one page. The template escapes all text, and the policy admits only our own style and script."""

import base64
import hashlib
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import jinja2

from dispatchlens.comparing.changes import Comparison
from dispatchlens.operations.report import Report
from dispatchlens.report import figures, graphs, tables
from dispatchlens.report.rows import SiteRow, site_rows
from dispatchlens.wording.comparisons import call_changes, changes_since, conditions_text, unlike_conditions
from dispatchlens.wording.drifts import what_iree_did, what_was_compared
from dispatchlens.wording.figures import bytes_text, count_text, flops_text
from dispatchlens.wording.optimizations import contents, headline
from dispatchlens.wording.phrases import dotted, time_with_spread
from dispatchlens.wording.profiles import call_times
from dispatchlens_analyses.units import counted
from dispatchlens_grammar.positions import cited, place_heading, place_name
from dispatchlens_hal.backends.registry import PEER_LABEL

_TEMPLATES = Path(__file__).with_name("templates")
_REMARKS_SHOWN = 8


class Tile(NamedTuple):
    """A headline figure."""

    name: str
    text: str


class Section(NamedTuple):
    """A table or a picture under a heading. With neither, the section says what is `missing`."""

    title: str
    caption: str
    missing: str = ""
    table: tables.Table | None = None
    svg: str | None = None
    is_wide: bool = False
    is_prose: bool = False
    warning: str | None = None
    notes: Sequence[str] = ()


def page_of(report: Report) -> str:
    """Returns the HTML of a report, which needs no other file."""
    sites = site_rows(report)
    style = (_TEMPLATES / "page.css").read_text("utf-8")
    script = (_TEMPLATES / "page.js").read_text("utf-8")
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_TEMPLATES),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    comparisons = [_node_groups(report), _backends(report, sites), _baseline(report.comparison), *_optimization(report)]
    details = [_peak(report, sites), _timeline(report, sites), _dependencies(report, sites)]
    return environment.get_template("page.html").render(
        file_name=report.file_name,
        facts=_facts(report),
        tiles=_tiles(report),
        overview=list(filter(None, (_drift(report, sites), _advice(report), _groups(report)))),
        dispatches=_dispatches(report, sites),
        comparisons=list(filter(None, comparisons)),
        pair=[_roofline(report, sites), _live_memory(report, sites)],
        details=list(filter(None, details)),
        style=style,
        style_digest=_policy_digest(style),
        script=script,
        script_digest=_policy_digest(script),
    )


def _policy_digest(text: str) -> str:
    return base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()


def _facts(report: Report) -> list[str]:
    """Returns the lines that say which function the page is about, and whose times it shows."""
    subject = [f"{report.statistics.phase} phase"]
    if function := report.function:
        given = report.profile.inputs if report.profile else None
        subject.append(f"@{function.name}({', '.join(given or function.arguments)})")
        subject += (f"{letter} is {meaning}" for letter, meaning in function.symbols.items())
    timings = call_times(report.profile) if report.profile else [f"No timings: {report.why_not_timed}"]
    return [dotted(*subject), *timings]


def _tiles(report: Report) -> list[Tile]:
    total = report.profile.total if report.profile else None
    tiles = [Tile("Time of a call", time_with_spread(total) if total and total.median_ns else "not measured")]
    if function := report.function:
        tiles += [
            Tile("Dispatches", count_text(function.dispatches_figure)),
            Tile("Work", flops_text(function.flops_figure)),
            Tile("Read", bytes_text(function.bytes_read_figure)),
            Tile("Peak transient", bytes_text(function.peak_transient_bytes_figure)),
        ]
        if function.memory:
            tiles.append(Tile("Memory of a call", bytes_text(function.memory.call_figure)))
    tiles.append(Tile("Executables", str(report.statistics.stream_aggregate.executable.executable_count)))
    return tiles


def _advice(report: Report) -> Section | None:
    if not report.advice:
        return None
    return Section(
        "What to try",
        "Each is measured on a real model.",
        table=tables.advice_table(report.advice),
        is_prose=True,
    )


def _groups(report: Report) -> Section | None:
    if len(report.groups) < 2:
        return None
    return Section(f"By {report.by}", "The groups add up to the call.", table=tables.group_table(report.groups))


def _dispatches(report: Report, sites: Sequence[SiteRow]) -> Section:
    remarks = Counter(site.remark for site in sites if site.remark)
    return Section(
        "Dispatches",
        "The costliest come first. Click a heading to sort.",
        missing="The function has no dispatch.",
        table=tables.dispatch_table(sites, report.profile is not None) if sites else None,
        notes=[f"{counted(count, 'site')}: {remark}" for remark, count in remarks.most_common(_REMARKS_SHOWN)],
    )


def _node_groups(report: Report) -> Section | None:
    groups = report.profile.node_groups if report.profile else None
    if not groups:
        return None
    caption = f"{PEER_LABEL}'s times are from its profiler. Nodes that it runs as one kernel share a row."
    return Section(f"Beside {PEER_LABEL}", caption, table=tables.node_group_table(groups))


def _backends(report: Report, sites: Sequence[SiteRow]) -> Section | None:
    table = tables.backend_table(sites)
    if not table.rows:
        return None
    remarks = Counter(row.remark for row in table.rows if row.remark)
    return Section(
        "IREE and our CPU HAL",
        "IREE's times are of benchmark modules on zeroed buffers. To win is what a call would save at our speed.",
        table=table,
        notes=[f"{counted(count, 'site')} not timed on IREE: {remark}" for remark, count in remarks.items()],
    )


def _baseline(comparison: Comparison | None) -> Section | None:
    if comparison is None:
        return None
    caption = f"The baseline ran on {conditions_text(comparison.conditions[0])}."
    if whole_call := changes_since(call_changes(comparison), comparison.conditions[1].backend, "the baseline"):
        caption += f" A whole call: {whole_call}."
    table = tables.baseline_table(comparison)
    return Section("Against the baseline", caption, table=table, warning=unlike_conditions(comparison))


def _drift(report: Report, sites: Sequence[SiteRow]) -> Section | None:
    drift = report.drift
    if drift is None:
        return None
    return Section(
        "Error beside the reference",
        "Each mark is a tensor that both programs compute, in the order in which this one makes them.",
        "No site's tensor was found in the reference.",
        svg=figures.drift(drift, sites),
        warning="; ".join(f"{cited(finding.line)}: {finding.message.rstrip('.')}" for finding in drift.findings),
        notes=[*what_was_compared(drift), *what_iree_did(drift)],
    )


def _optimization(report: Report) -> list[Section]:
    optimization = report.optimization
    if optimization is None:
        return []
    trials = tables.trial_table(optimization.trials)
    choices = tables.choice_table(optimization.dispatches)
    return [
        Section("The optimised module", headline(optimization), table=trials, notes=contents(optimization)),
        Section("Its kernels", "Each time is of one execution on IREE's runtime.", "It has no site.", table=choices),
    ]


def _why_untimed(report: Report) -> str:
    if report.why_not_timed:
        return f"This needs timings: {report.why_not_timed}."
    return "This needs a whole call on our CPU HAL."


def _roofline(report: Report, sites: Sequence[SiteRow]) -> Section:
    roofs = (report.profile.roofs or None) if report.profile else None
    caption = "Each mark is a site, and the larger ones take more of the call."
    if roofs:
        caption += " The roofs are for f32, as measured on this machine."
    missing = "No timed site does arithmetic." if report.profile else _why_untimed(report)
    return Section("Roofline", caption, missing, svg=figures.roofline(sites, roofs))


def _live_memory(report: Report, sites: Sequence[SiteRow]) -> Section:
    in_call = [site for site in sites if not site.entry.at_load]
    figures_of_sites = [site.statistics.live_bytes_figure for site in in_call if site.statistics]
    unknown = next((figure for figure in figures_of_sites if figure.number is None), None)
    peak = report.function.peak_transient_bytes if report.function else None
    if unknown:
        missing = f"It is not known: {unknown.reason or 'the sizes are dynamic; give the shapes of the inputs'}."
    elif peak == 0:
        missing = "The function needs no transient memory."
    else:
        missing = "This phase does not say which tensors share the transient memory."
    caption = "The transient tensors that are still needed at each dispatch."
    return Section("Live memory", caption, missing, svg=None if unknown else figures.live_memory(in_call, peak))


def _peak(report: Report, sites: Sequence[SiteRow]) -> Section | None:
    fullest = report.function.fullest if report.function else None
    if fullest is None or not fullest.tensors:
        return None
    caption = f"Most is needed at {cited(fullest.line)}: {bytes_text(fullest.live_bytes_figure)}."
    return Section("Tensors at the peak", caption, table=tables.peak_table(fullest, sites))


def _timeline(report: Report, sites: Sequence[SiteRow]) -> Section:
    threads = (report.profile.backend.threads if report.profile else None) or 1
    caption = "The median of several traced calls. The slowest dispatches, which take half of the time, stand out."
    return Section("Timeline", caption, _why_untimed(report), svg=figures.timeline(report.timeline, sites, threads))


def _dependencies(report: Report, sites: Sequence[SiteRow]) -> Section | None:
    name = report.function.name if report.function else None
    submissions = [submission for submission in report.statistics.submissions if submission.entry_point == name]
    if not submissions:
        return None
    largest = max(submissions, key=lambda submission: len(submission.graph))
    path = largest.critical_path
    which = f"The largest of {len(submissions)} submissions" if len(submissions) > 1 else "The submission"
    caption = (
        f"{which}, at {cited(largest.line)}: {counted(len(largest.graph), 'command')}, "
        f"with a critical path of {len(path)} along the top. Larger marks have more FLOPs."
    )
    return Section(
        "Dependencies",
        caption,
        "The submission holds no command.",
        svg=graphs.dependency_graph(largest, sites),
        is_wide=True,
        notes=[f"The critical path runs through {place_heading(path)}s {', '.join(map(place_name, path))}."],
    )
