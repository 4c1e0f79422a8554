"""Writes a result that is larger than the last cache straight to memory.

A plain store first reads its cache line, which doubles the traffic, and the line is gone again before anyone uses it.
"""

from dispatchlens_analyses.kernels.folds import folds_in
from dispatchlens_analyses.kernels.ir import Nest, Statement, reads_of
from dispatchlens_analyses.symbolic.nodes import bounds, product, walk
from dispatchlens_grammar.values.types import storage_bits
from dispatchlens_hal.compiler.nests import COSTLY_OPS, VectorNest, is_contiguous_along, is_sub_byte, stride_of
from dispatchlens_hal.compiler.steps import BypassCaches, require, require_vector_width
from dispatchlens_hal.compiler.target import BASELINE_VECTOR_BYTES, Target

_LEAST_SHARE_OF_L3 = 1.5


def _stores_whole_vectors(nest: Nest, width: int) -> bool:
    """Returns whether the nest has one store, of vectors that each start a whole number of them into their buffer."""
    if not nest.variables or len(nest.stores) != 1 or folds_in(nest.roots):
        return False
    (place,), lane = nest.places, nest.variables[-1]
    if is_sub_byte(place.type) or width * storage_bits(place.type) < 8 * BASELINE_VECTOR_BYTES:
        return False
    return stride_of(place, lane) == 1 and (place.args[0] - lane) % width == 0 and nest.extents[-1] % width == 0


def choose(nest: Nest, target: Target) -> BypassCaches | None:
    """Returns the step for a nest whose pace is that of its stores to such a result, or else None."""
    if not target.is_x86 or not _stores_whole_vectors(nest, target.lanes):
        return None
    ((place, value),) = nest.stores
    buffer = place.buffer
    is_large = bounds(buffer.byte_length).low > _LEAST_SHARE_OF_L3 * target.caches.l3_bytes
    is_long = bounds(buffer.bytes_of(product(nest.extents))).low >= target.caches.l2_bytes
    if not is_large or not is_long or not is_contiguous_along([value], nest.variables[-1]):
        return None
    updates_in_place = any(load.buffer.storage == buffer.storage for load in reads_of(nest))
    is_costly = any(part.op in COSTLY_OPS for part in walk([value]))
    return None if updates_in_place or is_costly else BypassCaches(width=target.lanes)


def apply(step: BypassCaches, nest: Nest) -> list[Statement]:
    """Returns the nest with its last loop across the lanes."""
    require_vector_width(step.width)
    require(_stores_whole_vectors(nest, step.width), "only whole, aligned vectors can bypass the caches")
    return [VectorNest(nest.variables, nest.extents, nest.stores, nest.origin, step.width, bypasses_caches=True)]
