"""Prefetches for a sum that streams a large array from memory, as the matvecs of a decode step do.

The processor's own prefetcher stops at the end of each page, and loses track of several rows at once.
"""

from dispatchlens_analyses.kernels.effect_nodes import PrefetchHint
from dispatchlens_analyses.kernels.folds import folds_in, product_operands, reorderable_updates
from dispatchlens_analyses.kernels.ir import Load, Nest, Statement, loads_in
from dispatchlens_analyses.symbolic.nodes import Index, Variable, bounds
from dispatchlens_grammar.values.types import storage_bits
from dispatchlens_hal.compiler.nests import is_sub_byte, stride_of, with_replaced
from dispatchlens_hal.compiler.steps import ReadAhead
from dispatchlens_hal.compiler.target import Target

_DISTANCE = 3072  # Bytes.
_ROWS = 16
_LONGEST_SHORT_ROW = 8192  # Bytes.


def _streamed_loads(nest: Nest) -> dict[Load, Variable]:
    """Returns the loads that all loops of the nest and its only fold move, with the fold's last counter."""
    loops = folds_in(nest.roots)
    if len(loops) != 1 or not nest.variables or not reorderable_updates(loops[0]):
        return {}
    counters = loops[0].counters
    return {
        load: counters[-1]
        for load in loads_in(loops)
        if load.buffer.binding is not None
        and not is_sub_byte(load.type)
        and load.free.issuperset([*nest.variables, *counters])
        and 1 in (stride_of(load, counters[-1]), stride_of(load, nest.variables[-1]))
    }


def choose(nest: Nest, target: Target) -> ReadAhead | None:
    """Returns how far to read ahead, or None unless the nest is a product with a large array."""
    loads = _streamed_loads(nest)
    if target.is_scalar or not loads or product_operands(folds_in(nest.roots)[0]) is None:
        return None
    is_large = any(bounds(load.buffer.byte_length).low >= target.caches.streamed_bytes for load in loads)
    return ReadAhead(distance=_DISTANCE, rows=_ROWS) if is_large else None


def apply(step: ReadAhead, nest: Nest) -> list[Statement]:
    """Returns the nest with a prefetch beside each streamed load."""
    replacements = {}
    for load, counter in _streamed_loads(nest).items():
        element_bytes = storage_bits(load.type) // 8
        row_stride = stride_of(load, counter)
        has_short_rows = bounds(nest.extents[-1]).high * element_bytes <= _LONGEST_SHORT_ROW
        distance: Index = step.distance // element_bytes
        if row_stride is not None and row_stride != 1 and has_short_rows:
            distance = row_stride * step.rows
        replacements[load] = PrefetchHint(load, load.buffer.load([load.args[0] + distance]))
    return [with_replaced(nest, replacements.items())]
