"""The schedule for sums of products: matmuls in any layout, and convolutions.

One factor, B, is packed into panels as wide as a few vectors. The other, A, is read an element at a time where it
lies, so a convolution needs no im2col. A tile of rows by one panel stays in registers along the whole sum.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from dispatchlens_analyses.kernels.ir import (
    Branch,
    Buffer,
    Loop,
    Nest,
    Statement,
    Store,
    counters_for,
    delinearize,
    linearize,
    loads_in,
)
from dispatchlens_analyses.kernels.ops.scalar import cast
from dispatchlens_analyses.symbolic.building import build, compare, fold, select, substitute
from dispatchlens_analyses.symbolic.nodes import (
    Index,
    Node,
    bounds,
    ceil_div,
    constant,
    lift,
    maximum,
    minimum,
    node,
    product,
    stride_along,
    variable,
    walk,
)
from dispatchlens_grammar.values.types import is_float, storage_bits
from dispatchlens_hal.compiler.passes import is_repeatable, replaced, strides_along, unrolled
from dispatchlens_hal.compiler.register_tiles import Contraction, nominal_size
from dispatchlens_hal.compiler.target import Target
from dispatchlens_hal.compiler.vectorizing import VectorNest

_STRIP_BYTES = 24 << 10  # Of results between two epilogues.
_HELD_BYTES = 2 << 20  # Of partial results, when the sum is done in blocks.
_PREFETCHED_FROM = 512 << 10  # Bytes of B.
_PANEL_BYTES, _BLOCK_BYTES = 192 << 10, 512 << 10  # Of packed B: one panel, and all that are packed at once.
_PREFETCHED_TILES = 32  # With more rows than this, packing is too small a share to matter.
_STREAMED_FROM, _STREAMED_DEPTH = 2 << 20, 1024  # Bytes of A, and steps of the sum.
_STEPS_PER_TURN = 4
_WORK_PER_GROUP = 1 << 20
_DIRECT_EPILOGUE = 4  # Ops that are worth repeating for every register.
Finish = Callable[[Nest], list[Statement]]


def _even_part(extent: Index, most: int) -> int:
    """The size of the fewest equal blocks of at most `most`."""
    return ceil_div(extent, ceil_div(extent, max(most, 1))) if isinstance(extent, int) and extent else max(most, 1)  # type: ignore[return-value]


def _balanced_part(count: int, most: int, threads: int) -> int:
    """The size of the blocks with which the last thread ends soonest. Each block also pays for reading A."""

    def finish(size: int) -> float:
        whole, rest = divmod(count, size)
        return math.ceil(whole / threads) * (size + 0.1) + (0 if whole % threads else rest)

    return min(range(most, (most - 1) // 2, -1), key=finish)


def _block_length(extent: Index, size: Index, start: Index) -> Index:
    return size if extent % size == 0 else extent if size == extent else minimum(size, extent - start)


class _Schedule:
    def __init__(self, found: Contraction, target: Target, finish: Finish, threads: int) -> None:
        self.found, self.finish, self.threads = found, finish, threads
        extents, size = found.extents, 8 if found.kind in ("f64", "i64") else 4
        self.depth_extents = [extents[each] for each in found.depth]
        self.factors = [cast(found.a, found.kind), cast(found.b, found.kind)]
        # The instruction for bytes takes A unsigned, so a signed A is shifted up, and the sums start that much lower.
        self.shift = 128 if found.group == 4 and bounds(self.factors[0])[0] < 0 else 0
        if found.group > 1:
            self.factors = [self._grouped(self.factors[0], self.shift), self._grouped(self.factors[1], 0)]
            self.depth_extents = [ceil_div(self.depth_extents[0], found.group)]
        panel_bytes = _BLOCK_BYTES if target.vector_bytes == 64 else _BLOCK_BYTES // 2
        inner_depth = math.prod(map(nominal_size, self.depth_extents[1:]))
        most = _PANEL_BYTES // (found.panel * size)
        # A that does not stay in the cache is read once for each block of B, so blocks are then wide and shallow.
        streams_a = found.nominal([*found.rows, found.depth[0]]) * size > _STREAMED_FROM
        most = max((min(most, _STREAMED_DEPTH) if streams_a else most) // inner_depth, 1)
        self.is_depth_blocked = bounds(self.depth_extents[0])[1] > most
        self.depth_block = self.depth_extents[0]
        if self.is_depth_blocked:
            unit = _STEPS_PER_TURN if most >= 64 else 1
            self.depth_block = _even_part(ceil_div(self.depth_extents[0], unit), most // unit) * unit
        block_depth = min(nominal_size(self.depth_extents[0]), most) * inner_depth

        # With several threads, the batch is shared out first, then the columns, then the rows.
        work = found.nominal([*found.nest.variables, *found.depth])
        groups = 1 if threads == 1 else max(min(threads * 4, work // _WORK_PER_GROUP), 1)
        groups = math.ceil(groups / found.nominal(found.batch))
        panels = ceil_div(extents[found.column], found.panel)
        most = min(panel_bytes // (found.panel * size * block_depth), math.ceil(nominal_size(panels) / groups), 16)
        self.panels = _even_part(panels, most if found.stores_in_order else min(most, 2))
        if isinstance(panels, int) and 1 < threads <= groups and found.nominal(found.batch) == 1:
            self.panels = _balanced_part(panels, self.panels, threads)
        self.columns = self.panels * found.panel
        column_blocks = math.ceil(found.nominal([found.column]) / self.columns)
        row_groups = min(math.ceil(groups / column_blocks), max(found.nominal(found.rows) // 48, 1))
        if column_blocks >= threads * 2 or column_blocks % threads == 0:
            row_groups = 1

        # Rows are counted through all their dimensions, and cut into blocks along the first.
        self.inner_rows = [extents[each] for each in found.rows[1:]]
        row_bytes, first = found.nominal(found.rows[1:]) * self.columns * size, extents[found.rows[0]]
        unit = found.tile_rows // math.gcd(found.tile_rows, found.nominal(found.rows[1:]))
        wanted = (
            _STRIP_BYTES // row_bytes
            if found.stores_in_order
            else max(4 * _STRIP_BYTES // row_bytes, math.ceil(48 / found.nominal(found.rows[1:])))
        )
        self.strip: Index = max(wanted // unit, 1) * unit
        if isinstance(first, int) and (
            first <= self.strip
            or (not found.stores_in_order and first * row_bytes <= _BLOCK_BYTES // 2 and row_groups == 1)
        ):
            self.strip = first
        elif isinstance(first, int) and isinstance(strip := self.strip, int):
            # Equal strips have a static length, so their tiles need no clamping.
            self.strip = next((size for size in range(strip, strip * 2, unit) if first % size == 0), strip)
        self.group_rows = ceil_div(ceil_div(first, row_groups), self.strip) * self.strip if row_groups > 1 else first
        if self.is_depth_blocked and bounds(self.group_rows)[1] * row_bytes > _HELD_BYTES:
            self.group_rows = minimum(
                self.group_rows, max(_HELD_BYTES // row_bytes // nominal_size(self.strip), 1) * self.strip
            )

    def _grouped(self, factor: Node, shift: int) -> Node:
        """Neighbours along the sum, side by side in 32 bits. Past the end they are zero."""
        (counter,), length, group = self.found.depth, self.depth_extents[0], self.found.group
        word, bits = constant(0, "i32"), 32 // group
        for place in range(group):
            at, is_inside = counter * group + place, length % group == 0 or place == 0
            value = substitute([factor], {counter: at if is_inside else minimum(at, length - 1)})[0]
            value = value if is_inside else select(compare("slt", at, length), value, constant(0, "i32"))
            field = build(
                "andi", "i32", build("addi", "i32", value, constant(shift, "i32")), constant((1 << bits) - 1, "i32")
            )
            word = build("ori", "i32", word, build("shli", "i32", field, constant(place * bits, "i32")))
        return word

    def _starts(self) -> list[Statement]:
        """What the shift of A adds to each column's sum, negated."""
        found = self.found
        panels = ceil_div(self.column_count, found.panel)
        (panel, lane), depth = counters_for([panels, found.panel]), counters_for(self.depths)
        pair = constant(self.shift * 0x01010101 - (1 << 32), "i32"), self.packed_b.load([panel, *depth, lane])
        excess = build(
            "subi", "i32", constant(0, "i32"), self._sums(depth, self.depths, [pair], [constant(0, "i32")])[0]
        )
        return self.finish(
            VectorNest(
                [panel, lane], [panels, found.panel], [Store(self.starts.load([panel, lane]), excess)], 0, found.lanes
            )
        )

    def statement(self) -> Statement:
        found, extents = self.found, self.found.extents
        first_extent, width = extents[found.rows[0]], extents[found.column]
        row_groups = 1 if self.group_rows == first_extent else ceil_div(first_extent, maximum(self.group_rows, 1))
        grid = [*(extents[each] for each in found.batch), ceil_div(width, self.columns), row_groups]
        workgroup = variable(product(grid))
        *batch, column_block, row_group = delinearize(workgroup, grid)
        self.place: dict[Node, Index] = dict(zip(found.batch, batch))
        self.first_column = column_block * self.columns
        self.column_count = width if grid[-2] == 1 else _block_length(width, self.columns, self.first_column)
        self.group_start = row_group * self.group_rows
        self.group_count = (
            first_extent if row_groups == 1 else _block_length(first_extent, self.group_rows, self.group_start)
        )

        blocks = maximum(ceil_div(self.depth_extents[0], self.depth_block), 1) if self.is_depth_blocked else 1
        self.block, self.blocks = variable(blocks), blocks
        self.first_depth = self.block * self.depth_block if self.is_depth_blocked else 0
        count = _block_length(self.depth_extents[0], self.depth_block, self.first_depth)
        self.depths = [count, *self.depth_extents[1:]]
        self.packed_b = Buffer(found.kind, (self.panels, self.depth_block, *self.depth_extents[1:], found.panel))
        self.starts = Buffer("i32", (self.panels, found.panel))
        strips = 1 if self.strip == self.group_count else ceil_div(self.group_count, self.strip)
        strip = variable(strips)
        body = [
            *self._pack_b(),
            *(self._starts() if self.shift else ()),
            Loop(strip, strips, self._strip(strip * self.strip if strips != 1 else 0)),
        ]
        return Loop(workgroup, product(grid), [Loop(self.block, blocks, body)], is_parallel=True)

    def _at_depth(self, counters: Sequence[Index]) -> dict[Node, Index]:
        return self.place | dict(zip(self.found.depth, [self.first_depth + counters[0], *counters[1:]]))

    def _at_row(self, first: Index, counters: Sequence[Index]) -> dict[Node, Index]:
        return dict(zip(self.found.rows, [first + counters[0], *counters[1:]]))

    def _pack_b(self) -> list[Statement]:
        """Lanes past the last column keep whatever they held: their sums are never stored."""
        found = self.found
        whole = self.column_count // found.panel
        statements: list[Statement] = []
        for first, count, width in ((0, whole, found.panel), (whole, 1, self.column_count - whole * found.panel)):
            if count != 0 and width != 0:
                panel, *depth, lane = counters = counters_for([count, *self.depths, width])
                column = self.first_column + (first + panel) * found.panel + lane
                value = substitute([self.factors[1]], self._at_depth(depth) | {found.column: column})[0]
                store = Store(self.packed_b.load([first + panel, *depth, lane]), value)
                # Panels go innermost where that reads B in the order of memory.
                order = [*depth, panel, lane] if strides_along([found.b], found.column) == [1] else counters
                extents = dict(zip(counters, [count, *self.depths, width]))
                statements += self.finish(Nest(order, [extents[each] for each in order], [store]))
        return statements

    def _strip(self, offset: Index) -> list[Statement]:
        found, inner = self.found, product(self.inner_rows)
        first_row = self.group_start + offset
        shape = [
            self.group_count if offset == 0 else _block_length(self.group_count, self.strip, offset),
            *self.inner_rows,
        ]
        count, statements = product(shape), list[Statement]()
        packed_a = Buffer(found.kind, (self.strip * inner, self.depth_block, *self.depth_extents[1:]))
        if found.packs_a:
            rows, depth = counters_for(shape), counters_for(self.depths)
            value = substitute([self.factors[0]], self._at_depth(depth) | self._at_row(first_row, rows))[0]
            statements += self.finish(
                Nest(
                    [*rows, *depth],
                    [*shape, *self.depths],
                    [Store(packed_a.load([linearize(rows, shape), *depth]), value)],
                )
            )

        tiles, panels = ceil_div(count, found.tile_rows), ceil_div(self.column_count, found.panel)
        tile, panel, lane = counters_for([tiles, panels, found.lanes])
        turns = self._turns()
        counters = counters_for(turns)
        is_split = len(turns) > len(self.depths)
        depth = [*counters[:-2], lift(linearize(counters[-2:], turns[-2:]))] if is_split else counters
        tile_number = offset * inner // found.tile_rows + tile
        # Rows past the end repeat the last one.
        row_at = [minimum(tile * found.tile_rows + row, count - 1) for row in range(found.tile_rows)]
        if count % found.tile_rows == 0:
            row_at = [tile * found.tile_rows + row for row in range(found.tile_rows)]
        points = [self._at_row(first_row, delinearize(row, shape)) for row in row_at]
        a = [
            packed_a.load([row, *depth]) if found.packs_a else substitute([found.a], self._at_depth(depth) | point)[0]
            for row, point in zip(row_at, points)
        ]
        columns = [vector * found.lanes + lane for vector in range(found.tile_vectors)]
        b = [self.packed_b.load([panel, *depth, column]) for column in columns]
        looped = len(turns) - (is_split or self._is_short_window())
        steps = product(turns[:looped])
        step = (tile_number * panels + panel) * steps + linearize(counters[:looped], turns[:looped])
        if (ahead := self._line_ahead(step, nominal_size(steps))) is not None:
            a[0] = node("prefetch", a[0].type, (a[0], ahead))
        held = Buffer(
            found.kind,
            (
                (self.group_rows if self.is_depth_blocked else self.strip) * inner + found.tile_rows,
                self.columns + found.lanes,
            ),
        )
        base = offset * inner if self.is_depth_blocked else 0
        places = [held.load([base + row, panel * found.panel + column]) for row in row_at for column in columns]
        zero = constant(0, found.kind)
        initial = [
            select(compare("eq", self.block, 0), zero, place) if self.is_depth_blocked else zero for place in places
        ]
        if self.shift:
            initial = [
                build("addi", "i32", each, self.starts.load([panel, column]))
                for each, column in zip(initial, columns * len(a))
            ]
        sums = self._sums(counters, turns, [(left, right) for left in a for right in b], initial)
        if looped < len(turns):
            sums = unrolled(sums[0].args[0], bounds(turns[-1])[1])

        if self._is_direct():
            at = [
                self.place | point | {found.column: self.first_column + panel * found.panel + column}
                for point in points
                for column in columns
            ]
            stores = [store for point, value in zip(at, sums) for store in self._epilogue(point, value).stores]
        else:
            stores = list(map(Store, places, sums))
        micro_kernel = VectorNest([lane], [found.lanes], stores, found.nest.origin, found.lanes)
        statements.append(Loop(tile, tiles, [Loop(panel, panels, self.finish(micro_kernel))]))
        if self._is_direct():
            return statements
        rows, column = counters_for(shape), variable(self.column_count)
        point = self.place | self._at_row(first_row, rows) | {found.column: self.first_column + column}
        ending = self._epilogue(point, held.load([base + linearize(rows, shape), column]))
        own = dict(zip([*found.rows, found.column], zip([*rows, column], [*shape, self.column_count])))
        order = [own[each] for each in found.nest.variables if each in own]
        ending = replace(ending, variables=[each for each, _ in order], extents=[each for _, each in order])
        return [*statements, Branch(compare("eq", self.block, self.blocks - 1), self.finish(ending))]

    def _line_ahead(self, step: Index, steps_per_tile: int) -> Node | None:
        """The cache line of B's next block to ask for at this step of the present one, so that packing never waits."""
        found = self.found
        loads = [each for each in loads_in([found.b]) if {found.column, *found.depth} <= each.free]
        if (
            found.nominal(found.rows) > _PREFETCHED_TILES * found.tile_rows
            or len(loads) != 1
            or storage_bits(loads[0].type) < 8
        ):
            return None
        source, per_line = loads[0], 512 // storage_bits(loads[0].type)
        across, down = (stride_along(source.args[0], each) for each in (found.column, found.depth[0]))
        depth, pairs = self.depth_block * product(self.depth_extents[1:]), found.group
        row_stride = stride_along(source.args[0], found.depth[-1])
        rows: Index
        run: Index
        if across == 1 and row_stride is not None:
            rows, run = depth * pairs, self.columns
        elif across is not None and down == product(self.depth_extents[1:]):
            rows, run, row_stride = self.columns, depth * pairs, across
        else:
            return None
        size = bounds(source.detail.byte_length)[1]
        if (
            not isinstance(run, int)
            or size < _PREFETCHED_FROM
            or (self.blocks == 1 and self.column_count == found.extents[found.column])
        ):
            return None
        is_last = (self.block + 1) // self.blocks
        start = (
            dict.fromkeys(found.depth, 0)
            | self.place
            | {
                found.depth[0]: (self.block + 1 - is_last * self.blocks) * self.depth_block * pairs,
                found.column: self.first_column + is_last * self.columns * self.threads,
            }
        )
        # A power of two of lines in a row, and a rate in 1024ths, keep divisions out of the innermost loop.
        lines = 1 << (math.ceil(run / per_line) - 1).bit_length()
        tiles = math.ceil(nominal_size(self.group_rows) * found.nominal(found.rows[1:]) / found.tile_rows) * self.panels
        line = node(
            "shrui",
            "index",
            (lift(step * min(1024 * nominal_size(rows) * lines // (tiles * steps_per_tile) + 1, 1024)), lift(10)),
        )
        row = node("shrui", "index", (line, lift(lines.bit_length() - 1)))
        position = substitute(source.args, start)[0] + line * per_line + row * (row_stride - lines * per_line)
        return source.detail.load([position])  # type: ignore[no-any-return]

    def _sums(
        self, depth: Sequence[Node], turns: Sequence[Index], pairs: Sequence[tuple[Node, Node]], initial: Sequence[Node]
    ) -> list[Node]:
        kind = self.found.kind
        accumulators = [variable(kind=kind) for _ in pairs]
        name = f"dot{self.found.group}" if self.found.group > 1 else "multiply_add"
        following = [node(name, kind, (*pair, accumulator)) for pair, accumulator in zip(pairs, accumulators)]
        return fold(depth, turns, accumulators, initial, following)

    def _turns(self) -> list[Index]:
        """The loops of the sum. With a small tile, counting is much of a step, so a few steps make one turn."""
        found, lengths = self.found, (self.depth_extents[-1], self.depth_block if len(self.depths) == 1 else 0)
        is_small = found.tile_rows * found.tile_vectors <= 12 and found.nominal(found.rows) >= 8 * found.tile_rows
        if is_small and all(length % _STEPS_PER_TURN == 0 for length in lengths):
            return [*self.depths[:-1], self.depths[-1] // _STEPS_PER_TURN, _STEPS_PER_TURN]
        return self.depths

    def _is_short_window(self) -> bool:
        """A short window's loop is written out, if registers are left for the loads that then move up."""
        found = self.found
        return (
            len(found.depth) > 1
            and self.depths[-1] in (2, 3)
            and found.tile_rows * found.tile_vectors <= 20
            and self.depths[-2] != 1
        )

    def _is_direct(self) -> bool:
        """Whether results go straight from the registers to their places."""
        found = self.found
        if self.is_depth_blocked or not found.stores_in_order or self.column_count % found.panel != 0:
            return False
        values = [store.value for store in self._epilogue({}, variable(kind=found.kind)).stores]
        ops = [
            each for each in walk(values) if each.type != "index" and each.op not in ("constant", "variable", "load")
        ]
        is_light = len(ops) <= _DIRECT_EPILOGUE and all(
            each.op in ("addf", "mulf", "subf", "addi", "cmpf", "select") for each in ops
        )
        return (
            is_light
            and is_repeatable(found.nest)
            and all(stride == 1 for stride in strides_along(values, found.column))
        )

    def _epilogue(self, point: dict[Node, Index], value: Node) -> Nest:
        found, mark = self.found, variable(kind=self.found.kind)
        start = found.result.args[0].detail.split(found.result.args[0].args)[1][0]
        is_zero = start.op == "constant" and start.detail == 0
        whole = (
            mark
            if is_zero
            else build("addf" if is_float(found.kind) else "addi", found.kind, cast(start, found.kind), mark)
        )
        return replaced(found.nest, {found.result: cast(whole, found.result.type)}).substituted(point | {mark: value})


def scheduled_contraction(found: Contraction, target: Target, finish: Finish, threads: int) -> Statement:
    """`finish` schedules the nests that pack and store."""
    return _Schedule(found, target, finish, threads).statement()
