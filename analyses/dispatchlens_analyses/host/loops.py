"""When a dry run follows a loop turn by turn, and how often a loop runs that it summarises instead.

To summarise a loop or a branch is to find values that hold on every path through it, and then to record its commands
once, each with the number of times that it runs.
"""

from dispatchlens_analyses.host.state import HostState
from dispatchlens_analyses.symbolic.nodes import Index, ceil_div, maximum, unknown

# A loop is followed for at most this many turns, and only while the call has taken fewer steps than this.
_FOLLOWED_TURNS = 256
_FOLLOWED_STEPS = 100_000
# The values of a summary are merged at most this often. They settle in fewer passes, unless long chains link them.
PASS_LIMIT = 6

# The reasons why the `times` of a command are not known.
BY_A_BRANCH = "it depends on a branch that only a run decides"
BY_A_LOOP = "it is in a loop whose length only a run decides"


def may_follow_loops(state: HostState) -> bool:
    """Returns whether a dry run is still short enough to follow loops."""
    return state.steps < _FOLLOWED_STEPS


def turns_to_follow(state: HostState) -> int:
    """Returns how many turns of a loop a dry run follows at this point, before it summarises the loop."""
    return _FOLLOWED_TURNS if may_follow_loops(state) else 1


def trip_count(lower: Index, upper: Index, step: Index) -> Index:
    """Returns how often a loop runs that counts from `lower` up to `upper`."""
    if step == 0:
        return unknown("the step of a loop is zero")
    return maximum(ceil_div(upper - lower, step), 0)
