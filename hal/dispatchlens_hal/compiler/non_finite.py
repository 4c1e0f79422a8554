"""Rewrites a kernel to find the NaNs and Infs that it makes, also where none reaches memory.

Screens are cheap. They only say that such a value reached an op which may swallow it, such as a maximum or a cast to
an integer. Every other op passes it on to an output, where a scan finds it.

Blames are exact and slow. Beside each value they compute the op that made a NaN or an Inf on which the value depends.
A select depends only on the operand that it chooses, so `x > 0 ? log(x) : 0` blames nothing.
"""

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from dispatchlens_analyses.kernels.effect_nodes import Blame, Probe, Screen
from dispatchlens_analyses.kernels.elements import BOOLEAN, accumulation_type, cast
from dispatchlens_analyses.kernels.folds import folds_in
from dispatchlens_analyses.kernels.ir import (
    Branch,
    Kernel,
    Load,
    Nest,
    Repeat,
    Statement,
    Store,
    all_expressions,
    map_statements,
)
from dispatchlens_analyses.symbolic.building import all_of, build, compare, rebuild, rewrite, select
from dispatchlens_analyses.symbolic.nodes import Constant, Node, Operation, Variable, constant, lift, plain, variable
from dispatchlens_analyses.symbolic.value_nodes import Comparison, Fold, Result
from dispatchlens_grammar.values.types import is_float

NAN_SLOT = 0
INF_SLOT = 1

_BLAME_TYPE = "i32"
_NO_BLAME = constant(0, _BLAME_TYPE)
_BLAME_OF_FIRST_ORIGIN = 1 << 30  # Later ops have less, so that a maximum picks the earliest.

# The result of these is NaN or Inf whenever an operand that matters is.
_PASSING_OPS = ("addf", "subf", "mulf", "fma", "negf", "absf", "sqrt", "extf", "select", "fold", "watch", "effect")
_FLOAT_CASTS = ("truncf", "convertf")
_TYPES_WITH_INFINITY = ("f64", "f32", "bf16", "f16")
_TYPES_WITH_THE_RANGE_OF_F32 = ("f64", "f32", "bf16")

# Attention masks hold the least finite float, or -1e9. They overflow to -inf on purpose.
_WIDE_MASK = -3e38
_HALF_MASK = -65000.0
_MASKS_UNDER_A_CAST = ((-math.inf, -1e30), (-1.01e9, -0.99e9))


def blamed_origin(blame: int) -> int | None:
    """Returns the position in `Kernel.origins` that a blame names. 0 means that the value came from an input."""
    return _BLAME_OF_FIRST_ORIGIN - blame if blame else None


def sums_in_a_narrow_range(kernel: Kernel) -> bool:
    """Returns whether a fold may overflow as the IR states it, though it does not in our wider accumulators."""
    for loop in folds_in(all_expressions(kernel.statements)):
        for following in loop.following:
            if following.op in ("addf", "mulf") and following.type not in _TYPES_WITH_THE_RANGE_OF_F32:
                return True
    return False


def with_screens(kernel: Kernel) -> Kernel:
    """Returns a kernel that also reports each NaN and Inf that one of its ops may swallow."""
    return replace(kernel, statements=_instrumented(kernel.statements, lambda value, _: rewrite([value], _screened)[0]))


def _instrumented(statements: Sequence[Statement], change: Callable[[Node, int], Node]) -> list[Statement]:
    """Returns the statements with `change(value, origin)` in place of each stored value and each condition."""

    def instrument(statement: Statement) -> Statement:
        if isinstance(statement, Nest):
            stores = [Store(place, change(value, statement.origin)) for place, value in statement.stores]
            return replace(statement, stores=stores)
        if isinstance(statement, Branch | Repeat):
            return replace(statement, condition=change(statement.condition, 0))
        return statement

    return map_statements(statements, instrument)


def _screened(_original: Node, expression: Node) -> Node:
    keeps_infinity = expression.op in _FLOAT_CASTS and expression.type in _TYPES_WITH_INFINITY
    if expression.op in _PASSING_OPS or keeps_infinity:
        return expression
    # An accumulator is left as it is, so that its fold may still be reordered. The fold's result is screened instead.
    operands = tuple(
        Screen(operand) if is_float(operand.type) and not isinstance(operand, Constant | Variable | Screen) else operand
        for operand in expression.args
    )
    return expression if operands == expression.args else expression.with_args(operands)


def with_blames(probed: Kernel) -> Kernel:
    """Returns a kernel that reports the first op to make a NaN, and an Inf, that any store or condition depends on.

    `probed` has a probe on each float op. The folds of the result run in order, at the precision that the IR states.
    """

    def reporting(value: Node, origin: int) -> Node:
        traced = _Blamer(origin).trace(value)
        result = traced.value
        for slot, blame in ((NAN_SLOT, traced.nan), (INF_SLOT, traced.inf)):
            if blame is not _NO_BLAME:
                result = Blame(result, blame, slot)
        return result

    def with_plain_places(nest: Statement) -> Statement:
        if not isinstance(nest, Nest):
            return nest
        places = rewrite(nest.places, _without_probe)
        extents = [plain(extent) for extent in rewrite(nest.extents, _without_probe)]
        stores = [Store(place.expect(Load), store.value) for place, store in zip(places, nest.stores)]
        return replace(nest, extents=extents, stores=stores)

    return replace(probed, statements=map_statements(_instrumented(probed.statements, reporting), with_plain_places))


def _without_probe(_original: Node, expression: Node) -> Node:
    return expression.value if isinstance(expression, Probe) else expression


class _Traced(NamedTuple):
    """A value without its probes, and its two blames."""

    value: Node
    nan: Node = _NO_BLAME
    inf: Node = _NO_BLAME


class _Blamer:
    """Works out the blames of one statement's expressions. An op that has no probe counts as `origin`."""

    def __init__(self, origin: int) -> None:
        self._origin = origin
        self._traced: dict[Node, _Traced] = {}

    def trace(self, expression: Node) -> _Traced:
        if expression not in self._traced:
            self._traced[expression] = self._trace_anew(expression)
        return self._traced[expression]

    def _trace_anew(self, expression: Node) -> _Traced:
        match expression:
            case Probe():
                result, _guard, *operands = expression.args
                return self._trace_op(result, operands, expression.origin)
            case Fold():
                return self._trace_fold(expression)
            case Result():
                loop = self.trace(expression.loop)
                return loop._replace(value=expression.with_args([loop.value]))
            case Operation(op="select"):
                return self._trace_select(expression)
        return self._trace_op(expression, expression.args, self._origin)

    def _trace_op(self, expression: Node, operands: Sequence[Node], origin: int) -> _Traced:
        """Traces an op. The operands are given apart, since an op on constants has been folded and has none."""
        value = rebuild(expression, [self.trace(arg).value for arg in expression.args])
        sources = [self.trace(operand) for operand in operands]
        if _tests_for_non_finite(value):
            return _Traced(value)
        nan = _earliest(source.nan for source in sources)
        inf = _earliest(source.inf for source in sources)
        if value.op == "divf" and _is_logistic_denominator(value.args[1]):
            inf = sources[0].inf  # The exponential may overflow, and the quotient is then rightly 0.
        if not is_float(value.type):
            return _Traced(value, nan, inf)
        if isinstance(value, Load):
            comes_from_outside = value.buffer.binding is not None
            return _Traced(value, _earliest([nan, _blame_if(_is_nan(value), 0)]) if comes_from_outside else nan, inf)
        if not operands:
            return _Traced(value)

        floats = [source.value for source in sources if is_float(source.value.type)]
        makes_nan = all_of([_is_nan(value), *(compare("ord", operand, operand) for operand in floats)])
        makes_inf = all_of([_is_infinite(value), *map(_is_finite, floats), _negated(_is_masked(value, floats))])
        return _Traced(
            value, _earliest([nan, _blame_if(makes_nan, origin)]), _earliest([inf, _blame_if(makes_inf, origin)])
        )

    def _trace_select(self, expression: Node) -> _Traced:
        condition, if_true, if_false = map(self.trace, expression.args)
        return _Traced(
            value=select(condition.value, if_true.value, if_false.value),
            nan=_earliest([condition.nan, select(condition.value, if_true.nan, if_false.nan)]),
            inf=_earliest([condition.inf, select(condition.value, if_true.inf, if_false.inf)]),
        )

    def _trace_fold(self, loop: Fold) -> _Traced:
        """Gives a fold two more accumulators, which gather the blames of all its steps."""
        initial = [self.trace(value) for value in loop.initial]
        following = [self.trace(value) for value in loop.following]
        nan_so_far = variable(kind=_BLAME_TYPE)
        inf_so_far = variable(kind=_BLAME_TYPE)
        traced = Fold(
            loop.counters,
            [self.trace(lift(extent)).value for extent in loop.extents],
            [*loop.accumulators, nan_so_far, inf_so_far],
            [
                *(start.value for start in initial),
                _earliest(start.nan for start in initial),
                _earliest(start.inf for start in initial),
            ],
            [
                *(step.value for step in following),
                _earliest([nan_so_far, _earliest(step.nan for step in following)]),
                _earliest([inf_so_far, _earliest(step.inf for step in following)]),
            ],
        )
        *_, nan, inf = traced.results()
        return _Traced(traced, nan, inf)


def _earliest(blames: Iterable[Node]) -> Node:
    distinct = [blame for blame in dict.fromkeys(blames) if blame is not _NO_BLAME]
    return functools.reduce(lambda left, right: build("maxsi", _BLAME_TYPE, left, right), distinct or [_NO_BLAME])


def _blame_if(condition: Node, origin: int) -> Node:
    return select(condition, constant(_BLAME_OF_FIRST_ORIGIN - origin, _BLAME_TYPE), _NO_BLAME)


def _negated(condition: Node) -> Node:
    return build("xori", BOOLEAN, condition, constant(1, BOOLEAN))


def _widened(value: Node) -> Node:
    """Returns a float in a type that can hold an Inf, and every bound that it is compared with."""
    return cast(value, accumulation_type(value.type))


def _is_nan(value: Node) -> Node:
    return compare("uno", value, value)


def _magnitude_against_infinity(predicate: str, value: Node) -> Node:
    wide = _widened(value)
    return compare(predicate, build("absf", wide.type, wide), constant(math.inf, wide.type))


def _is_infinite(value: Node) -> Node:
    return _magnitude_against_infinity("oeq", value)


def _is_finite(value: Node) -> Node:
    return _magnitude_against_infinity("olt", value)


def _lies_between(value: Node, low: float, high: float) -> Node:
    wide = _widened(value)
    return all_of([compare("oge", wide, constant(low, wide.type)), compare("ole", wide, constant(high, wide.type))])


def _is_masked(result: Node, operands: Sequence[Node]) -> Node:
    """Returns whether a result is negative and has an attention mask as an operand. An accumulator is no mask."""
    is_mask: Node = constant(0, BOOLEAN)
    for operand in operands:
        intervals = [(-math.inf, _HALF_MASK if operand.type == "f16" else _WIDE_MASK)]
        if operand.type != result.type:
            intervals += _MASKS_UNDER_A_CAST
        for low, high in intervals if not isinstance(operand, Variable) else ():
            is_mask = build("ori", BOOLEAN, is_mask, _lies_between(operand, low, high))
    return all_of([is_mask, _lies_between(result, -math.inf, 0)])


def _tests_for_non_finite(expression: Node) -> bool:
    """Returns whether a comparison tests for NaN or Inf, in which case the program expects them."""
    if not isinstance(expression, Comparison) or expression.op != "cmpf":
        return False
    left, right = expression.args
    against_infinity = left.op == "absf" and isinstance(right, Constant) and math.isinf(right.value)
    return expression.predicate in ("uno", "ord") or left is right or against_infinity


def _is_logistic_denominator(value: Node) -> bool:
    """Returns whether a value is `c + exp(x)`, as in a sigmoid."""
    return value.op == "addf" and {term.op for term in value.args} in ({"constant", "exp"}, {"constant", "exp2"})
