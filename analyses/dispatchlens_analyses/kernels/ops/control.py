"""scf and calls. Inside a scalar body, loops and conditions become expressions. Outside one, they become statements."""

from collections.abc import Sequence
from typing import NamedTuple

from dispatchlens_analyses.kernels.builder import KernelBuilder, lowers
from dispatchlens_analyses.kernels.checks import expect_count, expect_nonzero, expect_some
from dispatchlens_analyses.kernels.elements import BOOLEAN, cast, checked_select, is_integer
from dispatchlens_analyses.kernels.folds import accumulator_of, fold_values
from dispatchlens_analyses.kernels.ir import Branch, delinearize
from dispatchlens_analyses.kernels.operands import OpReader, as_data, as_scalar
from dispatchlens_analyses.kernels.tensors import Data, Tensor, Value, boxed
from dispatchlens_analyses.symbolic.building import compare
from dispatchlens_analyses.symbolic.nodes import (
    INDEX,
    Constant,
    Index,
    Node,
    ceil_div,
    constant,
    lift,
    maximum,
    plain,
    product,
    unknown,
    variable,
)
from dispatchlens_grammar.errors import MalformedError
from dispatchlens_grammar.tree import Block
from dispatchlens_grammar.values.patterns import symbol_path


class _CarriedValues:
    """Temporaries for the values that pass from one iteration to the next, or out of a branch."""

    def __init__(self, builder: KernelBuilder, examples: Sequence[Value]) -> None:
        self._statements = builder.statements
        self._is_tensor = [isinstance(value, Tensor) for value in examples]
        self._places = [self._statements.temporary(tensor.element, tensor.shape) for tensor in _as_tensors(examples)]

    def write(self, values: Sequence[Value]) -> None:
        expect_count(values, len(self._places), "yielded values")
        for places, tensor in zip(self._places, _as_tensors(values)):
            self._statements.store(places, tensor)
        self._statements.flush()

    def read(self) -> list[Data]:
        values: list[Data] = []
        for places, is_tensor in zip(self._places, self._is_tensor):
            values.append(Tensor(places.shape, places.variables, places.value) if is_tensor else places.value)
        return values


def _as_tensors(values: Sequence[Value]) -> list[Tensor]:
    return [boxed(as_data(value, "carried value")) for value in values]


class _Range(NamedTuple):
    """The values of an induction variable."""

    lower: Index
    step: Index
    trip_count: Index

    def at(self, trip: Index) -> Node:
        return lift(self.lower + trip * self.step)


def _range(lower: Index, upper: Index, step: Index) -> _Range:
    expect_nonzero(step, "its step")
    return _Range(lower, step, trip_count=maximum(ceil_div(upper - lower, step), 0))


@lowers("scf.for")
def counted_loop(builder: KernelBuilder, op: OpReader) -> Sequence[Value]:
    counter_type = op.scalar("lower").type
    if not is_integer(counter_type):
        raise MalformedError(f"its bounds have the type {counter_type}, but should be integers")
    is_signed = op.view.attribute("unsigned_cmp") is None
    lower, upper, step = (
        plain(cast(op.scalar_of_type(field, counter_type), INDEX, is_signed)) for field in ("lower", "upper", "step")
    )
    steps = _range(lower, upper, step)
    if builder.context.is_in_scalar_body:
        return _loop_as_fold(builder, op, steps, counter_type)
    initial = op.values("initial")
    carried = _CarriedValues(builder, initial)
    carried.write(initial)
    with builder.statements.loop(steps.trip_count) as trip:
        counter = cast(steps.at(trip), counter_type)
        carried.write(builder.lower_block(op.block(), [counter, *carried.read()]))
    return carried.read()


def _loop_as_fold(builder: KernelBuilder, op: OpReader, steps: _Range, counter_type: str) -> list[Node]:
    initial = op.scalars("initial")
    elements = [value.type for value in initial]
    trip = variable(steps.trip_count)
    accumulators = [accumulator_of(element) for element in elements]
    arguments = [cast(steps.at(trip), counter_type), *accumulators]
    following = builder.lower_scalar_body(op.block(), arguments, elements, repeats=steps.trip_count)
    return fold_values([trip], [steps.trip_count], accumulators, initial, following)


@lowers("scf.forall")
def parallel_loop(builder: KernelBuilder, op: OpReader) -> list[Tensor]:
    ranges = _forall_ranges(op)
    trip_counts = [steps.trip_count for steps in ranges]
    results = [builder.statements.copy_of(tensor) for tensor in op.tensors("initial")]
    with builder.statements.loop(product(trip_counts), is_parallel=True, is_stated=True) as position:
        trips = delinearize(position, trip_counts)
        counters = [steps.at(trip) for steps, trip in zip(ranges, trips)]
        builder.lower_block(op.block(), counters, shared=results)
    return results


def _forall_ranges(op: OpReader) -> list[_Range]:
    """Returns the range of each loop. The normalized form states only the upper bounds."""
    upper_bounds = op.indices("static_upper_bound")
    rank = len(upper_bounds)
    lower_bounds = op.indices("static_lower_bound") or [0] * rank
    steps = op.indices("static_step") or [1] * rank
    expect_count(lower_bounds, rank, "lower bounds")
    expect_count(steps, rank, "steps")
    return list(map(_range, lower_bounds, upper_bounds, steps))


@lowers("scf.forall.in_parallel", "scf.execute_region")
def inline_region(builder: KernelBuilder, op: OpReader) -> list[Value]:
    return builder.lower_block(op.block())


@lowers("scf.while")
def conditional_loop(builder: KernelBuilder, op: OpReader) -> list[Data]:
    """Runs the first region, and while that says to go on, the second region and then the first again."""
    statements = builder.statements
    initial = op.values("initial")
    before_arguments = _CarriedValues(builder, initial)
    goes_on = statements.scalar_temporary(BOOLEAN)
    before_arguments.write(initial)
    iteration_count = unknown("a loop in the kernel ends by its data")
    with statements.repeat_while(goes_on), builder.context.repeated(iteration_count):
        yielded = builder.lower_block(op.block(0), before_arguments.read())
        expect_some(yielded, "condition")
        condition, *forwarded = yielded
        after_arguments = _CarriedValues(builder, forwarded)
        statements.store(boxed(goes_on), boxed(as_scalar(condition, "condition")))
        after_arguments.write(forwarded)
        with statements.when(goes_on):
            before_arguments.write(builder.lower_block(op.block(1), after_arguments.read()))
    return after_arguments.read()


class _Case(NamedTuple):
    """A block, and when it runs."""

    condition: Node
    block: Block


@lowers("scf.if")
def conditional(builder: KernelBuilder, op: OpReader) -> Sequence[Value]:
    case = _Case(op.scalar_of_type("condition", BOOLEAN), op.block(0))
    has_else = len(op.source_op.regions) > 1
    return _first_case(builder, [case], default=op.block(1) if has_else else None)


@lowers("scf.index_switch")
def switch(builder: KernelBuilder, op: OpReader) -> Sequence[Value]:
    selector = op.scalar_of_type("selector", INDEX)
    conditions = [compare("eq", selector, number) for number in op.view.integers("cases")]
    blocks = [region.blocks[0] for region in op.source_op.regions]
    expect_count(blocks, len(conditions) + 1, "regions")
    # The generic form has the default region first, and the custom form has it last.
    default = blocks.pop(0 if op.source_op.is_generic else -1)
    return _first_case(builder, list(map(_Case, conditions, blocks)), default)


def _first_case(builder: KernelBuilder, cases: Sequence[_Case], default: Block | None) -> Sequence[Value]:
    """Runs the first case whose condition holds, or else the default. The work of all that may run is counted."""
    if not cases:
        return [] if default is None else builder.lower_block(default)
    condition, block = cases[0]
    if isinstance(condition, Constant):
        return builder.lower_block(block) if condition.value else _first_case(builder, cases[1:], default)
    if builder.context.is_in_scalar_body:
        return _cases_as_selects(builder, cases, default)
    return _cases_as_branch(builder, cases, default)


def _cases_as_selects(builder: KernelBuilder, cases: Sequence[_Case], default: Block | None) -> list[Node]:
    condition, block = cases[0]
    with builder.context.guarded(condition):
        if_true = builder.lower_scalar_block(block, [])
    with builder.context.guarded(compare("eq", condition, constant(0, BOOLEAN))):
        if_false = [as_scalar(value, "yielded value") for value in _first_case(builder, cases[1:], default)]
    expect_count(if_false, len(if_true), "yielded values")
    return [checked_select(condition, first, second) for first, second in zip(if_true, if_false)]


def _cases_as_branch(builder: KernelBuilder, cases: Sequence[_Case], default: Block | None) -> list[Data]:
    condition, block = cases[0]
    branch = Branch(condition, [])
    with builder.statements.into(branch.body):
        yielded = builder.lower_block(block)
        results = _CarriedValues(builder, yielded)
        results.write(yielded)
    with builder.statements.into(branch.otherwise):
        results.write(_first_case(builder, cases[1:], default))
    builder.statements.emit(branch)
    return results.read()


@lowers("func.call", "util.call")
def call(builder: KernelBuilder, op: OpReader) -> list[Value]:
    callee = op.view.require("callee")
    path = symbol_path(callee)
    resolved = op.source_op.anchor.chunk.resolve(path, op.source_op)
    if not resolved or len(resolved) != len(path) or not resolved[-1].body:
        raise MalformedError(f"{callee} has no body here")
    return builder.inline(resolved[-1], op.values("operand"))
