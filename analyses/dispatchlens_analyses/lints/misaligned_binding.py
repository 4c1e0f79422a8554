"""Flags a binding that starts at an offset which its kernel does not expect."""

from collections.abc import Iterator, Mapping

from dispatchlens_analyses.host.commands import Dispatch
from dispatchlens_analyses.host.dry_runs import DryRun
from dispatchlens_analyses.lints.registry import Flag, lint
from dispatchlens_analyses.model.buffer_constraints import IREE_CONSTRAINTS
from dispatchlens_analyses.model.interfaces import binding_alignments


@lint("misaligned-binding", "warning")
def misaligned_binding(run: DryRun) -> Iterator[Flag]:
    """A binding starts at an offset that is not a multiple of the alignment that its kernel declares.

    The code generator trusts that declaration, so aligned vector loads may fault. A kernel that declares none is held
    to the backend's 16 bytes.
    """
    for op, dispatches in run.dispatches.items():
        export = dispatches[0].export
        if export is None or op.name != "stream.cmd.dispatch":
            continue
        declared = dict(enumerate(binding_alignments(export)))
        for dispatch in dispatches:
            yield from _misaligned(dispatch, declared)


def _misaligned(dispatch: Dispatch, declared: Mapping[int, int | None]) -> Iterator[Flag]:
    for binding, bound in enumerate(dispatch.bindings):
        alignment = declared.get(binding) or IREE_CONSTRAINTS.alignment
        offset = bound.range.offset
        if isinstance(offset, int) and offset % alignment != 0:
            message = f"binding {binding} starts at byte {offset}, which is not a multiple of {alignment}"
            yield Flag(dispatch.op, message)
