"""The buffers that hold a contraction's factors in the order and the type that the micro-kernel reads."""

from collections.abc import Sequence

from dispatchlens_analyses.kernels.ir import Buffer, Nest, Statement, Store, counters_for, loads_in
from dispatchlens_analyses.symbolic.building import rewrite, substitute
from dispatchlens_analyses.symbolic.nodes import Index, Node, Variable, total, variable
from dispatchlens_hal.compiler.decisions import FinishPart
from dispatchlens_hal.compiler.nests import AheadLoop, is_contiguous_along, stride_of
from dispatchlens_hal.compiler.schedules.contraction.blocks import Block, Point, Strip
from dispatchlens_hal.compiler.schedules.contraction.matching import nominal_size


class PackedB:
    """`[block, panel, *depth, column]`. It holds one block at a time, unless all are packed ahead."""

    def __init__(self, block: Block) -> None:
        blocks = block.b_block_count if block.tiled.is_packed_ahead else 1
        self.panels = Buffer(block.factors.b.type, (blocks, block.max_panels, *block.max_depths, block.tile.nr))

    def at(self, block: Block, panel: Index, depth: Sequence[Index], column: Index) -> Node:
        if block.tile.packs_b:
            return self.panels.load([_place_of(block), panel, *depth, column])
        return _b_at(block, panel, depth, column)

    def fill(self, block: Block, finish: FinishPart) -> list[Statement]:
        """Returns the nests that pack a block: its whole panels, and the rest.

        Lanes past the last column keep whatever they held, since their sums are never stored.
        """
        whole_panels = block.column_count // block.tile.nr
        last_width = block.column_count - whole_panels * block.tile.nr
        nests: list[Statement] = []
        if block.tile.packs_b and whole_panels != 0:
            nests.append(finish("pack B", self._copy(block, 0, whole_panels, block.tile.nr)))
        if last_width != 0:
            nests.append(finish("pack B's last panel", self._copy(block, whole_panels, 1, last_width)))
        return nests

    def fill_ahead(self, block: Block, finish: FinishPart) -> Statement:
        """Returns the loop that packs all blocks."""
        whole = block.with_all_rows()
        return whole.over_all(self.fill(whole, finish), AheadLoop)

    def _copy(self, block: Block, first_panel: Index, panel_count: Index, width: Index) -> Nest:
        extents = [panel_count, *block.depths, width]
        counters = counters_for(extents)
        panel, *depth, column = counters
        place = self.panels.load([_place_of(block), first_panel + panel, *depth, column])
        store = Store(place, _b_at(block, first_panel + panel, depth, column))
        order = counters
        if is_contiguous_along([block.factors.b], block.contraction.column):
            order = [*depth, panel, column]  # This reads B in the order of memory.
        extent_of = dict(zip(counters, extents))
        return Nest(order, [extent_of[counter] for counter in order], [store])


def _place_of(block: Block) -> Index:
    return block.b_block if block.tiled.is_packed_ahead else 0


def _b_at(block: Block, panel: Index, depth: Sequence[Index], column: Index) -> Node:
    return substitute([block.factors.b], block.at_depth(depth) | block.at_column(panel * block.tile.nr + column))[0]


class PackedA:
    """The rows of one strip, with an axis for each loop over the rows and the depth.

    The loops of a convolution's positions and of its window share one axis, so that what overlaps is packed once.
    """

    def __init__(self, block: Block) -> None:
        contraction = block.contraction
        self._block = block
        self._counters = [*contraction.rows, *contraction.depth]
        self._axes = _window_axes(block) or [{counter: 1} for counter in self._counters]
        largest_strip = [block.blocking.strip, *contraction.extents_of(contraction.rows[1:])]
        self._rows = Buffer(block.factors.a.type, tuple(self._lengths([*largest_strip, *block.max_depths])))

    def at(self, strip: Strip, row: Sequence[Index], depth: Sequence[Index]) -> Node:
        if not self._block.tile.packs_a:
            return substitute([self._block.factors.a], self._block.at_depth(depth) | strip.at_row(row))[0]
        index_of = dict(zip(self._counters, [*row, *depth]))
        return self._rows.load(
            [total(index_of[counter] * step for counter, step in axis.items()) for axis in self._axes]
        )

    def fill(self, strip: Strip, finish: FinishPart) -> list[Statement]:
        """Returns the nest that packs a strip, if A is packed."""
        return [finish("pack A", self._copy(strip))] if self._block.tile.packs_a else []

    def _lengths(self, extents: Sequence[Index]) -> list[Index]:
        extent_of = dict(zip(self._counters, extents))
        return [total((extent_of[counter] - 1) * step for counter, step in axis.items()) + 1 for axis in self._axes]

    def _copy(self, strip: Strip) -> Nest:
        lengths = self._lengths([*strip.shape, *self._block.depths])
        positions = counters_for(lengths)
        # Along a shared axis, the loop whose step is 1 runs on through the places of the others.
        index_of: Point = dict.fromkeys(self._counters, 0)
        index_of |= {min(axis, key=axis.__getitem__): position for axis, position in zip(self._axes, positions)}
        row = [index_of[counter] for counter in self._block.contraction.rows]
        depth = [index_of[counter] for counter in self._block.contraction.depth]
        (value,) = substitute([self._block.factors.a], self._block.at_depth(depth) | strip.at_row(row))
        return Nest(positions, lengths, [Store(self._rows.load(positions), value)])


def _window_axes(block: Block) -> list[dict[Variable, int]]:
    """Returns the loops of each axis with their steps along it, or nothing unless A is one array with windows in it."""
    contraction = block.contraction
    counters = [*contraction.rows, *contraction.depth]
    loads = [load for load in loads_in([contraction.a]) if not load.free.isdisjoint(counters)]
    if len(loads) != 1 or len(contraction.depth) < 2:
        return []
    (elementwise,) = rewrite(
        [contraction.a], lambda original, rebuilt: variable(kind=original.type) if original is loads[0] else rebuilt
    )
    strides = {
        counter: stride
        for counter in counters
        if isinstance(stride := stride_of(loads[0], counter), int) and stride > 0
    }
    if len(strides) < len(counters) or not elementwise.free.isdisjoint(counters):
        return []

    channel = block.factors.grouped
    others = [counter for counter in counters if counter is not channel]
    shared = [counter for counter in others if strides[counter] < strides[channel]] or others
    unit = min(strides[counter] for counter in shared)
    if any(strides[counter] % unit for counter in shared):
        return []
    window = {counter: strides[counter] // unit for counter in shared}
    span = sum((nominal_size(contraction.extents[counter]) - 1) * step for counter, step in window.items()) + 1
    if span >= contraction.nominal_points(shared):
        return []
    axes = [window, *({counter: 1} for counter in counters if counter not in window)]
    return sorted(axes, key=lambda axis: -min(map(strides.__getitem__, axis)))
