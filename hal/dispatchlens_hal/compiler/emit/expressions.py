"""Emits expressions. Each is computed once, in the outermost scope that knows all of its variables."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from dispatchlens_analyses.kernels.ir import Buffer
from dispatchlens_analyses.symbolic.building import substitute
from dispatchlens_analyses.symbolic.nodes import Index, Node, stride_along, variable
from dispatchlens_grammar.values.types import bit_width, storage_bits
from dispatchlens_hal.compiler.emit import memory, narrow_floats
from dispatchlens_hal.compiler.emit.instructions import (
    I32,
    I64,
    VOID,
    Instructions,
    Value,
    register_type,
    vector_of,
    width_of,
)
from dispatchlens_hal.compiler.emit.operations import combine, operate
from dispatchlens_hal.compiler.folds import reorderable_updates
from dispatchlens_hal.compiler.nests import SHUFFLED_STRIDES
from dispatchlens_hal.compiler.stages import Schedule

if TYPE_CHECKING:
    from dispatchlens_hal.compiler.emit.instruments import Recorder


class Lanes(NamedTuple):
    counter: Node
    first: Node  # Stands for the counter in lane 0.
    width: int
    mask: Value | None
    varying: frozenset[Node]  # The counter, and the accumulators that differ from lane to lane.


def _identity(op: str, kind: str) -> float:
    half = 1 << bit_width(kind) - 1
    ends = {"maxsi": -half, "minsi": half - 1, "andi": -1, "minui": -1, "mulf": 1, "muli": 1, "addf": -0.0}
    return ends.get(op, {"max": -math.inf, "min": math.inf}.get(op[:3], 0) if op.endswith("f") else 0)


class Expressions:
    recorder: Recorder

    def __init__(self, code: Instructions, schedule: Schedule, base_of: Callable[[Buffer], Value]) -> None:
        self.schedule = schedule
        self.code = code
        self.base_of = base_of
        self.known: dict[Node, Value] = {}
        self.lanes: Lanes | None = None

    @contextlib.contextmanager
    def scope(self, bound: dict[Node, Value] | None = None, lanes: Lanes | None = None) -> Iterator[None]:
        before = self.known, self.lanes
        self.known, self.lanes = self.known | (bound or {}), lanes or self.lanes
        yield
        self.known, self.lanes = before

    def hoist(self, roots: Sequence[Node]) -> None:
        """Computes now whatever does not depend on loops that are still to open."""
        seen, pending = set(), list(reversed(roots))
        while pending:
            current = pending.pop()
            if current in seen or current in self.known:
                continue
            seen.add(current)
            if all(each in self.known for each in current.free):
                self.value(current)
            else:
                pending += reversed(current.args[:1] if current.op in ("keep", "prefetch") else current.args)

    def width(self, expression: Node) -> int:
        return self.lanes.width if self.lanes and not self.lanes.varying.isdisjoint(expression.free) else 0

    @property
    def mask(self) -> Value | None:
        return self.lanes.mask if self.lanes else None

    def value(self, expression: Index) -> Value:
        if isinstance(expression, int):
            return self.code.index(expression)
        found = self.known.get(expression)
        if found is None:
            found = self.known[expression] = self._compute(expression)
        return found

    def _compute(self, expression: Node) -> Value:
        code, op, args, width = self.code, expression.op, expression.args, self.width(expression)
        if op == "constant":
            return code.number(register_type(expression.type), expression.detail)
        if op == "load":
            return memory.from_storage(code, self.load(expression), expression.type)
        if op == "fold":
            return self._fold(expression)
        if op == "result":
            return self.value(args[0])[expression.detail]
        if op == "keep":
            self.store(args[1], self.value(args[0]))
            return self.value(args[0])
        if op == "prefetch":
            self.prefetch(args[1])
            return self.value(args[0])
        if op == "after":
            self.value(args[0])
            return self.value(args[1])
        if op == "effect":
            self.recorder.effect(expression.detail[0], args[1:2], expression.detail[1])
            return code.splat(self.value(args[0]), width)
        if op == "sum":
            return self._polynomial(expression, width)
        operands = [code.splat(self.value(arg), width) for arg in (args[:1] if op == "watch" else args)]
        if op in ("probe", "watch"):
            (self.recorder.probe if op == "probe" else self.recorder.watch)(expression, operands)
            return operands[0]
        if op == "checked":
            self.recorder.check_index(expression.detail, *operands)
            last = code.sub(operands[1], code.like(operands[1], 1))
            return code.intrinsic("smax", code.intrinsic("smin", operands[0], last), code.like(last, 0))
        return operate(code, expression, operands)

    def _polynomial(self, expression: Node, width: int) -> Value:
        code = self.code
        result = code.index(0)
        # Terms that are the same in every lane are added first, and those of outer loops before them.
        for factors, scale in sorted(expression.detail, key=lambda term: (any(map(self.width, term[0])), not term[0])):
            values = [*map(self.value, factors), *([code.index(scale)] if scale != 1 or not factors else [])]
            term = functools.reduce(code.mul, (code.splat(each, max(map(width_of, values))) for each in values))
            result = code.add(code.splat(result, width_of(term)), term)
        return code.splat(result, width)

    def _stride(self, position: Node) -> Index | None:
        assert self.lanes
        return (
            stride_along(position, self.lanes.counter)
            if position.free & self.lanes.varying == {self.lanes.counter}
            else None
        )

    def _in_first_lane(self, position: Node) -> Value:
        assert self.lanes
        return self.value(substitute([position], {self.lanes.counter: self.lanes.first})[0])

    def prefetch(self, load: Node) -> None:
        """Into the second-level cache."""
        place = self.code.element(self.base_of(load.detail), self.value(load.args[0]), memory.storage_type(load.type))
        self.code.intrinsic("prefetch", place, I32(0), I32(2), I32(1), result=VOID)

    def load(self, load: Node) -> Value:
        """As it lies in memory."""
        code, (position,), base = self.code, load.args, self.base_of(load.detail)
        width, element, bits = self.width(load), memory.storage_type(load.type), storage_bits(load.type)
        stride = self._stride(position) if width else None
        if bits < 8:
            if self.lanes and stride == 1 and width >= 8 and (position - self.lanes.counter) % (8 // bits) == 0:
                return memory.load_packed_run(code, base, self._in_first_lane(position), bits, width, self.mask)
            return memory.load_packed(code, base, self.value(position), bits, self.mask)
        is_run = isinstance(stride, int) and stride in (1, *SHUFFLED_STRIDES)
        place = code.element(base, self._in_first_lane(position) if is_run else self.value(position), element)
        if not width or stride == 1:
            value = memory.load_run(code, place, element, width, self.mask)
        elif isinstance(stride, int) and is_run:
            value = memory.load_strided(code, place, element, width, self.mask, stride)
        else:
            value = memory.gather(code, place, element, self.mask)
        self.recorder.access(load.detail, False, place, value, stride if is_run else None)
        return value

    def store(self, load: Node, value: Value) -> None:
        code, (position,), base, width = self.code, load.args, self.base_of(load.detail), self.width(load)
        value, element = memory.to_storage(code, code.splat(value, width), load.type), memory.storage_type(load.type)
        if storage_bits(load.type) < 8:
            memory.store_packed(code, value, base, self.value(position), storage_bits(load.type))
            return
        is_run = bool(width) and self._stride(position) == 1
        place = code.element(base, self._in_first_lane(position) if is_run else self.value(position), element)
        (memory.scatter if width and not is_run else memory.store_run)(code, value, place, self.mask)
        self.recorder.access(load.detail, True, place, value, 1 if is_run else None)

    @contextlib.contextmanager
    def loops(self, counters: Sequence[Node], extents: Sequence[Index], roots: Sequence[Node]) -> Iterator[None]:
        with contextlib.ExitStack() as opened:
            for counter, extent in zip(counters, extents):
                end = self.value(extent)
                if not isinstance(extent, int):
                    opened.enter_context(self.code.if_then(self.code.icmp_signed(">", end, self.code.index(0))))
                    opened.enter_context(self.scope())
                self.hoist(roots)
                opened.enter_context(
                    self.scope({counter: opened.enter_context(self.code.counting(self.code.index(0), end))})
                )
            yield

    def in_lanes(
        self, counter: Node, first: Value, width: int, mask: Value | None
    ) -> contextlib.AbstractContextManager[None]:
        lanes = Lanes(counter, variable(counter.detail.extent), width, mask, frozenset((counter,)))
        every = self.code.add(self.code.splat(first, width), self.code.numbers(I64, range(width)))
        return self.scope({lanes.first: first, counter: every}, lanes)

    def lane_mask(self, left: Value, width: int) -> Value:
        """The lanes below `left`."""
        code, narrow = self.code, register_type("i32")
        count = code.resize(code.intrinsic("smin", left, code.index(width)), narrow)
        return code.icmp_signed("<", code.numbers(narrow, range(width)), code.splat(count, width))

    def vector_steps(
        self, extent: Index, width: int, may_overlap: bool = False
    ) -> Iterator[tuple[Value, Value | None]]:
        """Opens the loops of a vectorized dimension one after the other, and gives the first index and mask in each."""
        code, end = self.code, self.value(extent)
        whole = extent // width * width
        if may_overlap and isinstance(extent, int) and extent > width:
            with code.counting(code.index(0), end, width) as first:
                yield (code.intrinsic("smin", first, code.index(extent - width)) if extent % width else first), None
            return
        rest = code.and_(end, code.index(-width))
        if whole != 0:
            with code.counting(code.index(0), rest, width) as first:
                yield first, None
        if whole != extent:
            with code.if_then(code.icmp_signed("<", rest, end)):
                yield rest, self.lane_mask(code.sub(end, rest), width)

    def _fold(self, loop: Node) -> list[Value]:
        code, accumulators, width = self.code, loop.detail.accumulators, self.width(loop)
        extents, initial, following = loop.detail.split(loop.args)
        steps = None if code.target.is_scalar else reorderable_updates(loop)
        if steps and not width and (chosen := self.schedule.fold_lanes.get(loop)):
            return self._fold_across_lanes(loop, steps, *chosen)
        kinds = [vector_of(register_type(each.type), width) for each in accumulators]
        slots = [code.slot(kind) for kind in kinds]
        for slot, value in zip(slots, initial):
            code.store(code.splat(self.value(value), width), slot)
        lanes = self.lanes._replace(varying=self.lanes.varying | set(accumulators)) if self.lanes and width else None
        with self.scope(), self.loops(loop.detail.variables, extents, following):
            current = [code.load(slot, typ=kind) for slot, kind in zip(slots, kinds)]
            with self.scope(dict(zip(accumulators, current)), lanes):
                if steps:
                    values = [
                        combine(code, op, old, code.splat(self.value(term), width))
                        for old, (op, term) in zip(current, steps)
                    ]
                else:
                    values = [code.splat(self.value(each), width) for each in following]
            for slot, value in zip(slots, values):
                code.store(value, slot)
        results = [code.load(slot, typ=kind) for slot, kind in zip(slots, kinds)]
        return [
            narrow_floats.rounded(code, value, each.type) if steps else value
            for value, each in zip(results, accumulators)
        ]

    def _fold_across_lanes(
        self, loop: Node, steps: Sequence[tuple[str, Node]], counter: Node, width: int
    ) -> list[Value]:
        """Each lane sums its own share, and the lanes are combined at the end."""
        code, terms = self.code, [term for _, term in steps]
        extents, initial, _ = loop.detail.split(loop.args)
        others = dict(zip(loop.detail.variables, extents))
        length = others.pop(counter)
        starts = [code.number(register_type(term.type), _identity(op, term.type), width) for op, term in steps]
        slots = [code.slot(start.type) for start in starts]
        for slot, start in zip(slots, starts):
            code.store(start, slot)
        with self.scope(), self.loops(list(others), list(others.values()), terms):
            self.hoist(terms)
            for first, mask in self.vector_steps(length, width):
                with self.in_lanes(counter, first, width, mask):
                    for slot, start, (op, term) in zip(slots, starts, steps):
                        old = code.load(slot, typ=start.type)
                        new = self._accumulate(op, old, code.splat(self.value(term), width))
                        code.store(new if mask is None else code.select(mask, new, old), slot)
        results = []
        for slot, start, (op, term), value in zip(slots, starts, steps, initial):
            partial = code.load(slot, typ=start.type)
            while (half := width_of(partial) // 2) > 0:
                partial = self._accumulate(
                    op, *(code.shuffle(partial, partial, range(at, at + half)) for at in (0, half))
                )
            results.append(
                narrow_floats.rounded(
                    code, combine(code, op, self.value(value), code.extract_element(partial, code.index(0))), term.type
                )
            )
        return results

    def _accumulate(self, op: str, old: Value, term: Value) -> Value:
        """An accumulator that starts at an infinity and ignores NaN never is NaN, so one comparison does."""
        if op in ("maxnumf", "minnumf"):
            return self.code.select(self.code.fcmp_ordered(">" if op == "maxnumf" else "<", term, old), term, old)
        return combine(self.code, op, old, term)
