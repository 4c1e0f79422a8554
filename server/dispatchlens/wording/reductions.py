"""The result of `reduce` in words."""

from collections.abc import Iterator
from pathlib import Path

from dispatchlens.operations.reduce import Reduction
from dispatchlens_analyses.units import counted

_ENDINGS = {
    "finished": "",
    "time-limit": " It is the smallest so far, since the search reached its time limit (--timeout).",
    "interrupted": " It is the smallest so far, since the search was interrupted.",
}


def reduction_lines(reduction: Reduction, path: Path) -> Iterator[str]:
    """Yields what is left of a program in the file at `path`, and how it fails."""
    report = reduction.report
    ops = f"{report.ops} of {counted(report.ops_before, 'op')}"
    yield f"{path} has {ops}, after {counted(report.trials, 'trial')}.{_ENDINGS[report.ending]}"
    yield f"It still fails: {report.message}."
    if report.has_weights:
        yield "It has weights of yours."
    arrays = f", and {path.with_name(reduction.data_folder)} has their arrays" if reduction.data_files else ""
    yield f"Its header has the commands that show this{arrays}."
