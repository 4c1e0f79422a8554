"""The statistics on a screen or two: the function asked for, what to try, and the costliest groups and sites."""

from collections import Counter
from collections.abc import Iterator, Sequence

from dispatchlens.operations.stats import Overview
from dispatchlens.wording.overviews import advice_lines, fit_text, group_table
from dispatchlens.wording.statistics import aggregate_lines, commented, export_costs, function_lines, site_table
from dispatchlens_analyses.statistics.functions import FunctionStatistics
from dispatchlens_analyses.statistics.whole_program import Statistics
from dispatchlens_analyses.units import counted

_FUNCTIONS_SHOWN = 4
_GROUPS_SHOWN = 40
_SITES_SHOWN = 10
_REASONS_SHOWN = 3
_LISTS_ALL = "--format verbose lists all"


def summary_text(statistics: Statistics, overview: Overview) -> str:
    """Returns the summary as comment lines, in the manner of IREE's own statistics."""
    return "".join(commented(_summary(statistics, overview)))


def _summary(statistics: Statistics, overview: Overview) -> Iterator[str]:
    yield "Aggregate Statistics (static, whole-program)"
    yield from aggregate_lines(statistics)
    own = [function for function in statistics.functions if function.kind == "public" and not function.wrapper]
    own = own or [function for function in statistics.functions if function.kind == "private"]
    shown = [function for function in own if function.name == overview.function] or own[:_FUNCTIONS_SHOWN]
    for function in shown:
        yield ""
        yield from function_lines(function, is_exact=False)
        if function.name == overview.function:
            yield from _overview(overview)
        sites = [site for site in statistics.dispatches if site.entry_point == function.name]
        if sites and not overview.groups:
            yield ""
            yield from site_table("Sites", sites, _SITES_SHOWN)
    yield ""
    reasons = Counter(reason for site in statistics.dispatches if (reason := site.flops_figure.reason))
    for reason, site_count in reasons.most_common(_REASONS_SHOWN):
        yield f"The cost of {counted(site_count, 'site')} is not known: {reason}"
    yield from export_costs(statistics.exports)
    yield _left_out(statistics, [function for function in own if function not in shown])


def _overview(overview: Overview) -> Iterator[str]:
    if overview.memory_fit:
        yield f"  {fit_text(overview.memory_fit)}"
    yield from advice_lines(overview.advice)
    if overview.groups:
        yield ""
        yield from group_table(overview.groups, _GROUPS_SHOWN, _LISTS_ALL)


def _left_out(statistics: Statistics, functions: Sequence[FunctionStatistics]) -> str:
    at_load = sum(site.at_load for site in statistics.dispatches)
    elsewhere = statistics.stream_aggregate.execution.dispatch_count - len(statistics.dispatches)
    parts = [
        counted(len(functions), "more function") if functions else None,
        f"{counted(elsewhere, 'site')} of other functions" if elsewhere > 0 else None,
        f"{counted(at_load, 'site')} that run at load" if at_load else None,
        "globals, submissions and executables",
    ]
    return f"Left out: {', '.join(filter(None, parts))} ({_LISTS_ALL})."
