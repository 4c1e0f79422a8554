"""Runs a matrix instruction: gathers the matrices from the lanes of a subgroup, and deals their product out."""

import functools
from collections.abc import Sequence

import numpy as np

from dispatchlens_grammar.errors import MalformedError
from dispatchlens_grammar.tree import Op
from dispatchlens_hal.stepping.frames import Frame
from dispatchlens_hal.stepping.matrix_layouts import Instruction, Layout, places_of
from dispatchlens_hal.stepping.reductions import combiner_of, sum_of_products
from dispatchlens_hal.stepping.scalars import apply
from dispatchlens_hal.stepping.subgroups import Subgroups
from dispatchlens_hal.stepping.values import Array, Data

_AXES = "bmnk"


@functools.lru_cache(maxsize=256)
def _holders(layout: Layout, lanes: int) -> Array:
    """Returns a register and a lane, as one number, that holds each element of a matrix with all four axes."""
    places = places_of(layout, _AXES, lanes)
    holders: Array = np.unique(places, return_index=True)[1].reshape([layout.size(axis) for axis in _AXES])
    return holders


def multiply_add(
    frame: Frame,
    op: Op,
    instruction: Instruction,
    operands: Sequence[Data],
    outer_rank: int = 0,
    summed: Sequence[int] = (),
) -> Data:
    """Returns the accumulator after the instruction.

    The operands may have `outer_rank` axes before those of a tile, along which they broadcast. The accumulator lacks
    those that are `summed`.
    """
    left, right, accumulator = operands
    lanes = instruction.lanes
    subgroups = Subgroups(frame, op, lanes) if lanes > 1 else None

    def matrix(data: Data, layout: Layout) -> Data:
        outer_shape = data.shape[:outer_rank]
        data = subgroups.by_lane(data) if subgroups else data
        flat = data.moved(lambda array: array.reshape((*outer_shape, -1, array.shape[-1])))
        if flat.shape[-1] != places_of(layout, _AXES, lanes).size:
            raise MalformedError("the size of an operand does not fit its instruction")
        return flat.moved(lambda array: array.take(_holders(layout, lanes), axis=outer_rank))

    axes = [*summed, outer_rank + _AXES.index("k")]
    total = sum_of_products(matrix(left, instruction.left), matrix(right, instruction.right), axes, accumulator.element)
    kept_shape = total.shape[: outer_rank - len(summed)]
    places = places_of(instruction.accumulator, _AXES, lanes)
    total = total.moved(lambda array: array.reshape((*kept_shape, -1, array.shape[-1])).take(places, axis=-2))
    total = subgroups.by_thread(total) if subgroups else total
    total = total.moved(lambda array: array.reshape((*accumulator.shape, array.shape[-1])))
    return apply(combiner_of("add", accumulator.element), accumulator, total)
