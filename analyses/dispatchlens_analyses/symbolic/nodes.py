"""Expression nodes. Equal expressions are one object, and index arithmetic is kept as a polynomial."""

from __future__ import annotations

import itertools
import math
import weakref
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

INDEX = "index"
UNBOUNDED = 1 << 63
_serials = itertools.count()
_interned: weakref.WeakValueDictionary[tuple[Any, ...], Node] = weakref.WeakValueDictionary()
_by_serial = attrgetter("serial")


class Node:
    """`op` is an MLIR scalar op without its dialect, or one of these:

    - `constant`, `variable`, `parameter` (a push constant), `symbol` (a dynamic size) and `unknown` are leaves.
    - `sum` is a polynomial, whose `detail` lists (factors, coefficient). `floordiv` and `mod` round down.
    - `load` reads the buffer in `detail`. `checked` is an index that must lie below its second argument.
    - `fold` is a loop with accumulators, and `result` is the final value of one of them.
    """

    __slots__ = ("__weakref__", "args", "detail", "free", "is_data", "op", "serial", "type")

    def __init__(self, op: str, kind: str, args: tuple[Node, ...], detail: Any) -> None:
        self.op, self.type, self.args, self.detail = op, kind, args, detail
        # Parameters outlive kernels, so their order must not depend on which kernel came first.
        self.serial: int = detail - UNBOUNDED if op == "parameter" else next(_serials)
        self.free: frozenset[Node] = frozenset((self,)) if op == "variable" else frozenset()
        self.is_data: bool = op == "load" or (op == "variable" and kind != INDEX)
        for arg in args:
            self.is_data |= arg.is_data
            if not arg.free <= self.free:
                self.free = self.free | arg.free if self.free else arg.free
        if op == "fold":
            self.free = self.free.difference(detail.variables, detail.accumulators)

    def __repr__(self) -> str:
        return f"{self.op}{self.args or f'[{self.detail}]'}"

    def __add__(self, other: Index) -> Index:
        return total((self, other))

    def __sub__(self, other: Index) -> Index:
        return total((self, other * -1))

    def __rsub__(self, other: Index) -> Index:
        return total((other, self * -1))

    def __mul__(self, other: Index) -> Index:
        if isinstance(other, int) and other in (0, 1):
            return self if other else 0
        if missing := first_unknown((self, other)):
            return missing
        product: Terms = {}
        for (left, a), (right, b) in itertools.product(terms_of(self).items(), terms_of(other).items()):
            factors = tuple(sorted(left + right, key=_by_serial))
            product[factors] = product.get(factors, 0) + a * b
        return from_terms(product)

    def __floordiv__(self, other: Index) -> Index:
        return divide(self, other)[0]

    def __rfloordiv__(self, other: Index) -> Index:
        return divide(other, self)[0]

    def __mod__(self, other: Index) -> Index:
        return divide(self, other)[1]

    def __rmod__(self, other: Index) -> Index:
        return divide(other, self)[1]

    __radd__, __rmul__ = __add__, __mul__


Index = int | Node
Terms = dict[tuple[Node, ...], int]


@dataclass(eq=False, frozen=True)
class Variable:
    """A loop counter runs from 0 up to `extent`, where that is the same throughout the kernel."""

    extent: Index | None


@dataclass(frozen=True)
class Fold:
    """The arguments of a fold are the extents, then the initial values, then the next values."""

    variables: tuple[Node, ...]
    accumulators: tuple[Node, ...]

    def split(self, args: tuple[Node, ...]) -> tuple[list[Index], tuple[Node, ...], tuple[Node, ...]]:
        loops, count = len(self.variables), len(self.accumulators)
        return [plain(extent) for extent in args[:loops]], args[loops : loops + count], args[loops + count :]


def node(op: str, kind: str, args: tuple[Node, ...] = (), detail: Any = None) -> Node:
    key = (op, kind, _identity(detail), *map(id, args))
    found = _interned.get(key)
    if found is None:
        found = _interned.setdefault(key, Node(op, kind, args, detail))
    return found


def _identity(detail: Any) -> Any:
    """A key must hold no object: a buffer leads back to its kernel's nodes, which the table would then keep alive."""
    if detail is None or isinstance(detail, (int, str)):
        return detail
    if isinstance(detail, tuple):
        return tuple(map(_identity, detail))
    if isinstance(detail, Fold):
        return _identity((detail.variables, detail.accumulators))
    return repr(detail) if isinstance(detail, float) else id(detail)


def constant(value: int | float, kind: str = INDEX) -> Node:
    return node("constant", kind, (), float(value) if kind[0] in "fb" else int(value))


def variable(extent: Index | None = None, kind: str = INDEX) -> Node:
    if isinstance(extent, Node) and extent.free:
        limit = bounds(extent)[1]
        extent = limit if limit < UNBOUNDED else None
    return node("variable", kind, (), Variable(extent))


def symbol(name: str, least: int = 1) -> Node:
    return node("symbol", INDEX, (), (name, least))


def unknown(reason: str) -> Node:
    return node("unknown", INDEX, (), reason)


def is_unknown(value: object) -> bool:
    return isinstance(value, Node) and value.op == "unknown"


def first_unknown(values: Iterable[object]) -> Node | None:
    return next((value for value in values if isinstance(value, Node) and value.op == "unknown"), None)


def lift(value: Index) -> Node:
    return value if isinstance(value, Node) else constant(value)


def plain(value: Index) -> Index:
    """An int for a constant."""
    return int(value.detail) if isinstance(value, Node) and value.op == "constant" else value


def terms_of(value: Index) -> Terms:
    value = plain(value)
    if isinstance(value, int):
        return {(): value} if value else {}
    return dict(value.detail) if value.op == "sum" else {(value,): 1}


def from_terms(terms: Terms) -> Index:
    kept = [(factors, coefficient) for factors, coefficient in terms.items() if coefficient]
    if not kept:
        return 0
    if len(kept) == 1 and (not kept[0][0] or (len(kept[0][0]), kept[0][1]) == (1, 1)):
        return kept[0][0][0] if kept[0][0] else kept[0][1]
    kept.sort(key=lambda term: [factor.serial for factor in term[0]])
    return node("sum", INDEX, tuple(dict.fromkeys(factor for factors, _ in kept for factor in factors)), tuple(kept))


def total(values: Iterable[Index]) -> Index:
    terms: Terms = {(): 0}
    for value in values:
        if isinstance(value, int):
            terms[()] += value
        elif value.op == "unknown":
            return value
        else:
            for factors, coefficient in terms_of(value).items():
                terms[factors] = terms.get(factors, 0) + coefficient
    return from_terms(terms)


def product(values: Iterable[Index]) -> Index:
    result: Index = 1
    for value in values:
        result = result * value
    return result


def divide(dividend: Index, divisor: Index) -> tuple[Index, Index]:
    """The quotient, rounded down, and the remainder."""
    dividend, divisor = plain(dividend), plain(divisor)
    if missing := first_unknown((dividend, divisor)) or (divisor == 0 and unknown("a division by zero")):
        return missing, missing
    if isinstance(dividend, int) and isinstance(divisor, int):
        return divmod(dividend, divisor)
    if dividend is divisor:
        return 1, 0
    # (d * q + r) // d == q + r // d
    whole, rest = {}, terms_of(dividend)
    if len(by := terms_of(divisor)) == 1:
        ((needed, scale),) = by.items()
        for factors in list(rest):
            left = _without(factors, needed)
            if left is not None and rest[factors] % scale == 0:
                whole[left] = rest.pop(factors) // scale
    quotient, remainder = from_terms(whole), from_terms(rest)
    if remainder == 0 or is_below(remainder, divisor):
        return quotient, remainder
    if isinstance(divisor, int):
        # (g * a + b) // (g * d) == a // d when 0 <= b < g
        for group in sorted({math.gcd(divisor, coefficient) for coefficient in rest.values()} - {1, divisor}):
            small = from_terms({factors: value for factors, value in rest.items() if value % group})
            if is_below(small, group):
                high, low = divide((remainder - small) // group, divisor // group)
                return quotient + high, low * group + small
    args = (lift(remainder), lift(divisor))
    return quotient + node("floordiv", INDEX, args), node("mod", INDEX, args)


def ceil_div(dividend: Index, divisor: Index) -> Index:
    return (dividend + divisor - 1) // divisor


def minimum(left: Index, right: Index) -> Index:
    return _extreme("minsi", left, right)


def maximum(left: Index, right: Index) -> Index:
    return _extreme("maxsi", left, right)


def is_below(value: Index, limit: Index) -> bool:
    """Whether 0 <= value < limit is certain."""
    if isinstance(value, Node) and value.op == "variable" and value.detail.extent is limit:
        return True
    if isinstance(value, Node) and value.op in ("mod", "checked") and value.args[1] is limit:
        return True
    low, high = bounds(value)
    return low >= 0 and high < bounds(limit)[0]


def bounds(value: Index, depth: int = 12) -> tuple[int, int]:
    """The least and the greatest value that an integer can have, as far as its form shows."""
    if isinstance(value, int):
        return value, value
    op, args = value.op, value.args
    if op == "constant":
        return value.detail, value.detail
    if op == "symbol":
        return value.detail[1], (1 << 32) - 1
    if op == "variable" and value.type == INDEX and value.detail.extent is not None:
        return 0, max(bounds(value.detail.extent)[1] - 1, 0)
    if depth and op == "sum":
        low = high = 0
        for factors, coefficient in value.detail:
            span = (coefficient, coefficient)
            for factor in factors:
                span = _times(span, bounds(factor, depth - 1))
            low, high = low + span[0], high + span[1]
        return low, high
    if depth and op in ("floordiv", "mod", "checked", "minsi", "maxsi", "addi", "subi", "muli"):
        (low, high), (least, most) = bounds(args[0], depth - 1), bounds(args[1], depth - 1)
        if op in ("mod", "checked"):
            return 0, max(most - 1, 0)
        if op in ("minsi", "maxsi"):
            pick = min if op == "minsi" else max
            return pick(low, least), pick(high, most)
        if op == "floordiv":
            return (low // most if low >= 0 else low, max(high, 0) // least) if least > 0 else _limits(INDEX)
        exact = {"addi": (low + least, high + most), "subi": (low - most, high - least)}.get(op)
        low, high = exact or _times((low, high), (least, most))
        if _limits(value.type)[0] <= low and high <= _limits(value.type)[1]:
            return low, high
    if depth and op in ("extsi", "extui", "index_cast", "index_castui"):
        low, high = bounds(args[0], depth - 1)
        if op.endswith("ui") and low < 0:
            low, high = 0, 2 * _limits(args[0].type)[1] + 1
        if args[0].type != "i1" and _limits(value.type)[0] <= low and high <= _limits(value.type)[1]:
            return low, high
    return _limits(value.type)


def walk(roots: Iterable[Index]) -> Iterator[Node]:
    """Every node under the roots once, arguments first."""
    seen: set[Node] = set()
    pending = [(root, False) for root in reversed(list(roots)) if isinstance(root, Node)]
    while pending:
        current, is_done = pending.pop()
        if is_done:
            yield current
        elif current not in seen:
            seen.add(current)
            pending.append((current, True))
            pending += ((arg, False) for arg in reversed(current.args) if arg not in seen)


def free_in(*values: Index) -> frozenset[Node]:
    return frozenset[Node]().union(*(value.free for value in values if isinstance(value, Node)))


def stride_along(value: Index, counter: Node) -> Index | None:
    """How much `value` grows with each step of `counter`, or None if that varies."""
    slope: Terms = {}
    for factors, coefficient in terms_of(value).items():
        moving = [factor for factor in factors if counter in factor.free]
        if moving and moving != [counter]:
            return None
        if moving:
            slope[tuple(factor for factor in factors if factor is not counter)] = coefficient
    return from_terms(slope)


def _extreme(op: str, left: Index, right: Index) -> Index:
    if missing := first_unknown((left, right)):
        return missing
    (low, high), first, second = bounds(left - right), bounds(left), bounds(right)
    if high <= 0 or first[1] <= second[0]:
        return left if op == "minsi" else right
    if low >= 0 or first[0] >= second[1]:
        return right if op == "minsi" else left
    return node(op, INDEX, (lift(left), lift(right)))


def _without(factors: tuple[Node, ...], removed: tuple[Node, ...]) -> tuple[Node, ...] | None:
    left = list(factors)
    for factor in removed:
        if factor not in left:
            return None
        left.remove(factor)
    return tuple(left)


def _times(left: tuple[int, int], right: tuple[int, int]) -> tuple[int, int]:
    corners = [a * b for a in left for b in right]
    return min(corners), max(corners)


def _limits(kind: str) -> tuple[int, int]:
    if kind == "i1":
        return 0, 1
    half = 1 << (int(kind[1:]) - 1) if kind[1:].isdigit() else UNBOUNDED
    return -half, half - (half < UNBOUNDED)
