"""Words of 32 bits that hold several narrow integers, the first one lowest."""

from collections.abc import Sequence
from dataclasses import replace

from dispatchlens_analyses.kernels.ir import Load, flat_position
from dispatchlens_analyses.symbolic.building import build
from dispatchlens_analyses.symbolic.nodes import Node, constant
from dispatchlens_grammar.values.scalars import wrap
from dispatchlens_grammar.values.types import storage_bits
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


def word_holding(elements: Sequence[Node]) -> Load | None:
    """Returns the load of a word of a binding, if some values are the flattened loads of its fields, in order."""
    first = elements[0]
    count = len(elements)
    if not isinstance(first, Load) or first.buffer.binding is None or storage_bits(first.type) * count != LANE_BITS:
        return None
    start, *others = (flat_position(element.expect(Load)) for element in elements)
    if start % count != 0 or any(other - start != number for number, other in enumerate(others, 1)):
        return None
    words = replace(first.buffer, element="i32", shape=(first.buffer.shape[0] // count,))
    return words.load([start // count])


def field_of(word: Node, shift: int, mask: Node) -> Node:
    """Returns the bits of a mask from a word that is shifted right."""
    return build("andi", "i32", build("shrui", "i32", word, word_constant(shift)) if shift else word, mask)
