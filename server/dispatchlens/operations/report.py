"""`report`: gathers all that one page shows about one function."""

import os

import msgspec

from dispatchlens.comparing.changes import Comparison, compare_profiles
from dispatchlens.comparing.model_terms import TRANSFERS, profile_groups
from dispatchlens.errors import Error, UsageError
from dispatchlens.formats.saved_profiles import SavedProfile
from dispatchlens.operations.drift import DriftReport
from dispatchlens.operations.profile import ProfileRequest, profile
from dispatchlens.operations.save_profile import saved_form
from dispatchlens.operations.stats import StatsRequest, stats
from dispatchlens.operations.trace import TraceRequest, trace
from dispatchlens.workspace.calls import CallSpec, resolve
from dispatchlens.workspace.workspace import Workspace
from dispatchlens_analyses.advice.evidence import Advice
from dispatchlens_analyses.effects.totals import call_transfers
from dispatchlens_analyses.host.dry_runs import dry_run
from dispatchlens_analyses.statistics.figures import figure_fields
from dispatchlens_analyses.statistics.functions import FunctionStatistics
from dispatchlens_analyses.statistics.groups import Group, Grouping, groups_in
from dispatchlens_analyses.statistics.sites import SiteStatistics
from dispatchlens_analyses.statistics.whole_program import Statistics
from dispatchlens_grammar.positions import Line
from dispatchlens_hal.backends.registry import OUR_DEVICE, backend_of
from dispatchlens_hal.protocol.optimizations import Optimization
from dispatchlens_hal.protocol.profiles import Profile, Roofs, SiteProfile
from dispatchlens_hal.protocol.traces import TimelineEvent


class ReportRequest(msgspec.Struct, frozen=True, kw_only=True):
    """Asks for the figures of a call."""

    call: CallSpec = CallSpec()
    is_static: bool = False
    """Whether nothing is to be run."""
    baseline: SavedProfile | None = None
    """An earlier profile to set the times against."""
    by: Grouping | None = None
    """A way to group the sites, beside their kinds and the layers that the model names."""
    drift: DriftReport | None = None
    """A comparison of this program with a reference."""
    optimization: Optimization | None = None
    """What `optimize` made of this program."""


class ReportedSite(msgspec.Struct, frozen=True, kw_only=True):
    """A site of the function. An export that nothing dispatches has no statistics, and a static report no timing."""

    position: int
    """Its place among all the sites of the program."""
    offset: int
    entry: SiteStatistics | SiteProfile
    """The source of the figures that both have: the timing if the site ran, and otherwise the statistics."""
    statistics: SiteStatistics | None
    timing: SiteProfile | None
    """In a program for a GPU it has no roof, since the roofs are those of this machine's CPU."""


class SuspectOp(msgspec.Struct, frozen=True, kw_only=True):
    """An op that a comparison with a reference points to."""

    line: Line
    name: str
    role: str


class Report(msgspec.Struct, frozen=True, kw_only=True):
    """The figures of one function. A run that fails leaves the static ones, and its reason."""

    file_name: str
    statistics: Statistics
    function: FunctionStatistics | None
    """None in a file that has no host code."""
    inputs: list[str] | None
    """The inputs that the figures are for. It is None where nothing ran and none were given."""
    has_gaps: bool
    """Whether dots stand for parts of the program."""
    sites: list[ReportedSite]
    """The sites that the function or an initializer reaches, in the order of the text."""
    profile: SavedProfile | None
    roofs: Roofs | None
    """The limits of this machine's CPU, unless the program is for a GPU."""
    why_not_timed: str | None
    timeline: list[TimelineEvent]
    comparison: Comparison | None
    groups: dict[Grouping, list[Group]]
    advice: list[Advice]
    drift: DriftReport | None
    suspects: list[SuspectOp]
    optimization: Optimization | None


def report(workspace: Workspace, request: ReportRequest) -> Report:
    """Returns the statistics of a function and, unless the request is static, its times."""
    if request.is_static and request.baseline:
        raise UsageError("a static report runs nothing, so it has no times to set against a baseline")

    call = with_function_chosen(workspace, request.call)
    outcome = stats(workspace, StatsRequest(call=call))
    statistics = outcome.statistics

    timed = None
    timeline = []
    why_not_timed = "nothing was run for this report" if request.is_static else None
    if not request.is_static:
        try:
            timed = saved_form(
                workspace,
                profile(workspace, ProfileRequest(call=call, by=request.by or _usual_grouping(statistics))),
                call,
            )
            timeline = _timeline(workspace, call, timed)
        except Error as error:
            why_not_timed = None if timed else error.with_line(workspace.terms)

    baseline = request.baseline
    sites = _sites(workspace, call, statistics, timed)
    given = resolve(workspace.source, workspace.settings, call).inputs() if call.function else None
    groupings: list[Grouping | None] = [request.by, _usual_grouping(statistics), "kind"]
    return Report(
        file_name=os.path.basename(workspace.file.name),
        statistics=statistics,
        function=next((function for function in statistics.functions if function.name == call.function), None),
        inputs=(timed.inputs if timed else None) or (list(map(str, given)) if given else None),
        has_gaps=workspace.source.program.has_gaps,
        sites=sites,
        profile=timed,
        roofs=(timed.roofs or None) if timed and not statistics.gpu_targets else None,
        why_not_timed=why_not_timed,
        timeline=timeline,
        comparison=compare_profiles(baseline, baseline.program, timed, timed.program) if baseline and timed else None,
        groups={by: _groups(workspace, call, timed, by) for by in dict.fromkeys(groupings) if by},
        advice=(timed or outcome.overview).advice,
        drift=request.drift,
        suspects=_suspects(workspace, request.drift) if request.drift else [],
        optimization=request.optimization,
    )


def with_function_chosen(workspace: Workspace, call: CallSpec) -> CallSpec:
    """Returns the call with the name of its function. If none is named and none is `main`, that is the first."""
    resolved = resolve(workspace.source, workspace.settings, call)
    names = [function.symbol for function in workspace.source.program.own_entry_points]
    if resolved.function_name is None and "main" not in names:
        return CallSpec(function=names[0] if names else None, inputs=call.inputs)
    return CallSpec(function=resolved.function().symbol, inputs=call.inputs)


def _usual_grouping(statistics: Statistics) -> Grouping:
    return "layer" if any(site.label.layer for site in statistics.dispatches) else "kind"


def _groups(workspace: Workspace, call: CallSpec, timed: Profile | None, by: Grouping) -> list[Group]:
    """Returns the groups of the sites that were timed, or else those of a dry run."""
    groups = profile_groups(timed, by) if timed else []
    if not call.function:
        return groups
    source = workspace.source
    resolved = resolve(source, workspace.settings, call)
    with source.placing_errors():
        run = dry_run(source.program, resolved.function(), resolved.input_shapes())
        if not groups:
            return groups_in(source.program, run, by, source.line)
    transfers = call_transfers(run)
    traffic = figure_fields(bytes=transfers.bytes_filled + transfers.bytes_copied * 2)  # A copy reads and writes.
    return [msgspec.structs.replace(group, **traffic) if group.name == TRANSFERS else group for group in groups]


def _suspects(workspace: Workspace, drift: DriftReport) -> list[SuspectOp]:
    places = (place for finding in drift.findings for place in finding.related)
    chunk = workspace.source.program.chunk
    return [
        SuspectOp(line=place.line, name=op.name, role=place.message)
        for place in places
        if (op := chunk.op_at(place.offset))
    ]


def _timeline(workspace: Workspace, call: CallSpec, timed: Profile) -> list[TimelineEvent]:
    if backend_of(timed.backend) is not OUR_DEVICE or not timed.total.median_ns:
        return []
    return trace(workspace, TraceRequest(call=call, wants_timeline=True)).timeline


def _sites(workspace: Workspace, call: CallSpec, statistics: Statistics, timed: Profile | None) -> list[ReportedSite]:
    program = workspace.source.program
    timings = {site.offset: site for site in timed.dispatches} if timed else {}
    if statistics.gpu_targets:
        timings = {
            offset: msgspec.structs.replace(timing, bound=None, roof_ns=None, roof_share=None, cold_weights=None)
            for offset, timing in timings.items()
        }
    if not program.sites:
        return [
            ReportedSite(position=position, offset=timing.offset, entry=timing, statistics=None, timing=timing)
            for position, timing in enumerate(timings.values())
        ]

    roots = [*program.initializers, program.entry_point(call.function)] if call.function else program.functions
    reached = {function for root in roots for function in program.reachable(root)}
    sites = []
    for position, (site, static) in enumerate(zip(program.sites, statistics.dispatches)):
        if site.function in reached:
            timing = timings.get(site.op.start)
            entry = timing if timing and timing.calls else static
            sites.append(
                ReportedSite(position=position, offset=site.op.start, entry=entry, statistics=static, timing=timing)
            )
    return sites
