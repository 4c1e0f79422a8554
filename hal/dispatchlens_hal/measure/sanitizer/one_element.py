"""Evaluates a kernel for one element, to learn what each of its ops computes on the way to it.

The tensors inside the kernel come from a compiled run, so only the scalar ops at that element are evaluated here.
"""

import functools
import itertools
import math
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from dispatchlens_analyses.kernels.effect_nodes import Noted
from dispatchlens_analyses.kernels.ir import Branch, Buffer, Load, Loop, Nest, Statement, Storage, all_statements
from dispatchlens_analyses.symbolic.arithmetic import calculate
from dispatchlens_analyses.symbolic.nodes import Constant, Index, Node, Operation, Sum, lift
from dispatchlens_analyses.symbolic.value_nodes import Checked, Comparison, Fold, PassThrough, Result
from dispatchlens_grammar.values.scalars import Number, scalar_from_bytes, scalar_size, wrap
from dispatchlens_grammar.values.types import storage_bits
from dispatchlens_hal.measure.exposing import ExposedKernel

_MOST_STEPS = 30_000  # Of loops and reductions in all, which take about a second. What needs more stays unknown.

Value = Number | None
"""None is a value that is not known. Whatever is computed from it is unknown too."""
Variables = Mapping[Node, Value]


class Step(NamedTuple):
    """One step of a reduction, counted from 0."""

    number: int
    total: int


class Observed(NamedTuple):
    """What an op gave. The details are the indices of a tensor's element, or else the op's operands."""

    note: Noted
    value: Number
    details: list[Value]
    step: Step | None = None


class Point(NamedTuple):
    """One point of a nest, which is in the kernel's outermost statement of this number."""

    statement: int
    variables: Variables
    values: Sequence[Node]


class ElementTracer:
    """Follows an element back through the statements of a kernel that has run."""

    def __init__(self, exposed: ExposedKernel) -> None:
        self.steps_left = _MOST_STEPS
        self._exposed = exposed
        self._statements = exposed.kernel.statements
        self._constant_data = functools.cache(lambda buffer: memoryview(buffer.data()))
        self._writers: dict[Storage, list[int]] = defaultdict(list)
        for number, statement in enumerate(self._statements):
            for nest in all_statements([statement]):
                for place in nest.places if isinstance(nest, Nest) else ():
                    self._writers[place.buffer.storage].append(number)

    def point_storing(self, storage: Storage, indices: Sequence[int], before: int | None = None) -> Point | None:
        """Returns the last point that stores an element, among the statements before a number."""
        for number in reversed(dict.fromkeys(self._writers[storage])):
            if before is None or number < before:
                for nest, variables in self._nests_in(self._statements[number], number, self._exposed.parameters):
                    for place, value in nest.stores:
                        point = place.buffer.storage == storage and self._solve(nest, place, indices, number, variables)
                        if isinstance(point, dict):
                            return Point(number, point, [value])
        return None

    def trace(self, start: Point) -> list[Observed]:
        """Returns one value of each op that leads to a point: the one that is nearest to it."""
        observed: dict[int, Observed] = {}
        followed: set[Buffer] = set()
        pending = deque([start])
        while pending:
            point = pending.popleft()
            scope = _Scope(self, point.statement, point.variables)
            for value in point.values:
                scope.of(value)
            for each in (*scope.observed, *scope.observed_in_folds):
                observed.setdefault(each.note.origin, each)
            for buffer, indices in scope.reads:
                if buffer in self._exposed.temporaries and buffer not in followed:
                    followed.add(buffer)
                    pending.extend(filter(None, [self.point_storing(buffer.storage, indices, point.statement)]))
        return list(observed.values())

    def read(self, buffer: Buffer, byte_offset: int, position: int, statement: int) -> Value:
        """Returns an element as a statement finds it, if memory still has that.

        Temporaries are as the kernel left them, and bindings as it found them.
        """
        writers = self._writers[buffer.storage]
        if buffer in self._exposed.temporaries:
            is_there = all(writer < statement for writer in writers)
        else:
            is_in_one_nest = isinstance(self._statements[statement], Nest)
            is_there = all(writer > statement or (writer == statement and is_in_one_nest) for writer in writers)
        data = self._constant_data(buffer) if buffer.data else self._exposed.binding_of(buffer)
        bits = storage_bits(buffer.element)
        byte, shift = divmod(8 * byte_offset + position * bits, 8)
        size = scalar_size(buffer.element)
        if not is_there or data is None or not 0 <= byte <= len(data) - size:
            return None
        if bits >= 8:
            return scalar_from_bytes(bytes(data[byte : byte + size]), buffer.element)
        low_bits = int(data[byte]) >> shift & (1 << bits) - 1
        return scalar_from_bytes(bytes([low_bits]), buffer.element)

    def _nests_in(self, statement: Statement, number: int, variables: Variables) -> Iterator[tuple[Nest, Variables]]:
        """Yields each execution of a nest with the counters of the loops around it, from the last to the first."""
        scope = _Scope(self, number, variables)
        if isinstance(statement, Nest):
            yield statement, variables
        elif isinstance(statement, Loop):
            for turn in reversed(range(int(scope.of(statement.extent) or 0))):
                self.steps_left -= 1
                if self.steps_left < 0:
                    return
                for inner in reversed(statement.body):
                    yield from self._nests_in(inner, number, {**variables, statement.counter: turn})
        elif isinstance(statement, Branch) and (holds := scope.of(statement.condition)) is not None:
            for inner in reversed(statement.body if holds else statement.otherwise):
                yield from self._nests_in(inner, number, variables)

    def _solve(
        self, nest: Nest, place: Load, indices: Sequence[int], number: int, outer: Variables
    ) -> dict[Node, Value] | None:
        """Returns the counters at which a nest stores to some indices. Each must move along an axis in even steps."""

        def stored_at(point: Variables) -> list[Value]:
            return list(map(_Scope(self, number, point).of, place.args))

        origin: dict[Node, Value] = {**outer, **dict.fromkeys(nest.variables, 0)}
        point, starts = dict(origin), stored_at(origin)
        for counter, extent in nest.loops.items():
            for wanted, start, second in zip(indices, starts, stored_at(origin | {counter: 1})):
                if start is not None and second is not None and second != start:
                    point[counter] = (wanted - start) // (second - start)
            if not 0 <= (point[counter] or 0) < (_Scope(self, number, outer).of(extent) or 0):
                return None
        return point if stored_at(point) == list(indices) else None


class _Scope:
    """The values of expressions at one point, or at one step of a fold, and what was noted and read for them."""

    def __init__(
        self, tracer: ElementTracer, statement: int, variables: Variables, outer: "_Scope | None" = None
    ) -> None:
        self.observed: list[Observed] = []
        self.observed_in_folds: list[Observed] = []
        self.reads: list[tuple[Buffer, list[int]]] = []
        self._tracer = tracer
        self._statement = statement
        self._variables = frozenset(variables)
        self._known = dict(variables)
        self._folds: dict[Fold, list[Value]] = {}
        self._outer = outer

    def of(self, expression: Index) -> Value:
        node = lift(expression)
        if self._outer and node.free.isdisjoint(self._variables):
            return self._outer.of(node)
        if node not in self._known:
            self._known[node] = self._evaluate(node)
        return self._known[node]

    def _evaluate(self, node: Node) -> Value:
        match node:
            case Constant():
                return node.value
            case Noted():
                value = self.of(node.value)
                if value is not None and self.of(node.guard):
                    self.observed.append(Observed(node, value, list(map(self.of, node.details))))
                return value
            case PassThrough():
                return self.of(node.value)
            case Result():
                if node.loop not in self._folds:
                    self._folds[node.loop] = self._fold(node.loop)
                return self._folds[node.loop][node.position]
            case Operation(op="select"):
                condition, if_true, if_false = map(self.of, node.args)
                return None if condition is None else if_true if condition else if_false
        operands = self._all_of(node.args)
        return None if operands is None else self._apply(node, operands)

    def _all_of(self, expressions: Sequence[Index]) -> list[Number] | None:
        values = [value for value in map(self.of, expressions) if value is not None]
        return values if len(values) == len(expressions) else None

    def _apply(self, node: Node, operands: Sequence[Number]) -> Value:
        match node:
            case Load():
                return self._load(node.buffer, list(map(int, operands)))
            case Sum():
                values = dict(zip(node.args, map(int, operands)))
                terms = (scale * math.prod(map(values.__getitem__, factors)) for factors, scale in node.terms.items())
                return wrap(sum(terms), 64)
            case Checked():
                index, size = operands
                return max(min(index, size - 1), 0)
            case Operation(op="floordiv" | "mod"):
                dividend, divisor = operands
                return divmod(dividend, divisor)[node.op == "mod"] if divisor else None
            case Operation():
                return calculate(node.op, node.type, node.args[0].type, operands)
            case Comparison():
                return calculate(node.op, node.type, node.args[0].type, operands, node.predicate)
        return None

    def _load(self, buffer: Buffer, indices: list[int]) -> Value:
        layout = self._all_of([buffer.offset, buffer.position(indices)])
        if layout is None:
            return None
        self.reads.append((buffer, indices))
        byte_offset, position = map(int, layout)
        return self._tracer.read(buffer, byte_offset, position, self._statement)

    def _fold(self, loop: Fold) -> list[Value]:
        """Returns a fold's results. It keeps the notes of its first step with a NaN, or an Inf, or else its last."""
        extents = self._all_of(loop.extents)
        total = math.prod(map(int, extents or ()))
        if extents is None or total > self._tracer.steps_left:
            return [None] * len(loop.accumulators)
        self._tracer.steps_left -= total
        current = list(map(self.of, loop.initial))
        kept, kept_number, worst = None, 0, 0
        for number, counters in enumerate(itertools.product(*(range(int(extent)) for extent in extents))):
            variables: Variables = dict(zip((*loop.counters, *loop.accumulators), (*counters, *current)))
            step = _Scope(self._tracer, self._statement, variables, outer=self)
            current = list(map(step.of, loop.following))
            gravity = max(map(_gravity, (*current, *(each.value for each in step.observed))))
            if gravity > worst or not worst:
                kept, kept_number, worst = step, number, gravity
        if kept:
            self.observed_in_folds += [each._replace(step=Step(kept_number, total)) for each in kept.observed]
            self.observed_in_folds += kept.observed_in_folds
            self.reads += kept.reads
        return current


def _gravity(value: Value) -> int:
    if not isinstance(value, float) or math.isfinite(value):
        return 0
    return 2 if math.isnan(value) else 1
