"""Expression nodes, and the index arithmetic behind their operators.

Nodes are immutable and interned: equal expressions are one object, so `is` compares them. An index is kept as a
polynomial with like terms collected, and a division is simplified wherever the bounds of its operands allow.

Each kind of node is a class. Those that indices are made of are here, and the others are in `value_nodes.py`,
`kernels/ir.py` and `kernels/effect_nodes.py`.
"""

from __future__ import annotations

import builtins
import itertools
import math
import threading
import weakref
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from operator import attrgetter, itemgetter
from typing import NamedTuple, Self, TypeGuard, TypeVar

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
_nodes: weakref.WeakValueDictionary[Hashable, Node] = weakref.WeakValueDictionary()
_adding_node = threading.Lock()  # The language server analyses in several threads, and `setdefault` is not atomic.
_by_serial = attrgetter("serial")
_NodeT = TypeVar("_NodeT", bound="Node")


class Node:
    """An expression. The constructors give a node as it is stated, and the functions of `building` simplify it."""

    __slots__ = ("__weakref__", "_key", "args", "free", "interval", "is_data", "op", "serial", "type")

    op: str
    """The name in listings. For an `Operation`, it says what is computed."""
    type: str
    """The MLIR type of the value."""
    args: tuple[Node, ...]
    free: frozenset[Variable]
    """The variables that the value depends on."""
    is_data: bool
    """Whether the value depends on what a buffer holds."""
    serial: int
    """Orders nodes by age, which gives the terms of a polynomial one order."""
    interval: Interval | None
    """Caches the result of `bounds`."""
    _key: Hashable

    @classmethod
    def _interned(cls, op: str, kind: str, args: tuple[Node, ...], key: Hashable = None, **fields: object) -> Self:
        """Returns the one node with these parts. `fields` fill the slots of the subclass, and `key` identifies them.

        The key must refer to no node or buffer. Those lead back to this node, which the table would then keep alive.
        """
        whole_key = (op, kind, key, *map(id, args))
        existing = _nodes.get(whole_key)
        if isinstance(existing, cls):
            return existing
        created = cls._created(op, kind, args, key, **fields)
        with _adding_node:
            return _nodes.setdefault(whole_key, created).expect(cls)

    @classmethod
    def _created(cls, op: str, kind: str, args: tuple[Node, ...], key: Hashable = None, **fields: object) -> Self:
        node = object.__new__(cls)
        node.op, node.type, node.args, node._key = op, kind, args, key
        node.serial = next(_serials)
        node.interval = None
        for name, value in fields.items():
            setattr(node, name, value)
        node._find_dependencies()
        return node

    def _find_dependencies(self) -> None:
        """Sets `free` and `is_data`."""
        self.free = frozenset()
        self.is_data = False
        for arg in self.args:
            self.is_data |= arg.is_data
            if not self.free:
                self.free = arg.free  # Shares the set, where a union would copy it.
            elif not arg.free <= self.free:
                self.free |= arg.free

    @property
    def fields(self) -> dict[str, object]:
        """What this kind of node holds besides its arguments."""
        return {name: getattr(self, name) for name in self.__slots__}

    def with_args(self, args: Iterable[Node]) -> Self:
        """Returns the same kind of node over other arguments, without simplifying it. A `Sum` needs `rebuild`."""
        return self._interned(self.op, self.type, tuple(args), self._key, **self.fields)

    def expect(self, node_class: builtins.type[_NodeT]) -> _NodeT:
        """Returns this node as the class that it must have. Another is a bug of ours, and raises `TypeError`."""
        if not isinstance(self, node_class):
            raise TypeError(f"expected a {node_class.__name__}, not {self.op}")
        return self

    def __repr__(self) -> str:
        return f"{self.op}{self.args or list(self.fields.values())}"

    def __add__(self, other: Index) -> Index:
        if other == 0 and not isinstance(self, Constant):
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


class Constant(Node):
    """A number of a scalar type. Integers are held signed."""

    __slots__ = ("value",)
    value: int | float


class Variable(Node):
    """A loop counter or an accumulator. Each is distinct from all others."""

    __slots__ = ("extent",)
    extent: Index | None
    """A bound on the counter that holds throughout the kernel, if there is one."""

    def _find_dependencies(self) -> None:
        self.free = frozenset((self,))
        self.is_data = self.type != INDEX


class Parameter(Node):
    """A value that each launch gives to a kernel: part of the workgroup count, or a push constant."""

    __slots__ = ("slot",)
    slot: int

    def __new__(cls, slot: int, kind: str = INDEX) -> Self:
        # Parameters outlive kernels, so their order must not depend on which kernel came first.
        return cls._interned("parameter", kind, (), slot, slot=slot, serial=slot - UNBOUNDED)


class Symbol(Node):
    """A dynamic size, which only the inputs of a call give. It is at least `least`."""

    __slots__ = ("least", "name")
    name: str
    least: int


class Unknown(Node):
    """A value that is not known. Whatever is computed from it is unknown for the same reason."""

    __slots__ = ("reason",)
    reason: str


class Sum(Node):
    """A polynomial, whose arguments are its distinct factors. `from_terms` makes one where nothing simpler will do."""

    __slots__ = ("terms",)
    terms: Mapping[Factors, int]

    def __new__(cls, terms: Iterable[tuple[Factors, int]]) -> Self:
        # Making polynomials is most of the work on a dynamic model, so they have a key that is quick to make.
        numbered = sorted([([factor.serial for factor in term[0]], term) for term in terms], key=itemgetter(0))
        key = tuple([(coefficient, *map(id, factors)) for _, (factors, coefficient) in numbered])
        existing = _nodes.get(key)
        if isinstance(existing, cls):
            return existing
        ordered = dict([term for _, term in numbered])
        args = tuple(dict.fromkeys([factor for factors in ordered for factor in factors]))
        return _nodes.setdefault(key, cls._created("sum", INDEX, args, terms=ordered)).expect(cls)


class Operation(Node):
    """A pure function of scalars, such as `addf`. `kernels/signatures.py` lists them."""

    __slots__ = ()

    def __new__(cls, op: str, kind: str, *operands: Node) -> Self:
        return cls._interned(op, kind, operands)


class Division(NamedTuple):
    """A quotient that is rounded down, and its remainder."""

    quotient: Index
    remainder: Index


# Making leaves.


def constant(value: int | float, kind: str = INDEX) -> Constant:
    """Returns a constant of a scalar type."""
    try:
        number = float(value) if is_float(kind) else int(value)
    except (OverflowError, ValueError):
        raise MalformedError(f"a constant is out of the range of {kind}") from None
    # The text of a float tells -0.0 from 0.0, and makes NaN equal itself.
    return Constant._interned("constant", kind, (), repr(number) if isinstance(number, float) else number, value=number)


def variable(extent: Index | None = None, kind: str = INDEX) -> Variable:
    """Returns a fresh variable. A loop counter runs from 0 up to `extent`."""
    if isinstance(extent, Node) and extent.free:
        greatest_extent = bounds(extent).high
        extent = greatest_extent if greatest_extent < UNBOUNDED else None
    return Variable._created("variable", kind, (), extent=extent)


def symbol(name: str, least: int = 1) -> Symbol:
    return Symbol._interned("symbol", INDEX, (), (name, least), name=name, least=least)


def unknown(reason: str) -> Unknown:
    return Unknown._interned("unknown", INDEX, (), reason, reason=reason)


def is_unknown(value: object) -> TypeGuard[Unknown]:
    return isinstance(value, Unknown)


def first_unknown(values: Iterable[object]) -> Unknown | None:
    """Returns the first of the values that is unknown, if any is."""
    for value in values:
        if isinstance(value, Unknown):
            return value
    return None


def lift(value: Index) -> Node:
    """Returns a constant node for an int, and a node as it is."""
    return value if isinstance(value, Node) else constant(value)


def plain(value: Index) -> Index:
    """Returns an int for a constant node, and anything else as it is."""
    if not isinstance(value, Constant):
        return value
    if isinstance(value.value, float) and not math.isfinite(value.value):
        raise MalformedError(f"expected an index, not {value.value}")
    return int(value.value)


# Polynomials.


def terms_of(value: Index) -> Terms:
    """Returns an index as a polynomial, which the caller may change."""
    value = plain(value)
    if isinstance(value, int):
        return {(): value} if value else {}
    if isinstance(value, Sum):
        return dict(value.terms)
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
    return Sum(nonzero_terms)


def total(values: Iterable[Index]) -> Index:
    """Returns the sum of indices."""
    terms: Terms = {(): 0}
    for value in values:
        if isinstance(value, int):
            terms[()] += value
        elif isinstance(value, Unknown):
            return value
        else:
            for factors, coefficient in (value.terms if isinstance(value, Sum) else terms_of(value)).items():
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
    return Division(quotient + Operation("floordiv", INDEX, *args), Operation("mod", INDEX, *args))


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


def stride_along(value: Index, counter: Variable) -> Index | None:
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
    return Operation("minsi", INDEX, lift(left), lift(right))


def maximum(left: Index, right: Index) -> Index:
    """Returns the greater of two indices."""
    if missing := first_unknown((left, right)):
        return missing
    if ordered := _in_order(left, right):
        return ordered[-1]
    return Operation("maxsi", INDEX, lift(left), lift(right))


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
    if isinstance(value, Variable) and value.extent is limit:
        return True
    if isinstance(value, Node) and value.op in _BELOW_SECOND_ARGUMENT and value.args[1] is limit:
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
    match value:
        case Sum():
            return _polynomial_bounds(value)
        case Variable() if value.type == INDEX and value.extent is not None:
            return indices_below(bounds(value.extent))
        case Constant(value=int(number)):
            return Interval(number, number)
        case Symbol():
            return Interval(value.least, _LARGEST_SIZE)
    return _operation_bounds(value)


def _polynomial_bounds(polynomial: Sum) -> Interval:
    low = 0
    high = 0
    for factors, coefficient in polynomial.terms.items():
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


def descend(roots: Iterable[Index], children: Callable[[Node], Sequence[Node]]) -> Iterator[Node]:
    """Yields each root and then what lies under it, once. `children` says into which arguments of a node to go."""
    seen: set[Node] = set()
    pending = [root for root in reversed(list(roots)) if isinstance(root, Node)]
    while pending:
        current = pending.pop()
        if current not in seen:
            seen.add(current)
            yield current
            pending += reversed(children(current))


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


def nodes_in(roots: Iterable[Index], node_class: type[_NodeT]) -> list[_NodeT]:
    """Returns every node of one class under the roots, in the order of `walk`."""
    return [node for node in walk(roots) if isinstance(node, node_class)]


def free_in(*values: Index) -> frozenset[Variable]:
    """Returns the variables that any of the values depends on."""
    return frozenset[Variable]().union(*(value.free for value in values if isinstance(value, Node)))
