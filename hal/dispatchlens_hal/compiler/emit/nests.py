"""Emits a nest: point by point, a vector at a time, or in squares that are transposed in registers."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from llvmlite import ir

from dispatchlens_analyses.kernels.effect_nodes import PrefetchHint
from dispatchlens_analyses.kernels.folds import folds_in
from dispatchlens_analyses.kernels.ir import Load, Nest, Store, loads_in
from dispatchlens_analyses.symbolic.nodes import Index, Node
from dispatchlens_grammar.values.types import storage_bits
from dispatchlens_hal.compiler.emit import memory
from dispatchlens_hal.compiler.emit.expressions import Expressions
from dispatchlens_hal.compiler.emit.instructions import Value, vector_of
from dispatchlens_hal.compiler.emit.lockstep import CHAINS
from dispatchlens_hal.compiler.emit.loops import (
    VectorStep,
    can_overlap,
    first_lanes,
    in_lanes,
    scalar_loops,
    vector_steps,
)
from dispatchlens_hal.compiler.nests import VectorNest, is_sub_byte, transposed_loads

_SHUFFLED_BITS = 128  # Within this many bits of a register, any shuffle is quick.


def emit_nest(values: Expressions, nest: Nest) -> None:
    """Emits the loops and the stores of a scheduled nest."""
    roots = [root for store in nest.stores for root in (store.value, *store.place.args)]
    if not isinstance(nest, VectorNest):
        with scalar_loops(values, nest.variables, nest.extents, roots):
            _emit_point(values, nest)
        return

    if nest.bypasses_caches:
        for _ in values.accesses.bypassing_caches(nest.places[0].buffer, nest.width):
            with values.scope():
                emit_nest(values, replace(nest, bypasses_caches=False))
        return

    inner_loops = 2 if nest.is_tiled or nest.lanes_go_outside else 1
    may_overlap = nest.may_overlap and not values.tracing.counts_accesses
    with scalar_loops(values, nest.variables[:-inner_loops], nest.extents, roots):
        values.hoist(roots)
        if nest.is_tiled:
            _Squares(values, nest, may_overlap).emit()
            return
        inside_lanes = slice(-inner_loops, -1)
        for step in vector_steps(values, nest.extents[-1], nest.width, may_overlap):
            with (
                in_lanes(values, nest.variables[-1], step, nest.width),
                scalar_loops(values, nest.variables[inside_lanes], nest.extents[inside_lanes], roots),
            ):
                _emit_point(values, nest)


def _emit_point(values: Expressions, nest: Nest) -> None:
    """Emits the stores of one point, each in the lanes that make it."""
    is_repeatable = isinstance(nest, VectorNest) and nest.may_overlap
    lanes = values.lanes
    if not isinstance(nest, VectorNest) or not nest.live_lanes or lanes is None:
        _emit_stores(values, nest.stores, is_repeatable)
        return
    for loop in folds_in(nest.roots):
        values.value(loop)
    for count in dict.fromkeys(nest.live_lanes):
        mask = None if count == nest.width else first_lanes(values.code, values.value(count), nest.width)
        with values.scope(lanes=lanes._replace(mask=mask)):
            stores = [store for store, live in zip(nest.stores, nest.live_lanes) if live == count]
            _emit_stores(values, stores, is_repeatable)


def _emit_stores(values: Expressions, stores: Sequence[Store], is_repeatable: bool) -> None:
    """Emits stores. Unless none can change what another reads, all is read first, for their indices too."""
    if not is_repeatable:
        for expression in (*(store.value for store in stores), *loads_in([store.place.args[0] for store in stores])):
            values.value(expression)
    for start in range(0, len(stores), CHAINS):
        group = stores[start : start + CHAINS]
        values.compute_together([store.value for store in group])
        for store in group:
            values.accesses.store(store.place, values.value(store.value))


class _Side(NamedTuple):
    """Where a square lies along one loop."""

    first: Value
    length: Value | None  # None if the square is never cut short.


class _Squares:
    """Emits a nest's last two loops in squares. Each is loaded along its columns, and then used along its rows."""

    def __init__(self, values: Expressions, nest: VectorNest, may_overlap: bool) -> None:
        self._values = values
        self._code = values.code
        self._nest = nest
        self._width = nest.width
        self._may_overlap = may_overlap
        self._row, self._column = nest.variables[-2:]

    def emit(self) -> None:
        row_count, column_count = self._nest.extents[-2:]
        if self._nest.stores[0].place.buffer.is_temporary:
            # Our own scratch is in the cache, so the squares follow the memory that is read.
            for columns in self._sides(column_count):
                for rows in self._sides(row_count):
                    self._emit_square(rows, columns)
        else:
            for rows in self._sides(row_count):
                for columns in self._sides(column_count):
                    self._emit_square(rows, columns)

    def _sides(self, extent: Index) -> Iterator[_Side]:
        """Opens one loop over the squares, with no separate remainder, since the code of a square is long."""
        code = self._code
        width = self._width
        end = self._values.value(extent)
        if extent % width == 0 or (self._may_overlap and can_overlap(extent, width)):
            for step in vector_steps(self._values, extent, width, self._may_overlap):
                yield _Side(step.first, length=None)
        else:
            with code.counting(code.index(0), end, width) as first:
                yield _Side(first, code.intrinsic("smin", code.sub(end, first), code.index(width)))

    def _as_vector(self, side: _Side) -> VectorStep:
        mask = None if side.length is None else first_lanes(self._code, side.length, self._width)
        return VectorStep(side.first, mask)

    def _emit_square(self, rows: _Side, columns: _Side) -> None:
        code = self._code
        down_a_column = self._as_vector(rows)
        loads = transposed_loads(self._nest, self._column, self._row)
        if value := self._value_to_transpose(loads):
            squares: dict[Node, Value] = {value: self._computed_transposed(value, down_a_column, columns)}
        else:
            squares = {load: self._load_transposed(load, down_a_column, columns) for load in loads}

        along_a_row = self._as_vector(columns)
        for row in self._rows_of_square(rows):
            stored_rows = {load: self._read_row(load, square, row) for load, square in squares.items()}
            bound = {load: memory.from_storage(code, stored, load.type) for load, stored in stored_rows.items()}
            bound[self._row] = code.add(rows.first, row)
            with self._values.scope(bound), in_lanes(self._values, self._column, along_a_row, self._width):
                _emit_point(self._values, self._nest)

    def _rows_of_square(self, rows: _Side) -> Iterator[Value]:
        """Opens a loop over the rows. Rows that are only moved are written out instead, and so stay in registers."""
        code = self._code
        only_moves = all(isinstance(store.value, Load | PrefetchHint) for store in self._nest.stores)
        if rows.length is None and only_moves:
            yield from map(code.index, range(self._width))
            return
        with code.counting(code.index(0), code.index(self._width) if rows.length is None else rows.length) as row:
            yield row

    def _load_transposed(self, load: Load, down_a_column: VectorStep, columns: _Side) -> Value:
        """Returns a stack slot with the rows of a load's square. Columns past the end repeat the last one.

        Shuffles across the 128-bit parts of a register are slow, so each such part is loaded straight to its place.
        """
        code, width = self._code, self._width
        side = width if down_a_column.mask is not None else min(_SHUFFLED_BITS // storage_bits(load.type), width)
        vectors = []
        for top in range(0, width, side):
            step = VectorStep(code.add(down_a_column.first, code.index(top)), down_a_column.mask)
            parts = []
            with in_lanes(self._values, self._row, step, side):
                for column in map(code.index, range(width)):
                    if columns.length is not None:
                        column = code.intrinsic("smin", column, code.sub(columns.length, code.index(1)))
                    with self._values.scope({self._column: code.add(columns.first, column)}):
                        parts.append(self._values.accesses.load(load))
            vectors += [memory.joined(code, parts[first::side]) for first in range(side)]
        return self._stored(memory.transposed(code, vectors, side))

    def _value_to_transpose(self, loads: Sequence[Node]) -> Node | None:
        """Returns the nest's only value if it merges several transposed loads and no other, as a packed word does."""
        value = self._nest.stores[0].value
        moving = [load for load in loads_in([value]) if not load.free.isdisjoint((self._row, self._column))]
        is_merged = len(self._nest.stores) == 1 and len(loads) == len(moving) > 1
        return value if is_merged and not is_sub_byte(value.type) else None

    def _computed_transposed(self, value: Node, down_a_column: VectorStep, columns: _Side) -> Value:
        """Returns a stack slot with the rows of a value's square, which is computed column by column."""
        code = self._code
        column_type = vector_of(memory.storage_type(value.type), self._width)
        computed = code.slot(column_type, self._width)
        column_count = code.index(self._width) if columns.length is None else columns.length
        with (
            code.counting(code.index(0), column_count) as column,
            self._values.scope({self._column: code.add(columns.first, column)}),
            in_lanes(self._values, self._row, down_a_column, self._width),
        ):
            stored = memory.to_storage(code, self._values.value(value), value.type)
            code.store(stored, code.element(computed, column, column_type))
        computed_columns = [self._read_row(value, computed, code.index(column)) for column in range(self._width)]
        return self._stored(memory.transposed(code, computed_columns, self._width))

    def _stored(self, rows: Sequence[Value]) -> Value:
        code = self._code
        row_type = rows[0].type
        square = code.slot(ir.ArrayType(row_type, self._width))
        for number, row in enumerate(rows):
            code.store(row, code.element(square, code.index(number), row_type))
        return square

    def _read_row(self, load: Node, square: Value, row: Value) -> Value:
        row_type = vector_of(memory.storage_type(load.type), self._width)
        return self._code.load(self._code.element(square, row, row_type), typ=row_type)
