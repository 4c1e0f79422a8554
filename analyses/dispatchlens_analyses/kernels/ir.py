"""The kernel IR: buffers, and statements that write expressions to them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from dispatchlens_analyses.symbolic.building import substitute
from dispatchlens_analyses.symbolic.nodes import Index, Node, lift, node, plain, product, total, variable, walk
from dispatchlens_grammar.tree import Op
from dispatchlens_grammar.values.types import storage_bits

GRID_SLOTS = 3  # The workgroup count comes before the push constants among a kernel's parameters.


@dataclass(eq=False)
class Buffer:
    """A dense array: part of a binding, constant data, or else a temporary."""

    element: str
    shape: tuple[Index, ...]
    binding: int | None = None
    offset: Index = 0  # Bytes into the binding.
    data: Callable[[], bytes] | None = None
    stated_strides: tuple[Index, ...] | None = None
    op: Op | None = None

    @property
    def strides(self) -> tuple[Index, ...]:
        return self.stated_strides or tuple(product(self.shape[place + 1 :]) for place in range(len(self.shape)))

    @property
    def is_temporary(self) -> bool:
        return self.binding is None and self.data is None

    @property
    def storage(self) -> object:
        """Equal for buffers that are the same memory."""
        return self if self.binding is None else (self.binding, self.offset)

    @property
    def byte_length(self) -> Index:
        if self.stated_strides:
            return self.bytes_of(total((size - 1) * stride for size, stride in zip(self.shape, self.strides)) + 1)
        return self.bytes_of(product(self.shape))

    def bytes_of(self, count: Index) -> Index:
        bits = storage_bits(self.element)
        return count * (bits // 8) if bits >= 8 else (count * bits + 7) // 8

    def load(self, indices: Sequence[Index]) -> Node:
        return node("load", self.element, tuple(map(lift, indices)), self)

    def position(self, indices: Sequence[Index]) -> Index:
        return total(plain(index) * stride for index, stride in zip(indices, self.strides))


class Store(NamedTuple):
    place: Node  # The load that would read the value back.
    value: Node


@dataclass
class Nest:
    """Stores at every point of a box, in any order. At one point, all values are read before any is written."""

    variables: Sequence[Node]
    extents: Sequence[Index]
    stores: list[Store]
    origin: int = 0  # The op that stores, as a position in `Kernel.origins`.

    @property
    def roots(self) -> list[Node]:
        return [part for store in self.stores for part in store]

    def with_roots(self, roots: Sequence[Node]) -> Nest:
        return replace(self, stores=[Store(*pair) for pair in zip(roots[::2], roots[1::2])])

    def substituted(self, replacements: dict[Node, Index]) -> Nest:
        return self.with_roots(substitute(self.roots, replacements))


@dataclass
class Loop:
    counter: Node
    extent: Index
    body: list[Statement]
    is_parallel: bool = False


@dataclass
class Branch:
    condition: Node
    body: list[Statement]
    otherwise: list[Statement] = field(default_factory=list)


@dataclass
class Repeat:
    """Runs the body, and again while the condition holds after it."""

    condition: Node
    body: list[Statement]


@dataclass
class Effect:
    """Something other than a store, such as an instrumentation record. The compiler knows each `name`."""

    name: str
    operands: Sequence[Node]
    detail: Any = None


Statement = Nest | Loop | Branch | Repeat | Effect


class Requirement(NamedTuple):
    """The kernel stays inside its tensors only if `needed <= available`."""

    needed: Index
    available: Index
    op: Op


@dataclass(eq=False)
class Kernel:
    statements: list[Statement] = field(default_factory=list)
    parameters: dict[int, Node] = field(default_factory=dict)
    spans: list[Buffer] = field(default_factory=list)  # The parts of bindings that it names.
    requirements: list[Requirement] = field(default_factory=list)
    origins: list[Op] = field(default_factory=list)
    work: dict[Op, Index] = field(default_factory=dict)  # FLOPs by the op that does them.
    elided: list[Op] = field(default_factory=list)  # Constants whose data the text does not hold.
    uses_grid: bool = False
    ring: Buffer | None = None  # Where an instrumented kernel writes its records, and the site that they name.
    site_id: Node | None = None


def expressions_of(statement: Statement) -> list[Index]:
    if isinstance(statement, Nest):
        return [*statement.extents, *statement.roots]
    if isinstance(statement, Effect):
        return list(statement.operands)
    return [statement.extent if isinstance(statement, Loop) else statement.condition]


def all_statements(statements: Sequence[Statement]) -> Iterator[Statement]:
    for statement in statements:
        yield statement
        if isinstance(statement, Loop | Branch | Repeat):
            yield from all_statements(statement.body)
        if isinstance(statement, Branch):
            yield from all_statements(statement.otherwise)


def map_nests(statements: Sequence[Statement], change: Callable[[Nest], Sequence[Statement]]) -> list[Statement]:
    changed: list[Statement] = []
    for statement in statements:
        if isinstance(statement, Nest):
            changed += change(statement)
        elif isinstance(statement, Effect):
            changed.append(statement)
        elif isinstance(statement, Branch):
            bodies = map_nests(statement.body, change), map_nests(statement.otherwise, change)
            changed.append(Branch(statement.condition, *bodies))
        else:
            changed.append(replace(statement, body=map_nests(statement.body, change)))
    return changed


def loads_in(roots: Sequence[Index]) -> list[Node]:
    return [found for found in walk(roots) if found.op == "load"]


def reads_of(statement: Statement) -> list[Node]:
    """Its loads, without the places that it only stores to."""
    if not isinstance(statement, Nest):
        return loads_in(expressions_of(statement))
    indices = [index for store in statement.stores for index in store.place.args]
    return loads_in([*statement.extents, *indices, *(store.value for store in statement.stores)])


def counters_for(extents: Sequence[Index]) -> list[Node]:
    return [variable(extent) for extent in extents]


def delinearize(position: Index, shape: Sequence[Index]) -> list[Index]:
    indices: list[Index] = []
    for size in reversed(shape[1:]):
        indices.append(position % size if size != 0 else 0)
        position = position // size if size != 0 else 0
    return [position, *reversed(indices)] if shape else []


def linearize(indices: Sequence[Index], shape: Sequence[Index]) -> Index:
    position: Index = 0
    for index, size in zip(indices, shape):
        position = position * size + plain(index)
    return position
