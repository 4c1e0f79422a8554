"""The values inside a kernel: scalars, tensors, memrefs and bindings.

A tensor is an expression of its indices, so using one fuses its producer. A tensor whose expression is a bare load is
called the *places* of some memory: it gives each element's value, and also where to store it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from dispatchlens_analyses.kernels.elements import BOOLEAN, part_type, parts_of
from dispatchlens_analyses.kernels.ir import Buffer, Load, Store, counters_for, delinearize, linearize
from dispatchlens_analyses.symbolic.building import substitute
from dispatchlens_analyses.symbolic.nodes import Index, Node, Operation, Variable
from dispatchlens_analyses.symbolic.value_nodes import Complex
from dispatchlens_grammar.errors import MalformedError
from dispatchlens_grammar.values.types import PACKED_BIT

IndexMap = Callable[[Sequence[Index]], Sequence[Index]]


class Tensor:
    """A tensor whose element at the indices in `variables` is `value`."""

    __slots__ = ("fused_ops", "is_undefined", "shape", "value", "variables")

    def __init__(self, shape: tuple[Index, ...], variables: Sequence[Variable], value: Node) -> None:
        self.shape = shape
        self.variables = variables
        self.value = value
        self.is_undefined = False
        """Whether it comes from `tensor.empty`, so that storing it may be left out."""
        self.fused_ops = 0
        """The length of the longest chain of ops in `value`."""

    @property
    def element(self) -> str:
        return self.value.type

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def static_shape(self) -> list[int | None]:
        """Returns the shape as a type states it, with None for a dynamic size."""
        return [size if isinstance(size, int) else None for size in self.shape]

    def at(self, indices: Sequence[Index]) -> Node:
        """Returns the expression of one element."""
        if len(indices) != len(self.shape):
            raise MalformedError(f"{len(indices)} indices for a tensor of rank {self.rank}")
        return substitute([self.value], dict(zip(self.variables, indices)))[0]

    def viewed(self, shape: Sequence[Index], source_indices: IndexMap) -> Tensor:
        """Returns a tensor whose element at some indices is this one's at `source_indices(indices)`."""
        view = tensor_of(shape, lambda indices: self.at(source_indices(indices)))
        view.is_undefined = self.is_undefined
        return view

    def reshaped(self, shape: Sequence[Index]) -> Tensor:
        """Returns the same elements, in row-major order, in another shape."""
        return self.viewed(shape, lambda indices: delinearize(linearize(indices, shape), self.shape))


class Memory(NamedTuple):
    """A memref or a dispatch tensor."""

    places: Tensor
    padding: Sequence[Tensor] = ()
    """The places in the last tiles of a tiled layout that belong to no element."""


class Binding(NamedTuple):
    """A binding whose type or dynamic sizes are still to come."""

    ordinal: int
    offset: Index = 0
    type: str | None = None


Value = Node | Tensor | Memory | Binding
"""What an SSA name in a kernel stands for. A scalar is its expression."""

Data = Node | Tensor
"""A value that is computed with, and that no store changes."""


def shape_of(value: Value) -> tuple[Index, ...]:
    """Returns the shape of a tensor or a memref. Any other value has no dimensions."""
    if isinstance(value, Memory):
        return value.places.shape
    if isinstance(value, Tensor):
        return value.shape
    return ()


def element_at(value: Data, indices: Sequence[Index]) -> Node:
    """Returns an element of a tensor. A scalar is its own element at any indices."""
    return value.at(indices) if isinstance(value, Tensor) else value


def boxed(value: Data) -> Tensor:
    """Returns a tensor as it is, and a scalar as a tensor of rank 0."""
    return value if isinstance(value, Tensor) else Tensor((), (), value)


def indices_from(counters: Sequence[Variable], extents: Sequence[Index]) -> list[Index]:
    """Returns the counters, with 0 in place of each one whose loop has a single step."""
    return [0 if extent == 1 else counter for counter, extent in zip(counters, extents)]


def tensor_of(shape: Sequence[Index], element: Callable[[Sequence[Index]], Node]) -> Tensor:
    """Returns the tensor that has `element(indices)` at any indices. It calls the function once, with variables."""
    variables = counters_for(shape)
    return Tensor(tuple(shape), variables, element(indices_from(variables, shape)))


def buffer_for(element: str, shape: Sequence[Index]) -> Buffer:
    """Returns a temporary buffer. The two parts of complex numbers lie along an added last dimension."""
    part = part_type(element)
    if part is None:
        return Buffer(element, tuple(shape))
    return Buffer(part, (*shape, 2))


def places_in(buffer: Buffer, element: str) -> Tensor:
    """Returns the places of a buffer that `buffer_for` made for this element type."""
    if part_type(element) is None:
        return tensor_of(buffer.shape, buffer.load)

    def complex_place(indices: Sequence[Index]) -> Node:
        return Complex(buffer.load([*indices, 0]), buffer.load([*indices, 1]))

    return tensor_of(buffer.shape[:-1], complex_place)


def stores_of(place: Node, value: Node) -> list[Store]:
    """Returns the stores that write a value to a place: two for a complex number, and otherwise one."""
    if place.type == PACKED_BIT and value.type == BOOLEAN:
        value = Operation("extui", PACKED_BIT, value)
    if place.type != value.type:
        raise MalformedError(f"a value of type {value.type} is stored as {place.type}")
    stores = []
    for part, part_value in zip(parts_of([place]), parts_of([value])):
        if not isinstance(part, Load) or part.buffer.data is not None:
            raise MalformedError("its target cannot be written to")
        stores.append(Store(part, part_value))
    return stores
