"""Types, read from their text."""

import functools
import re
from typing import NamedTuple

from dispatchlens_grammar.values.patterns import MalformedError, split_list

_SHAPED = re.compile(r"(tensor|memref|vector)\s*<\s*((?:(?:\d+|\?|\*|\[\d+\])\s*x\s*)*)(.*)>", re.DOTALL)
_DISPATCH_TENSOR = re.compile(r"!(?:flow|iree_tensor_ext)\.dispatch\.tensor<\s*(\w+)\s*:\s*(.*)>", re.DOTALL)
_WIDTH = re.compile(r"(?:[sup]?i|b?f)(\d+)(?:E\w+)?")
PACKED_BIT = "pi1"  # Our name for the i1 of a tensor that keeps eight of them in a byte.


class Shaped(NamedTuple):
    """A tensor, memref, vector or dispatch tensor. A dynamic dimension is None."""

    kind: str
    shape: tuple[int | None, ...]
    element: str
    attributes: tuple[str, ...] = ()  # The encoding of a tensor; the layout and memory space of a memref.
    access: str = ""  # Dispatch tensors only: readonly, writeonly or readwrite.

    @property
    def dynamic_count(self) -> int:
        return self.shape.count(None)

    def __str__(self) -> str:
        return "".join(f"{'?' if size is None else size}x" for size in self.shape) + self.element


@functools.lru_cache(maxsize=8192)
def shaped_type(text: str) -> Shaped | None:
    if found := _DISPATCH_TENSOR.fullmatch(text):
        bound = shaped_type(found[2]) or shaped_type(f"tensor<{found[2]}>")
        return bound and bound._replace(kind="dispatch", access=found[1])
    found = _SHAPED.fullmatch(text)
    parts = split_list(found[3]) if found and "*" not in found[2] else []
    if not found or not parts:
        return None
    sizes = [size.strip() for size in found[2].split("x")[:-1]]
    shape = tuple(int(size) if size.isdigit() and len(size) < 20 else None for size in sizes)
    element = PACKED_BIT if parts[0] == "i1" and "packed_storage" in found[3] else parts[0].replace(" ", "")
    return Shaped(found[1], shape, element, tuple(parts[1:]))


def require_shaped(text: str | None) -> Shaped:
    shaped = shaped_type(text) if text else None
    if shaped is None:
        raise MalformedError(f"expected a ranked tensor or memref type, not {text}")
    return shaped


@functools.lru_cache(maxsize=256)
def bit_width(element: str) -> int:
    if element == "index":
        return 64
    if element.startswith("complex<"):
        return 2 * bit_width(element[8:-1])
    found = _WIDTH.fullmatch(element)
    if not found or not 0 < int(found[1]) <= 1 << 16:
        raise MalformedError(f"the size of {element} is not known")
    return int(found[1])


def storage_bits(element: str) -> int:
    """Bits of an element in memory: i2 and i4 are packed, and i1 takes a byte."""
    bits = bit_width(element)
    return bits if bits in (2, 4) or element == PACKED_BIT else max(8, 1 << (bits - 1).bit_length())


def is_float(element: str) -> bool:
    return element.startswith(("f", "bf"))


def is_scalar(text: str) -> bool:
    return text == "index" or text.startswith("complex<") or _WIDTH.fullmatch(text) is not None


def signless(element: str) -> str:
    return element[1:] if element.startswith(("si", "ui", "pi")) else element


def resource_lifetime(text: str | None) -> str | None:
    """`transient` for `!stream.resource<transient>`, and None for any other kind of type."""
    return text[17:-1].strip() if text and text.startswith("!stream.resource<") else None


def split_function_type(text: str) -> tuple[list[str], list[str]]:
    depth = 0
    for place, char in enumerate(text):
        depth += (char == "(") - (char == ")")
        if depth == 0 and char == ")":
            results = text[place + 1 :].strip().removeprefix("->").strip()
            is_list = results.startswith("(") and results.endswith(")")
            return split_list(text[text.index("(") + 1 : place]), split_list(results[1:-1] if is_list else results)
    raise MalformedError(f"expected a function type, not {text[:60]}")
