"""Flags a binding whose access mode is not what its kernel does."""

import functools
import re
from collections.abc import Iterator

from dispatchlens_analyses.effects.costs import cost_of
from dispatchlens_analyses.findings import Fix
from dispatchlens_analyses.host.commands import Dispatch
from dispatchlens_analyses.host.dry_runs import DryRun
from dispatchlens_analyses.lints.registry import Flag, lint
from dispatchlens_analyses.rewrites.edits import Edit
from dispatchlens_grammar.tree import Op

# Comments are matched too, so that a mode inside one is skipped.
_COMMENT_OR_MODE = re.compile(rb"//[^\n]*|\b(?P<mode>ro|wo|rw)(?=(?:\s|//[^\n]*+)*+%)")


@lint("access-mismatch", "warning")
def access_mismatch(run: DryRun) -> Iterator[Flag]:
    """A site binds a range as `ro` that its kernel writes, or as `wo` that its kernel reads.

    IREE orders and overlaps commands by these modes, so a wrong one can become a race. The quick fix makes it `rw`.
    """
    for op, dispatches in run.dispatches.items():
        if op.name == "stream.cmd.dispatch":
            yield from _mismatches(dispatches[0])


def _mismatches(dispatch: Dispatch) -> Iterator[Flag]:
    for access in cost_of(dispatch).accesses:
        if access.binding is None:
            continue
        mode = dispatch.bindings[access.binding].access
        forbidding_mode = "ro" if access.is_write else "wo"
        if mode == forbidding_mode:
            verb = "writes" if access.is_write else "reads"
            message = f"binding {access.binding} is {mode}, but the kernel {verb} it"
            yield Flag(dispatch.op, message, fix=_fix(dispatch.op, access.binding))


def _fix(op: Op, binding: int) -> Fix | None:
    if op.is_generic:
        return None
    return Fix("Bind it as rw", functools.partial(_make_read_write, op, binding))


def _make_read_write(op: Op, binding: int) -> list[Edit]:
    modes = [match for match in _COMMENT_OR_MODE.finditer(op.source) if match["mode"]]
    start, end = modes[binding].span()
    return [Edit(op.start + start, op.start + end, b"rw")]
