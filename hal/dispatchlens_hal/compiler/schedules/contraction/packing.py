"""Builds the nests that copy a contraction's factors into the order and the type that the micro-kernel reads."""

from dispatchlens_analyses.kernels.elements import cast
from dispatchlens_analyses.kernels.ir import Buffer, Nest, Store, counters_for, linearize
from dispatchlens_analyses.symbolic.building import build, compare, select, substitute
from dispatchlens_analyses.symbolic.nodes import Index, Node, constant, minimum
from dispatchlens_hal.compiler.nests import VectorNest, lower_bound, strides_along
from dispatchlens_hal.compiler.schedules.contraction.blocks import Block, Strip
from dispatchlens_hal.compiler.schedules.contraction.micro_kernels import Product, accumulate
from dispatchlens_hal.compiler.schedules.contraction.register_tiles import TiledContraction
from dispatchlens_hal.compiler.schedules.parts import FinishPart
from dispatchlens_hal.compiler.target import LANE_BITS

_BYTE_OFFSET = 128  # Makes a signed byte unsigned.
_FOUR_BYTE_OFFSETS = 0x80808080 - (1 << 32)  # One in each byte of an i32.


class Factors:
    """The values that go into the packed buffers: A and B in the accumulator's type, or several to a lane."""

    def __init__(self, tiled: TiledContraction) -> None:
        contraction = tiled.contraction
        self.a = cast(contraction.a, contraction.accumulator_type)
        self.b = cast(contraction.b, contraction.accumulator_type)
        # The instruction for bytes takes A unsigned, so a signed A is moved up, and the sums start that much lower.
        self.is_a_offset = tiled.tile.products_per_lane == 4 and lower_bound(self.a) < 0
        if tiled.tile.products_per_lane > 1:
            self.a = _side_by_side(tiled, self.a, _BYTE_OFFSET if self.is_a_offset else 0)
            self.b = _side_by_side(tiled, self.b, 0)


def _i32(value: int) -> Node:
    return constant(value, "i32")


def _side_by_side(tiled: TiledContraction, factor: Node, offset: int) -> Node:
    """Returns a word that holds a factor's neighbours along the sum, each plus `offset`. Past the end they are 0."""
    (counter,) = tiled.contraction.depth
    length = tiled.contraction.extents[counter]
    count = tiled.tile.products_per_lane
    bits = LANE_BITS // count
    word = _i32(0)
    for field_number in range(count):
        step = counter * count + field_number
        if field_number == 0 or length % count == 0:
            (value,) = substitute([factor], {counter: step})
        else:
            (clamped,) = substitute([factor], {counter: minimum(step, length - 1)})
            value = select(compare("slt", step, length), clamped, _i32(0))
        value = build("addi", "i32", value, _i32(offset))
        field = build("andi", "i32", value, _i32((1 << bits) - 1))
        word = build("ori", "i32", word, build("shli", "i32", field, _i32(field_number * bits)))
    return word


def pack_b(block: Block, b: Node, packed: Buffer, finish: FinishPart) -> list[Nest]:
    """Returns the nests that fill `packed[panel, *depth, column]`: one for the whole panels, and one for the rest.

    Lanes past the last column keep whatever they held, since their sums are never stored.
    """
    nr = block.tile.nr
    whole_panels = block.column_count // nr
    last_width = block.column_count - whole_panels * nr

    def copy_panels(first_panel: Index, panel_count: Index, width: Index) -> Nest:
        extents = [panel_count, *block.depths, width]
        counters = counters_for(extents)
        panel, *depth, column = counters
        point = block.at_depth(depth) | block.at_column((first_panel + panel) * nr + column)
        (value,) = substitute([b], point)
        store = Store(packed.load([first_panel + panel, *depth, column]), value)

        order = counters
        if strides_along([block.contraction.b], block.contraction.column) == [1]:
            order = [*depth, panel, column]  # This reads B in the order of memory.
        extent_of = dict(zip(counters, extents))
        return Nest(order, [extent_of[counter] for counter in order], [store])

    nests = []
    if whole_panels != 0:
        nests.append(finish("pack B", copy_panels(0, whole_panels, nr)))
    if last_width != 0:
        nests.append(finish("pack B's last panel", copy_panels(whole_panels, 1, last_width)))
    return nests


def pack_a(block: Block, strip: Strip, a: Node, packed: Buffer) -> Nest:
    """Returns the nest that fills `packed[row, *depth]` for a strip."""
    rows = counters_for(strip.shape)
    depth = counters_for(block.depths)
    (value,) = substitute([a], block.at_depth(depth) | strip.at_row(rows))
    place = packed.load([linearize(rows, strip.shape), *depth])
    return Nest([*rows, *depth], [*strip.shape, *block.depths], [Store(place, value)])


def offset_corrections(block: Block, packed_b: Buffer, corrections: Buffer) -> VectorNest:
    """Returns the nest that fills `corrections[panel, column]` with what undoes the offset of A in that column."""
    extents = [block.panel_count, block.tile.nr]
    panel, column = counters_for(extents)
    depth = counters_for(block.depths)
    offsets_times_b = Product(_i32(_FOUR_BYTE_OFFSETS), packed_b.load([panel, *depth, column]))
    (excess,) = accumulate(block, depth, block.depths, [offsets_times_b], [_i32(0)])
    store = Store(corrections.load([panel, column]), build("subi", "i32", _i32(0), excess))
    return VectorNest([panel, column], extents, [store], width=block.tile.lanes)
