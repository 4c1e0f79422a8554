"""Flags a command that goes out of bounds."""

from collections.abc import Iterator

from dispatchlens_analyses.host.dry_runs import DryRun
from dispatchlens_analyses.host.values import Range
from dispatchlens_analyses.lints.registry import Flag, lint
from dispatchlens_analyses.statistics.costs import cost_of
from dispatchlens_analyses.symbolic.nodes import bounds
from dispatchlens_analyses.symbolic.sizes import expression_text


@lint("range-outside-resource", "warning")
def range_outside_resource(dry_run: DryRun) -> Iterator[Flag]:
    """A command names bytes beyond the end of a resource, or a kernel touches bytes beyond the end of its binding.

    Our device refuses to run such a command. On another device it reads or overwrites whatever lies there.
    """
    for command in dry_run.commands:
        for bound in command.ranges:
            resource = bound.range.allocation.whole
            if _surely_leaves(bound.range, resource):
                yield Flag(command.op, f"a range leaves its resource: {_position_text(bound.range, resource)}")
        for access in cost_of(command).accesses:
            if access.binding is None:
                continue
            binding = command.ranges[access.binding].range.placed
            if _surely_leaves(access.range, binding):
                position = _position_text(access.range, binding)
                yield Flag(command.op, f"the kernel leaves binding {access.binding}: {position}")


def _surely_leaves(inner: Range, outer: Range) -> bool:
    """Returns whether a range reaches outside another for every value of the dynamic sizes."""
    if inner.length == 0:
        return False
    margin_before = inner.offset - outer.offset
    margin_after = outer.length - margin_before - inner.length
    return bounds(margin_before)[1] < 0 or bounds(margin_after)[1] < 0


def _position_text(inner: Range, outer: Range) -> str:
    start = inner.offset - outer.offset
    end = start + inner.length
    return f"bytes {expression_text(start)} to {expression_text(end)} of {expression_text(outer.length)}"
