"""Flags commands that race."""

from collections.abc import Iterator

from dispatchlens_analyses.effects.hazards import concurrent_races
from dispatchlens_analyses.host.dry_runs import DryRun
from dispatchlens_analyses.lints.registry import Flag, lint


@lint("concurrent-overlap", "warning")
def concurrent_overlap(run: DryRun) -> Iterator[Flag]:
    """Two commands of one concurrent region touch the same bytes, and at least one of them writes.

    The result depends on which runs first. Ranges come from what the kernels really touch, so bindings that span one
    slab are fine as long as the tensors in it are apart.
    """
    for submission in run.submissions:
        for race in concurrent_races(submission.commands):
            yield Flag(race.op, race.message, race.related)
