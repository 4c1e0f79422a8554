"""The sections about the call itself: its memory, its groups and sites, and its pictures."""

from collections import Counter
from collections.abc import Iterator, Sequence

from dispatchlens.operations.report import Report
from dispatchlens.report import figures, graphs, tables
from dispatchlens.report.header import typical_sizes
from dispatchlens.report.parts import Folded, Section
from dispatchlens.report.rows import SiteRow
from dispatchlens.wording.figures import bytes_text, flops_text
from dispatchlens.wording.overviews import group_time
from dispatchlens.wording.profiles import beside_the_sites, site_remarks
from dispatchlens.wording.statistics import export_costs
from dispatchlens_analyses.statistics.figures import Figure
from dispatchlens_analyses.statistics.groups import Group
from dispatchlens_analyses.units import counted, duration
from dispatchlens_grammar.positions import cited, place_heading, place_name

_REMARKS_SHOWN = 8
_LONGEST_OPEN_PATH = 200  # In characters.
_TIME_TOLERANCE = 0.05  # Groups whose times are this near to the call's add up to it.


def memory(report: Report) -> Section | None:
    needs = report.function.memory if report.function else None
    if needs is None:
        return None
    caption = "The larger peak decides whether the model fits."
    if needs.call is not None and needs.load_peak is not None:
        when = "while it loads" if needs.load_peak > needs.call else "in a call"
        caption = f"The model needs {bytes_text(Figure(max(needs.call, needs.load_peak)))}, which it reaches {when}."
    if needs.load_transients:
        caption += " Loading frees its transients, such as the first form of a repacked weight, when it ends."
    return Section("Memory", caption, table=tables.memory_table(needs))


def advice(report: Report) -> Section | None:
    if not report.advice:
        return None
    return Section("What to try", "Each is measured on a real model.", table=tables.advice_table(report.advice))


def groups(report: Report) -> list[Section]:
    return [
        Section(f"By {by}", " ".join(_how_groups_add_up(report, members)), table=tables.group_table(members))
        for by, members in report.groups.items()
        if members
    ]


def _how_groups_add_up(report: Report, members: Sequence[Group]) -> list[str]:
    """Returns sentences on how the sums of the groups compare with the figures of the whole call."""
    work = report.function.flops_figure if report.function else Figure(None)
    amounts = [group.flops_figure.magnitude for group in members]
    is_timed = any(map(group_time, members))
    shortfalls = list(_time_shortfalls(report, members)) if is_timed else []
    if min(amounts) < 0 or (work.magnitude < 0 and not is_timed):
        shortfalls.append("Some of the call's work is not known.")
    elif work.magnitude >= 0 and sum(amounts) != work.magnitude:
        shortfalls.append(f"Their work differs from that of the call, which is {flops_text(work)}.")
    return shortfalls or ["The groups add up to the call."]


def _time_shortfalls(report: Report, members: Sequence[Group]) -> Iterator[str]:
    call_ns = report.profile.total.median_ns if report.profile else None
    all_ns = sum(group_time(group) or 0 for group in members)
    are_alone = any(group.in_call_ns is None for group in members)
    summed = f"Timed alone, the groups take {duration(all_ns)}" if are_alone else f"The groups take {duration(all_ns)}"
    if not call_ns:
        yield f"{summed} in sum. The whole call was not timed."
    elif are_alone or abs(all_ns - call_ns) > _TIME_TOLERANCE * call_ns:
        yield f"{summed} in sum, and the call takes {duration(call_ns)}."
    if untimed := sum(group_time(group) is None for group in members):
        yield f"That leaves out {counted(untimed, 'group')} without a time."


def dispatches(report: Report, sites: Sequence[SiteRow]) -> Section:
    reasons = Counter(
        reason for site in sites if (reason := site.flops.reason or site.read.reason or site.written.reason)
    )
    notes = [f"The cost of {counted(count, 'site')} is not known: {reason}" for reason, count in reasons.most_common()]
    if report.profile:
        notes += beside_the_sites(report.profile.total)
        notes += site_remarks([site.timing for site in sites if site.timing])
    notes += export_costs(report.statistics.exports)
    hidden = notes[_REMARKS_SHOWN:]
    return Section(
        "Dispatches",
        "The costliest come first. Click a heading to sort.",
        missing="The function has no dispatch." if report.function else "The file has no dispatch site.",
        table=tables.dispatch_table(sites, report.profile is not None, report.roofs is not None),
        notes=notes[:_REMARKS_SHOWN],
        folded=Folded(counted(len(hidden), "more remark"), "\n".join(hidden)) if hidden else None,
    )


def other_functions(report: Report) -> Section | None:
    others = [
        function
        for function in report.statistics.functions
        if function.kind == "public" and not function.wrapper and function is not report.function
    ]
    if not others or report.function is None:
        return None
    caption = f"The rest of this page is about @{report.function.name}. Name another function to get its report."
    return Section("Other functions", caption, table=tables.function_table(others))


def _why_untimed(report: Report) -> str:
    if report.why_not_timed:
        return f"This needs timings: {report.why_not_timed}."
    return "This needs a whole call on our CPU HAL."


def roofline(report: Report, sites: Sequence[SiteRow]) -> Section:
    caption = "Each mark is a site, timed alone, and the larger ones take more of the call."
    if report.roofs:
        caption += " The roofs were measured on this machine."
    elif targets := report.statistics.gpu_targets:
        caption += f" The roofs of {', '.join(targets)} are not known."
    missing = "No timed site does arithmetic." if report.profile else _why_untimed(report)
    return Section("Roofline", caption, missing, svg=figures.roofline(sites, report.roofs))


def live_memory(report: Report, sites: Sequence[SiteRow]) -> Section:
    in_call = [site for site in sites if not site.entry.at_load]
    figures_of_sites = [site.statistics.live_bytes_figure for site in in_call if site.statistics]
    unknown = next((figure for figure in figures_of_sites if figure.magnitude < 0), None)
    peak = report.function.peak_transient_bytes_figure if report.function else Figure(None)
    if unknown:
        missing = f"It is not known: {unknown.reason or 'the sizes are dynamic; give the shapes of the inputs'}."
    elif peak.number == 0:
        missing = "The function needs no transient memory."
    else:
        missing = "This phase does not say which tensors share the transient memory."
    at_sizes = f", at {sizes}" if (sizes := typical_sizes(report)) else ""
    caption = f"The transient tensors that are still needed at each dispatch{at_sizes}."
    return Section("Live memory", caption, missing, svg=None if unknown else figures.live_memory(in_call, peak))


def peak(report: Report, sites: Sequence[SiteRow]) -> Section | None:
    fullest = report.function.fullest if report.function else None
    if fullest is None or not fullest.tensors:
        return None
    caption = f"Most is needed at {cited(fullest.line)}: {bytes_text(fullest.live_bytes_figure)}."
    return Section("Tensors at the peak", caption, table=tables.peak_table(fullest, sites))


def timeline(report: Report, sites: Sequence[SiteRow]) -> Section:
    threads = (report.profile.backend.threads if report.profile else None) or 1
    caption = "The median of several traced calls. The slowest dispatches, which take half of the time, stand out."
    return Section("Timeline", caption, _why_untimed(report), svg=figures.timeline(report.timeline, sites, threads))


def dependencies(report: Report, sites: Sequence[SiteRow]) -> Section | None:
    name = report.function.name if report.function else None
    submissions = [submission for submission in report.statistics.submissions if submission.entry_point == name]
    if not submissions:
        return None
    largest = max(submissions, key=lambda submission: len(submission.graph))
    path = largest.critical_path
    which = f"The largest of {len(submissions)} submissions" if len(submissions) > 1 else "The submission"
    caption = (
        f"{which}, at {cited(largest.line)}: {counted(len(largest.graph), 'command')}, "
        f"with a critical path of {len(path)} in orange. Larger marks have more FLOPs."
    )
    listed = f"The critical path runs through {place_heading(path)}s {', '.join(map(place_name, path))}."
    is_long = len(listed) > _LONGEST_OPEN_PATH
    return Section(
        "Dependencies",
        caption,
        "The submission holds no command.",
        svg=graphs.dependency_graph(largest, sites),
        is_wide=True,
        notes=[listed] if path and not is_long else [],
        folded=Folded(f"The {counted(len(path), 'command')} of the critical path", listed) if is_long else None,
    )
