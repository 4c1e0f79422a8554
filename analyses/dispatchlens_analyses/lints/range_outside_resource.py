"""Flags a command that goes out of bounds."""

from collections.abc import Iterator

from dispatchlens_analyses.effects.overruns import overruns
from dispatchlens_analyses.host.dry_runs import DryRun
from dispatchlens_analyses.lints.registry import Flag, lint


@lint("range-outside-resource", "warning")
def range_outside_resource(run: DryRun) -> Iterator[Flag]:
    """A command names bytes beyond the end of a resource, or a kernel touches bytes beyond the end of its binding.

    Our device refuses to run such a command. On another device it reads or overwrites whatever lies there.
    """
    for overrun in overruns(run):
        yield Flag(overrun.op, overrun.message)
