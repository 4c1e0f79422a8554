"""How many workgroups a dispatch has, where the program decides that."""

from collections.abc import Sequence

from dispatchlens_analyses.host.commands import Dispatch, Machine
from dispatchlens_analyses.host.evaluator import Host
from dispatchlens_analyses.host.ssa_values import Value, as_size
from dispatchlens_analyses.host.values import Handle
from dispatchlens_analyses.kernels.ir import GRID_SLOTS
from dispatchlens_analyses.model.codegen import is_count_open
from dispatchlens_analyses.model.program import program_of
from dispatchlens_analyses.symbolic.nodes import Index, ceil_div, product, unknown
from dispatchlens_grammar.tree import Region


def stated_grid(dispatch: Dispatch) -> Sequence[Index] | None:
    """Returns the workgroup count along x, y and z, or None where the program leaves it to the code generator."""
    export = dispatch.export
    if dispatch.grid is not None or export is None or export.op is None:
        return dispatch.grid
    count_region = export.count_region
    if count_region is None:
        return _covering_grid(dispatch.workload, export.workgroup_size)
    if export.lacks_count:
        return [unknown("the kernel asks for its workgroup, and nothing states how many there are")] * GRID_SLOTS
    if is_count_open(count_region):
        return None
    return _computed_grid(count_region, dispatch.workload)


def _padded(counts: Sequence[Index], rank: int) -> list[Index]:
    """Returns at least `rank` counts. The missing ones are 1."""
    return [*counts, *[1] * (rank - len(counts))]


def _covering_grid(workload: Sequence[Index], workgroup_size: Sequence[int]) -> list[Index]:
    """Returns the fewest workgroups of that size that cover the workload."""
    counts = list(map(ceil_div, workload, _padded(workgroup_size, len(workload))))
    x, y, *others = _padded(counts, GRID_SLOTS)
    # The dimensions beyond the third multiply into it, so that each workgroup still runs once.
    return [x, y, product(others)]


def _computed_grid(count_region: Region, workload: Sequence[Index]) -> list[Index]:
    """Returns what the count region of an export makes of the workload."""
    remaining_workload = iter(workload)
    arguments: list[Value] = []
    for _, argument_type in count_region.blocks[0].arguments:
        if argument_type == "!hal.device":
            arguments.append(Handle(argument_type))
        else:
            arguments.append(next(remaining_workload, 1))

    export_op = count_region.owner
    host = Host(program_of(export_op.anchor.chunk), Machine(), initial_value=lambda host, variable: None)
    host.op = export_op
    counts = [as_size(count) for count in host.run(count_region, arguments)]
    return _padded(counts, GRID_SLOTS)[:GRID_SLOTS]
