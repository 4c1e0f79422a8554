"""Flags work that does not wait for what it depends on."""

from collections.abc import Iterator

from dispatchlens_analyses.effects.hazards import RACE, hazards_in
from dispatchlens_analyses.host.dry_runs import DryRun
from dispatchlens_analyses.lints.registry import Flag, lint


@lint(RACE, "error")
def race(run: DryRun) -> Iterator[Flag]:
    """A submission or the host touches bytes that another submission may still be working on, and one of them writes.

    Only timepoints and fences order submissions, and their order in the text does not. A submission must also wait for
    each `alloca` whose resource it uses.
    """
    for hazard in hazards_in(run):
        if hazard.code == RACE:
            yield Flag(hazard.op, hazard.message, hazard.related)
