"""Finds the transient memory that several segments use in turn, with no value passing from one to the next.

IREE reuses an allocation for a later submission of the same size. That makes it outlive a segment, but not its data.
"""

from collections.abc import Iterator, Sequence

from dispatchlens_analyses.errors import ProgramError
from dispatchlens_analyses.host.segments import ALLOCATE, DEALLOCATE, Role, Segment, segments_of
from dispatchlens_analyses.model.functions import enclosing_function
from dispatchlens_analyses.model.program import Program
from dispatchlens_grammar.memoizing import memoized
from dispatchlens_grammar.names import names_of
from dispatchlens_grammar.tree import Op
from dispatchlens_hal.graph.building import Operands, tasks_of
from dispatchlens_hal.graph.graphs import Task, Tensor, users_by_tensor
from dispatchlens_hal.graph.separating import reads_only_own_writes


def make_scratch_internal(tasks: Sequence[Task], program: Program, segment: Segment) -> None:
    """Gives each tensor of such memory the role of one that only this segment uses."""
    function = enclosing_function(segment.members[0])
    for name, tensor in _outliving_transients(tasks, segment):
        if function and name in _scratch_names(program, function):
            tensor.role, tensor.home = Role.INTERNAL, None


def _outliving_transients(tasks: Sequence[Task], segment: Segment) -> Iterator[tuple[str, Tensor]]:
    for tensor in users_by_tensor(tasks):
        resource = tensor.home and segment.resources[tensor.home.allocation]
        if resource and "<transient>" in resource.type:
            yield resource.name, tensor


@memoized
def _scratch_names(program: Program, function: Op) -> set[str]:
    """Returns the allocations that only segments use, each of which reads no byte of them that it has not written."""
    segments = segments_of(program, function)
    users = [*function.find(DEALLOCATE), *(op for segment in segments for op in segment.executions)]
    uses: dict[str, set[int]] = {}
    for allocation in function.find(ALLOCATE):
        occurrence = names_of(function).at(allocation.start)
        if occurrence and all(any(op.start <= at < op.end for op in users) for at, _ in occurrence.definition.uses):
            uses[allocation.results[0]] = {start for start, _ in occurrence.definition.uses}
    # Another region may define the same name.
    names = {
        name
        for name, starts in uses.items()
        if all(any(op.start <= at < op.end for at in starts) for op in users if name in op.view.all("source"))
    }
    for segment in segments:
        try:
            tasks = tasks_of(segment, Operands())
        except ProgramError:
            names -= {resource.name for resource in segment.resources.values()}
            continue
        names -= {
            name for name, tensor in _outliving_transients(tasks, segment) if not reads_only_own_writes(tasks, tensor)
        }
    return names
