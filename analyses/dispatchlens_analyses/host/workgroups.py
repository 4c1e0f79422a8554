"""How many workgroups a dispatch has, where the program decides that."""

from collections.abc import Sequence
from typing import Any

from dispatchlens_analyses.host.commands import Dispatch, Machine
from dispatchlens_analyses.host.evaluator import Host, as_size
from dispatchlens_analyses.host.values import Handle
from dispatchlens_analyses.model.program import program_of
from dispatchlens_analyses.symbolic.nodes import Index, ceil_div, product

_OPEN_COUNTS = tuple(f"iree_tensor_ext.dispatch.workgroup_count_from_{kind}" for kind in ("slice", "dag_root"))


def stated_grid(dispatch: Dispatch) -> Sequence[Index] | None:
    """None where the count region leaves the choice to the code generator."""
    export = dispatch.export
    if dispatch.grid is not None or export is None or export.op is None:
        return dispatch.grid
    regions = export.op.regions[export.op is export.executable :]
    if not regions:
        sizes = [*export.workgroup_size, *[1] * len(dispatch.workload)]
        counts = [*map(ceil_div, dispatch.workload, sizes), 1, 1]
        # The dimensions beyond the third multiply into it, so that each workgroup still runs once.
        return [*counts[:2], product(counts[2:])]
    block = regions[0].blocks[0]
    if any(op.name in _OPEN_COUNTS or "workgroup_count" in op.name for op in block.ops):
        return None
    workload: list[Any] = [*dispatch.workload, 1, 1, 1]
    arguments = [
        Handle(kind) if kind == "!hal.device" else workload.pop(0) if workload else 1 for _, kind in block.arguments
    ]
    host = Host(program_of(export.op.anchor.chunk), Machine(), lambda *_: None)
    host.op = export.op
    return [*map(as_size, host.run(regions[0], arguments)), 1, 1, 1][:3]
