"""Emits a schedule as a module with a function for each stage.

A stage takes `(bindings, parameters, workgroup, private, shared, probes, thread)`. Parameters are 64-bit words: the
workgroup count, then the push constants.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from llvmlite import ir

from dispatchlens_analyses.kernels.ir import (
    Branch,
    Buffer,
    Effect,
    Loop,
    Nest,
    Repeat,
    Statement,
    all_statements,
    expressions_of,
    loads_in,
)
from dispatchlens_analyses.symbolic.nodes import Index, Node, bounds
from dispatchlens_hal.compiler.emit import memory
from dispatchlens_hal.compiler.emit.expressions import Expressions
from dispatchlens_hal.compiler.emit.instructions import I8, I64, POINTER, VOID, Instructions, Literal, Value, vector_of
from dispatchlens_hal.compiler.emit.instruments import Recorder
from dispatchlens_hal.compiler.nests import VectorNest, transposed_loads
from dispatchlens_hal.compiler.stages import Schedule, Stage, stage_name
from dispatchlens_hal.compiler.target import Instruments, Target
from dispatchlens_hal.synthetic import fill_synthetic

_STAGE_TYPE = ir.FunctionType(VOID, [POINTER, POINTER, I64, POINTER, POINTER, POINTER, I64])


def emit_module(schedule: Schedule, target: Target, instruments: Instruments) -> str:
    target = replace(target, is_scalar=schedule.plan.is_scalar)
    module = ir.Module()
    for number, stage in enumerate(schedule.stages):
        function = ir.Function(module, _STAGE_TYPE, stage_name(number))
        function.attributes.add("nounwind")
        _StageEmitter(function, schedule, target, instruments).emit(stage)
    # Without these, LLVM may split 512-bit vectors in two. llvmlite has no way to state them.
    widths = (
        f'nounwind "min-legal-vector-width"="{8 * target.vector_bytes}" '
        f'"prefer-vector-width"="{8 * target.vector_bytes}"'
    )
    return str(module).replace(") nounwind\n{", f") {widths}\n{{")


class _StageEmitter:
    def __init__(self, function: Any, schedule: Schedule, target: Target, instruments: Instruments) -> None:
        self.code, self.schedule = Instructions(function, target), schedule
        self.bindings, self.parameters, self.workgroup, private, shared, probes, self.thread = function.args
        self.arenas = {"private": private, "shared": shared}
        self.bases: dict[Buffer, Value] = {}
        self.values = Expressions(self.code, schedule, self._base_of)
        self.values.recorder = self.recorder = Recorder(self.values, schedule.kernel, instruments, probes)

    def emit(self, stage: Stage) -> None:
        code, values = self.code, self.values
        for slot, parameter in sorted(self.schedule.kernel.parameters.items()):
            word = code.load(
                code.element(self.parameters, code.index(slot), I64), typ=memory.storage_type(parameter.type)
            )
            values.known[parameter] = memory.from_storage(code, word, parameter.type)
        values.known[stage.workgroup] = self.workgroup
        for load in loads_in([each for statement in all_statements(stage.body) for each in expressions_of(statement)]):
            if not isinstance(offset := load.detail.offset, Node) or not (offset.free or offset.is_data):
                self.bases[load.detail] = self._base_of(load.detail)
        self.recorder.begin(self.workgroup, stage.count, self.thread)
        self._statements(stage.body)
        self.recorder.end()
        code.ret_void()

    def _base_of(self, buffer: Buffer) -> Value:
        code = self.code
        if buffer in self.bases:
            return self.bases[buffer]
        if buffer.binding is not None:
            start = code.load(code.element(self.bindings, code.index(buffer.binding), POINTER), typ=POINTER)
            return code.element(start, self.values.value(buffer.offset), I8)
        if buffer.data is not None:
            return self._constant(buffer, buffer.data())
        if buffer not in self.schedule.scratch.placements:
            return code.slot(memory.storage_type(buffer.element))
        arena, offset = self.schedule.scratch.placements[buffer]
        return code.element(self.arenas[arena], self.values.value(offset), I8)

    def _constant(self, buffer: Buffer, data: bytes) -> Value:
        if len(data) != buffer.byte_length:
            stand_in = np.empty(bounds(buffer.byte_length)[0], np.uint8)
            fill_synthetic(stand_in, buffer.element, [bounds(size)[0] for size in buffer.shape], 0, is_weight=True)
            data = stand_in.tobytes()
        module, kind = self.code.module, ir.ArrayType(I8, len(data))
        constant = ir.GlobalVariable(module, kind, f"constant{len(module.globals)}")
        constant.initializer, constant.linkage, constant.global_constant, constant.align = (
            ir.Constant(kind, bytearray(data)),
            "private",
            True,
            64,
        )
        return Literal(POINTER, constant.get_reference())

    def _now(self, expression: Index) -> Value:
        """Memory may change between statements, so nothing that one loads is kept for the next."""
        with self.values.scope():
            return self.values.value(expression)

    def _statements(self, statements: list[Statement]) -> None:
        for statement in statements:
            with self.values.scope():
                self._statement(statement)

    def _statement(self, statement: Statement) -> None:
        code = self.code
        if isinstance(statement, Nest):
            self._nest(statement)
        elif isinstance(statement, Loop):
            with (
                code.counting(code.index(0), self._now(statement.extent)) as counter,
                self.values.scope({statement.counter: counter}),
            ):
                self._statements(statement.body)
        elif isinstance(statement, Branch):
            with code.if_else(self._now(statement.condition)) as arms:
                for arm, body in zip(arms, (statement.body, statement.otherwise)):
                    with arm:
                        self._statements(body)
        elif isinstance(statement, Repeat):
            again, after = code.append_basic_block(), code.append_basic_block()
            code.branch(again)
            code.position_at_end(again)
            self._statements(statement.body)
            code.cbranch(self._now(statement.condition), again, after)
            code.position_at_end(after)
        elif isinstance(statement, Effect):
            self.recorder.effect(statement.name, statement.operands, statement.detail)

    def _point(self, nest: Nest) -> None:
        values = self.values
        results = [values.value(store.value) for store in nest.stores]
        for load in loads_in([store.place.args[0] for store in nest.stores]):
            values.value(load)
        for store, result in zip(nest.stores, results):
            values.store(store.place, result)

    def _nest(self, nest: Nest) -> None:
        values = self.values
        roots = [part for store in nest.stores for part in (store.value, *store.place.args)]
        inner = 0 if not isinstance(nest, VectorNest) else 1 + (nest.is_tiled or nest.lanes_go_outside)
        with values.loops(nest.variables[: len(nest.variables) - inner], nest.extents, roots):
            if not isinstance(nest, VectorNest):
                self._point(nest)
                return
            values.hoist(roots)
            may_overlap = nest.may_overlap and not self.recorder.counts_accesses
            if nest.is_tiled:
                self._tiles(nest, may_overlap)
                return
            for first, mask in values.vector_steps(nest.extents[-1], nest.width, may_overlap):
                with (
                    values.in_lanes(nest.variables[-1], first, nest.width, mask),
                    values.loops(nest.variables[-inner:-1], nest.extents[-inner:-1], roots),
                ):
                    self._point(nest)

    def _tile_steps(self, extent: Index, width: int, may_overlap: bool) -> Iterator[tuple[Value, Value | None]]:
        """One loop, with the count of valid lanes where a tile may be cut short."""
        code, end = self.code, self.values.value(extent)
        if extent % width == 0 or (may_overlap and isinstance(extent, int) and extent > width):
            yield from ((first, None) for first, _ in self.values.vector_steps(extent, width, may_overlap))
        else:
            with code.counting(code.index(0), end, width) as first:
                yield first, code.intrinsic("smin", code.sub(end, first), code.index(width))

    def _tiles(self, nest: VectorNest, may_overlap: bool) -> None:
        """Squares go along the rows that are read if the target is our own scratch, which is in the cache.

        Otherwise they go along the rows that are written.
        """
        order = (-1, -2) if nest.stores[0].place.detail.is_temporary else (-2, -1)
        for outer in self._tile_steps(nest.extents[order[0]], nest.width, may_overlap):
            for inner in self._tile_steps(nest.extents[order[1]], nest.width, may_overlap):
                (top, rows), (left, columns) = (inner, outer) if order[0] == -1 else (outer, inner)
                self._tile(nest, top, rows, left, columns)

    def _tile(self, nest: VectorNest, top: Value, rows: Value | None, left: Value, columns: Value | None) -> None:
        """A square is loaded along one counter, transposed in registers, and then used along the other."""
        code, values, width, (across, lane) = self.code, self.values, nest.width, nest.variables[-2:]
        tiles, row_mask = {}, rows and values.lane_mask(rows, width)
        for load in transposed_loads(nest, lane, across):
            kind, lines = vector_of(memory.storage_type(load.type), width), []
            with values.in_lanes(across, top, width, row_mask):
                for line in map(code.index, range(width)):
                    line = line if columns is None else code.intrinsic("smin", line, code.sub(columns, code.index(1)))
                    with values.scope({lane: code.add(left, line)}):
                        lines.append(values.load(load))
            tiles[load] = code.slot(kind, width), kind
            for place, line in enumerate(memory.transposed(code, lines)):
                code.store(line, code.element(tiles[load][0], code.index(place), kind))
        mask = columns and values.lane_mask(columns, width)
        with code.counting(code.index(0), rows or code.index(width)) as row:
            read = {load: code.load(code.element(slot, row, kind), typ=kind) for load, (slot, kind) in tiles.items()}
            bound = {load: memory.from_storage(code, value, load.type) for load, value in read.items()}
            with values.scope(bound | {across: code.add(top, row)}), values.in_lanes(lane, left, width, mask):
                self._point(nest)
