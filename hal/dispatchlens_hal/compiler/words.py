"""Words of 32 bits that hold several narrow integers, the first one lowest."""

from collections.abc import Sequence

from dispatchlens_analyses.symbolic.building import build
from dispatchlens_analyses.symbolic.nodes import Node, constant
from dispatchlens_grammar.values.scalars import wrap
from dispatchlens_hal.compiler.target import LANE_BITS


def word_constant(value: int) -> Node:
    return constant(wrap(value, LANE_BITS), "i32")


ZERO = word_constant(0)


def repeated(value: int, count: int) -> Node:
    """Returns a word that holds a value in each of its `count` fields."""
    return word_constant(sum(value << number * LANE_BITS // count for number in range(count)))


def joined(fields: Sequence[Node]) -> Node:
    """Returns the word that the low bits of some i32 values fill."""
    bits = LANE_BITS // len(fields)
    word = ZERO
    for number, field in enumerate(fields):
        low_bits = build("andi", "i32", field, word_constant((1 << bits) - 1))
        word = build("ori", "i32", word, build("shli", "i32", low_bits, word_constant(number * bits)))
    return word


def field_of(word: Node, shift: int, mask: Node) -> Node:
    """Returns the bits of a mask from a word that is shifted right."""
    return build("andi", "i32", build("shrui", "i32", word, word_constant(shift)) if shift else word, mask)
