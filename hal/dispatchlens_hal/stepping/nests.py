"""Evaluates the kernel IR of one op on arrays, so that linalg and the like keep their one definition.

A nest is evaluated at all of its points at once. Each of its counters has an axis, in front of those in use so far.
"""

import functools
import itertools
import math
from collections.abc import Mapping, Sequence

import numpy as np

from dispatchlens_analyses.kernels.ir import Branch, Buffer, Load, Loop, Nest, Repeat, Statement
from dispatchlens_analyses.kernels.signatures import DIVISIONS
from dispatchlens_analyses.symbolic import nodes
from dispatchlens_analyses.symbolic.nodes import Constant, Node, Operation, Sum
from dispatchlens_analyses.symbolic.value_nodes import Checked, Comparison, Fold, Result
from dispatchlens_grammar.errors import MalformedError
from dispatchlens_grammar.tree import Op
from dispatchlens_grammar.values.types import bit_width, is_float
from dispatchlens_hal.arrays import array_from
from dispatchlens_hal.stepping.accesses import both, gather, scatter
from dispatchlens_hal.stepping.faults import FaultKind
from dispatchlens_hal.stepping.frames import Frame
from dispatchlens_hal.stepping.memory import Space, Storage, View, each_row, element_count, tensor_of, whole_view
from dispatchlens_hal.stepping.reductions import COMBINERS, reduced, sum_of_products
from dispatchlens_hal.stepping.scalars import apply, select
from dispatchlens_hal.stepping.values import (
    Array,
    Data,
    Index,
    as_index,
    computed,
    dtype_of,
    greatest,
    index_data,
    number,
    settled,
    where,
)

_MOST_TERMS_AT_ONCE = 1 << 24
_PARTS = ("real", "imag")


def marked_if_divided_by_zero(frame: Frame, op: Op, quotient: Data, divisor: Data) -> Data:
    """Returns a quotient that is undefined where the divisor is 0. Masked lanes may divide by anything."""
    if not frame.run.checks or divisor.values.all():
        return quotient
    origin = frame.run.origin(op, "the result of a division by zero", FaultKind.DIVISION_BY_ZERO)
    origins = np.where(divisor.values == 0, np.int32(origin), quotient.all_origins())
    return Data(quotient.values, quotient.element, origins)


class Evaluation:
    """One execution of an op's statements, in `count` instances."""

    def __init__(self, frame: Frame, op: Op, origins: Sequence[Op], buffers: Mapping[Buffer, View], count: int) -> None:
        self.frame = frame
        self.op = op
        self.origins = origins
        self.count = count
        self._operands = buffers
        self._temporaries: dict[Buffer, View] = {}

    def run(self, statements: Sequence[Statement], scope: "Scope") -> None:
        for statement in statements:
            # What a statement loads may have changed since the one before.
            fresh = scope.without_loads()
            match statement:
                case Nest():
                    self._run_nest(statement, fresh)
                case Loop(counter, extent, body):
                    limit = fresh.index(extent)
                    for turn in range(greatest(limit)):
                        self.frame.run.check_deadline(self.op)
                        self.run(body, fresh.inner({counter: index_data(turn)}, _below(turn, limit)))
                case Branch(condition, body, otherwise):
                    holds = fresh.condition(condition)
                    self._run_where(holds, body, fresh)
                    self._run_where(~holds, otherwise, fresh)
                case Repeat(condition, body):
                    holds = np.ones(1, np.bool_)
                    while self._run_where(holds, body, scope):
                        self.frame.run.check_deadline(self.op)
                        holds = holds & scope.without_loads().inner({}, holds).condition(condition)
                case _:
                    raise MalformedError("its records are not written")

    def view_of(self, buffer: Buffer, scope: "Scope") -> View:
        if buffer in self._operands:
            return self._operands[buffer]
        view = self._temporaries.get(buffer)
        if view is None or nodes.free_in(*buffer.shape):
            sizes = [settled(np.maximum(np.atleast_1d(scope.index(size)), 0)) for size in buffer.shape]
            if view is None or not all(map(np.array_equal, sizes, view.sizes)):
                view = self._temporaries[buffer] = self._new_view(buffer, sizes)
        return view

    def _new_view(self, buffer: Buffer, sizes: Sequence[Index]) -> View:
        if buffer.data is not None:
            values = array_from(np.frombuffer(buffer.data(), np.uint8), buffer.element, list(map(greatest, sizes)))
            return tensor_of(Data(values[..., None], buffer.element))
        storage = Storage.unwritten(buffer.element, Space.VALUE, self.count, element_count(sizes), origin=0)
        return whole_view(storage, each_row(self.count), sizes, is_tensor=True)

    def _run_where(self, holds: Array, statements: Sequence[Statement], scope: "Scope") -> bool:
        inner = scope.inner({}, holds)
        if inner.active is not None and not inner.active.any():
            return False
        self.run(statements, inner)
        return True

    def _run_nest(self, nest: Nest, outer: "Scope") -> None:
        extents = [outer.index(extent) for extent in nest.extents]
        if any(greatest(extent) <= 0 for extent in extents):
            return
        scope = outer.across(nest.variables, extents)
        # Every value is read before any is written.
        writes = [(place, list(map(scope.index, place.args)), scope.of(value)) for place, value in nest.stores]
        for place, indices, data in writes:
            view = self.view_of(place.buffer, scope)
            if len(indices) > len(view.sizes):  # It is one part of a complex number.
                part = _PARTS[greatest(indices.pop())]
                whole = gather(self.frame, self.op, view, indices, scope.active)
                values = np.broadcast_to(
                    whole.values, np.broadcast_shapes(whole.values.shape, data.values.shape)
                ).copy()
                setattr(values, part, data.values)
                data = computed(values, view.element, [data])
            scatter(self.frame, self.op, view, indices, data, scope.active)


class Scope:
    """The values of expressions, given those of some variables."""

    def __init__(
        self,
        evaluation: Evaluation,
        variables: Mapping[Node, Data],
        active: Array | None = None,
        shape: tuple[int, ...] = (),
        outer: "Scope | None" = None,
    ) -> None:
        self.active = active
        """Which points and instances take part, or None if all do."""
        self._evaluation = evaluation
        self._variables = variables
        self._shape = shape  # Of the axes in use, without that of the instances.
        self._outer = outer
        self._known: dict[Node, Data] = dict(variables)
        self._folds: dict[Fold, list[Data]] = {}

    def without_loads(self) -> "Scope":
        """Returns a scope with the same variables, which has computed nothing yet."""
        variables: dict[Node, Data] = {}
        scope: Scope | None = self
        while scope:
            variables = {**scope._variables, **variables}
            scope = scope._outer
        return Scope(self._evaluation, variables, self.active, self._shape)

    def inner(self, variables: Mapping[Node, Data], active: Array | None, shape: tuple[int, ...] = ()) -> "Scope":
        return Scope(self._evaluation, variables, both(self.active, active), (*shape, *self._shape), self)

    def across(self, variables: Sequence[Node], extents: Sequence[Index]) -> "Scope":
        """Returns a scope in which some counters run along new axes."""
        shape = tuple(map(greatest, extents))
        rank = len(shape) + len(self._shape)
        points = [np.arange(size).reshape((-1,) + (1,) * (rank - axis)) for axis, size in enumerate(shape)]
        active = functools.reduce(both, map(_below, points, extents), None)
        return self.inner(dict(zip(variables, map(index_data, points))), active, shape)

    def of(self, node: Node) -> Data:
        known = self._known.get(node)
        if known is None:
            is_outer = self._outer is not None and self._outer._has_all_for(node, self)
            known = self._known[node] = self._outer.of(node) if self._outer and is_outer else self._evaluate(node)
        return known

    def index(self, index: nodes.Index) -> Index:
        if isinstance(index, int):
            return index
        data = self.of(index)
        self._report_use(data, "takes an index from")
        return as_index(data.values)

    def condition(self, node: Node) -> Array:
        data = self.of(node)
        self._report_use(data, "branches on")
        return data.values

    def _has_all_for(self, node: Node, inner: "Scope") -> bool:
        return node.free.isdisjoint(inner._variables) and inner.active is self.active

    def _report_use(self, data: Data, use: str) -> None:
        if data.origins is not None:
            origins = data.origins if self.active is None else data.origins * self.active
            self._evaluation.frame.run.report_use(self._evaluation.op, origins, use)

    def _variable(self, node: Node) -> Data:
        if node in self._variables:
            return self._variables[node]
        if self._outer is None:
            raise MalformedError("it uses a value that only a launch has")
        return self._outer._variable(node)

    def _evaluate(self, node: Node) -> Data:
        match node:
            case Constant():
                return number(node.value, node.type)
            case Load():
                return self._load(node)
            case Result():
                if node.loop not in self._folds:
                    self._folds[node.loop] = self._fold(node.loop)
                return self._folds[node.loop][node.position]
            case Sum():
                factors = {factor: self.of(factor) for factor in node.args}
                terms = (scale * math.prod(factors[each].values for each in term) for term, scale in node.terms.items())
                return computed(np.asarray(sum(terms)), node.type, factors.values())
            case Checked():
                return self._checked(node)
            case Comparison():
                return apply(node.op, *map(self.of, node.args), element=node.type, predicate=node.predicate)
            case Operation():
                operands = list(map(self.of, node.args))
                if node.op == "select":
                    return select(*operands)
                result = apply(node.op, *operands, element=node.type)
                if node.op in DIVISIONS:
                    return marked_if_divided_by_zero(self._evaluation.frame, self._evaluation.op, result, operands[1])
                return result
        return self._variable(node)

    def _load(self, load: Load) -> Data:
        evaluation = self._evaluation
        view = evaluation.view_of(load.buffer, self)
        indices = list(map(self.index, load.args))
        part = _PARTS[greatest(indices.pop())] if len(indices) > len(view.sizes) else None
        # Only points that take no part can be outside. To mask just those keeps the load as small as its indices.
        mask = self.active if self.active is not None and self.active.ndim == 1 else None
        for index, size in zip(indices, view.sizes):
            is_inside = np.atleast_1d((index >= 0) & (index < size))
            if not is_inside.all():
                mask = both(mask, is_inside)
        data = gather(evaluation.frame, evaluation.op, view, indices, mask)
        return data if part is None else Data(getattr(data.values, part), load.type, data.origins)

    def _checked(self, node: Checked) -> Data:
        index, size = (np.atleast_1d(self.index(argument)) for argument in node.args)
        is_stray = (index < 0) | (index >= size)
        if self.active is not None:
            is_stray = is_stray & self.active
        run = self._evaluation.frame.run
        if run.checks and is_stray.any():
            bad_index, extent = (np.broadcast_to(each, is_stray.shape)[is_stray][0] for each in (index, size))
            op = self._evaluation.origins[node.origin]
            run.report(
                FaultKind.OUT_OF_BOUNDS, op, f"{op.name} uses the index {bad_index} where the extent is {extent}"
            )
        return index_data(np.maximum(np.minimum(index, size - 1), 0))

    def _fold(self, loop: Fold) -> list[Data]:
        extents = [self.index(extent) for extent in loop.extents]
        current = [self.of(value) for value in loop.initial]
        if all(greatest(extent) > 0 for extent in extents) and (result := self._reordered(loop, extents, current[0])):
            return [result]
        for turn in itertools.product(*(range(greatest(extent)) for extent in extents)):
            takes_part = functools.reduce(both, map(_below, turn, extents), None)
            variables: dict[Node, Data] = dict(zip(loop.counters, map(index_data, turn)))
            variables.update(zip(loop.accumulators, current))
            following = list(map(self.inner(variables, takes_part).of, loop.following))
            if takes_part is not None:
                following = [where(takes_part, new, old) for new, old in zip(following, current)]
            current = following
        return current

    def _reordered(self, loop: Fold, extents: Sequence[Index], initial: Data) -> Data | None:
        """Returns the result of a fold that only combines terms, all of which are computed at once."""
        accumulator, *others = loop.accumulators
        update = loop.following[0]
        terms = [argument for argument in update.args if argument is not accumulator]
        if others or update.op not in COMBINERS or len(terms) != 1 or accumulator in terms[0].free:
            return None
        if is_float(update.type) and bit_width(update.type) < 32:
            return None  # Each step rounds so much that the order shows.
        term = terms[0]
        shape = list(map(greatest, extents))
        scope = self.across(loop.counters, extents)
        axes = range(len(shape))
        mask = functools.reduce(
            both, (_below(scope.of(each).values, n) for each, n in zip(loop.counters, extents)), None
        )

        def spread(data: Data) -> Data:
            """Gives the data all axes, and the full length along those that are summed."""
            ones = (1,) * (len(scope._shape) + 1 - data.values.ndim)
            full_shape = (*shape, *(ones + data.values.shape)[len(shape) :])
            return data.moved(lambda array: np.broadcast_to(array, full_shape))

        if (update.op, term.op) in (("addf", "mulf"), ("addi", "muli")) and dtype_of(term.type) != np.bool_:
            factors = [scope.of(factor) for factor in term.args]
            if mask is not None:
                factors = [where(mask, factor, number(0, term.type)) for factor in factors]
            total = sum_of_products(spread(factors[0]), spread(factors[1]), axes, term.type)
        elif math.prod(scope._shape) * self._evaluation.count <= _MOST_TERMS_AT_ONCE:
            total = reduced(update.op, spread(scope.of(term)), axes, mask)
        else:
            return None
        return apply(update.op, initial, total)


def _below(counter: Index, extent: Index) -> Array | None:
    """Returns which instances have a counter within their extent, or None if they all have the same extent."""
    return None if isinstance(extent, int) else np.less(counter, extent)
