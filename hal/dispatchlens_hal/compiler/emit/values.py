"""Tracks which expressions have been emitted, so that each is computed once, in the outermost scope that can."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from dispatchlens_analyses.kernels.effect_nodes import WithPlace
from dispatchlens_analyses.symbolic.nodes import Index, Node, Variable, descend
from dispatchlens_hal.compiler.emit.instructions import I1, Instructions, Value, width_of


class Lanes(NamedTuple):
    """The loop that runs across the lanes of a vector, at the point that is being emitted."""

    counter: Variable
    first: Node  # Stands for the counter in lane 0.
    width: int
    mask: Value | None  # The lanes that lie inside the loop, or None if all do.
    varying: frozenset[Variable]  # The counter, and the accumulators that differ from lane to lane.


class Values(ABC):
    """The LLVM values of the expressions that are in scope. A subclass says how to compute a new one."""

    def __init__(self, code: Instructions) -> None:
        self.code = code
        self.lanes: Lanes | None = None
        self._known: dict[Node, Value] = {}
        self._splats: dict[tuple[Index, int], Value] = {}  # Those of the innermost scope.

    @abstractmethod
    def _compute(self, expression: Node) -> Value:
        """Emits the instructions of an expression that is not known yet."""

    @abstractmethod
    def compute_together(self, roots: Sequence[Node]) -> None:
        """Computes the math functions of several similar values in lockstep."""

    def value(self, expression: Index) -> Value:
        """Returns the value of an expression, and emits it first if need be."""
        if isinstance(expression, int):
            return self.code.index(expression)
        if expression not in self._known:
            value = self._compute(expression)
            self._known[expression] = value
        return self._known[expression]

    def vector(self, expression: Index, width: int) -> Value:
        """Returns the value of an expression in each of `width` lanes, or as it is if `width` is 0."""
        if (expression, width) not in self._splats:
            splat = self.code.splat(self.value(expression), width)
            self._splats[expression, width] = splat
        return self._splats[expression, width]

    def bind(self, expression: Node, value: Value) -> None:
        """Gives an expression its value for the rest of the present scope."""
        self._known[expression] = value

    @contextlib.contextmanager
    def scope(self, bound: Mapping[Node, Value] | None = None, lanes: Lanes | None = None) -> Iterator[None]:
        """Forgets, when it ends, all that was computed inside it."""
        outer_known = self._known
        outer_lanes = self.lanes
        outer_splats, self._splats = self._splats, {}
        self._known = {**outer_known, **(bound or {})}
        self.lanes = lanes or outer_lanes
        yield
        self._known = outer_known
        self.lanes = outer_lanes
        self._splats = outer_splats

    def hoist(self, roots: Sequence[Node]) -> None:
        """Computes now whatever under the roots does not depend on loops that are still to open."""
        for expression in descend(roots, self._operands_to_compute):
            if all(variable in self._known for variable in expression.free):
                self.value(expression)

    def _operands_to_compute(self, expression: Node) -> Sequence[Node]:
        if expression in self._known:
            return ()
        return [expression.value] if isinstance(expression, WithPlace) else expression.args

    def width(self, expression: Node) -> int:
        """Returns the lanes of an expression's value, or 0 if it is the same in all of them."""
        if self.lanes is None or self.lanes.varying.isdisjoint(expression.free):
            return 0
        return self.lanes.width

    @property
    def mask(self) -> Value | None:
        """The lanes that are live, or None if all are."""
        return None if self.lanes is None else self.lanes.mask

    def for_each_live_lane(self, action: Callable[..., None], *operands: Value) -> None:
        """Emits an action on scalars in a loop over the live lanes, or just once if no operand is a vector."""
        code = self.code
        width = max(map(width_of, operands))
        if not width:
            action(*operands)
            return
        mask = self.mask or code.number(I1, 1, width)
        vectors = [code.splat(operand, width) for operand in operands]
        with code.counting(code.index(0), code.index(width)) as lane, code.if_then(code.extract_element(mask, lane)):
            action(*(code.extract_element(vector, lane) for vector in vectors))
