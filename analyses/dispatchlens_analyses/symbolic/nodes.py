"""Expression nodes, and the arithmetic of indices behind their operators.

Equal expressions are one object, so `is` compares them. Index arithmetic is kept as a polynomial, in which like terms
are collected, and a division is simplified wherever the bounds of its operands allow.
"""

from __future__ import annotations

import itertools
import math
import weakref
from collections.abc import Hashable, Iterable, Iterator
from operator import attrgetter, itemgetter
from typing import Any, NamedTuple

from dispatchlens_analyses.symbolic.intervals import UNBOUNDED, Interval, indices_below, range_of_type
from dispatchlens_grammar.errors import MalformedError
from dispatchlens_grammar.values.types import is_float

INDEX = "index"
_LARGEST_SIZE = (1 << 32) - 1
_WRAPPING_RANGES = {"addi": Interval.plus, "subi": Interval.minus, "muli": Interval.times}
_EXACT_RANGES = {"floordiv": Interval.floor_divided, "minsi": Interval.minimum, "maxsi": Interval.maximum}
_BELOW_SECOND_ARGUMENT = ("mod", "checked")
_WIDENING_CASTS = ("extsi", "extui", "index_cast", "index_castui")

_serials = itertools.count()
_interned: weakref.WeakValueDictionary[Hashable, Node] = weakref.WeakValueDictionary()
_by_serial = attrgetter("serial")


class Node:
    """An expression. Make one with `node`, or with the functions of `building`, which also simplify it.

    `op` is an MLIR scalar op without its dialect, or one of the following. It decides what `detail` is.

    - `constant` holds a number, `variable` a `Variable`, `parameter` the ordinal of a push constant, `symbol` a
      `DynamicSize`, and `unknown` the reason. These are the leaves.
    - `sum` is a polynomial, which holds pairs of factors and their coefficient. `floordiv` and `mod` round down.
    - `load` reads the buffer that it holds. `checked` is an index that must lie below its second argument.
    - `fold` is a loop with accumulators, which holds a `Fold`. `result` is the final value of the accumulator whose
      position it holds.

    `free` has the variables that the value depends on, and `is_data` says whether it depends on what a buffer holds.
    `serial` orders nodes by age, which gives the terms of a polynomial one order.
    """

    __slots__ = ("__weakref__", "args", "detail", "free", "interval", "is_data", "op", "serial", "type")

    def __init__(self, op: str, kind: str, args: tuple[Node, ...], detail: Any) -> None:
        self.op = op
        self.type = kind
        self.args = args
        self.detail = detail
        self.interval: Interval | None = None  # What `bounds` has found.
        # Parameters outlive kernels, so their order must not depend on which kernel came first.
        self.serial: int = detail - UNBOUNDED if op == "parameter" else next(_serials)
        self.free: frozenset[Node] = frozenset((self,)) if op == "variable" else frozenset()
        self.is_data: bool = op == "load" or (op == "variable" and kind != INDEX)
        for arg in args:
            self.is_data |= arg.is_data
            if not self.free:
                self.free = arg.free  # Shares the set, where a union would copy it.
            elif not arg.free <= self.free:
                self.free |= arg.free
        if op == "fold":
            self.free = self.free.difference(detail.variables, detail.accumulators)

    def __repr__(self) -> str:
        if self.args:
            return f"{self.op}{self.args}"
        return f"{self.op}[{self.detail}]"

    def __add__(self, other: Index) -> Index:
        if other == 0 and self.op != "constant":
            return self
        return total((self, other))

    def __sub__(self, other: Index) -> Index:
        if missing := first_unknown((self, other)):
            return missing
        terms = terms_of(self)
        for factors, coefficient in terms_of(other).items():
            terms[factors] = terms.get(factors, 0) - coefficient
        return from_terms(terms)

    def __rsub__(self, other: Index) -> Index:
        return total((other, self * -1))

    def __mul__(self, other: Index) -> Index:
        return _multiply(self, other)

    def __floordiv__(self, other: Index) -> Index:
        return divide(self, other).quotient

    def __rfloordiv__(self, other: Index) -> Index:
        return divide(other, self).quotient

    def __mod__(self, other: Index) -> Index:
        return divide(self, other).remainder

    def __rmod__(self, other: Index) -> Index:
        return divide(other, self).remainder

    __radd__ = __add__
    __rmul__ = __mul__


Index = int | Node
Factors = tuple[Node, ...]
Terms = dict[Factors, int]
"""A polynomial, as the coefficient of each product of factors. The constant term has no factors."""


class Variable:
    """A loop counter or an accumulator. Each one is distinct from all others."""

    __slots__ = ("extent",)

    def __init__(self, extent: Index | None) -> None:
        self.extent = extent
        """What a counter stays below, where that is the same throughout the kernel."""

    def __repr__(self) -> str:
        return f"Variable(extent={self.extent!r})"


class DynamicSize(NamedTuple):
    """A size that only the inputs of a call give."""

    name: str
    least: int


class FoldArguments(NamedTuple):
    """The arguments of a `fold` node, by their role."""

    extents: list[Index]
    initial: tuple[Node, ...]
    """The value of each accumulator before the loop."""
    following: tuple[Node, ...]
    """The value of each accumulator after one more turn."""


class Fold(NamedTuple):
    """The counters and the accumulators of a loop nest."""

    variables: tuple[Node, ...]
    accumulators: tuple[Node, ...]

    def split(self, args: tuple[Node, ...]) -> FoldArguments:
        """Sorts the arguments of the loop's node by their role."""
        initial_start = len(self.variables)
        following_start = initial_start + len(self.accumulators)
        extents = [plain(extent) for extent in args[:initial_start]]
        return FoldArguments(extents, args[initial_start:following_start], args[following_start:])


class Division(NamedTuple):
    """A quotient that is rounded down, and its remainder."""

    quotient: Index
    remainder: Index


# Making nodes.


def node(op: str, kind: str, args: tuple[Node, ...] = (), detail: object = None) -> Node:
    """Returns the one node with these parts, without simplifying it."""
    return _interned_node((op, kind, _identity(detail), *map(id, args)), op, kind, args, detail)


def _interned_node(key: Hashable, op: str, kind: str, args: tuple[Node, ...], detail: object) -> Node:
    existing = _interned.get(key)
    if existing is not None:
        return existing
    return _interned.setdefault(key, Node(op, kind, args, detail))


def _identity(detail: object) -> Hashable:
    """Returns what stands for a detail in the table of nodes.

    It must hold no object: a buffer leads back to its kernel's nodes, which the table would then keep alive.
    """
    if detail is None or isinstance(detail, (int, str)):
        return detail
    if isinstance(detail, tuple):
        return tuple(map(_identity, detail))
    if isinstance(detail, float):
        return repr(detail)  # Tells -0.0 from 0.0, and makes NaN equal itself.
    return id(detail)


def constant(value: int | float, kind: str = INDEX) -> Node:
    """Returns a constant of a scalar type."""
    try:
        number = float(value) if is_float(kind) else int(value)
    except (OverflowError, ValueError):
        raise MalformedError(f"a constant is out of the range of {kind}") from None
    return node("constant", kind, (), number)


def variable(extent: Index | None = None, kind: str = INDEX) -> Node:
    """Returns a fresh variable. A loop counter runs from 0 up to `extent`."""
    if isinstance(extent, Node) and extent.free:
        greatest_extent = bounds(extent).high
        extent = greatest_extent if greatest_extent < UNBOUNDED else None
    return node("variable", kind, (), Variable(extent))


def symbol(name: str, least: int = 1) -> Node:
    """Returns the dynamic size of this name, which is at least `least`."""
    return node("symbol", INDEX, (), DynamicSize(name, least))


def unknown(reason: str) -> Node:
    """Returns a value that is not known. Whatever is computed from it is unknown for the same reason."""
    return node("unknown", INDEX, (), reason)


def is_unknown(value: object) -> bool:
    return isinstance(value, Node) and value.op == "unknown"


def first_unknown(values: Iterable[object]) -> Node | None:
    """Returns the first of the values that is unknown, if any is."""
    for value in values:
        if isinstance(value, Node) and value.op == "unknown":
            return value
    return None


def lift(value: Index) -> Node:
    """Returns a constant node for an int, and a node as it is."""
    return value if isinstance(value, Node) else constant(value)


def plain(value: Index) -> Index:
    """Returns an int for a constant node, and anything else as it is."""
    if not isinstance(value, Node) or value.op != "constant":
        return value
    if isinstance(value.detail, float) and not math.isfinite(value.detail):
        raise MalformedError(f"expected an index, not {value.detail}")
    return int(value.detail)


# Polynomials.


def terms_of(value: Index) -> Terms:
    """Returns an index as a polynomial, which the caller may change."""
    value = plain(value)
    if isinstance(value, int):
        return {(): value} if value else {}
    if value.op == "sum":
        return dict(value.detail)
    return {(value,): 1}


def from_terms(terms: Terms) -> Index:
    """Returns the simplest expression for a polynomial."""
    nonzero_terms = [(factors, coefficient) for factors, coefficient in terms.items() if coefficient]
    if not nonzero_terms:
        return 0
    if len(nonzero_terms) == 1:
        factors, coefficient = nonzero_terms[0]
        if not factors:
            return coefficient
        if len(factors) == 1 and coefficient == 1:
            return factors[0]
    # Making polynomials is most of the work on a dynamic model, so they have a key that is quick to make.
    numbered = sorted([([factor.serial for factor in term[0]], term) for term in nonzero_terms], key=itemgetter(0))
    key = tuple([(coefficient, *map(id, factors)) for _, (factors, coefficient) in numbered])
    if existing := _interned.get(key):
        return existing
    ordered = tuple([term for _, term in numbered])
    distinct_factors = dict.fromkeys([factor for factors, _ in ordered for factor in factors])
    return _interned_node(key, "sum", INDEX, tuple(distinct_factors), ordered)


def total(values: Iterable[Index]) -> Index:
    """Returns the sum of indices."""
    terms: Terms = {(): 0}
    for value in values:
        if isinstance(value, int):
            terms[()] += value
        elif value.op == "unknown":
            return value
        else:
            for factors, coefficient in value.detail if value.op == "sum" else terms_of(value).items():
                terms[factors] = terms.get(factors, 0) + coefficient
    return from_terms(terms)


def product(values: Iterable[Index]) -> Index:
    """Returns the product of indices."""
    result: Index = 1
    for value in values:
        result = result * value
    return result


def _multiply(left: Node, right: Index) -> Index:
    if isinstance(right, int) and right in (0, 1):
        return left if right else 0
    if missing := first_unknown((left, right)):
        return missing
    right_terms = terms_of(right).items()
    terms: Terms = {}
    for left_factors, left_coefficient in terms_of(left).items():
        for right_factors, right_coefficient in right_terms:
            factors = tuple(sorted(left_factors + right_factors, key=_by_serial))
            terms[factors] = terms.get(factors, 0) + left_coefficient * right_coefficient
    return from_terms(terms)


def divide(dividend: Index, divisor: Index) -> Division:
    """Returns the quotient, rounded down, and the remainder. Both are unknown if the divisor is zero."""
    dividend = plain(dividend)
    divisor = plain(divisor)
    if missing := first_unknown((dividend, divisor)):
        return Division(missing, missing)
    if divisor == 0:
        undefined = unknown("a division by zero")
        return Division(undefined, undefined)
    if isinstance(dividend, int) and isinstance(divisor, int):
        return Division(dividend // divisor, dividend % divisor)
    if dividend is divisor:
        return Division(1, 0)
    # (d * q + r) // d == q + r // d
    quotient, rest = _divide_terms(dividend, divisor)
    if rest == 0 or is_below(rest, divisor):
        return Division(quotient, rest)
    if isinstance(divisor, int) and (reduced := _divide_by_common_factor(rest, divisor)):
        return Division(quotient + reduced.quotient, reduced.remainder)
    args = (lift(rest), lift(divisor))
    return Division(quotient + node("floordiv", INDEX, args), node("mod", INDEX, args))


def _divide_terms(dividend: Index, divisor: Index) -> Division:
    """Divides the terms that are multiples of the divisor, and leaves all others as the remainder."""
    divisor_terms = terms_of(divisor)
    if len(divisor_terms) != 1:
        return Division(0, dividend)
    ((divisor_factors, divisor_coefficient),) = divisor_terms.items()
    quotient: Terms = {}
    rest: Terms = {}
    for factors, coefficient in terms_of(dividend).items():
        other_factors = _cancel(factors, divisor_factors)
        if other_factors is not None and coefficient % divisor_coefficient == 0:
            quotient[other_factors] = coefficient // divisor_coefficient
        else:
            rest[factors] = coefficient
    return Division(from_terms(quotient), from_terms(rest))


def _cancel(factors: Factors, divisor_factors: Factors) -> Factors | None:
    """Returns the factors without those of a divisor, or None if one of those is not among them."""
    remaining = list(factors)
    for factor in divisor_factors:
        if factor not in remaining:
            return None
        remaining.remove(factor)
    return tuple(remaining)


def _divide_by_common_factor(dividend: Index, divisor: int) -> Division | None:
    """Applies (g * a + b) // (g * d) == a // d, which holds when 0 <= b < g. Returns None if no `g` allows it."""
    terms = terms_of(dividend)
    common_factors = {math.gcd(divisor, coefficient) for coefficient in terms.values()} - {1, divisor}
    for common in sorted(common_factors):
        small_terms = {factors: coefficient for factors, coefficient in terms.items() if coefficient % common}
        small_part = from_terms(small_terms)
        if is_below(small_part, common):
            quotient, remainder = divide((dividend - small_part) // common, divisor // common)
            return Division(quotient, remainder * common + small_part)
    return None


def ceil_div(dividend: Index, divisor: Index) -> Index:
    """Returns the quotient, rounded up, for a positive divisor."""
    if divisor == 0:
        return divide(dividend, divisor).quotient
    return (dividend + divisor - 1) // divisor


def stride_along(value: Index, counter: Node) -> Index | None:
    """Returns how much `value` grows with each step of `counter`, or None if that varies."""
    stride: Terms = {}
    for factors, coefficient in terms_of(value).items():
        moving_factors = [factor for factor in factors if counter in factor.free]
        if not moving_factors:
            continue
        if moving_factors != [counter]:
            return None
        fixed_factors = tuple(factor for factor in factors if factor is not counter)
        stride[fixed_factors] = coefficient
    return from_terms(stride)


# Bounds.


def minimum(left: Index, right: Index) -> Index:
    """Returns the lesser of two indices."""
    if missing := first_unknown((left, right)):
        return missing
    if ordered := _in_order(left, right):
        return ordered[0]
    return node("minsi", INDEX, (lift(left), lift(right)))


def maximum(left: Index, right: Index) -> Index:
    """Returns the greater of two indices."""
    if missing := first_unknown((left, right)):
        return missing
    if ordered := _in_order(left, right):
        return ordered[-1]
    return node("maxsi", INDEX, (lift(left), lift(right)))


def _in_order(left: Index, right: Index) -> list[Index] | None:
    """Returns two indices with the lesser first, or None if their bounds do not settle which that is."""
    difference = bounds(left - right)
    left_bounds = bounds(left)
    right_bounds = bounds(right)
    if difference.high <= 0 or left_bounds.high <= right_bounds.low:
        return [left, right]
    if difference.low >= 0 or left_bounds.low >= right_bounds.high:
        return [right, left]
    return None


def is_below(value: Index, limit: Index) -> bool:
    """Returns whether 0 <= value < limit is certain."""
    if isinstance(value, Node):
        if value.op == "variable" and value.detail.extent is limit:
            return True
        if value.op in _BELOW_SECOND_ARGUMENT and value.args[1] is limit:
            return True
    low, high = bounds(value)
    return low >= 0 and high < bounds(limit).low


def bounds(value: Index) -> Interval:
    """Returns the least and the greatest value that an integer can have, as far as its form shows."""
    if isinstance(value, int):
        return Interval(value, value)
    if value.interval is None:
        value.interval = _find_bounds(value)
    return value.interval


def _find_bounds(value: Node) -> Interval:
    op = value.op
    if op == "constant":
        return Interval(value.detail, value.detail)
    if op == "symbol":
        return Interval(value.detail.least, _LARGEST_SIZE)
    if op == "variable" and value.type == INDEX and value.detail.extent is not None:
        return indices_below(bounds(value.detail.extent))
    if op == "sum":
        return _polynomial_bounds(value)
    return _operation_bounds(value)


def _polynomial_bounds(polynomial: Node) -> Interval:
    low = 0
    high = 0
    for factors, coefficient in polynomial.detail:
        term = Interval(coefficient, coefficient)
        for factor in factors:
            term = term.times(bounds(factor))
        low += term.low
        high += term.high
    return Interval(low, high)


def _operation_bounds(value: Node) -> Interval:
    op = value.op
    args = value.args
    if op in _BELOW_SECOND_ARGUMENT:
        return indices_below(bounds(args[1]))
    if op in _EXACT_RANGES:
        return _EXACT_RANGES[op](bounds(args[0]), bounds(args[1]))
    type_range = range_of_type(value.type)
    if op in _WRAPPING_RANGES:
        unwrapped = _WRAPPING_RANGES[op](bounds(args[0]), bounds(args[1]))
    elif op in _WIDENING_CASTS and args[0].type != "i1":
        unwrapped = bounds(args[0])
        if op.endswith("ui") and unwrapped.low < 0:
            unwrapped = Interval(0, 2 * range_of_type(args[0].type).high + 1)
    else:
        return type_range
    return unwrapped if type_range.contains(unwrapped) else type_range


# Looking inside expressions.


def walk(roots: Iterable[Index]) -> Iterator[Node]:
    """Yields every node under the roots once, each after its arguments."""
    seen: set[Node] = set()
    pending = [(root, False) for root in reversed(list(roots)) if isinstance(root, Node)]
    while pending:
        current, are_arguments_done = pending.pop()
        if are_arguments_done:
            yield current
        elif current not in seen:
            seen.add(current)
            pending.append((current, True))
            pending += ((arg, False) for arg in reversed(current.args) if arg not in seen)


def free_in(*values: Index) -> frozenset[Node]:
    """Returns the variables that any of the values depends on."""
    return frozenset[Node]().union(*(value.free for value in values if isinstance(value, Node)))
