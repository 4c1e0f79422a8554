import functools
import itertools
from collections.abc import Iterator

from dispatchlens_analyses.findings import Fix
from dispatchlens_analyses.host.dry_runs import DryRun
from dispatchlens_analyses.lints.registry import Flag, lint
from dispatchlens_analyses.rewrites.edits import Edit, indentation, line_break, text_of
from dispatchlens_analyses.statistics.costs import cost_of
from dispatchlens_analyses.statistics.dependencies import conflict, waves
from dispatchlens_analyses.units import counted
from dispatchlens_grammar.tree import Op


def _made_concurrent(first: Op, second: Op) -> list[Edit]:
    outer = line_break(first) + indentation(first)
    inner = text_of(first)[first.start : second.end].replace(b"\n", b"\n  ")
    return [Edit(first.start, second.end, b"stream.cmd.concurrent {" + outer + b"  " + inner + outer + b"}")]


@lint("needless-serial", "hint")
def needless_serial(dry_run: DryRun) -> Iterator[Flag]:
    """Two dispatches follow each other in a submission, though neither touches a byte that the other writes.

    They could share a `stream.cmd.concurrent` region, and the quick fix puts them in one. A submission is flagged once.
    """
    for submission in {each.op: each for each in dry_run.submissions if each.op.name == "stream.cmd.execute"}.values():
        neighbours = set(itertools.pairwise(submission.op.body))
        pairs = [
            (first[0].op, second[0].op)
            for first, second in itertools.pairwise(waves(submission.commands))
            if (first[0].op, second[0].op) in neighbours
            and first[0].kind == second[0].kind == "dispatch"
            and not any(conflict(a, b) for a in cost_of(first[0]).accesses for b in cost_of(second[0]).accesses)
        ]
        # What holds on one turn of a loop need not hold on the next.
        if pairs and len(dry_run.dispatches[pairs[0][0]]) == 1:
            more = f", and so could {counted(len(pairs) - 1, 'later pair')}" if len(pairs) > 1 else ""
            fix = (
                Fix("Run the two concurrently", functools.partial(_made_concurrent, *pairs[0]))
                if not dry_run.is_sized
                else None
            )
            yield Flag(
                pairs[0][1],
                f"this dispatch could run beside the one before it{more}",
                [(pairs[0][0], "the one before")],
                fix,
            )
