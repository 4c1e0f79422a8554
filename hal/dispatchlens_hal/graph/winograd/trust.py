"""Decides which results of Winograd's method are kept.

The *size* of a filter or a patch is the length of the vector that holds the greatest magnitude in each channel.
Whichever tap of a channel meets whichever pixel, the magnitudes of their products add up to at most the two sizes
multiplied. A result that is not far below that has therefore lost few bits to products that only cancel.
"""

import functools
import math
from collections.abc import Callable, Sequence

from dispatchlens_analyses.kernels.folds import reduction
from dispatchlens_analyses.symbolic.building import build, compare, select
from dispatchlens_analyses.symbolic.nodes import Node, Variable, constant, variable
from dispatchlens_analyses.symbolic.value_nodes import Fold

_LEAST_SHARE = 2.0**-11  # Of the two sizes multiplied. By chance, a few results in a thousand are smaller.
_DRIFT_SHARE = 0.5  # Of the greatest partial sum of a tap. With it, a trained filter's scale is mostly its size.
_GREATEST_RESULT = 2.0**100  # Below it, and above that share, no order of the direct sum overflows.


def greatest_magnitude(values: Sequence[Node]) -> Node:
    """Compares the bits, which takes one instruction, and in which a NaN is the greatest of all."""
    bits = (build("bitcast", "i32", build("absf", "f32", value)) for value in values)
    return build("bitcast", "f32", functools.reduce(functools.partial(build, "maxsi", "i32"), bits))


def size(channels: int, magnitude_at: Callable[[Variable], Node]) -> Node:
    """Returns the size of a filter or a patch. In f64, a square neither overflows nor vanishes."""

    def square(step: Sequence[Variable]) -> Node:
        wide = build("extf", "f64", magnitude_at(*step))
        return build("mulf", "f64", wide, wide)

    return build("truncf", "f32", build("sqrt", "f64", reduction("addf", constant(0, "f64"), [channels], square)))


def filter_scale(channels: int, taps_at: Callable[[Variable], Sequence[Node]]) -> Node:
    """Returns a filter's size, or more if its taps keep their sign over many channels.

    Under a pixel that is huge in all channels, such taps build up partial sums whose roundings do not even out.
    """
    channel = variable(channels)
    taps = taps_at(channel)
    peak, *sums = accumulators = [variable(kind="f32") for _ in range(1 + len(taps))]
    following = [build("addf", "f32", so_far, tap) for so_far, tap in zip(sums, taps)]
    zeros = [constant(0, "f32")] * len(accumulators)
    loop = Fold([channel], [channels], accumulators, zeros, [greatest_magnitude([peak, *following]), *following])
    drift = build("mulf", "f32", loop.results()[0], constant(_DRIFT_SHARE, "f32"))
    return greatest_magnitude([size(channels, lambda at: greatest_magnitude(taps_at(at))), drift])


def if_trusted(result: Node, scale: Node, patch_size: Node) -> Node:
    """Returns a result, or NaN to mark it. One that met a NaN, an Inf or an overflow is not finite, and so marked."""
    least = build("mulf", "f32", build("mulf", "f32", scale, patch_size), constant(_LEAST_SHARE, "f32"))
    magnitude = build("absf", "f32", result)
    bounds = compare("oge", magnitude, least), compare("olt", magnitude, constant(_GREATEST_RESULT, "f32"))
    return select(build("andi", "i1", *bounds), result, constant(math.nan, "f32"))


def is_marked(result: Node) -> Node:
    return compare("uno", result, result)
