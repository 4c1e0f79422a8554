"""Flags a readback that leaves the device idle."""

from collections import Counter
from collections.abc import Iterator

from dispatchlens_analyses.host.commands import Readback, Submission
from dispatchlens_analyses.host.dry_runs import DryRun
from dispatchlens_analyses.host.loops import BY_A_BRANCH
from dispatchlens_analyses.lints.registry import Flag, lint
from dispatchlens_analyses.symbolic.nodes import unknown


@lint("readback-stall", "information")
def readback_stall(run: DryRun) -> Iterator[Flag]:
    """The host reads a value back from the device before it submits more work, so the device idles meanwhile.

    Inside a loop this happens on every turn, and the lint is a warning. A readback at the end of a call is not flagged.
    In an ONNX model, `check` also names the first `DynamicQuantizeLinear`, for which IREE's own importer reads back.
    """
    submission_positions = [position for position, event in enumerate(run.events) if isinstance(event, Submission)]
    if not submission_positions:
        return
    counts = Counter(event.op for event in run.events if isinstance(event, Readback))
    for position, event in enumerate(run.events):
        if not isinstance(event, Readback):
            continue
        is_in_followed_loop = counts[event.op] > 1
        is_in_summarised_loop = event.times not in (1, unknown(BY_A_BRANCH))
        if is_in_followed_loop or is_in_summarised_loop:
            yield Flag(event.op, "the device idles for this readback on every turn of a loop", severity="warning")
        elif position < submission_positions[-1]:
            yield Flag(event.op, "the device idles while the host reads this value back")
