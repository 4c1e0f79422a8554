"""`diff`: compares two programs, or two saved profiles."""

import msgspec

from dispatchlens.comparing.changes import Comparison, compare_outlines, compare_profiles, regressions
from dispatchlens.errors import UsageError
from dispatchlens.formats.saved_profiles import SavedProfile
from dispatchlens.operations.save_profile import outline_for
from dispatchlens.workspace.calls import Call
from dispatchlens.workspace.workspace import Workspace

Side = Workspace | SavedProfile


class DiffRequest(msgspec.Struct, frozen=True, kw_only=True):
    """Asks for a comparison. The call's inputs give the dynamic sizes of both programs."""

    call: Call = Call()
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
    grown = [] if request.threshold is None else regressions(comparison, request.threshold)
    return DiffOutcome(comparison=comparison, regressions=grown)
