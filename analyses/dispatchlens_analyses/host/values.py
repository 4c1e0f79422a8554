"""What host code holds besides numbers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from dispatchlens_analyses.symbolic.nodes import Index, Node, product, unknown
from dispatchlens_analyses.symbolic.sizes import expression_text
from dispatchlens_grammar.tree import Op
from dispatchlens_grammar.values.constants import Part
from dispatchlens_grammar.values.types import bit_width, storage_bits

_NUMERICAL_TYPES = {"i": 0x10, "si": 0x11, "ui": 0x12, "f": 0x21, "bf": 0x22, "complex<f": 0x23}
_SPECIAL_CODES = {"i1": 0x13000008, "index": 0x10000040} | {
    name: (0x24 + place) << 24 | 8
    for place, name in enumerate(("f8E5M2", "f8E4M3FN", "f8E5M2FNUZ", "f8E4M3FNUZ", "f8E8M0FNU"))
}


@dataclass(eq=False)
class Allocation:
    """`kind` is a lifetime of IREE's (`transient`, `external`, `staging`, `constant`, `variable`), or one of ours:

    `input`, `output`, `tensor` (a value that has no place yet), `slot` (in a binding table) and `opaque`.
    """

    size: Index
    kind: str
    op: Op | None
    contents: Sequence[Part] = ()
    home: Range | None = None  # Where it was placed, if it shares another allocation.
    memory: Any = None  # The device's.

    @property
    def whole(self) -> Range:
        return Range(self, 0, self.size)


class Range(NamedTuple):
    allocation: Allocation
    offset: Index
    length: Index

    def part(self, offset: Index, length: Index) -> Range:
        return Range(self.allocation, self.offset + offset, length)

    @property
    def placed(self) -> Range:
        home = self.allocation.home
        return home.part(self.offset, self.length).placed if home else self


@dataclass(eq=False)
class Array:
    """A tensor or buffer view. An argument's shape is None until the function says what it expects."""

    range: Range
    shape: Sequence[Index] | None
    element: str | None
    dimensions: dict[int, Index] = field(default_factory=dict)  # Those asked for before that.
    argument: int | None = None


@dataclass(frozen=True)
class Handle:
    """A device, fence, executable or other object whose contents do not matter to us."""

    kind: str


def byte_length(shape: Sequence[Index], element: str) -> Index:
    bits = storage_bits(element)
    return product(shape) * (bits // 8) if bits >= 8 else (product(shape) * bits + 7) // 8


def array_type_text(shape: Sequence[Index | None], element: str | None) -> str:
    times = "×" if any(isinstance(size, Node) for size in shape) else "x"  # An x would read as one more letter.
    return times.join([*("?" if size is None else expression_text(size) for size in shape), element or "?"])


def element_code(element: str) -> int:
    """IREE's number for an element type."""
    return _SPECIAL_CODES.get(element) or _NUMERICAL_TYPES.get(element.rstrip(">0123456789"), 0) << 24 | bit_width(
        element
    )


def element_name(code: object) -> str | None:
    if not isinstance(code, int):
        return None
    prefix, bits = next((name for name, number in _NUMERICAL_TYPES.items() if number == code >> 24), None), code & 0xFF
    if prefix is None:
        return next((name for name, number in _SPECIAL_CODES.items() if number == code), None)
    return f"complex<f{bits // 2}>" if prefix == "complex<f" else f"{prefix}{bits}"


def merged(first: Any, second: Any) -> Any:
    """A value that stands for both, where control flow that we cannot follow joins."""
    if first is second or (type(first) is type(second) and first == second):
        return first
    if isinstance(first, frozenset) and isinstance(second, frozenset):
        return first if second <= first or len(first) > 1 else first | second
    if isinstance(first, Range) and isinstance(second, Range):
        length = merged(first.length, second.length)
        return (
            first
            if first.allocation.kind == "opaque" and length == first.length
            else Allocation(length, "opaque", None).whole
        )
    if isinstance(first, Array) and isinstance(second, Array) and first.shape is not None and second.shape is not None:
        shape, place = list(map(merged, first.shape, second.shape)), merged(first.range, second.range)
        return first if (shape, place) == (list(first.shape), first.range) else Array(place, shape, first.element)
    return unknown("it depends on a branch or loop that only a run decides")
