"""Takes a contraction through its steps, in order."""

from functools import partial

from dispatchlens_analyses.kernels.ir import Loop, Nest
from dispatchlens_hal.compiler.decisions import Decisions, required_step
from dispatchlens_hal.compiler.schedules.contraction import blocking, micro_kernels, prefetching, register_tiles
from dispatchlens_hal.compiler.schedules.contraction.blocks import Block
from dispatchlens_hal.compiler.schedules.contraction.loops import ContractionLoops
from dispatchlens_hal.compiler.schedules.contraction.matching import find_contractions
from dispatchlens_hal.compiler.schedules.contraction.packing import Factors
from dispatchlens_hal.compiler.schedules.parts import FinishPart
from dispatchlens_hal.compiler.steps import Blocking, MicroKernel, Prefetch, RegisterTile


def schedule_contraction(nest: Nest, decisions: Decisions, finish: FinishPart) -> Loop | None:
    """Returns the nest's loops under the contraction schedule, or None if it does not get that schedule."""
    contractions = find_contractions(nest)
    if not contractions:
        return None
    tile = decisions.step(RegisterTile, partial(register_tiles.choose, contractions))
    if tile is None:
        return None
    tiled = register_tiles.apply(tile, contractions)
    factors = Factors(tiled)

    block = Block(tiled, required_step(decisions, Blocking, partial(blocking.choose, tiled)))
    micro_kernel = required_step(decisions, MicroKernel, lambda _target: micro_kernels.choose(block))
    micro_kernels.check(micro_kernel, block)
    prefetch = decisions.step(Prefetch, partial(prefetching.choose, block, micro_kernel))
    return ContractionLoops(block, factors, micro_kernel, prefetch, finish).build()
