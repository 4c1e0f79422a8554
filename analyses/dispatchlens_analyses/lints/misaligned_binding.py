from collections.abc import Iterator

from dispatchlens_analyses.host.dry_runs import DryRun
from dispatchlens_analyses.lints.registry import Flag, lint
from dispatchlens_analyses.model.backends import BACKENDS
from dispatchlens_analyses.statistics.report import binding_alignments


@lint("misaligned-binding", "warning")
def misaligned_binding(dry_run: DryRun) -> Iterator[Flag]:
    """A binding starts at an offset that is not a multiple of the alignment that its kernel declares.

    The code generator trusts that declaration, so aligned vector loads may fault. A kernel that declares none is held
    to the backend's 16 bytes.
    """
    for op, dispatches in dry_run.dispatches.items():
        export = dispatches[0].export
        declared = dict(enumerate(binding_alignments(export))) if export and op.name == "stream.cmd.dispatch" else None
        for dispatch in dispatches if declared is not None else ():
            for position, bound in enumerate(dispatch.bindings):
                wanted = (declared or {}).get(position) or BACKENDS["iree"].constraints.alignment
                if isinstance(offset := bound.range.offset, int) and offset % wanted:
                    yield Flag(op, f"binding {position} starts at byte {offset}, which is not a multiple of {wanted}")
