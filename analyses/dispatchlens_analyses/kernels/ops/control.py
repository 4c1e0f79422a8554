"""scf and calls. Inside a linalg body they become expressions; outside, statements."""

from collections.abc import Sequence
from typing import Any

from dispatchlens_analyses.kernels.builder import KernelBuilder, lowers
from dispatchlens_analyses.kernels.ir import Branch, Repeat, delinearize
from dispatchlens_analyses.kernels.ops.scalar import cast
from dispatchlens_analyses.kernels.tensors import Tensor, accumulator_of, fold_values
from dispatchlens_analyses.symbolic.building import all_of, compare, select
from dispatchlens_analyses.symbolic.nodes import (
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
from dispatchlens_grammar.tree import Op
from dispatchlens_grammar.values.patterns import symbol_path


class _Carried:
    """Temporaries for the values that pass between iterations, or out of branches."""

    def __init__(self, builder: KernelBuilder, like: Sequence[Any]) -> None:
        self._builder = builder
        self._is_tensor = [isinstance(value, Tensor) for value in like]
        self._places = [builder.temporary(tensor.element, tensor.shape) for tensor in map(_as_tensor, like)]

    def write(self, values: Sequence[Any]) -> None:
        for places, value in zip(self._places, values, strict=True):
            self._builder.store(places, _as_tensor(value))
        self._builder.flush()

    def read(self) -> list[Any]:
        pairs = zip(self._places, self._is_tensor)
        return [
            Tensor(each.shape, each.variables, each.value) if is_tensor else each.value for each, is_tensor in pairs
        ]


def _as_tensor(value: Any) -> Tensor:
    return value if isinstance(value, Tensor) else Tensor((), (), value)


def _trip_count(lower: Index, upper: Index, step: Index) -> Index:
    return maximum(ceil_div(upper - lower, step), 0)


@lowers("scf.for")
def counted_loop(builder: KernelBuilder, op: Op) -> Any:
    kind, block, initial = builder.field("lower").type, op.regions[0].blocks[0], builder.fields("initial")
    lower, upper, step = (plain(cast(builder.field(name), "index")) for name in ("lower", "upper", "step"))
    trips = _trip_count(lower, upper, step)
    if builder.is_pure:
        counter, accumulators = variable(trips), [accumulator_of(value.type) for value in initial]
        following = builder.run_pure(block, [cast(lift(lower + counter * step), kind), *accumulators], trips)
        return fold_values([counter], [trips], accumulators, initial, following)
    carried = _Carried(builder, initial)
    carried.write(initial)
    with builder.loop(trips) as counter:
        carried.write(builder.run(block, [cast(lift(lower + counter * step), kind), *carried.read()]))
    return carried.read()


@lowers("scf.forall")
def parallel_loop(builder: KernelBuilder, op: Op) -> Any:
    uppers = builder.indices("static_upper_bound")
    lowers_, steps = (
        builder.indices("static_lower_bound") or [0] * len(uppers),
        builder.indices("static_step") or [1] * len(uppers),
    )
    trips = [_trip_count(*each) for each in zip(lowers_, uppers, steps)]
    results = [builder.copy_of(value) for value in builder.fields("initial")]
    with builder.loop(product(trips), is_parallel=True) as counter:
        indices = [
            lift(lower + index * step) for lower, index, step in zip(lowers_, delinearize(counter, trips), steps)
        ]
        builder.run(op.regions[0].blocks[0], [*indices, *results], shared=len(results))
    return results


@lowers("scf.forall.in_parallel", "scf.execute_region")
def inline_region(builder: KernelBuilder, op: Op) -> Any:
    return builder.run(op.regions[0].blocks[0], [])


@lowers("scf.if")
def conditional(builder: KernelBuilder, op: Op) -> Any:
    return _choose(builder, op, [builder.field("condition")], list(range(len(op.regions))))


@lowers("scf.index_switch")
def switch(builder: KernelBuilder, op: Op) -> Any:
    tests = [compare("eq", builder.field("selector"), case) for case in op.view.integers("cases")]
    order = list(range(len(op.regions)))
    return _choose(builder, op, tests, order[1:] + order[:1] if op.is_generic else order)


def _choose(builder: KernelBuilder, op: Op, tests: list[Node], regions: list[int]) -> list[Any]:
    """Runs the region of the first test that holds, or else the one after them. Work counts for every region."""
    if not regions:
        return []
    block = op.regions[regions[0]].blocks[0]
    if not tests or (tests[0].op == "constant" and tests[0].detail):
        return builder.run(block, [])
    if tests[0].op == "constant":
        return _choose(builder, op, tests[1:], regions[1:])
    if builder.is_pure:
        outer = builder.guard
        builder.guard = all_of([outer, tests[0]])
        chosen = builder.run(block, [])
        builder.guard = all_of([outer, compare("eq", tests[0], constant(0, "i1"))])
        others, builder.guard = _choose(builder, op, tests[1:], regions[1:]), outer
        return [select(tests[0], *pair) for pair in zip(chosen, others)]
    branch = Branch(tests[0], [])
    builder.flush()
    with builder.nested(branch.body):
        values = builder.run(block, [])
        carried = _Carried(builder, values)
        carried.write(values)
    with builder.nested(branch.otherwise):
        carried.write(_choose(builder, op, tests[1:], regions[1:]))
    builder.emit(branch)
    return carried.read()


@lowers("scf.while")
def conditional_loop(builder: KernelBuilder, op: Op) -> Any:
    initial = builder.fields("initial")
    state, goes_on = _Carried(builder, initial), builder.temporary("i1", ()).value
    state.write(initial)
    loop = Repeat(goes_on, [])
    with builder.nested(loop.body, is_loop=True), builder.repeated(unknown("a loop in the kernel ends by its data")):
        condition, *values = builder.run(op.regions[0].blocks[0], state.read())
        passed = _Carried(builder, values)
        builder.store(_as_tensor(goes_on), _as_tensor(condition))
        passed.write(values)
        with builder.when(goes_on):
            state.write(builder.run(op.regions[1].blocks[0], passed.read()))
    builder.emit(loop)
    return passed.read()


@lowers("func.call", "util.call")
def call(builder: KernelBuilder, op: Op) -> Any:
    path = symbol_path(op.view.require("callee"))
    found = op.anchor.chunk.resolve(path, op)
    if len(found) != len(path) or not found[-1].body:
        raise ValueError(f"{op.view.require('callee')} has no body here")
    return builder.call(found[-1], builder.fields("operand"))
