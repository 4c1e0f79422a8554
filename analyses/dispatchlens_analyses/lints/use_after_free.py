"""Flags memory that is used after it is given back."""

from collections.abc import Iterator

from dispatchlens_analyses.effects.hazards import USE_AFTER_FREE, hazards_in
from dispatchlens_analyses.host.dry_runs import DryRun
from dispatchlens_analyses.lints.registry import Flag, lint


@lint(USE_AFTER_FREE, "error")
def use_after_free(run: DryRun) -> Iterator[Flag]:
    """A resource is used or released again after its `dealloca`, or the `dealloca` does not wait for a use.

    Its memory may belong to another allocation by then.
    """
    for hazard in hazards_in(run):
        if hazard.code == USE_AFTER_FREE:
            yield Flag(hazard.op, hazard.message, hazard.related)
