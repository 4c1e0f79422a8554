"""Times the best builds against the stock module in alternating rounds, so that a slow moment hits all alike."""

import statistics
import time
from collections.abc import Sequence
from typing import NamedTuple

from dispatchlens_hal.optimizing.running import ModuleRunner, is_slow_to_time
from dispatchlens_hal.optimizing.trials import Build
from dispatchlens_hal.protocol.progress import Activity, Progress

_FEWEST_ROUNDS = 3
_MOST_ROUNDS = 5
_LEAST_DIFFERENCE = 1.05
_FAR_BEHIND = 3  # No slow moment explains this factor.


class Verdict(NamedTuple):
    """The fastest finalist, and its speed-up. That is 1 unless every round agrees that there is a difference."""

    winner: Build
    speedup: float | None = None
    """None if the winner or the stock module has no time."""
    rounds: int = 0
    """In how many rounds both were timed."""


def run_finals(
    runner: ModuleRunner, stock: Build, finalists: Sequence[Build], deadline: float, progress: Progress
) -> Verdict:
    """Returns the verdict on builds that have been timed, and gives them their times from these rounds.

    A stock module that is slow and far behind keeps the time that it has, since the rounds would be spent on it.
    """
    best_time = min((build.time for build in finalists), default=stock.time)
    is_left_out = stock.nanoseconds is None or (is_slow_to_time(stock.time) and stock.time > _FAR_BEHIND * best_time)
    times: dict[Build, list[float]] = {build: [] for build in (finalists if is_left_out else (stock, *finalists))}
    for done in range(_MOST_ROUNDS):
        if done >= _FEWEST_ROUNDS and time.monotonic() > deadline:
            break
        progress(Activity(doing="timing the finalists"))
        for build, own_times in times.items():
            own_times.append(runner.nanoseconds(build.binary, build.time))
    for build, own_times in times.items():
        build.nanoseconds = round(statistics.median(own_times), 1)

    winner = min(finalists, key=lambda build: build.time, default=stock)
    speedup = stock.time / winner.time
    if is_left_out:
        return Verdict(winner, round(speedup, 3) if stock.nanoseconds else None)
    wins = {ours < theirs for ours, theirs in zip(times[winner], times[stock])}
    is_clear = len(wins) == 1 and max(speedup, 1 / speedup) >= _LEAST_DIFFERENCE
    return Verdict(winner, round(speedup, 3) if is_clear else 1.0, len(times[stock]))
