"""`diff`: compares two programs, or two saved profiles."""

import msgspec

from dispatchlens.comparing.changes import Comparison, compare_outlines, compare_profiles, group_changes, regressions
from dispatchlens.comparing.model_terms import profile_groups
from dispatchlens.errors import UsageError
from dispatchlens.formats.saved_profiles import SavedProfile
from dispatchlens.operations.save_profile import outline_for
from dispatchlens.operations.stats import StatsRequest, stats
from dispatchlens.workspace.calls import Call
from dispatchlens.workspace.workspace import Workspace
from dispatchlens_analyses.statistics.groups import Group, Grouping

Side = Workspace | SavedProfile


class DiffRequest(msgspec.Struct, frozen=True, kw_only=True):
    """Asks for a comparison. The call's inputs give the dynamic sizes of both programs."""

    call: Call = Call()
    by: Grouping | None = None
    threshold: float | None = None
    """The growth in percent beyond which a time or a total is a regression."""


class DiffOutcome(msgspec.Struct, frozen=True, kw_only=True):
    """A comparison, and what in it has grown beyond the threshold."""

    comparison: Comparison
    regressions: list[str]


def diff(before: Side, after: Side, request: DiffRequest) -> DiffOutcome:
    """Compares two sides of one kind. Raises `UsageError` for a program and a profile."""
    if isinstance(before, SavedProfile) and isinstance(after, SavedProfile):
        comparison = compare_profiles(before, before.program, after, after.program)
    elif isinstance(before, Workspace) and isinstance(after, Workspace):
        comparison = compare_outlines(outline_for(before, request.call), outline_for(after, request.call))
    else:
        raise UsageError("give two programs or two saved profiles, not one of each")
    if request.by:
        groups = group_changes(_groups(before, request.call, request.by), _groups(after, request.call, request.by))
        comparison = msgspec.structs.replace(comparison, groups=groups)
    grown = [] if request.threshold is None else regressions(comparison, request.threshold)
    return DiffOutcome(comparison=comparison, regressions=grown)


def _groups(side: Side, call: Call, by: Grouping) -> list[Group]:
    if isinstance(side, Workspace):
        return stats(side, StatsRequest(call=call, by=by)).overview.groups or []
    if by not in ("site", "export") and not any(site.label for site in side.dispatches):
        raise UsageError(f"a profile that was saved without labels cannot be grouped by {by}; save it again")
    return profile_groups(side, by)
