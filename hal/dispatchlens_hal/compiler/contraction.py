"""The schedule for sums of products: matmuls in any layout, and convolutions.

One factor, B, is packed into panels as wide as a few vectors. The other, A, is read an element at a time where it
lies, so a convolution needs no im2col. A tile of rows by one panel stays in registers along the whole sum.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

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
)
from dispatchlens_analyses.kernels.ops.scalar import cast
from dispatchlens_analyses.kernels.tensors import product_operands
from dispatchlens_analyses.symbolic.building import build, compare, fold, select, substitute
from dispatchlens_analyses.symbolic.nodes import (
    Index,
    Node,
    bounds,
    ceil_div,
    constant,
    free_in,
    maximum,
    minimum,
    node,
    product,
    variable,
    walk,
)
from dispatchlens_grammar.values.types import is_float
from dispatchlens_hal.compiler.passes import is_repeatable, replaced, strides_along, unrolled
from dispatchlens_hal.compiler.target import Target
from dispatchlens_hal.compiler.vectorizing import VectorNest

_NOMINAL = 192  # What a dynamic extent is taken for when tiles are chosen.
_STRIP_BYTES = 24 << 10  # Of results between two epilogues.
_HELD_BYTES = 256 << 10  # Of partial results, when the sum is done in blocks.
_WORK_PER_GROUP = 1 << 20
_DIRECT_EPILOGUE = 4  # Ops that are worth repeating for every register.
Finish = Callable[[Nest], list[Statement]]


def _nominal(extent: Index) -> int:
    return max(extent if isinstance(extent, int) else min(_NOMINAL, bounds(extent)[1]), 1)


def _even_part(extent: Index, most: int) -> int:
    """The size of the fewest equal blocks of at most `most`."""
    return ceil_div(extent, ceil_div(extent, max(most, 1))) if isinstance(extent, int) and extent else max(most, 1)  # type: ignore[return-value]


def _block_length(extent: Index, size: Index, start: Index) -> Index:
    return size if extent % size == 0 else extent if size == extent else minimum(size, extent - start)


@dataclass
class Contraction:
    nest: Nest
    result: Node
    a: Node
    b: Node
    extents: dict[Node, Index]
    batch: list[Node]
    rows: list[Node]
    column: Node
    depth: list[Node]
    kind: str  # What the registers hold.
    is_paired: bool  # Two 16-bit integers in each lane.
    lanes: int
    tile_rows: int = 1
    tile_vectors: int = 1

    @property
    def panel(self) -> int:
        return self.lanes * self.tile_vectors

    @property
    def packs_a(self) -> bool:
        return self.is_paired or self.a.op != "load" or self.a.type != self.kind

    @property
    def stores_in_order(self) -> bool:
        return all(stride == 1 for stride in strides_along([store.place for store in self.nest.stores], self.column))

    def nominal(self, counters: Sequence[Node]) -> int:
        return math.prod(_nominal(self.extents[each]) for each in counters)

    def cycles(self) -> float:
        """An estimate, for a core that starts two multiply-adds or two loads in a cycle."""
        m, n, k = self.nominal(self.rows), self.nominal([self.column]), self.nominal(self.depth)
        tiles = math.ceil(m / self.tile_rows) * math.ceil(n / self.panel)
        step = max(self.tile_rows * self.tile_vectors / 2, 4) + (self.tile_rows + 1.5 * self.tile_vectors + 2) / 12
        step = max(step, (self.tile_rows + self.tile_vectors) / 1.7) + max(self.tile_rows - 8, 0) * 0.4
        is_contiguous = all(stride == 1 for stride in strides_along([self.b], self.column))
        is_transposed = any(strides_along([self.b], each) == [1] for each in self.depth)
        packing = k * math.ceil(n / self.lanes) * (3 if is_contiguous else 6 if is_transposed else 2 * self.lanes)
        storing = m * math.ceil(n / self.lanes) * (2 if self.stores_in_order else 8)
        return self.nominal(self.batch) * (tiles * (k * step + 30) + packing + storing + m * k / 4 * self.packs_a)


def find_contraction(nest: Nest, target: Target) -> Contraction | None:
    """The cheapest way to tile the nest, if it holds a sum of products in which both factors are reused."""
    candidates: list[Contraction] = []
    for result in (each for each in walk(nest.roots) if each.op == "result" and set(nest.variables) <= each.free):
        loop = result.args[0]
        factors, depth_extents = product_operands(loop), loop.detail.split(loop.args)[0]
        if (
            not factors
            or free_in(*depth_extents) & set(nest.variables)
            or any(each.op == "fold" for each in walk(factors))
        ):
            continue
        extents = dict(zip((*nest.variables, *loop.detail.variables), (*nest.extents, *depth_extents)))
        kind = (
            "f64"
            if result.type == "f64"
            else "f32"
            if is_float(result.type)
            else "i64"
            if result.type == "i64"
            else "i32"
        )
        is_paired = (
            kind == "i32"
            and len(depth_extents) == 1
            and all(-(1 << 15) < end < 1 << 15 for each in factors for end in bounds(each))
        )
        lanes = target.lanes // (2 if kind in ("f64", "i64") else 1)
        for a, b in (factors, factors[::-1]):
            rows = [each for each in nest.variables if each not in b.free]
            depth = sorted(
                loop.detail.variables,
                key=lambda each: -max((bounds(stride or 0)[1] for stride in strides_along([a], each)), default=0),
            )
            for column in (each for each in nest.variables if each not in a.free and each not in rows and rows):
                batch = [each for each in nest.variables if each not in (*rows, column)]
                found = Contraction(nest, result, a, b, extents, batch, rows, column, depth, kind, is_paired, lanes)
                spare = 1 if target.is_x86 else 2
                for vectors in range(1, 5):
                    most = min(
                        (target.registers - vectors - spare - (is_paired and not target.has("avx512vnni"))) // vectors,
                        14,
                    )
                    candidates += (
                        replace(found, tile_rows=count, tile_vectors=vectors) for count in range(1, most + 1)
                    )
    return min(candidates, key=Contraction.cycles, default=None)


class _Schedule:
    def __init__(self, found: Contraction, target: Target, finish: Finish, threads: int) -> None:
        self.found, self.finish = found, finish
        extents, size = found.extents, 8 if found.kind in ("f64", "i64") else 4
        self.depth_extents = [extents[each] for each in found.depth]
        self.factors = [cast(found.a, found.kind), cast(found.b, found.kind)]
        if found.is_paired:
            self.factors = [self._paired(factor) for factor in self.factors]
            self.depth_extents = [ceil_div(self.depth_extents[0], 2)]
        panel_bytes = (384 << 10) if target.vector_bytes == 64 else (192 << 10)
        inner_depth = math.prod(map(_nominal, self.depth_extents[1:]))
        most = max(panel_bytes // (found.panel * size * inner_depth), 1)
        self.is_depth_blocked = bounds(self.depth_extents[0])[1] > most
        self.depth_block = _even_part(self.depth_extents[0], most) if self.is_depth_blocked else self.depth_extents[0]
        block_depth = min(_nominal(self.depth_extents[0]), most) * inner_depth

        # With several threads, the batch is shared out first, then the columns, then the rows.
        work = found.nominal([*found.nest.variables, *found.depth])
        groups = 1 if threads == 1 else max(min(threads * 4, work // _WORK_PER_GROUP), 1)
        groups = math.ceil(groups / found.nominal(found.batch))
        panels = ceil_div(extents[found.column], found.panel)
        most = min(panel_bytes // (found.panel * size * block_depth), math.ceil(_nominal(panels) / groups), 16)
        self.panels = _even_part(panels, most if found.stores_in_order else min(most, 2))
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
            first <= self.strip or (not found.stores_in_order and first * row_bytes <= _HELD_BYTES and row_groups == 1)
        ):
            self.strip = first
        self.group_rows = ceil_div(ceil_div(first, row_groups), self.strip) * self.strip if row_groups > 1 else first
        if self.is_depth_blocked and bounds(self.group_rows)[1] * row_bytes > _HELD_BYTES:
            self.group_rows = minimum(
                self.group_rows, max(_HELD_BYTES // row_bytes // _nominal(self.strip), 1) * self.strip
            )

    def _paired(self, factor: Node) -> Node:
        (counter,), length = self.found.depth, self.depth_extents[0]
        is_even = length % 2 == 0
        low, high = (
            substitute([factor], {counter: at})[0]
            for at in (counter * 2, counter * 2 + 1 if is_even else minimum(counter * 2 + 1, length - 1))
        )
        high = high if is_even else select(compare("slt", counter * 2 + 1, length), high, constant(0, "i32"))
        return build(
            "ori",
            "i32",
            build("andi", "i32", low, constant(0xFFFF, "i32")),
            build("shli", "i32", high, constant(16, "i32")),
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
        strips = 1 if self.strip == self.group_count else ceil_div(self.group_count, self.strip)
        strip = variable(strips)
        body = [*self._pack_b(), Loop(strip, strips, self._strip(strip * self.strip if strips != 1 else 0))]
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
        (tile, panel, lane), depth = counters_for([tiles, panels, found.lanes]), counters_for(self.depths)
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
        sums = self._sums(depth, [(left, right) for left in a for right in b], initial)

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

    def _sums(self, depth: Sequence[Node], pairs: Sequence[tuple[Node, Node]], initial: Sequence[Node]) -> list[Node]:
        kind = self.found.kind
        accumulators = [variable(kind=kind) for _ in pairs]
        name = "dot2" if self.found.is_paired else "multiply_add"
        following = [node(name, kind, (*pair, accumulator)) for pair, accumulator in zip(pairs, accumulators)]
        loop = fold(depth, self.depths, accumulators, initial, following)[0].args[0]
        return unrolled(loop, 3, skipped=depth[0])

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
