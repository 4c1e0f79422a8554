"""Takes a contraction through its steps, in order."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from dispatchlens_analyses.kernels.ir import Loop
from dispatchlens_hal.compiler.decisions import Decisions, FinishPart
from dispatchlens_hal.compiler.schedules.contraction import blocking, micro_kernels, prefetching, register_tiles
from dispatchlens_hal.compiler.schedules.contraction.blocks import Block
from dispatchlens_hal.compiler.schedules.contraction.loops import ContractionLoops
from dispatchlens_hal.compiler.schedules.contraction.matching import Contraction
from dispatchlens_hal.compiler.schedules.contraction.register_tiles import TiledContraction
from dispatchlens_hal.compiler.steps import Blocking, MicroKernel, PackAhead, Prefetch, RegisterTile
from dispatchlens_hal.compiler.target import Target


def schedule_contraction(
    contractions: Sequence[Contraction], decisions: Decisions, finish: FinishPart, finish_ahead: FinishPart
) -> list[Loop]:
    """Returns the loops of a nest that can be seen as these contractions, or none if it gets another schedule."""
    tile = decisions.step(RegisterTile, partial(register_tiles.choose, contractions)) if contractions else None
    if tile is None:
        return []
    decisions.offer(partial(register_tiles.ranked, contractions))
    tiled = register_tiles.apply(tile, contractions)
    is_packed_ahead = decisions.step(PackAhead, partial(_choose_packing_ahead, tiled)) is not None
    tiled = replace(tiled, is_packed_ahead=is_packed_ahead)

    block = Block(tiled, decisions.required_step(Blocking, partial(blocking.choose, tiled)))
    decisions.offer(partial(blocking.ranked, tiled))
    micro_kernel = decisions.required_step(MicroKernel, partial(micro_kernels.choose, block))
    decisions.offer(partial(micro_kernels.variants, micro_kernel, block))
    micro_kernels.check(micro_kernel, block)
    prefetch = decisions.step(Prefetch, partial(prefetching.choose, block, micro_kernel))
    return ContractionLoops(block, micro_kernel, prefetch, finish).build(finish_ahead)


def _choose_packing_ahead(tiled: TiledContraction, target: Target) -> PackAhead | None:
    can_be_kept = register_tiles.can_keep_b(tiled.contraction, tiled.tile.products_per_lane, target)
    return PackAhead() if can_be_kept and tiled.tile.packs_b else None
