"""The kinds of node that index arithmetic does not make: comparisons, checks, complex numbers and loops."""

from collections.abc import Sequence
from typing import Self

from dispatchlens_analyses.symbolic.nodes import INDEX, Index, Node, Variable, lift, plain


class Comparison(Node):
    """A `cmpi` or a `cmpf`, with a predicate such as `slt` or `oeq`."""

    __slots__ = ("predicate",)
    predicate: str

    def __new__(cls, op: str, predicate: str, left: Node, right: Node) -> Self:
        return cls._interned(op, "i1", (left, right), predicate, predicate=predicate)


class Checked(Node):
    """An index that is clamped into `[0, size)`. Where it was outside, `sanitize` reports the op at `origin`."""

    __slots__ = ("origin",)
    origin: int

    def __new__(cls, index: Node, size: Node, origin: int) -> Self:
        return cls._interned("checked", INDEX, (index, size), origin, origin=origin)


class Complex(Node):
    """A real and an imaginary part. Lowering takes the pair apart again, so that no statement holds one."""

    __slots__ = ()

    def __new__(cls, real: Node, imaginary: Node) -> Self:
        return cls._interned("complex", f"complex<{real.type}>", (real, imaginary))


class Fold(Node):
    """A loop nest with accumulators, the outermost loop first. It has no value itself, but a `Result` for each."""

    __slots__ = ("accumulators", "counters")
    counters: tuple[Variable, ...]
    accumulators: tuple[Variable, ...]

    def __new__(
        cls,
        counters: Sequence[Variable],
        extents: Sequence[Index],
        accumulators: Sequence[Variable],
        initial: Sequence[Node],
        following: Sequence[Node],
    ) -> Self:
        args = (*map(lift, extents), *initial, *following)
        key = (len(counters), *map(id, (*counters, *accumulators)))
        return cls._interned("fold", "", args, key, counters=tuple(counters), accumulators=tuple(accumulators))

    def _find_dependencies(self) -> None:
        super()._find_dependencies()
        self.free = self.free.difference(self.counters, self.accumulators)

    @property
    def extents(self) -> list[Index]:
        return [plain(extent) for extent in self.args[: len(self.counters)]]

    @property
    def loops(self) -> dict[Variable, Index]:
        """The extent of each loop by its counter."""
        return dict(zip(self.counters, self.extents))

    @property
    def initial(self) -> tuple[Node, ...]:
        """The value of each accumulator before the loops."""
        return self.args[len(self.counters) :][: len(self.accumulators)]

    @property
    def following(self) -> tuple[Node, ...]:
        """The value of each accumulator after one more step."""
        return self.args[len(self.counters) + len(self.accumulators) :]

    def results(self) -> list[Node]:
        """Returns the final value of each accumulator."""
        return [Result(self, position) for position in range(len(self.accumulators))]


class Result(Node):
    """The final value of one of a fold's accumulators."""

    __slots__ = ("position",)
    position: int

    def __new__(cls, loop: Fold, position: int) -> Self:
        return cls._interned("result", loop.accumulators[position].type, (loop,), position, position=position)

    @property
    def loop(self) -> Fold:
        return self.args[0].expect(Fold)


class PassThrough(Node):
    """Has the value of its first argument, and a side effect. `kernels/effect_nodes.py` has the subclasses."""

    __slots__ = ()

    @property
    def value(self) -> Node:
        return self.args[0]
