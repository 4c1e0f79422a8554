"""Emits an expression, by handing each kind of node to the code that knows it."""

import functools
from collections.abc import Sequence

from dispatchlens_analyses.symbolic.nodes import Node
from dispatchlens_hal.compiler.emit import memory
from dispatchlens_hal.compiler.emit.accesses import Accesses
from dispatchlens_hal.compiler.emit.buffers import Buffers, StageArguments
from dispatchlens_hal.compiler.emit.folds import fold_across_lanes, fold_in_order
from dispatchlens_hal.compiler.emit.instructions import Instructions, Value, register_type, width_of
from dispatchlens_hal.compiler.emit.instruments import Recorder
from dispatchlens_hal.compiler.emit.operations import operate
from dispatchlens_hal.compiler.emit.probing import Prober
from dispatchlens_hal.compiler.emit.values import Values
from dispatchlens_hal.compiler.stages import Schedule
from dispatchlens_hal.compiler.target import Instruments


class Expressions(Values):
    """Emits the expressions of one stage, with their accesses and instruments."""

    def __init__(
        self, code: Instructions, arguments: StageArguments, schedule: Schedule, instruments: Instruments
    ) -> None:
        super().__init__(code)
        self.buffers = Buffers(self, arguments, schedule.scratch)
        self.recorder = Recorder(self, self.buffers, arguments, schedule.kernel, instruments)
        self.accesses = Accesses(self, self.buffers, self.recorder)
        self._prober = Prober(self, arguments.probe_area)
        self._checks_indices = instruments.checks
        self._fold_lanes = schedule.fold_lanes

    def _compute(self, expression: Node) -> Value:
        match expression.op:
            case "constant":
                return self.code.number(register_type(expression.type), expression.detail)
            case "sum":
                return self._polynomial(expression)
            case "load":
                return memory.from_storage(self.code, self.accesses.load(expression), expression.type)
            case "fold":
                return self._fold(expression)
            case "result":
                return self.value(expression.args[0])[expression.detail]
            case "checked":
                return self._checked_index(expression)
            case "keep" | "prefetch" | "after" | "effect" | "probe" | "screen" | "blame" | "watch":
                return self._with_side_effect(expression)
        return operate(self.code, expression, self._operands(expression))

    def _operands(self, expression: Node) -> list[Value]:
        width = self.width(expression)
        return [self.vector(operand, width) for operand in expression.args]

    def _fold(self, loop: Node) -> list[Value]:
        if loop in self._fold_lanes and not self.width(loop):
            return fold_across_lanes(self, loop, self._fold_lanes[loop])
        return fold_in_order(self, loop)

    def _checked_index(self, expression: Node) -> Value:
        """Returns an index that is clamped into its buffer, so that bad data cannot end the process."""
        code = self.code
        index, extent = self._operands(expression)
        if self._checks_indices:
            self._prober.check_index(expression.detail, index, extent)
        last = code.sub(extent, code.like(extent, 1))
        return code.intrinsic("smax", code.intrinsic("smin", index, last), code.like(last, 0))

    def _with_side_effect(self, expression: Node) -> Value:
        """Emits an op that does something on the side, and passes one of its arguments on."""
        args = expression.args
        width = self.width(expression)
        match expression.op:
            case "keep":
                self.accesses.store(args[1], self.value(args[0]))
                return self.value(args[0])
            case "prefetch":
                self.accesses.prefetch(args[1])
                return self.value(args[0])
            case "after":
                self.value(args[0])
                return self.value(args[1])
            case "effect":
                name, detail = expression.detail
                self.recorder.effect(name, args[1:2], detail)
                return self.vector(args[0], width)
            case "probe":
                result, is_reached, _dividend, divisor = self._operands(expression)
                self._prober.check_division(expression.detail, divisor, is_reached)
                return result
            case "screen":
                self._prober.screen(self.value(args[0]))
                return self.value(args[0])
            case "blame":
                self._prober.blame(expression.detail, self.value(args[1]))
                return self.vector(args[0], width)
        watched = self.vector(args[0], width)
        self._prober.watch(expression, watched)
        return watched

    def _polynomial(self, expression: Node) -> Value:
        code = self.code

        def order(term: tuple[Sequence[Node], int]) -> tuple[bool, bool]:
            # Terms that are the same in every lane are added as scalars first. The constant is the last of those.
            factors, _ = term
            return any(map(self.width, factors)), not factors

        total = code.index(0)
        for factors, coefficient in sorted(expression.detail, key=order):
            term = self._term(factors, coefficient)
            total = code.add(code.splat(total, width_of(term)), term)
        return code.splat(total, self.width(expression))

    def _term(self, factors: Sequence[Node], coefficient: int) -> Value:
        code = self.code
        operands = [self.value(factor) for factor in factors]
        if coefficient != 1 or not factors:
            operands.append(code.index(coefficient))
        width = max(map(width_of, operands))
        return functools.reduce(code.mul, (code.splat(operand, width) for operand in operands))
