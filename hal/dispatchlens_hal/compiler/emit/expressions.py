"""Emits an expression, by handing each kind of node to the code that knows it."""

import functools
from collections.abc import Sequence

from dispatchlens_analyses.kernels.effect_nodes import (
    After,
    Blame,
    Keep,
    PrefetchHint,
    Probe,
    Recorded,
    Screen,
    Watch,
    WriteHint,
)
from dispatchlens_analyses.kernels.ir import Load
from dispatchlens_analyses.symbolic.building import substitute
from dispatchlens_analyses.symbolic.intervals import Interval
from dispatchlens_analyses.symbolic.nodes import (
    INDEX,
    Constant,
    Node,
    Operation,
    Sum,
    bounds,
    descend,
    lift,
    plain,
    stride_along,
)
from dispatchlens_analyses.symbolic.value_nodes import Checked, Comparison, Fold, PassThrough, Result
from dispatchlens_hal.compiler.emit import memory
from dispatchlens_hal.compiler.emit.accesses import Accesses
from dispatchlens_hal.compiler.emit.buffers import Buffers, StageArguments
from dispatchlens_hal.compiler.emit.folds import fold_across_lanes, fold_in_order
from dispatchlens_hal.compiler.emit.functions import FUNCTIONS
from dispatchlens_hal.compiler.emit.instructions import I32, Instructions, Value, register_type, width_of
from dispatchlens_hal.compiler.emit.instruments import TraceEmitter
from dispatchlens_hal.compiler.emit.lockstep import in_lockstep
from dispatchlens_hal.compiler.emit.operations import compare_integers, operate
from dispatchlens_hal.compiler.emit.probing import Prober
from dispatchlens_hal.compiler.emit.values import Values
from dispatchlens_hal.compiler.stages import Schedule
from dispatchlens_hal.compiler.target import Instruments

_LARGEST_INDEX = 1 << 61  # The difference of two such cannot overflow.
_BEYOND_ALL_LANES = 1 << 30


def _as_index(integer: Node) -> Node | None:
    """Returns the index that an integer is, or that an i64 was made from."""
    if integer.type == "i64" and integer.op == "index_cast":
        return integer.args[0]
    return integer if integer.type == INDEX else None


class Expressions(Values):
    """Emits the expressions of one stage, with their accesses and instruments."""

    def __init__(
        self, code: Instructions, arguments: StageArguments, schedule: Schedule, instruments: Instruments
    ) -> None:
        super().__init__(code)
        self.buffers = Buffers(self, arguments, schedule.scratch)
        self.tracing = TraceEmitter(self, self.buffers, arguments, schedule.kernel, instruments)
        self.accesses = Accesses(self, self.buffers, self.tracing)
        self._prober = Prober(self, arguments.probe_area)
        self._checks_indices = instruments.checks
        self._fold_lanes = schedule.fold_lanes

    def _compute(self, expression: Node) -> Value:
        match expression:
            case Comparison() if (mask := self._lane_mask(expression)) is not None:
                return mask
            case Operation() | Comparison():
                return operate(self.code, expression, self._operands(expression))
            case Constant():
                return self.code.number(register_type(expression.type), expression.value)
            case Sum():
                return self._polynomial(expression)
            case Load():
                return memory.from_storage(self.code, self.accesses.load(expression), expression.type)
            case Fold():
                return self._fold(expression)
            case Result():
                return self.value(expression.loop)[expression.position]
            case Checked():
                return self._checked_index(expression)
            case After():
                return [self.value(arg) for arg in expression.args][-1]
        return self._with_side_effect(expression.expect(PassThrough))

    def compute_together(self, roots: Sequence[Node]) -> None:
        """Computes the math functions of several similar values in lockstep: the first of each, then the second."""

        def functions_in(root: Node) -> list[Node]:
            parts = descend([root], lambda part: () if isinstance(part, Fold) or part in self._known else part.args)
            found = [part for part in parts if part.op in FUNCTIONS and part.type == "f32" and part not in self._known]
            return [part for part in reversed(found) if self.width(part)]

        for alike in zip(*map(functions_in, roots)):
            if len(set(alike)) > 1 and len({part.op for part in alike}) == 1:
                operands = [self.value(part.args[0]) for part in alike]
                for part, result in zip(alike, in_lockstep(self.code, FUNCTIONS[alike[0].op], operands)):
                    self.bind(part, result)

    def _lane_mask(self, comparison: Comparison) -> Value | None:
        """Compares indices whose difference is linear across the lanes, in 32 bits. Returns None for other operands.

        Vectors of 64 bits would take twice the registers, and shuffles to make a mask of them.
        """
        code, lanes = self.code, self.lanes
        left, right = map(_as_index, comparison.args)
        if lanes is None or left is None or right is None or comparison.free & lanes.varying != {lanes.counter}:
            return None
        difference = lift(plain(left) - plain(right))
        stride = stride_along(difference, lanes.counter)
        least = 0 if comparison.predicate.startswith("u") else -_LARGEST_INDEX
        is_safe = all(Interval(least, _LARGEST_INDEX).contains(bounds(side)) for side in (left, right))
        if not is_safe or not isinstance(stride, int) or abs(stride) * lanes.width >= _BEYOND_ALL_LANES:
            return None
        (in_first_lane,) = substitute([difference], {lanes.counter: lanes.first})
        gap = code.neg(self.value(in_first_lane))
        if not Interval(-_BEYOND_ALL_LANES, _BEYOND_ALL_LANES).contains(bounds(difference)):
            gap = code.intrinsic("smin", gap, code.index(_BEYOND_ALL_LANES))
            gap = code.intrinsic("smax", gap, code.index(-_BEYOND_ALL_LANES))
        steps = code.numbers(I32, [stride * lane for lane in range(lanes.width)])
        gaps = code.splat(code.resize(gap, I32), lanes.width)
        return compare_integers(code, comparison.predicate.replace("u", "s"), steps, gaps)

    def _operands(self, expression: Node) -> list[Value]:
        width = self.width(expression)
        return [self.vector(operand, width) for operand in expression.args]

    def _fold(self, loop: Fold) -> list[Value]:
        if loop in self._fold_lanes and not self.width(loop):
            return fold_across_lanes(self, loop, self._fold_lanes[loop])
        return fold_in_order(self, loop)

    def _checked_index(self, expression: Checked) -> Value:
        """Returns an index that is clamped into its buffer, so that bad data cannot end the process."""
        code = self.code
        index, extent = self._operands(expression)
        if self._checks_indices:
            self._prober.check_index(expression.origin, index, extent)
        last = code.sub(extent, code.like(extent, 1))
        return code.intrinsic("smax", code.intrinsic("smin", index, last), code.like(last, 0))

    def _with_side_effect(self, expression: PassThrough) -> Value:
        value = expression.value
        width = self.width(expression)
        match expression:
            case Keep():
                self.accesses.store(expression.place, self.value(value), has_room=True)
                return self.value(value)
            case PrefetchHint():
                self.accesses.prefetch(expression.place, isinstance(expression, WriteHint))
                return self.value(value)
            case Probe():
                result, is_reached, _dividend, divisor = self._operands(expression)
                self._prober.check_division(expression.origin, divisor, is_reached)
                return result
            case Watch():
                watched = self.vector(value, width)
                self._prober.watch(expression, watched)
                return watched
            case Recorded():
                self.tracing.effect(expression.record, [expression.operand])
            case Screen():
                self._prober.screen(self.value(value))
            case Blame():
                self._prober.blame(expression.slot, self.value(expression.blame))
        return self.vector(value, width)

    def _polynomial(self, expression: Sum) -> Value:
        code = self.code

        def order(term: tuple[Sequence[Node], int]) -> tuple[bool, bool]:
            # Terms that are the same in every lane are added as scalars first. The constant is the last of those.
            factors, _ = term
            return any(map(self.width, factors)), not factors

        total = code.index(0)
        for factors, coefficient in sorted(expression.terms.items(), key=order):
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
