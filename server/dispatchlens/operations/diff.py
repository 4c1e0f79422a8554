"""`diff`: compares two programs, or two saved profiles."""

from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from dispatchlens.comparing.causes import causes_of, memory_changes
from dispatchlens.comparing.changes import Comparison, compare_profiles, group_changes
from dispatchlens.comparing.conditions import shared_backends
from dispatchlens.comparing.gates import regressions
from dispatchlens.comparing.model_terms import profile_groups
from dispatchlens.comparing.outlines import Outline, outline_of
from dispatchlens.comparing.site_changes import site_changes
from dispatchlens.comparing.totals import ProgramTotals, sized_total_changes
from dispatchlens.comparing.turns import over_all_turns
from dispatchlens.errors import UsageError
from dispatchlens.formats.saved_profiles import SavedProfile
from dispatchlens.operations.generate_code import generate_code
from dispatchlens.operations.stats import StatsRequest, stats
from dispatchlens.operations.time_in_turns import timed_in_turns
from dispatchlens.workspace.calls import CallSpec, resolve
from dispatchlens.workspace.hosting import give_sizes
from dispatchlens.workspace.workspace import Workspace
from dispatchlens_analyses.statistics.generated_code import CodegenFigures
from dispatchlens_analyses.statistics.groups import Group, Grouping
from dispatchlens_analyses.statistics.whole_program import Statistics
from dispatchlens_hal.protocol.profiles import Profile

Side = Workspace | SavedProfile


class DiffRequest(msgspec.Struct, frozen=True, kw_only=True):
    """Asks for a comparison. The call's inputs give the dynamic sizes of both programs."""

    call: CallSpec = CallSpec()
    by: Grouping | None = None
    threshold: float | None = None
    """The growth in percent beyond which a time or a total is a regression."""
    is_timed: bool = False
    """Whether both programs are timed, in turns. Each workspace then needs a worker of its own."""
    with_codegen: bool = False
    """Whether IREE compiles both programs, so that the figures of their code are compared."""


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
        if request.is_timed or request.with_codegen:
            raise UsageError("saved profiles can be neither timed nor compiled; give the programs")
        comparison = compare_profiles(before, before.program, after, after.program)
        sides = next(iter(shared_backends(before, after)), sides)
    elif isinstance(before, Workspace) and isinstance(after, Workspace):
        comparison = _compare_programs(before, after, request)
    else:
        raise UsageError("give two programs or two saved profiles, not one of each")
    if request.by:
        groups = group_changes(*(_groups(side, request.call, request.by) for side in sides))
        comparison = replace(comparison, groups=groups)
    if request.threshold is None or comparison.differences:
        return DiffOutcome(comparison=comparison, regressions=[], is_refused=request.threshold is not None)
    return DiffOutcome(comparison=comparison, regressions=regressions(comparison, request.threshold))


def _compare_programs(before: Workspace, after: Workspace, request: DiffRequest) -> Comparison:
    old, new = (_Program.of(side, request) for side in (before, after))
    if request.is_timed:
        turns = timed_in_turns(before, after, request.call)
        comparison = over_all_turns([compare_profiles(a, old.outline, b, new.outline) for a, b in turns])
    else:
        comparison = Comparison(totals={}, sites=site_changes(old.outline, new.outline))
    causes = causes_of(comparison.sites, old.outline, new.outline, (old.code, new.code))
    return replace(
        comparison,
        totals=sized_total_changes(old.totals, new.totals),
        causes=replace(causes, memory=memory_changes(old.statistics, new.statistics)),
    )


class _Program(NamedTuple):
    """What is compared of one program."""

    statistics: Statistics
    outline: Outline
    totals: ProgramTotals
    code: dict[int, CodegenFigures]

    @classmethod
    def of(cls, workspace: Workspace, request: DiffRequest) -> "_Program":
        statistics = stats(workspace, StatsRequest(call=request.call)).statistics
        call = give_sizes(workspace, request.call)
        program = workspace.source.program
        shapes = resolve(workspace.source, workspace.settings, call).input_shapes()
        code = generate_code(workspace).sites if request.with_codegen else {}
        return cls(
            statistics,
            outline_of(program, statistics, shapes),
            ProgramTotals(program, statistics, shapes),
            {offset: site.figures for offset, site in code.items()},
        )


def _groups(side: Workspace | Profile, call: CallSpec, by: Grouping) -> list[Group]:
    if isinstance(side, Workspace):
        return stats(side, StatsRequest(call=call, by=by)).overview.groups or []
    if by not in ("site", "export") and not any(site.label for site in side.dispatches):
        raise UsageError(f"a profile that was saved without labels cannot be grouped by {by}; save it again")
    return profile_groups(side, by)
