"""Rules that several schedules share: how wide a vector should be, and what an access across its lanes costs."""

from collections.abc import Sequence

from dispatchlens_analyses.symbolic.nodes import Index, Node, Variable, bounds
from dispatchlens_hal.compiler.nests import SHUFFLED_STRIDES, strides_along

_SHUFFLE_COST = 3
_REGISTER_COUNTS = (4, 2)  # Of one vector.
_TOLERATED_WASTE = 8  # At most one step in this many may be spent on masked lanes.


def access_cost(roots: Sequence[Node], counter: Variable, lanes: int) -> int:
    """Returns roughly how many instructions the accesses under the roots take, if the counter runs across lanes."""
    cost = 0
    for stride in strides_along(roots, counter):
        if stride in (0, 1):
            cost += 1
        elif stride in (-1, *SHUFFLED_STRIDES):
            cost += _SHUFFLE_COST
        else:
            cost += lanes
    return cost


def fitted_width(width: int, extent: Index) -> int:
    """Returns the width, or a smaller power of two if that covers the whole loop."""
    covering = 1 << max(bounds(extent).high - 1, 0).bit_length()
    return min(width, covering)


def interleaved_width(lanes: int, extent: Index, max_registers: int) -> int:
    """Returns a width of up to `max_registers` registers, whose separate accumulations hide each other's latency."""
    if not isinstance(extent, int):
        return fitted_width(lanes * max_registers, extent)
    for registers in _REGISTER_COUNTS:
        width = lanes * registers
        masked_lanes = -extent % width
        if registers <= max_registers and width <= extent and masked_lanes <= extent // _TOLERATED_WASTE:
            return width
    return fitted_width(lanes, extent)
