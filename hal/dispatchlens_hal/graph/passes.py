"""Takes a segment through the graph's passes, in order."""

from typing import NamedTuple

from dispatchlens_analyses.host.segments import Segment
from dispatchlens_analyses.model.program import Program
from dispatchlens_hal.compiler.target import Target
from dispatchlens_hal.graph.building import Operands, tasks_of
from dispatchlens_hal.graph.fusing import with_producers_fused, with_widening_sunk, without_dead_tasks
from dispatchlens_hal.graph.layouts import with_layouts_chosen
from dispatchlens_hal.graph.padding import with_pads_absorbed
from dispatchlens_hal.graph.placing import PlacedGraph, TaskKernel, placed
from dispatchlens_hal.graph.scratch import make_scratch_internal
from dispatchlens_hal.graph.separating import with_transients_separated
from dispatchlens_hal.graph.tiling import with_chains_tiled
from dispatchlens_hal.graph.transfers import with_borders_filled, with_transfers_typed
from dispatchlens_hal.graph.upsampling import with_spread_fills_shaped, with_zeros_skipped
from dispatchlens_hal.graph.widened_weights import with_weights_narrowed
from dispatchlens_hal.graph.winograd.choosing import has_room
from dispatchlens_hal.graph.winograd.loops import with_winograd_convolutions


class GraphOptions(NamedTuple):
    """The passes that do not pay in every program."""

    chooses_layouts: bool = True
    tiles: bool = True
    uses_winograd: bool = True

    def within(self, memory_bytes: int, program: Program) -> "GraphOptions":
        """Returns the options without the passes whose weights might not fit a memory limit."""
        return self._replace(uses_winograd=self.uses_winograd and has_room(program, memory_bytes))


def graph_of(
    program: Program, segment: Segment, target: Target, options: GraphOptions, kernels: dict[str, TaskKernel]
) -> PlacedGraph:
    """Returns a segment fused, laid out and placed. Raises `ProgramError` if one of its commands cannot be a task."""
    operands = Operands()
    tasks = tasks_of(segment, operands)
    make_scratch_internal(tasks, program, segment)
    tasks = with_transients_separated(tasks)
    tasks = with_transfers_typed(without_dead_tasks(tasks))
    tasks = with_producers_fused(with_widening_sunk(tasks))
    tasks = with_borders_filled(with_pads_absorbed(tasks))
    if options.chooses_layouts:
        tasks = with_layouts_chosen(with_spread_fills_shaped(tasks))
    tasks = with_zeros_skipped(tasks)
    if options.uses_winograd:
        tasks = with_winograd_convolutions(tasks, target)
    if options.tiles:
        tasks = with_chains_tiled(tasks, target)
    return placed(with_weights_narrowed(tasks, program, segment), segment, operands, kernels)
