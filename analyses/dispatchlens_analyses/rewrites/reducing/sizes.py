"""Replaces a size by a smaller one, wherever the program states it."""

import re
from collections.abc import Collection, Iterator, Mapping

from dispatchlens_analyses.rewrites.reducing.drafts import Candidate, Draft
from dispatchlens_analyses.rewrites.reducing.weights import LISTED_CONSTANT, made_up
from dispatchlens_grammar.values.types import require_shaped

_NUMBER = re.compile(rb"\d+")
_SHAPE = re.compile(rb"(?<=tensor<)(?:(?:[\d?]+x)+|\[[\d?, ]*\])")
_SIZES_IN_ATTRIBUTE = re.compile(rb"(\w*(?:sizes|shape|limit_indices) = array<i64:)([-\d, ]*)")
# An integer constant may be a size. A small one is more likely an axis or a stride.
_INTEGER_CONSTANT = re.compile(
    rb"(value = |dense<)(\d+(?= : (?:i64|index))|\[[-\d, ]*\](?=> : tensor<\d+x(?:s?i64|index)))"
)
_LARGEST_AXIS = 8
_WIDEST_WINDOW = 7


def sizes_in(text: bytes) -> set[int]:
    """Returns the static sizes of a program's tensors."""
    return {int(size) for shape in _SHAPE.findall(text) for size in _NUMBER.findall(shape)}


def ways_to_shrink(size: int, smaller: int, sizes: Collection[int]) -> Iterator[Mapping[int, int]]:
    """Yields replacements that make a size smaller: alone, with its multiples, and with the sizes just above it.

    A reshape needs the second, and a convolution the third.
    """
    multiples = {each: each // size * smaller for each in sizes if each % size == 0}
    neighbours = {each: each - size + smaller for each in sizes if 0 <= each - size < _WIDEST_WINDOW}
    yield {size: smaller}
    yield from (replacements for replacements in (multiples, neighbours) if len(replacements) > 1)


def resized(draft: Draft, sizes: Mapping[int, int]) -> Candidate:
    """Returns the program with other sizes. A constant whose shape changes gets values that are made up."""

    def replaced(numbers: bytes, above: int = 0) -> bytes:
        changed = {b"%d" % old: b"%d" % new for old, new in sizes.items() if old > above}
        return _NUMBER.sub(lambda number: changed.get(number[0], number[0]), numbers)

    def with_new_shapes(text: bytes) -> bytes:
        return _SHAPE.sub(lambda shape: replaced(shape[0]), text)

    def refilled(constant: re.Match[bytes]) -> bytes:
        new_type = with_new_shapes(constant["type"])
        if new_type == constant["type"]:
            return constant[0]
        return made_up(require_shaped(new_type.decode("latin-1"))) + b" : " + constant["type"]

    text = with_new_shapes(LISTED_CONSTANT.sub(refilled, draft.text))
    text = _SIZES_IN_ATTRIBUTE.sub(lambda match: match[1] + replaced(match[2]), text)
    text = _INTEGER_CONSTANT.sub(lambda match: match[1] + replaced(match[2], _LARGEST_AXIS), text)
    return Candidate(text, sizes=sizes)
