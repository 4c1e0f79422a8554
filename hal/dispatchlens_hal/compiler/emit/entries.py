"""Emits a kernel for IREE's runtime: its stages, and for each a function that a shim can call."""

from collections.abc import Sequence
from dataclasses import replace

from llvmlite import ir

from dispatchlens_analyses.kernels.ir import GRID_SLOTS
from dispatchlens_analyses.rewrites.embedding.shims import Area, Entry
from dispatchlens_hal.compiler.emit.buffers import STAGE_TYPE, StageArguments
from dispatchlens_hal.compiler.emit.expressions import Expressions
from dispatchlens_hal.compiler.emit.instructions import I8, I32, I64, POINTER, VOID, Instructions, LlvmType, Value
from dispatchlens_hal.compiler.emit.stages import StageEmitter, with_vector_width
from dispatchlens_hal.compiler.stages import Schedule, Stage, stage_name
from dispatchlens_hal.compiler.target import AVX512_BYTES, Instruments, Target

STAGE_WITH_KEPT_ARENA = ir.FunctionType(VOID, [*STAGE_TYPE.args, POINTER])
_NO_MEMORY = ir.Constant(POINTER, None)


def linked_function(module: Value, function_type: LlvmType, symbol: str) -> Value:
    """Returns a new function that other objects of the same library may call.

    It is hidden, or calls would go through the procedure linkage table, which IREE's loader fills wrongly on AArch64.
    """
    function = ir.Function(module, function_type, symbol)
    function.linkage = "hidden"  # llvmlite has no field for visibility, which LLVM reads in the same place.
    function.attributes.add("nounwind")
    return function


def emit_entries(schedule: Schedule, entries: Sequence[Entry], target: Target) -> str:
    """Returns the LLVM IR of a scheduled kernel that has an entry for each of its stages."""
    target = replace(target, is_scalar=schedule.plan.is_scalar)
    module = ir.Module()
    for number, (stage, entry) in enumerate(zip(schedule.stages, entries, strict=True)):
        function = _emit_stage(module, stage_name(number), stage, schedule, target)
        function.linkage = "internal"
        _EntryEmitter(module, schedule, entry, target).emit(number, function)
    return with_vector_width(str(module), 8 * target.vector_bytes)


def emit_stages(schedule: Schedule, symbols: Sequence[str], target: Target) -> str:
    """Returns the LLVM IR of a scheduled kernel whose stages a driver calls."""
    target = replace(target, is_scalar=schedule.plan.is_scalar)
    module = ir.Module()
    for stage, symbol in zip(schedule.stages, symbols, strict=True):
        _emit_stage(module, symbol, stage, schedule, target)
    return with_vector_width(str(module), 8 * target.vector_bytes)


def _emit_stage(module: Value, symbol: str, stage: Stage, schedule: Schedule, target: Target) -> Value:
    function = linked_function(module, STAGE_WITH_KEPT_ARENA, symbol)
    StageEmitter(function, schedule, target, Instruments()).emit(stage)
    return function


class _EntryEmitter:
    """Fills in an entry, whose arguments are those that `Entry` describes."""

    def __init__(self, module: Value, schedule: Schedule, entry: Entry, target: Target) -> None:
        self._schedule = schedule
        self._entry = entry
        span_count = len(entry.bindings) + len(entry.areas)
        types = [*[POINTER, I64] * span_count, *[I32] * len(entry.constants), I64]
        function = linked_function(module, ir.FunctionType(VOID, types), entry.symbol)
        self._code = Instructions(function, target)
        self._arguments = iter(function.args)

    def emit(self, stage_number: int, stage_function: Value) -> None:
        code = self._code
        entry = self._entry
        bindings = self._table_of_bindings()
        areas = {area: self._next_address() for area in entry.areas}
        parameters = self._table_of_parameters()
        first = next(self._arguments)
        arguments = StageArguments(
            bindings=bindings,
            parameters=parameters,
            workgroup=first,
            private_arena=self._stack_arena(),
            shared_arena=areas.get(Area.SHARED, _NO_MEMORY),
            probe_area=_NO_MEMORY,
            thread=first,
            kept_arena=areas.get(Area.KEPT, _NO_MEMORY),
        )

        values = self._values_of(arguments)
        if Area.SLOTS in areas:
            slot_bytes = values.value(self._schedule.scratch.private_bytes_by_stage[stage_number])
            slot = code.element(areas[Area.SLOTS], code.mul(first, slot_bytes), I8)
            arguments = arguments._replace(private_arena=slot)
        count = values.value(self._schedule.stages[stage_number].count)
        with code.counting(first, count, entry.workgroups) as workgroup:
            code.call(stage_function, arguments._replace(workgroup=workgroup))
        code.ret_void()

    def _stack_arena(self) -> Value:
        if not self._entry.stack_bytes:
            return _NO_MEMORY
        arena = self._code.slot(I8, self._entry.stack_bytes)
        arena.align = AVX512_BYTES
        return arena

    def _next_address(self) -> Value:
        base = next(self._arguments)
        offset = next(self._arguments)
        return self._code.element(base, offset, I8)

    def _table_of_bindings(self) -> Value:
        code = self._code
        table = code.slot(POINTER, max(self._entry.bindings, default=0) + 1)
        for binding in self._entry.bindings:
            code.store(self._next_address(), code.word(table, binding))
        return table

    def _table_of_parameters(self) -> Value:
        code = self._code
        table = code.slot(I64, max(self._schedule.kernel.parameters, default=0) + 1)
        for position in self._entry.constants:
            code.store(next(self._arguments), code.word(table, GRID_SLOTS + position))
        return table

    def _values_of(self, arguments: StageArguments) -> Expressions:
        code = self._code
        values = Expressions(code, arguments, self._schedule, Instruments())
        for position in self._entry.constants:
            slot = GRID_SLOTS + position
            word = code.load(code.word(arguments.parameters, slot), typ=I32)
            values.bind(self._schedule.kernel.parameters[slot], word)
        return values
