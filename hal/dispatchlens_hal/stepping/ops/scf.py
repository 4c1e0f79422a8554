"""The loops and branches of scf. Instances that go different ways run in frames of their own, and then join again."""

from collections.abc import Sequence

import numpy as np

from dispatchlens_analyses.kernels.checks import expect_count, expect_some
from dispatchlens_grammar.errors import MalformedError
from dispatchlens_grammar.tree import Op
from dispatchlens_hal.stepping.frames import Frame, taken
from dispatchlens_hal.stepping.graphs import ControlFlowGraph, branch_condition
from dispatchlens_hal.stepping.memory import Value
from dispatchlens_hal.stepping.merging import merged
from dispatchlens_hal.stepping.reading import Body, OpReader, Step, steps
from dispatchlens_hal.stepping.scalars import bits_of, from_bits
from dispatchlens_hal.stepping.values import Array, Data, Index, as_index, settled, taken_index, widened


def trip_count(lower: Index, upper: Index, step: Index) -> Index:
    if np.any(step <= 0):
        raise MalformedError("its step is not positive")
    trips = (upper - lower + step - 1) // step
    return max(trips, 0) if isinstance(trips, int) else settled(np.maximum(trips, 0))


def _merged_all(frame: Frame, op: Op, old: Sequence[Value] | None, new: Sequence[Value], chosen: Array) -> list[Value]:
    if old is None:
        return [merged(frame, op, None, value, chosen) for value in new]
    expect_count(new, len(old), "yielded values")
    return [merged(frame, op, before, after, chosen) for before, after in zip(old, new)]


@steps("scf.for")
def counted_loop(op: OpReader) -> Step:
    bounds = [op.view.one(field) for field in ("lower", "upper", "step")]
    is_unsigned = op.view.attribute("unsigned_cmp") is not None
    initial = op.view.all("initial")
    body = op.body()

    def run_turns(frame: Frame, turns: range, lower: Index, step: Index, carried: list[Value]) -> list[Value]:
        element = frame.data(bounds[0]).element
        first = np.atleast_1d(lower)
        for turn in turns:
            frame.run.check_deadline(op.source_op)
            counter = first + turn * step
            carried = body(
                frame, [Data(counter if element == "index" else from_bits(counter, element), element), *carried]
            )
        return carried

    def compute(frame: Frame) -> list[Value]:
        operands = [frame.data(name) for name in bounds]
        for operand in operands:
            frame.run.report_use(op.source_op, operand.origins, "takes a bound from")
        lower, upper, step = (as_index(bits_of(x.values, x.element) if is_unsigned else x.values) for x in operands)
        trips = trip_count(lower, upper, step)
        carried = [frame[name] for name in initial]
        if isinstance(trips, int):
            return run_turns(frame, range(trips), lower, step, carried)
        done = 0
        for limit in np.unique(trips[trips > 0]).tolist():
            chosen = np.flatnonzero(trips >= limit)
            values = carried if len(chosen) == frame.count else [taken(value, chosen) for value in carried]
            own_bounds = taken_index(lower, chosen), taken_index(step, chosen)
            values = run_turns(frame.part(chosen), range(done, limit), *own_bounds, values)
            carried = _merged_all(frame, op.source_op, carried, values, chosen)
            done = limit
        return carried

    return op.gives_all(compute)


def _run_cases(frame: Frame, op: Op, cases: Array, bodies: Sequence[Body | None]) -> list[Value]:
    """Runs the body whose number each instance has in `cases`."""
    if cases.size == 1:
        body = bodies[cases.item()]
        return body(frame) if body else []
    results = None
    for case, body in enumerate(bodies):
        chosen = np.flatnonzero(cases == case)
        if body and chosen.size:
            results = _merged_all(frame, op, results, body(frame.part(chosen)), chosen)
    return results or []


@steps("scf.if")
def conditional(op: OpReader) -> Step:
    condition = op.view.one("condition")
    bodies = [op.body(0), op.body(1) if len(op.source_op.regions) > 1 else None]

    def compute(frame: Frame) -> list[Value]:
        holds = branch_condition(frame, op.source_op, frame.data(condition))
        return _run_cases(frame, op.source_op, np.where(holds, 0, 1), bodies)

    return op.gives_all(compute)


@steps("scf.index_switch")
def switch(op: OpReader) -> Step:
    selector = op.view.one("selector")
    numbers = op.view.integers("cases")
    bodies = [op.body(region) for region in range(len(numbers) + 1)]
    if op.source_op.is_generic:  # That form has the default region first.
        bodies.append(bodies.pop(0))

    def compute(frame: Frame) -> list[Value]:
        values = branch_condition(frame, op.source_op, frame.data(selector))
        matches = [*(values == number for number in numbers), np.ones(values.shape, np.bool_)]
        return _run_cases(frame, op.source_op, np.argmax(matches, axis=0), bodies)

    return op.gives_all(compute)


@steps("scf.while")
def conditional_loop(op: OpReader) -> Step:
    initial = op.view.all("initial")
    before, after = op.body(0), op.body(1)

    def compute(frame: Frame) -> list[Value]:
        results = None
        running = np.arange(frame.count)
        part = frame
        carried = [frame[name] for name in initial]
        while True:
            frame.run.check_deadline(op.source_op)
            yielded = before(part, carried)
            expect_some(yielded, "condition")
            condition, *forwarded = yielded
            goes_on = widened(branch_condition(part, op.source_op, condition), part.count)
            if not goes_on.all():
                results = _merged_all(frame, op.source_op, results, forwarded, running)
                if not goes_on.any():
                    return results
                forwarded = [taken(value, np.flatnonzero(goes_on)) for value in forwarded]
                running = running[goes_on]
                part = frame.part(running)
            carried = after(part, forwarded)

    return op.gives_all(compute)


@steps("scf.execute_region")
def inline_region(op: OpReader) -> Step:
    expect_some(op.source_op.regions, "region")
    return op.gives_all(ControlFlowGraph(op.source_op.regions[0]))
