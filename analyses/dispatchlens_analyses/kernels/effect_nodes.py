"""The nodes that have a side effect: those of the instruments, and those with which schedules steer memory.

Some take the `indices` of the loops around them, which keeps the effect from happening once for several points.
"""

from collections.abc import Iterable
from typing import Self

from dispatchlens_analyses.kernels.ir import Load, Record
from dispatchlens_analyses.symbolic.intervals import Interval
from dispatchlens_analyses.symbolic.nodes import Index, Node, lift
from dispatchlens_analyses.symbolic.value_nodes import PassThrough


class Probe(PassThrough):
    """Marks a value as the result of the op at `origin`, which runs on the operands wherever the guard holds."""

    __slots__ = ("origin",)
    origin: int

    def __new__(cls, value: Node, guard: Node, operands: Iterable[Node], origin: int) -> Self:
        return cls._interned("probe", value.type, (value, guard, *operands), origin, origin=origin)


class Screen(PassThrough):
    """Reports a float that is NaN or Inf."""

    __slots__ = ()

    def __new__(cls, value: Node) -> Self:
        return cls._interned("screen", value.type, (value,))


class Blame(PassThrough):
    """Reports, in one of the two slots for blames, the op that made a NaN or an Inf on which a value depends."""

    __slots__ = ("slot",)
    slot: int

    def __new__(cls, value: Node, blame: Node, slot: int) -> Self:
        return cls._interned("blame", value.type, (value, blame), slot, slot=slot)

    @property
    def blame(self) -> Node:
        return self.args[1]


class Watch(PassThrough):
    """Adds a value to the summary in a slot."""

    __slots__ = ("slot",)
    slot: int

    def __new__(cls, value: Node, indices: Iterable[Node], slot: int) -> Self:
        return cls._interned("watch", value.type, (value, *indices), slot, slot=slot)


class Noted(PassThrough):
    """Marks a value as the result of the op at `origin` wherever the guard holds. It is never compiled.

    Its details are the indices of the value, if that is an element of a tensor, and otherwise the op's operands.
    """

    __slots__ = ("is_element", "origin")
    is_element: bool
    origin: int

    def __new__(cls, value: Node, guard: Node, details: Iterable[Node], origin: int, is_element: bool) -> Self:
        args = (value, guard, *details)
        return cls._interned("noted", value.type, args, (origin, is_element), origin=origin, is_element=is_element)

    @property
    def guard(self) -> Node:
        return self.args[1]

    @property
    def details(self) -> tuple[Node, ...]:
        return self.args[2:]


class Recorded(PassThrough):
    """Writes a record about an operand wherever a value is computed, as an `Effect` does between statements."""

    __slots__ = ("record",)
    record: Record

    def __new__(cls, value: Node, operand: Node, indices: Iterable[Node], record: Record) -> Self:
        return cls._interned("effect", value.type, (value, operand, *indices), record, record=record)

    @property
    def operand(self) -> Node:
        return self.args[1]


class Narrow(PassThrough):
    """Tells the schedules that an integer lies in a range, and spans at most a byte where its `indices` agree."""

    __slots__ = ("span",)
    span: Interval

    def __new__(cls, value: Node, span: Interval, indices: Iterable[Index]) -> Self:
        return cls._interned("narrow", value.type, (value, *map(lift, indices)), span, span=span)

    def _find_dependencies(self) -> None:
        super()._find_dependencies()
        self.interval = self.span

    @property
    def indices(self) -> tuple[Node, ...]:
        return self.args[1:]


class WithPlace(PassThrough):
    """Has a place in memory as its second argument, which is not read."""

    __slots__ = ()

    @property
    def place(self) -> Load:
        return self.args[1].expect(Load)


class Keep(WithPlace):
    """Stores a value at a place, in a row that has room for whole vectors."""

    __slots__ = ()

    def __new__(cls, value: Node, place: Load) -> Self:
        return cls._interned("keep", value.type, (value, place))


class PrefetchHint(WithPlace):
    """Prefetches the cache line of a place, which may lie outside its buffer."""

    __slots__ = ()

    def __new__(cls, value: Node, place: Load) -> Self:
        return cls._interned("prefetch", value.type, (value, place))


class WriteHint(PrefetchHint):
    """Prefetches the cache line of a place that is about to be written, which takes it from the other cores."""

    __slots__ = ()

    def __new__(cls, value: Node, place: Load) -> Self:
        return cls._interned("prefetch_to_write", value.type, (value, place))


class After(Node):
    """Has the value of its second argument, which is computed after the first and its side effects."""

    __slots__ = ()

    def __new__(cls, earlier: Node, value: Node) -> Self:
        return cls._interned("after", value.type, (earlier, value))
