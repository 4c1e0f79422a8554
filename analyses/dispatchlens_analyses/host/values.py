"""The memory and the objects that host code works on."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from dispatchlens_analyses.symbolic.intervals import UNBOUNDED
from dispatchlens_analyses.symbolic.nodes import Index, Node, product
from dispatchlens_analyses.symbolic.printing import expression_text
from dispatchlens_analyses.symbolic.sizes import typical
from dispatchlens_grammar.tree import Op
from dispatchlens_grammar.values.constants import Part
from dispatchlens_grammar.values.types import storage_bits

# The lifetimes of `!stream.resource<...>`. A `*` is one that IREE has not decided yet.
Lifetime = Literal["transient", "external", "staging", "constant", "variable", "*"]
AllocationKind = Lifetime | Literal["input", "output", "tensor", "slot", "opaque"]


@dataclass(eq=False)
class Allocation:
    """A block of memory. Its `kind` is one of IREE's lifetimes, or one of these:

    - `input` holds an argument of the call, and `output` a tensor that outlives the commands that make it.
    - `tensor` is a tensor value, which has no place in memory until the planner gives it a `home`.
    - `slot` stands for an entry of a binding table, which is filled when a command buffer is submitted.
    - `opaque` is memory whose origin the evaluator could not follow.
    """

    size: Index
    kind: AllocationKind
    op: Op | None
    contents: Sequence[Part] = ()  # What a constant holds.
    home: Range | None = None  # Where it was placed, if it shares another allocation.
    is_slab: bool = False  # Whether the planner made it for tensors to take turns in.
    memory: Any = None  # The storage that a device gave it. Only that device knows the type.
    origins: Sequence[Allocation] = ()  # For opaque memory, the allocations that it may be.

    @property
    def whole(self) -> Range:
        """Returns the range of all its bytes."""
        return Range(self, 0, self.size)


class Range(NamedTuple):
    """A run of bytes in an allocation. Stream resources and HAL buffers are ranges."""

    allocation: Allocation
    offset: Index
    length: Index

    def part(self, offset: Index, length: Index) -> Range:
        """Returns the range that starts `offset` bytes into this one. It is not checked to lie inside."""
        return Range(self.allocation, self.offset + offset, length)

    @property
    def placed(self) -> Range:
        """Returns the same bytes as a range of the allocation that really holds them."""
        home = self.allocation.home
        if home is None:
            return self
        return home.part(self.offset, self.length).placed


@dataclass(eq=False)
class Array:
    """A tensor or a buffer view. The shape of an argument is None until the function says what it expects."""

    range: Range
    shape: Sequence[Index] | None
    element: str | None
    dimensions: dict[int, Index] = field(default_factory=dict)  # The sizes that were asked for before that, by axis.
    argument: int | None = None  # Its position among the inputs of the call, if it is one.


@dataclass(frozen=True)
class Handle:
    """A device, fence, executable or other object of which only the type matters."""

    kind: str


def opaque_range(size: Index, origins: Sequence[Allocation] = ()) -> Range:
    """Returns new bytes that stand for memory whose origin is not known."""
    return Allocation(size, "opaque", None, origins=origins).whole


def byte_length(shape: Sequence[Index], element: str) -> Index:
    """Returns how many bytes a dense array takes. Elements that are narrower than a byte are packed."""
    bits = storage_bits(element)
    if bits >= 8:
        return product(shape) * (bits // 8)
    return (product(shape) * bits + 7) // 8


def array_type_text(shape: Sequence[Index | None], element: str | None) -> str:
    """Returns a type such as `4x8xf32`, or `n×8×f32` if a size is an expression. What is not known is a `?`."""
    sizes = ["?" if size is None else expression_text(size) for size in shape]
    # Next to the letter of a dynamic size, an x would read as one more letter.
    separator = "×" if any(isinstance(size, Node) for size in shape) else "x"
    return separator.join([*sizes, element or "?"])


class ByteSpan(NamedTuple):
    """The bytes of its allocation that a range takes at typical sizes."""

    start: int
    end: int

    def overlaps(self, other: ByteSpan) -> bool:
        return max(self.start, other.start) < min(self.end, other.end)

    def covers(self, other: ByteSpan) -> bool:
        return self.start <= other.start and other.end <= self.end


def typical_span(buffer_range: Range) -> ByteSpan:
    """Returns where a range lies at typical sizes. What is not known of it may reach anywhere."""
    start = typical(buffer_range.offset)
    length = typical(buffer_range.length)
    if start is None:
        return ByteSpan(0, UNBOUNDED)
    return ByteSpan(start, UNBOUNDED if length is None else start + length)
