"""`diff`: compares two programs, or two saved profiles."""

import msgspec

from dispatchlens.comparing.changes import Comparison, compare_profiles, group_changes, site_changes
from dispatchlens.comparing.conditions import shared_backends
from dispatchlens.comparing.gates import regressions
from dispatchlens.comparing.model_terms import profile_groups
from dispatchlens.comparing.outlines import outline_of
from dispatchlens.comparing.totals import ProgramTotals, sized_total_changes
from dispatchlens.errors import UsageError
from dispatchlens.formats.saved_profiles import SavedProfile
from dispatchlens.operations.stats import StatsRequest, stats
from dispatchlens.workspace.calls import CallSpec, resolve
from dispatchlens.workspace.workspace import Workspace
from dispatchlens_analyses.statistics.groups import Group, Grouping
from dispatchlens_hal.protocol.profiles import Profile

Side = Workspace | SavedProfile


class DiffRequest(msgspec.Struct, frozen=True, kw_only=True):
    """Asks for a comparison. The call's inputs give the dynamic sizes of both programs."""

    call: CallSpec = CallSpec()
    by: Grouping | None = None
    threshold: float | None = None
    """The growth in percent beyond which a time or a total is a regression."""


class DiffOutcome(msgspec.Struct, frozen=True, kw_only=True):
    """A comparison, and what in it has grown beyond the threshold."""

    comparison: Comparison
    regressions: list[str]
    is_refused: bool = False
    """Whether a threshold was given for profiles that were not taken alike, of which it can say nothing."""


def diff(before: Side, after: Side, request: DiffRequest) -> DiffOutcome:
    """Compares two sides of one kind. Raises `UsageError` for a program and a profile."""
    sides: tuple[Workspace | Profile, ...] = (before, after)
    if isinstance(before, SavedProfile) and isinstance(after, SavedProfile):
        comparison = compare_profiles(before, before.program, after, after.program)
        sides = next(iter(shared_backends(before, after)), sides)
    elif isinstance(before, Workspace) and isinstance(after, Workspace):
        comparison = _compare_programs(before, after, request.call)
    else:
        raise UsageError("give two programs or two saved profiles, not one of each")
    if request.by:
        groups = group_changes(*(_groups(side, request.call, request.by) for side in sides))
        comparison = msgspec.structs.replace(comparison, groups=groups)
    if request.threshold is None or comparison.differences:
        return DiffOutcome(comparison=comparison, regressions=[], is_refused=request.threshold is not None)
    return DiffOutcome(comparison=comparison, regressions=regressions(comparison, request.threshold))


def _compare_programs(before: Workspace, after: Workspace, call: CallSpec) -> Comparison:
    outlines = []
    totals = []
    for side in (before, after):
        statistics = stats(side, StatsRequest(call=call)).statistics
        shapes = resolve(side.source, side.settings, call).input_shapes()
        outlines.append(outline_of(side.source.program, statistics, shapes))
        totals.append(ProgramTotals(side.source.program, statistics, shapes))
    return Comparison(totals=sized_total_changes(*totals), sites=site_changes(*outlines))


def _groups(side: Workspace | Profile, call: CallSpec, by: Grouping) -> list[Group]:
    if isinstance(side, Workspace):
        return stats(side, StatsRequest(call=call, by=by)).overview.groups or []
    if by not in ("site", "export") and not any(site.label for site in side.dispatches):
        raise UsageError(f"a profile that was saved without labels cannot be grouped by {by}; save it again")
    return profile_groups(side, by)
