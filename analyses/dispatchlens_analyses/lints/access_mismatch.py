import functools
import re
from collections.abc import Iterator

from dispatchlens_analyses.findings import Fix
from dispatchlens_analyses.host.dry_runs import DryRun
from dispatchlens_analyses.lints.registry import Flag, lint
from dispatchlens_analyses.rewrites.edits import Edit
from dispatchlens_analyses.statistics.costs import cost_of
from dispatchlens_grammar.tree import Op

_MODE = re.compile(rb"//[^\n]*|\b(ro|wo|rw)(?=\s+%)")


def _made_read_write(op: Op, binding: int) -> list[Edit]:
    found = [each for each in _MODE.finditer(op.source) if each[1]][binding]
    return [Edit(op.start + found.start(), op.start + found.end(), b"rw")]


@lint("access-mismatch", "warning")
def access_mismatch(dry_run: DryRun) -> Iterator[Flag]:
    """A site binds a range as `ro` that its kernel writes, or as `wo` that its kernel reads.

    IREE orders and overlaps commands by these modes, so a wrong one can become a race. The quick fix makes it `rw`.
    """
    for op, (dispatch, *_) in dry_run.dispatches.items():
        for access in cost_of(dispatch).accesses if op.name == "stream.cmd.dispatch" else ():
            mode, verb = ("ro", "writes") if access.is_write else ("wo", "reads")
            if access.binding is not None and dispatch.bindings[access.binding].access == mode:
                fix = (
                    None
                    if op.is_generic
                    else Fix("Bind it as rw", functools.partial(_made_read_write, op, access.binding))
                )
                yield Flag(op, f"binding {access.binding} is {mode}, but the kernel {verb} it", fix=fix)
