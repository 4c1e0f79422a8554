"""Takes a contraction through its steps, in order: once, or if it is dynamic once for each class of its sizes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from msgspec import structs

from dispatchlens_analyses.kernels.ir import Nest, Statement
from dispatchlens_analyses.symbolic.nodes import minimum, product
from dispatchlens_hal.compiler.decisions import Decisions, FinishPart
from dispatchlens_hal.compiler.nests import with_loops
from dispatchlens_hal.compiler.schedules.contraction import (
    blocking,
    micro_kernels,
    prefetching,
    register_tiles,
    size_classes,
)
from dispatchlens_hal.compiler.schedules.contraction.blocks import Block
from dispatchlens_hal.compiler.schedules.contraction.loops import ContractionLoops
from dispatchlens_hal.compiler.schedules.contraction.matching import Contraction
from dispatchlens_hal.compiler.schedules.contraction.packing import PackedB
from dispatchlens_hal.compiler.schedules.contraction.register_tiles import TiledContraction
from dispatchlens_hal.compiler.schedules.contraction.size_classes import is_above, only_if, with_extents
from dispatchlens_hal.compiler.steps import Blocking, MicroKernel, OneRow, PackAhead, Prefetch, RegisterTile, ShortSum
from dispatchlens_hal.compiler.target import Target


@dataclass
class ContractionScheduler:
    """Asks for the decisions about a contraction, and builds its loops."""

    decisions: Decisions
    finish: FinishPart
    finish_ahead: FinishPart
    schedule_otherwise: Callable[[Nest], list[Statement]]  # For a nest that is no contraction.

    def statements(self, contractions: Sequence[Contraction]) -> list[Statement]:
        """Returns the loops of a nest that can be seen as these contractions, or none if it gets another schedule."""
        decisions = self.decisions
        tile = decisions.step(RegisterTile, partial(register_tiles.choose, contractions)) if contractions else None
        if tile is None:
            return []
        decisions.offer(partial(register_tiles.ranked, contractions))
        tiled = register_tiles.apply(tile, contractions)
        is_packed_ahead = decisions.step(PackAhead, partial(_choose_packing_ahead, tiled)) is not None
        tiled = replace(tiled, is_packed_ahead=is_packed_ahead)

        block = self._block(tiled)
        packed_b = PackedB(block)
        ahead = [packed_b.fill_ahead(block, self.finish_ahead)] if is_packed_ahead else []
        statements = self._loops(block, packed_b)
        if short := decisions.step(ShortSum, partial(size_classes.choose_short_sum, block)):
            statements = self._with_short_sum(statements, tiled, short.steps)
        if decisions.step(OneRow, lambda _target: size_classes.choose_one_row(block)):
            rows = product(tiled.contraction.extents_of(tiled.contraction.rows))
            is_one = minimum(rows, 1 - is_above(rows, 1))
            statements = [*only_if(is_above(rows, 1), statements), *only_if(is_one, self._one_row(block, packed_b))]
        return [*ahead, *statements]

    def _block(self, tiled: TiledContraction) -> Block:
        block = Block(tiled, self.decisions.required_step(Blocking, partial(blocking.choose, tiled)))
        self.decisions.offer(partial(blocking.ranked, tiled))
        return block

    def _loops(self, block: Block, packed_b: PackedB) -> list[Statement]:
        decisions = self.decisions
        micro_kernel = decisions.required_step(MicroKernel, partial(micro_kernels.choose, block))
        decisions.offer(partial(micro_kernels.variants, micro_kernel, block))
        micro_kernels.check(micro_kernel, block)
        prefetch = decisions.step(Prefetch, partial(prefetching.choose, block, micro_kernel))
        return [ContractionLoops(block, packed_b, micro_kernel, prefetch, self.finish).build()]

    def _with_short_sum(self, general: list[Statement], tiled: TiledContraction, most_steps: int) -> list[Statement]:
        """Returns the loops for any sum and those for a short one, of which a launch runs only one."""
        counter = tiled.contraction.depth[0]
        steps = tiled.contraction.extents[counter]
        block = self._block(with_extents(tiled, {counter: minimum(steps, most_steps)}))
        is_long = is_above(steps, most_steps)
        return [*only_if(is_long, general), *only_if(1 - is_long, self._loops(block, PackedB(block)))]

    def _one_row(self, general: Block, packed_b: PackedB) -> list[Statement]:
        """Returns the loops for a single row. They share the panels that were packed ahead, or else pack nothing."""
        contraction = general.contraction
        if not general.tiled.is_packed_ahead:
            nest = contraction.nest.substituted(dict.fromkeys(contraction.rows, 0))
            loops = {counter: extent for counter, extent in nest.loops.items() if counter not in contraction.rows}
            return self.schedule_otherwise(with_loops(nest, loops))
        tiled = with_extents(general.tiled, dict.fromkeys(contraction.rows, 1))
        tiled = replace(tiled, tile=structs.replace(tiled.tile, mr=1))
        return self._loops(Block(tiled, structs.replace(general.blocking, mc=None, strip=1, row_groups=1)), packed_b)


def _choose_packing_ahead(tiled: TiledContraction, target: Target) -> PackAhead | None:
    can_be_kept = register_tiles.can_keep_b(tiled.contraction, tiled.tile.products_per_lane, target)
    return PackAhead() if can_be_kept and tiled.tile.packs_b else None
