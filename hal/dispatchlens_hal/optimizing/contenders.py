"""Decides which builds may still be delivered."""

from dispatchlens_hal.optimizing.trials import Build, Trials
from dispatchlens_hal.protocol.optimizations import Embedding

_FINALISTS = 3
_WITHIN_REACH = 1.4  # Of the best time so far. One timing on a busy machine can be off by this much.


def ranked(trials: Trials) -> list[Build]:
    """Returns the builds that are right so far and still have their files, with the fastest first."""
    passed = (build for build in trials.builds if build.status == "ok" and build.binary.exists())
    return sorted(passed, key=lambda build: build.time)


def worth_keeping(trials: Trials, embedding: Embedding) -> list[Build]:
    """Returns the stock build, the fastest rivals, and one that is confirmed in case those fail the further calls."""
    rivals = _rivals(trials, embedding)
    return [trials.stock, *rivals[:_FINALISTS], *[build for build in rivals if build.is_confirmed][:1]]


def finalists(trials: Trials, embedding: Embedding) -> list[Build]:
    """Returns the few fastest rivals that are right on the further calls too."""
    while True:
        rivals = _rivals(trials, embedding)[:_FINALISTS]
        close = [build for build in rivals if build.time <= _WITHIN_REACH * rivals[0].time]
        if all(map(trials.confirm, close)):
            return close


def _rivals(trials: Trials, embedding: Embedding) -> list[Build]:
    """Returns the builds that may take the place of the stock module, with the fastest first."""
    rivals = [build for build in ranked(trials) if build is not trials.stock]
    if embedding != "all" or not any(build.site_count for build in rivals):
        return rivals
    return [build for build in rivals if build.embeds_all] or [max(rivals, key=lambda build: build.site_count)]
