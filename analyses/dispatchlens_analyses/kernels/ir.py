"""The kernel IR: buffers, and statements that write expressions to them.

The expressions are the nodes of `symbolic/`, loads, and the nodes of `effect_nodes.py`. In `tests/reference/`, the
verifier says which IR is well formed, and the interpreter says what it means.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from dispatchlens_analyses.symbolic.building import substitute
from dispatchlens_analyses.symbolic.nodes import (
    INDEX,
    Index,
    Node,
    Operation,
    Parameter,
    Variable,
    descend,
    lift,
    nodes_in,
    plain,
    product,
    terms_of,
    total,
    variable,
)
from dispatchlens_grammar.tree import Op
from dispatchlens_grammar.values.types import storage_bits

GRID_SLOTS = 3
"""How many of a kernel's parameters hold the workgroup count. The push constants come after them."""


@dataclass(eq=False)
class Buffer:
    """A dense array: part of a binding, constant data, or else a temporary."""

    element: str
    shape: tuple[Index, ...]
    binding: int | None = None
    """The ordinal of the binding that holds the array."""
    offset: Index = 0
    """Where the array starts in its binding, in bytes."""
    data: Callable[[], bytes] | None = None
    """Decodes the bytes of a constant."""
    stated_strides: tuple[Index, ...] | None = None
    """The strides of a layout that is not row-major, in elements."""
    op: Op | None = None
    """The op that names the part of the binding, or that holds the constant."""

    @property
    def strides(self) -> tuple[Index, ...]:
        """Returns the distance between neighbours along each dimension, in elements."""
        if self.stated_strides:
            return self.stated_strides
        return tuple(product(self.shape[axis + 1 :]) for axis in range(len(self.shape)))

    @property
    def is_temporary(self) -> bool:
        return self.binding is None and self.data is None

    @property
    def storage(self) -> Storage:
        """Returns a key that is equal for buffers that are the same memory."""
        if self.binding is None:
            return self
        return self.binding, self.offset

    @property
    def byte_length(self) -> Index:
        """Returns the bytes from the start of the first element to the end of the last."""
        if not self.stated_strides:
            return self.bytes_of(product(self.shape))
        last_position = total((size - 1) * stride for size, stride in zip(self.shape, self.strides))
        return self.bytes_of(last_position + 1)

    def bytes_of(self, count: Index) -> Index:
        """Returns the bytes that `count` elements take. Packed elements are rounded up to a whole byte."""
        bits = storage_bits(self.element)
        if bits >= 8:
            return count * (bits // 8)
        return (count * bits + 7) // 8

    def load(self, indices: Sequence[Index]) -> Load:
        """Returns the node that reads one element."""
        return Load._interned("load", self.element, tuple(map(lift, indices)), id(self), buffer=self)

    def position(self, indices: Sequence[Index]) -> Index:
        """Returns how many elements from the start of the buffer an element lies."""
        return total(plain(index) * stride for index, stride in zip(indices, self.strides))


Storage = Buffer | tuple[int, Index]
"""Identifies memory: a temporary or a constant by its buffer, and part of a binding by its ordinal and offset."""


class Load(Node):
    """The element of a buffer at the indices in `args`. It stands both for the value and for its place in memory."""

    __slots__ = ("buffer",)
    buffer: Buffer

    def _find_dependencies(self) -> None:
        super()._find_dependencies()
        self.is_data = True


class Store(NamedTuple):
    """Writes a value to one element of a buffer."""

    place: Load
    value: Node


@dataclass
class Nest:
    """Stores at every point of a box, in any order. At one point, all values are read before any is written."""

    variables: Sequence[Variable]
    extents: Sequence[Index]
    stores: list[Store]
    origin: int = 0
    """The op that stores, as a position in `Kernel.origins`."""

    @property
    def loops(self) -> dict[Variable, Index]:
        """The extent of each loop by its counter, from the outermost loop to the innermost."""
        return dict(zip(self.variables, self.extents))

    @property
    def places(self) -> list[Load]:
        return [store.place for store in self.stores]

    @property
    def roots(self) -> list[Node]:
        """Returns the place and then the value of each store."""
        return [root for store in self.stores for root in (store.place, store.value)]

    def with_roots(self, roots: Sequence[Node]) -> Nest:
        """Returns a copy with other places and values, which are given in the order of `roots`."""
        places = roots[::2]
        values = roots[1::2]
        return replace(self, stores=[Store(place.expect(Load), value) for place, value in zip(places, values)])

    def substituted(self, replacements: Mapping[Variable, Index]) -> Nest:
        """Returns a copy whose stores have some free variables replaced."""
        return self.with_roots(substitute(self.roots, replacements))


@dataclass
class Loop:
    """Runs the body with the counter at 0, 1 and so on below the extent: in that order, unless it is parallel."""

    counter: Variable
    extent: Index
    body: list[Statement]
    is_parallel: bool = False
    is_stated: bool = False
    """Whether the source program made the loop parallel. Such a claim may be false, and `sanitize` checks it."""


@dataclass
class Branch:
    """Runs the body if the condition holds, and the other statements if it does not."""

    condition: Node
    body: list[Statement]
    otherwise: list[Statement] = field(default_factory=list)


@dataclass
class Repeat:
    """Runs the body, and again while the condition holds after it."""

    condition: Node
    body: list[Statement]


@dataclass(frozen=True)
class ValueRecord:
    """Records the value of one operand."""

    ordinal: int


@dataclass(frozen=True)
class TextRecord:
    """Records any number of operands, formatted by a `printf` template."""

    template: str


@dataclass(frozen=True)
class AccessRecord:
    """Records the address of one operand, which is a `Load`."""

    is_store: bool


Record = ValueRecord | TextRecord | AccessRecord


@dataclass
class Effect:
    """Writes the record of a `hal.instrument` op."""

    record: Record
    operands: Sequence[Node]


Statement = Nest | Loop | Branch | Repeat | Effect


class Requirement(NamedTuple):
    """The kernel stays inside its tensors only if `needed <= available`."""

    needed: Index
    available: Index
    op: Op


@dataclass(eq=False)
class Kernel:
    """The statements of one export, and what the analyses and the device need to know about them."""

    statements: list[Statement] = field(default_factory=list)
    parameters: dict[int, Parameter] = field(default_factory=dict)
    """The workgroup count and the push constants, by their slots."""
    spans: list[Buffer] = field(default_factory=list)
    """The parts of bindings that the kernel names."""
    requirements: list[Requirement] = field(default_factory=list)
    equal_sizes: list[Requirement] = field(default_factory=list)  # Those in which an op takes the two to be equal.
    promised: dict[Op, Sequence[Node]] = field(default_factory=dict)
    """The operands of each `util.assume.int` that every launch reaches."""
    origins: list[Op] = field(default_factory=list)
    """The ops that statements and checks refer to by position. The first is the kernel's function."""
    work: dict[Op, Index] = field(default_factory=dict)
    """The FLOPs, by the op that does them."""
    elided: list[Op] = field(default_factory=list)
    """The constants whose data the text does not hold."""
    uses_grid: bool = False
    """Whether the kernel asks for its workgroup's id or for the workgroup count."""
    ring: Buffer | None = None
    """Where an instrumented kernel writes its records."""
    site_id: Node | None = None
    """The dispatch site that those records name."""


def expressions_of(statement: Statement) -> list[Index]:
    """Returns the expressions of a statement itself, without those of the statements inside it."""
    if isinstance(statement, Nest):
        return [*statement.extents, *statement.roots]
    if isinstance(statement, Effect):
        return list(statement.operands)
    if isinstance(statement, Loop):
        return [statement.extent]
    return [statement.condition]


def all_statements(statements: Sequence[Statement]) -> Iterator[Statement]:
    """Yields each statement, and after it all that are inside it."""
    for statement in statements:
        yield statement
        if isinstance(statement, Loop | Branch | Repeat):
            yield from all_statements(statement.body)
        if isinstance(statement, Branch):
            yield from all_statements(statement.otherwise)


def all_expressions(statements: Sequence[Statement]) -> list[Index]:
    """Returns the expressions of the statements, and of all that are inside them."""
    return [root for statement in all_statements(statements) for root in expressions_of(statement)]


def map_statements(statements: Sequence[Statement], change: Callable[[Statement], Statement]) -> list[Statement]:
    """Returns the statements with each one replaced by `change(statement)`, inner ones first."""
    changed = []
    for statement in statements:
        if isinstance(statement, Loop | Branch | Repeat):
            statement = replace(statement, body=map_statements(statement.body, change))
        if isinstance(statement, Branch):
            statement = replace(statement, otherwise=map_statements(statement.otherwise, change))
        changed.append(change(statement))
    return changed


def loads_in(roots: Sequence[Index]) -> list[Load]:
    """Returns every load under the roots, once."""
    return nodes_in(roots, Load)


def reads_of(statement: Statement) -> list[Load]:
    """Returns the loads of a statement, without the places that it only stores to."""
    return loads_in(operands_of(statement))


def operands_of(statement: Statement) -> list[Index]:
    """Returns the expressions whose values a statement needs."""
    if not isinstance(statement, Nest):
        return expressions_of(statement)
    indices = [index for store in statement.stores for index in store.place.args]
    values = [store.value for store in statement.stores]
    return [*statement.extents, *indices, *values]


def always_needed(roots: Sequence[Index]) -> set[Node]:
    """Returns the nodes under the roots whose values matter whichever way the selects go."""
    return set(descend(roots, lambda node: node.args[:1] if node.op == "select" else node.args))


def flat_position(access: Load) -> Index:
    """Returns how many elements from the start of its buffer a load lies, in a form in which reshapes cancel out."""
    return _with_divisions_cancelled(access.buffer.position(access.args))


def _with_divisions_cancelled(position: Index) -> Index:
    """Applies `x % d == x - x // d * d` wherever the position holds `x // d` too, so that the two can cancel."""
    while remainder := _remainder_beside_its_quotient(position):
        dividend, divisor = remainder.args
        expansion = dividend - Operation("floordiv", INDEX, dividend, divisor) * plain(divisor)
        expanded: Index = 0
        for factors, coefficient in terms_of(position).items():
            expanded += product(expansion if factor is remainder else factor for factor in factors) * coefficient
        position = expanded
    return position


def _remainder_beside_its_quotient(position: Index) -> Node | None:
    factors = [factor for term in terms_of(position) for factor in term]
    for factor in factors:
        if factor.op == "mod" and Operation("floordiv", INDEX, *factor.args) in factors:
            return factor
    return None


def counters_for(extents: Sequence[Index]) -> list[Variable]:
    """Returns a fresh loop counter for each extent."""
    return [variable(extent) for extent in extents]


def delinearize(position: Index, shape: Sequence[Index]) -> list[Index]:
    """Returns the indices of the element at a row-major position. The first size is not needed, and is ignored."""
    if not shape:
        return []
    inner_indices: list[Index] = []
    for size in reversed(shape[1:]):
        if size == 0:
            # An empty shape has no element, so any indices will do.
            inner_indices.append(0)
            position = 0
        else:
            inner_indices.append(position % size)
            position = position // size
    return [position, *reversed(inner_indices)]


def linearize(indices: Sequence[Index], shape: Sequence[Index]) -> Index:
    """Returns the row-major position of the element at the indices."""
    position: Index = 0
    for index, size in zip(indices, shape):
        position = position * size + plain(index)
    return position
