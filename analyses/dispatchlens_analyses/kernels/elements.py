"""Element types, and conversions between them.

No node computes on complex numbers. One is always a `Complex`, which pairs a real and an imaginary part, and loops
and stores take the pair apart.
"""

import functools
from collections.abc import Sequence

from dispatchlens_analyses.kernels.checks import expect_type
from dispatchlens_analyses.symbolic.building import build, select
from dispatchlens_analyses.symbolic.nodes import INDEX, Node, constant
from dispatchlens_analyses.symbolic.value_nodes import Complex
from dispatchlens_grammar.errors import MalformedError
from dispatchlens_grammar.values.types import bit_width, is_float, shaped_type, signless

BOOLEAN = "i1"


def part_type(element: str) -> str | None:
    """Returns `f32` for `complex<f32>`, and None for a type that is not complex."""
    if element.startswith("complex<"):
        return element.removeprefix("complex<").removesuffix(">")
    return None


def is_integer(element: str) -> bool:
    """Returns whether a signless element type is an integer or `index`."""
    return element.startswith("i")


def accumulation_type(element: str) -> str:
    """Returns the float type that softmax and attention compute in, for operands of this type."""
    return "f64" if element == "f64" else "f32"


@functools.lru_cache(maxsize=1024)
def element_type(text: str) -> str:
    """Returns the signless element type of a scalar or shaped type. Raises `MalformedError` if it has none."""
    shaped = shaped_type(text)
    return _scalar_type(text if shaped is None else shaped.element)


def _scalar_type(text: str) -> str:
    bit_width(text)  # Refuses whatever is not a number.
    part = part_type(text)
    if part is None:
        return signless(text)
    if part_type(part):
        raise MalformedError(f"{text} is not a type")
    return f"complex<{signless(part)}>"


def parts_of(values: Sequence[Node]) -> list[Node]:
    """Returns the values, with the two parts of each complex number in its place."""
    return [part for value in values for part in (value.args if isinstance(value, Complex) else [value])]


def from_parts(elements: Sequence[str], parts: Sequence[Node]) -> list[Node]:
    """Returns a value of each element type, which undoes `parts_of`."""
    remaining = iter(parts)
    return [Complex(next(remaining), next(remaining)) if part_type(kind) else next(remaining) for kind in elements]


def constant_of(number: int | float, element: str) -> Node:
    """Returns a real number as a constant of any element type."""
    part = part_type(element)
    if part is None:
        return constant(number, element)
    return Complex(constant(number, part), constant(0, part))


def checked_select(condition: Node, if_true: Node, if_false: Node) -> Node:
    """Returns `select` of values whose types come from the user's text, and so may not fit."""
    expect_type(condition, BOOLEAN, "the condition")
    expect_type(if_false, if_true.type, "the second choice")
    return select(condition, if_true, if_false)


def cast(value: Node, kind: str, is_signed: bool = True) -> Node:
    """Converts a value to another element type, as the named linalg ops do."""
    if value.type == kind:
        return value
    if part := part_type(kind):
        real, imaginary = value.args if isinstance(value, Complex) else (value, constant(0, part))
        return Complex(cast(real, part, is_signed), cast(imaginary, part, is_signed))
    if isinstance(value, Complex):
        raise MalformedError(f"a value of type {value.type} cannot be converted to {kind}")
    return build(_cast_name(value.type, kind, is_signed), kind, value)


def _cast_name(source: str, target: str, is_signed: bool) -> str:
    """Returns the arith op that converts between two real types."""
    sign = "si" if is_signed and source != BOOLEAN else "ui"
    if is_float(source) and is_float(target):
        return "convertf"
    if is_float(source):
        return f"fpto{sign}"
    if is_float(target):
        return f"{sign}tofp"
    if INDEX in (source, target):
        return "index_cast" if sign == "si" else "index_castui"
    if bit_width(target) > bit_width(source):
        return f"ext{sign}"
    return "trunci"


def bits_of(value: Node) -> Node:
    """Returns the integer that has the bits of a value. A complex number's real part is the low half."""
    width = bit_width(value.type)
    word_type = f"i{width}"
    if not isinstance(value, Complex):
        return build("bitcast", word_type, value)
    low, high = (cast(bits_of(part), word_type, is_signed=False) for part in value.args)
    shifted_high = build("shli", word_type, high, constant(width // 2, word_type))
    return build("ori", word_type, low, shifted_high)


def from_bits(word: Node, element: str) -> Node:
    """Returns the value that has the bits of an integer, which undoes `bits_of`."""
    if bit_width(word.type) != bit_width(element):
        raise MalformedError(f"{bit_width(word.type)} bits cannot be read as {element}")
    part = part_type(element)
    if part is None:
        return build("bitcast", element, word)
    half_width = bit_width(part)
    shifted = build("shrui", word.type, word, constant(half_width, word.type))
    low = cast(word, f"i{half_width}")
    high = cast(shifted, f"i{half_width}")
    return Complex(from_bits(low, part), from_bits(high, part))
