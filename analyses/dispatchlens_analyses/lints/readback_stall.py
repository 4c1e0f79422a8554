from collections import Counter
from collections.abc import Iterator

from dispatchlens_analyses.host.branches import BY_A_BRANCH
from dispatchlens_analyses.host.commands import Readback, Submission
from dispatchlens_analyses.host.dry_runs import DryRun
from dispatchlens_analyses.lints.registry import Flag, lint
from dispatchlens_analyses.symbolic.nodes import unknown


@lint("readback-stall", "information")
def readback_stall(dry_run: DryRun) -> Iterator[Flag]:
    """The host reads a value back from the device before it submits more work, so the device idles meanwhile.

    Inside a loop this happens on every turn, and the lint is a warning. A readback at the end of a call is not flagged.
    """
    last = max((place for place, event in enumerate(dry_run.events) if isinstance(event, Submission)), default=-1)
    readbacks = [(place, event) for place, event in enumerate(dry_run.events) if isinstance(event, Readback)]
    counts = Counter(event.op for _, event in readbacks)
    for place, event in readbacks:
        if last >= 0 and (counts[event.op] > 1 or event.times not in (1, unknown(BY_A_BRANCH))):
            yield Flag(event.op, "the device idles for this readback on every turn of a loop", severity="warning")
        elif place < last:
            yield Flag(event.op, "the device idles while the host reads this value back")
