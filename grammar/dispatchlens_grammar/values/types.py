"""Reads types from their text."""

import functools
import re
from collections.abc import Sequence
from typing import NamedTuple

from dispatchlens_grammar.errors import MalformedError
from dispatchlens_grammar.values.patterns import split_list

PACKED_BIT = "pi1"
"""Our name for the i1 of a tensor that keeps eight of them in a byte."""

_SHAPED = re.compile(
    r"(?P<kind>tensor|memref|vector)\s*<\s*(?P<sizes>(?:(?:\d+|\?|\*|\[\d+\])\s*x\s*)*)(?P<rest>.*)>", re.DOTALL
)
_DISPATCH_TENSOR = re.compile(
    r"!(?:flow|iree_tensor_ext)\.dispatch\.tensor<\s*(?P<access>\w+)\s*:\s*(?P<bound>.*)>", re.DOTALL
)
_INTEGER_OR_FLOAT = re.compile(r"(?:[sup]?i|b?f)(?P<width>\d{1,9})(?:E\w+)?")
_RESOURCE_PREFIX = "!stream.resource<"
_INDEX_WIDTH = 64
_WIDEST_ELEMENT = 1 << 16
_PACKED_WIDTHS = (2, 4)
_MOST_DIGITS_OF_A_SIZE = 19  # As many as a 64-bit integer has.


class Shaped(NamedTuple):
    """The type of a tensor, memref, vector or dispatch tensor."""

    kind: str
    """`tensor`, `memref`, `vector` or `dispatch`."""
    shape: tuple[int | None, ...]
    """The size of each dimension, or None where it is dynamic."""
    element: str
    attributes: tuple[str, ...] = ()
    """The encoding of a tensor, or the layout and memory space of a memref."""
    access: str = ""
    """For a dispatch tensor, `readonly`, `writeonly` or `readwrite`."""

    @property
    def dynamic_count(self) -> int:
        return self.shape.count(None)

    def __str__(self) -> str:
        sizes = ["?" if size is None else str(size) for size in self.shape]
        return "x".join([*sizes, self.element])


class FunctionType(NamedTuple):
    """The types that a function or an op takes and gives."""

    inputs: Sequence[str]
    results: Sequence[str]


@functools.lru_cache(maxsize=8192)
def shaped_type(text: str) -> Shaped | None:
    """Returns the shaped type that a text spells, or None if it spells another type or an unranked one."""
    if dispatch_tensor := _DISPATCH_TENSOR.fullmatch(text):
        return _dispatch_tensor_type(dispatch_tensor["access"], dispatch_tensor["bound"])
    match = _SHAPED.fullmatch(text)
    if match is None or "*" in match["sizes"]:
        return None
    parameters = split_list(match["rest"])
    if not parameters:
        return None
    element = parameters[0].replace(" ", "")
    if element == "i1" and "packed_storage" in match["rest"]:
        element = PACKED_BIT
    shape = tuple(_static_size(size.strip()) for size in match["sizes"].split("x")[:-1])
    return Shaped(match["kind"], shape, element, tuple(parameters[1:]))


def _dispatch_tensor_type(access: str, bound_type: str) -> Shaped | None:
    # The first releases write `4xf32` where later ones write `tensor<4xf32>`.
    bound = shaped_type(bound_type) or shaped_type(f"tensor<{bound_type}>")
    if bound is None:
        return None
    return bound._replace(kind="dispatch", access=access)


def _static_size(size: str) -> int | None:
    if size.isdigit() and len(size) <= _MOST_DIGITS_OF_A_SIZE:
        return int(size)
    return None


def require_shaped(text: str | None) -> Shaped:
    """Returns the shaped type that a text spells. Raises `MalformedError` if it spells none."""
    shaped = shaped_type(text) if text else None
    if shaped is None:
        raise MalformedError(f"expected a ranked tensor or memref type, not {text}")
    return shaped


@functools.lru_cache(maxsize=256)
def bit_width(element: str) -> int:
    """Returns how many bits a scalar type has. Raises `MalformedError` for any other type."""
    if element == "index":
        return _INDEX_WIDTH
    if element.startswith("complex<") and not element.startswith("complex<complex<"):
        return 2 * bit_width(part_type(element))
    match = _INTEGER_OR_FLOAT.fullmatch(element)
    if match is None or not 0 < int(match["width"]) <= _WIDEST_ELEMENT:
        raise MalformedError(f"the size of {element} is not known")
    return int(match["width"])


def storage_bits(element: str) -> int:
    """Returns how many bits an element takes in memory: i2 and i4 are packed, and i1 takes a byte."""
    bits = bit_width(element)
    if bits in _PACKED_WIDTHS or element == PACKED_BIT:
        return bits
    next_power_of_two = 1 << (bits - 1).bit_length()
    return max(8, next_power_of_two)


def part_type(element: str) -> str:
    """Returns `f32` for `complex<f32>`, and any other element type as it is."""
    return element.removeprefix("complex<").removesuffix(">")


def is_float(element: str) -> bool:
    return element.startswith(("f", "bf"))


def is_scalar(text: str) -> bool:
    """Returns whether a type is an index, an integer, a float or a complex number."""
    return text == "index" or text.startswith("complex<") or _INTEGER_OR_FLOAT.fullmatch(text) is not None


def signless(element: str) -> str:
    """Returns `i8` for `si8` and `ui8`, `i1` for a packed bit, and any other type as it is."""
    return element[1:] if element.startswith(("si", "ui", "pi")) else element


def resource_lifetime(text: str | None) -> str | None:
    """Returns `transient` for `!stream.resource<transient>`, and None for any other kind of type."""
    if text is None or not text.startswith(_RESOURCE_PREFIX):
        return None
    return text[len(_RESOURCE_PREFIX) : -1].strip()


def same_type(first: str, second: str) -> bool:
    """Returns whether two types may be the same.

    It is False only if they surely differ, because the attributes inside types have many spellings.
    """
    if first == second:
        return True
    first_shaped = shaped_type(first)
    second_shaped = shaped_type(second)
    if first_shaped and second_shaped:
        return _same_shaped_type(first_shaped, second_shaped)
    if resource_lifetime(first) and resource_lifetime(second):
        return resource_lifetime(first) == resource_lifetime(second)
    if _is_alias(first) or _is_alias(second):
        return True
    has_parameters = "<" in first or "<" in second
    return has_parameters and _type_name(first) == _type_name(second)


def _same_shaped_type(first: Shaped, second: Shaped) -> bool:
    return (
        first.kind == second.kind
        and first.shape == second.shape
        and first.access == second.access
        and same_type(first.element, second.element)
    )


def _is_alias(text: str) -> bool:
    return text.startswith("!") and "." not in text


def _type_name(text: str) -> str:
    return text.partition("<")[0].strip()


def split_function_type(text: str) -> FunctionType:
    """Reads `(inputs) -> results`. Raises `MalformedError` if the parentheses of the inputs are not closed."""
    inputs_end = _first_closing_parenthesis(text)
    if inputs_end is None:
        raise MalformedError(f"expected a function type, not {text[:60]}")
    inputs = text[text.index("(") + 1 : inputs_end]
    results = text[inputs_end + 1 :].strip().removeprefix("->").strip()
    if results.startswith("(") and results.endswith(")"):
        results = results[1:-1]
    return FunctionType(split_list(inputs), split_list(results))


def _first_closing_parenthesis(text: str) -> int | None:
    """Returns the offset at which the first outermost pair of parentheses closes."""
    depth = 0
    for offset, character in enumerate(text):
        if character == "(":
            depth += 1
        elif character == ")":
            depth -= 1
            if depth == 0:
                return offset
    return None
