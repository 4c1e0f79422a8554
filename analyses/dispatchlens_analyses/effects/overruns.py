"""Finds the commands of a call that go out of bounds."""

from collections.abc import Iterator
from typing import NamedTuple

from dispatchlens_analyses.effects.costs import cost_of
from dispatchlens_analyses.host.dry_runs import DryRun
from dispatchlens_analyses.host.values import Range
from dispatchlens_analyses.symbolic.nodes import bounds
from dispatchlens_analyses.symbolic.printing import expression_text
from dispatchlens_grammar.tree import Op


class Overrun(NamedTuple):
    """A command that reaches outside a resource or a binding, whatever the dynamic sizes are."""

    op: Op
    message: str


def overruns(run: DryRun) -> Iterator[Overrun]:
    """Yields each range that leaves its resource, and each access of a kernel that leaves its binding."""
    for command in run.commands:
        for bound in command.ranges:
            resource = bound.range.allocation.whole
            if _surely_leaves(bound.range, resource):
                yield Overrun(command.op, f"a range leaves its resource: {_position_text(bound.range, resource)}")
        for access in cost_of(command).accesses:
            if access.binding is None:
                continue
            binding = command.ranges[access.binding].range.placed
            if _surely_leaves(access.range, binding):
                position = _position_text(access.range, binding)
                yield Overrun(command.op, f"the kernel leaves binding {access.binding}: {position}")


def _surely_leaves(inner: Range, outer: Range) -> bool:
    """Returns whether a range reaches outside another for every value of the dynamic sizes."""
    if inner.length == 0:
        return False
    margin_before = inner.offset - outer.offset
    margin_after = outer.length - margin_before - inner.length
    return bounds(margin_before).high < 0 or bounds(margin_after).high < 0


def _position_text(inner: Range, outer: Range) -> str:
    start = inner.offset - outer.offset
    end = start + inner.length
    return f"bytes {expression_text(start)} to {expression_text(end)} of {expression_text(outer.length)}"
