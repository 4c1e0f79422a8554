"""Emits a scheduled kernel as an LLVM module, with a function for each stage that runs one workgroup."""

from collections.abc import Sequence
from dataclasses import replace

from llvmlite import ir

from dispatchlens_analyses.kernels.ir import Branch, Effect, Loop, Nest, Repeat, Statement
from dispatchlens_analyses.symbolic.nodes import Index
from dispatchlens_hal.compiler.emit import memory
from dispatchlens_hal.compiler.emit.buffers import STAGE_TYPE, StageArguments
from dispatchlens_hal.compiler.emit.expressions import Expressions
from dispatchlens_hal.compiler.emit.instructions import Instructions, Value
from dispatchlens_hal.compiler.emit.nests import emit_nest
from dispatchlens_hal.compiler.emit.subnormals import subnormals_kept
from dispatchlens_hal.compiler.stages import Schedule, Stage, stage_name
from dispatchlens_hal.compiler.target import Instruments, Target


def emit_module(schedule: Schedule, target: Target, instruments: Instruments) -> str:
    """Returns the LLVM IR of a scheduled kernel."""
    target = replace(target, is_scalar=schedule.plan.is_scalar)
    module = ir.Module()
    for number, stage in enumerate(schedule.stages):
        function = ir.Function(module, STAGE_TYPE, stage_name(number))
        function.attributes.add("nounwind")
        StageEmitter(function, schedule, target, instruments).emit(stage)
    return with_vector_width(str(module), 8 * target.vector_bytes)


def with_vector_width(llvm_ir: str, bits: int) -> str:
    """Adds the attributes that keep LLVM from splitting 512-bit vectors in two. llvmlite cannot state them."""
    attributes = f'nounwind "min-legal-vector-width"="{bits}" "prefer-vector-width"="{bits}"'
    return llvm_ir.replace(") nounwind\n{", f") {attributes}\n{{")


class StageEmitter:
    """Fills in the function of one stage."""

    def __init__(self, function: Value, schedule: Schedule, target: Target, instruments: Instruments) -> None:
        self._kernel = schedule.kernel
        self._arguments = StageArguments(*function.args)
        self._code = Instructions(function, target)
        self._values = Expressions(self._code, self._arguments, schedule, instruments)

    def emit(self, stage: Stage) -> None:
        values = self._values
        self._read_parameters()
        values.bind(stage.workgroup, self._arguments.workgroup)
        values.buffers.locate(stage.buffers())
        values.tracing.begin(stage.count)
        with subnormals_kept(self._code, stage):
            self._statements(stage.body)
        values.tracing.end()
        self._code.ret_void()

    def _read_parameters(self) -> None:
        code = self._code
        for slot, parameter in sorted(self._kernel.parameters.items()):
            stored = code.load(code.word(self._arguments.parameters, slot), typ=memory.storage_type(parameter.type))
            self._values.bind(parameter, memory.from_storage(code, stored, parameter.type))

    def _statements(self, statements: Sequence[Statement]) -> None:
        # Memory may change between statements, so nothing that one loads is kept for the next.
        for statement in statements:
            with self._values.scope():
                self._statement(statement)

    def _statement(self, statement: Statement) -> None:
        match statement:
            case Nest():
                emit_nest(self._values, statement)
            case Loop():
                self._loop(statement)
            case Branch():
                self._branch(statement)
            case Repeat():
                self._repeat(statement)
            case Effect():
                self._values.tracing.effect(statement.record, statement.operands)

    def _value_now(self, expression: Index) -> Value:
        """Returns the value of an extent or a condition, and keeps none of its loads for the body."""
        with self._values.scope():
            return self._values.value(expression)

    def _loop(self, loop: Loop) -> None:
        code = self._code
        end = self._value_now(loop.extent)
        with code.counting(code.index(0), end) as position, self._values.scope({loop.counter: position}):
            self._statements(loop.body)

    def _branch(self, branch: Branch) -> None:
        with self._code.if_else(self._value_now(branch.condition)) as (then, otherwise):
            with then:
                self._statements(branch.body)
            with otherwise:
                self._statements(branch.otherwise)

    def _repeat(self, repeat: Repeat) -> None:
        code = self._code
        body = code.append_basic_block()
        after = code.append_basic_block()
        code.branch(body)
        code.position_at_end(body)
        self._statements(repeat.body)
        code.cbranch(self._value_now(repeat.condition), body, after)
        code.position_at_end(after)
