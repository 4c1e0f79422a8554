"""Takes the user's weights out of a program. They become arguments, or get values that are made up."""

import math
import random
import re
from collections.abc import Iterator, Sequence

from dispatchlens_analyses.model.functions import root_symbol
from dispatchlens_analyses.rewrites.reducing.drafts import Candidate, Draft
from dispatchlens_analyses.rewrites.reducing.slicing import main_ops, sliced
from dispatchlens_grammar.tree import Op
from dispatchlens_grammar.values.patterns import STRING
from dispatchlens_grammar.values.types import Shaped, is_float, part_type, require_shaped, signless

LISTED_CONSTANT = re.compile(
    (
        r'(?P<values>dense<\s*(?:"[^"]*"|\[[^>]*)>|dense_resource<[^>]*>|sparse<[^>]*>'
        rf"|(?P<parameter>#(?:stream|flow)\.parameter\.named<(?:{STRING}|[^>\"])*>))"
        r"\s*:\s*(?P<type>(?:tensor|vector)<(?:[^<>]|<[^<>]*>)*>)"
    ).encode()
)
"""A constant whose elements may differ from each other."""

# The most elements of each type that are taken for sizes, axes or strides. Any single number stays too.
_LONGEST_SHAPES = {"i64": 32, "index": 32, "i32": 8}
_MOST_MADE_UP = 1 << 16  # A larger constant becomes a splat.
_CONVERSIONS = ("torch_c.from_builtin_tensor",)


def has_weights(text: bytes) -> bool:
    return any(map(_is_weight, LISTED_CONSTANT.finditer(text)))


def without_weights(draft: Draft) -> Iterator[Candidate]:
    """Yields versions of the program that have none of its weights. The first has as few constants as can be."""
    if cut := _weight_ops(draft):
        given = sliced(draft, [op for op in main_ops(draft) if op not in cut], cut)
        yield given._replace(text=_made_up_weights(given.text))
    yield Candidate(_made_up_weights(draft.text))


def made_up(shaped: Shaped) -> bytes:
    """Returns a literal of a type. Floats are positive, as variances must be, and integers are valid indices."""
    generator = random.Random(str(shaped))
    element = part_type(shaped.element)
    numbers = ("0.25", "0.5", "1.0", "2.0") if is_float(element) else ("1", "0")
    if element == "i1":
        numbers = ("true", "false")

    def literal(shape: Sequence[int | None]) -> str:
        if shape:
            return f"[{', '.join(literal(shape[1:]) for _ in range(shape[0] or 0))}]"
        number = generator.choice(numbers)
        return number if element == shaped.element else f"({number}, {generator.choice(numbers)})"

    return f"dense<{literal(shaped.shape if _element_count(shaped) <= _MOST_MADE_UP else ())}>".encode()


def _made_up_weights(text: bytes) -> bytes:
    def replaced(constant: re.Match[bytes]) -> bytes:
        return made_up(_type_of(constant)) + b" : " + constant["type"] if _is_weight(constant) else constant[0]

    return LISTED_CONSTANT.sub(replaced, text)


def _weight_ops(draft: Draft) -> list[Op]:
    """Returns the ops of the function that give a weight: constants, loads of globals, and conversions of those."""
    if draft.entry is None or not main_ops(draft):
        return []
    uses = draft.uses(draft.entry)
    ops: list[Op] = []
    for op in draft.entry.body:
        operands = uses.operands(op)
        if op.name in _CONVERSIONS:
            is_weight = all(operand.producer in ops for operand in operands)
        else:
            is_weight = not operands and not op.regions and has_weights(_holder_of_value(op).source)
        if is_weight:
            ops.append(op)
    return ops


def _holder_of_value(op: Op) -> Op:
    """Returns the global that an op loads, or else the op."""
    reference = op.view.attribute("global") if op.name.endswith("global.load") and op.view_or_none else None
    return op.anchor.chunk.symbols().get(root_symbol(reference or "") or "", op)


def _is_weight(constant: re.Match[bytes]) -> bool:
    shaped = _type_of(constant)
    return bool(constant["parameter"]) or _element_count(shaped) > _LONGEST_SHAPES.get(signless(shaped.element), 1)


def _type_of(constant: re.Match[bytes]) -> Shaped:
    return require_shaped(constant["type"].decode("latin-1"))


def _element_count(shaped: Shaped) -> int:
    return math.prod(size or 0 for size in shaped.shape)
