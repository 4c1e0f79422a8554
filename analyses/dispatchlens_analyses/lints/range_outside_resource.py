from collections.abc import Iterator

from dispatchlens_analyses.host.dry_runs import DryRun
from dispatchlens_analyses.host.values import Range
from dispatchlens_analyses.lints.registry import Flag, lint
from dispatchlens_analyses.statistics.costs import cost_of
from dispatchlens_analyses.symbolic.nodes import bounds
from dispatchlens_analyses.symbolic.sizes import expression_text


def _leaves(inner: Range, outer: Range) -> bool:
    margins = inner.offset - outer.offset, outer.offset + outer.length - inner.offset - inner.length
    return inner.length != 0 and any(bounds(margin)[1] < 0 for margin in margins)


def _bytes(inner: Range, outer: Range) -> str:
    start = inner.offset - outer.offset
    return (
        f"bytes {expression_text(start)} to {expression_text(start + inner.length)} of {expression_text(outer.length)}"
    )


@lint("range-outside-resource", "warning")
def range_outside_resource(dry_run: DryRun) -> Iterator[Flag]:
    """A command names bytes beyond the end of a resource, or a kernel touches bytes beyond the end of its binding.

    Our device refuses to run such a command. On another device it reads or overwrites whatever lies there.
    """
    for command in dry_run.commands:
        for bound in command.ranges:
            if _leaves(bound.range, bound.range.allocation.whole):
                yield Flag(
                    command.op, f"a range leaves its resource: {_bytes(bound.range, bound.range.allocation.whole)}"
                )
        for access in cost_of(command).accesses:
            if access.binding is not None and _leaves(
                access.range, place := command.ranges[access.binding].range.placed
            ):
                yield Flag(command.op, f"the kernel leaves binding {access.binding}: {_bytes(access.range, place)}")
