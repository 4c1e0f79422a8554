"""Flags dispatches that wait for each other without need."""

import functools
import itertools
from collections.abc import Iterator

from dispatchlens_analyses.effects.costs import cost_of
from dispatchlens_analyses.effects.dependencies import conflict, waves
from dispatchlens_analyses.findings import Fix
from dispatchlens_analyses.host.commands import Command, Dispatch, Submission
from dispatchlens_analyses.host.dry_runs import DryRun
from dispatchlens_analyses.lints.registry import Flag, lint
from dispatchlens_analyses.rewrites.edits import Edit, indentation, line_break, text_of
from dispatchlens_analyses.units import counted
from dispatchlens_grammar.tree import Op

_INDENT = b"  "


@lint("needless-serial", "hint")
def needless_serial(run: DryRun) -> Iterator[Flag]:
    """Two dispatches follow each other in a submission, though neither touches a byte that the other writes.

    They could share a `stream.cmd.concurrent` region, and the quick fix puts them in one. A submission is flagged once.
    """
    submissions_by_op = {submission.op: submission for submission in run.submissions}
    for op, submission in submissions_by_op.items():
        if op.name != "stream.cmd.execute":
            continue
        pairs = list(_independent_neighbours(submission))
        if not pairs:
            continue
        first, second = pairs[0]
        if len(run.dispatches[first]) > 1:
            continue  # What holds on one turn of a loop need not hold on the next.
        message = "this dispatch could run beside the one before it"
        if len(pairs) > 1:
            message += f", and so could {counted(len(pairs) - 1, 'later pair')}"
        fix = None
        if not run.is_sized:  # With other inputs, the two might overlap.
            fix = Fix("Run the two concurrently", functools.partial(_make_concurrent, first, second))
        yield Flag(second, message, related=[(first, "the one before")], fix=fix)


def _independent_neighbours(submission: Submission) -> Iterator[tuple[Op, Op]]:
    """Yields the pairs of dispatch ops that follow each other directly in the text, and could run at once."""
    neighbours = set(itertools.pairwise(submission.op.body))
    wave_starts = [wave[0] for wave in waves(submission.commands)]
    for first, second in itertools.pairwise(wave_starts):
        are_dispatches = isinstance(first, Dispatch) and isinstance(second, Dispatch)
        if are_dispatches and (first.op, second.op) in neighbours and not _must_be_ordered(first, second):
            yield first.op, second.op


def _must_be_ordered(first: Command, second: Command) -> bool:
    access_pairs = itertools.product(cost_of(first).accesses, cost_of(second).accesses)
    return any(conflict(earlier, later) for earlier, later in access_pairs)


def _make_concurrent(first: Op, second: Op) -> list[Edit]:
    new_line = line_break(first) + indentation(first)
    body = text_of(first)[first.start : second.end].replace(b"\n", b"\n" + _INDENT)
    region = b"stream.cmd.concurrent {" + new_line + _INDENT + body + new_line + b"}"
    return [Edit(first.start, second.end, region)]
