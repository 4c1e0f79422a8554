"""`diff --time`: profiles two programs in turns, so that whatever else the machine does slows both alike."""

import time
from typing import TypeVar

from msgspec.structs import replace

from dispatchlens.errors import Error, UsageError
from dispatchlens.workspace.calls import CallSpec
from dispatchlens.workspace.execution import execute, job_for, prepare_call
from dispatchlens.workspace.iree import iree_tools
from dispatchlens.workspace.workspace import Workspace
from dispatchlens_hal.backends.registry import BASELINE, backends_matching
from dispatchlens_hal.protocol.profiles import Profile, Status, Timing
from dispatchlens_hal.protocol.requests import ProfileRequest

TimingT = TypeVar("TimingT", bound=Timing)

_FEWEST_TURNS = 6  # Six turns agree by chance once in 32 times.
_MOST_TURNS = 16
_SECONDS_FOR_MORE_TURNS = 30


def timed_in_turns(before: Workspace, after: Workspace, call: CallSpec) -> list[tuple[Profile, Profile]]:
    """Returns a profile of each program for each turn. Raises `Error` if either cannot be timed.

    The default backend is IREE, since our own device computes the same whatever a kernel's configuration says.
    """
    with before.file.placing_errors():
        backend, *others = backends_matching(before.settings.backend or BASELINE.name)
    if others:
        raise UsageError("two programs are timed on one backend; choose it with --backend")
    jobs = [job_for(prepare_call(side, call)) for side in (before, after)]

    def profile_of(position: int, turn: int) -> Profile:
        workspace = (before, after)[position]
        tools = iree_tools(workspace.settings)
        profile = execute(workspace, ProfileRequest(job=jobs[position], backend=backend.name, tools=tools, turn=turn))
        _require_times(profile, workspace)
        return replace(profile, total=_at_best(profile.total), dispatches=list(map(_at_best, profile.dispatches)))

    turns = [(profile_of(0, 0), profile_of(1, 0))]
    if len({any(site.unwritten_ns for site in profile.dispatches) for profile in turns[0]}) > 1:
        raise UsageError("only one of the two is a benchmark that leaves its buffers unwritten, which makes it faster")
    deadline = time.monotonic() + _SECONDS_FOR_MORE_TURNS
    while len(turns) < _FEWEST_TURNS or (len(turns) < _MOST_TURNS and time.monotonic() < deadline):
        # The order alternates, so that a load which keeps rising or falling favours neither.
        order = (1, 0) if len(turns) % 2 else (0, 1)
        profiles = {position: profile_of(position, len(turns)) for position in order}
        turns.append((profiles[0], profiles[1]))
    return turns


def _at_best(timing: TimingT) -> TimingT:
    """Returns a timing with its fastest sample as the turn's time, since other work can only add to a sample."""
    return replace(timing, median_ns=timing.min_ns)


def _require_times(profile: Profile, workspace: Workspace) -> None:
    """Raises `Error` if a site has failed, or if nothing was timed."""
    has_time = profile.total.median_ns or any(site.median_ns for site in profile.dispatches)
    for site in profile.dispatches:
        if site.status is Status.FAILED or not has_time:
            raise Error(f"this cannot be timed: {site.reason}", workspace.source.place(site.offset))
    if not has_time:
        raise Error(f"{workspace.file.name} cannot be timed: {profile.total.reason}")
