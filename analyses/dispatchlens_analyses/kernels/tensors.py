"""Values inside a kernel. A tensor is an expression of its indices, so using one fuses its producer."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from dispatchlens_analyses.kernels.ir import Buffer, Store, counters_for, delinearize, linearize
from dispatchlens_analyses.symbolic.building import fold, substitute
from dispatchlens_analyses.symbolic.nodes import Index, Node, constant, free_in, node, variable, walk
from dispatchlens_grammar.values.types import PACKED_BIT, signless

IndexMap = Callable[[Sequence[Index]], Sequence[Index]]


@dataclass(eq=False)
class Tensor:
    shape: tuple[Index, ...]
    variables: Sequence[Node]
    value: Node
    is_undefined: bool = False
    fused_ops: int = 0  # The longest chain of ops in `value`.

    @property
    def element(self) -> str:
        return self.value.type

    def at(self, indices: Sequence[Index]) -> Node:
        if len(indices) != len(self.shape):
            raise ValueError(f"{len(indices)} indices for a tensor of rank {len(self.shape)}")
        return substitute([self.value], dict(zip(self.variables, indices)))[0]

    def viewed(self, shape: Sequence[Index], source_indices: IndexMap) -> Tensor:
        view = tensor_of(shape, lambda indices: self.at(source_indices(indices)))
        view.is_undefined = self.is_undefined
        return view

    def reshaped(self, shape: Sequence[Index]) -> Tensor:
        return self.viewed(shape, lambda indices: delinearize(linearize(indices, shape), self.shape))


@dataclass(eq=False)
class Memory:
    """A memref or dispatch tensor: `places` holds the load of each element, which is also where to store it."""

    places: Tensor


@dataclass(frozen=True)
class Binding:
    """A binding whose shape is not complete yet."""

    ordinal: int
    offset: Index = 0
    type: str | None = None


def tensor_of(shape: Sequence[Index], element_at: Callable[[Sequence[Index]], Node]) -> Tensor:
    variables = counters_for(shape)
    return Tensor(tuple(shape), variables, element_at([0 if size == 1 else at for size, at in zip(shape, variables)]))


def part_type(element: str) -> str | None:
    return element[8:-1] if element.startswith("complex<") else None


def parts_of(values: Sequence[Node]) -> list[Node]:
    """Complex numbers exist only as pairs, which loops and stores take apart."""
    return [part for value in values for part in (value.args if value.op == "complex" else (value,))]


def from_parts(kinds: Sequence[str], parts: Sequence[Node]) -> list[Node]:
    left = iter(parts)
    return [node("complex", kind, (next(left), next(left))) if part_type(kind) else next(left) for kind in kinds]


def zero_of(element: str) -> Node:
    return from_parts([element], [constant(0, part_type(element) or signless(element))] * 2)[0]


def accumulator_of(element: str) -> Node:
    return from_parts([element], [variable(kind=part_type(element) or element) for _ in range(2)])[0]


def fold_values(
    variables: Sequence[Node],
    extents: Sequence[Index],
    accumulators: Sequence[Node],
    initial: Sequence[Node],
    following: Sequence[Node],
) -> list[Node]:
    parts = fold(variables, extents, parts_of(accumulators), parts_of(initial), parts_of(following))
    return from_parts([accumulator.type for accumulator in accumulators], parts)


def buffer_for(element: str, shape: Sequence[Index]) -> Buffer:
    part = part_type(element)
    return Buffer(part, (*shape, 2)) if part else Buffer(signless(element), tuple(shape))


def places_in(buffer: Buffer, element: str) -> Tensor:
    if not part_type(element):
        return tensor_of(buffer.shape, buffer.load)
    return tensor_of(
        buffer.shape[:-1], lambda at: node("complex", element, tuple(buffer.load([*at, n]) for n in (0, 1)))
    )


def stores_of(place: Node, value: Node) -> list[Store]:
    if (place.type, value.type) == (PACKED_BIT, "i1"):
        value = node("extui", PACKED_BIT, (value,))
    if place.type != value.type:
        raise ValueError(f"a value of type {value.type} is stored as {place.type}")
    return [Store(*pair) for pair in zip(parts_of([place]), parts_of([value]))]


def slice_of(
    tensor: Tensor,
    offsets: Sequence[Index],
    sizes: Sequence[Index],
    strides: Sequence[Index],
    stated: Sequence[int | None],
) -> Tensor:
    """`stated` is the shape in the slice's type, which may leave out dimensions of size 1."""
    kept: list[int] = []
    for place, size in enumerate(sizes):
        may_drop = size == 1 and len(sizes) - place > len(stated) - len(kept)
        if not may_drop or (len(kept) < len(stated) and stated[len(kept)] == 1):
            kept.append(place)
    if len(kept) != len(stated):
        raise ValueError("the sizes of a slice do not fit its type")

    def source_indices(indices: Sequence[Index]) -> list[Index]:
        steps = dict(zip(kept, indices))
        return [offset + steps.get(place, 0) * strides[place] for place, offset in enumerate(offsets)]

    return tensor.viewed([sizes[place] for place in kept], source_indices)


def product_operands(loop: Node) -> tuple[Node, Node] | None:
    """The two factors of a fold that sums products."""
    accumulators, (following, *_) = loop.detail.accumulators, loop.detail.split(loop.args)[2]
    if len(accumulators) != 1 or following.op not in ("addf", "addi") or accumulators[0] not in following.args:
        return None
    term = following.args[following.args[0] is accumulators[0]]
    term = term.args[0] if term.op == "extf" else term
    is_product = term.op in ("mulf", "muli") and accumulators[0] not in term.free
    return (term.args[0], term.args[1]) if is_product else None


def is_contraction(loop: Node) -> bool:
    """Whether a sum of products reuses one factor for several results, as a matmul does."""
    factors = product_operands(loop)
    return factors is not None and bool((free_in(factors[0]) ^ free_in(factors[1])) & loop.free)


def folds_in(value: Node) -> list[Node]:
    return [found for found in walk([value]) if found.op == "fold"]
