"""Reads attributes, which stay text until someone asks for them as a number, a list or a dictionary."""

import functools
import re

from dispatchlens_grammar.errors import MalformedError
from dispatchlens_grammar.values.patterns import DICTIONARY_KEY, split_list, unquote

DYNAMIC = -(1 << 63)
"""What MLIR puts in a list of static sizes where an operand gives the size."""

_ENTRY = re.compile(rf"(?P<key>{DICTIONARY_KEY})\s*(?:=\s*(?P<value>.*))?", re.DOTALL)
_DENSE_VECTOR = re.compile(r"dense<(?P<elements>.*)>\s*:\s*\w+<(?P<length>\d{1,19})x\w+>", re.DOTALL)
_BOOLEANS = {"false": 0, "true": 1}
# A list has an item for each dimension or operand, so a longer splat is damage, which must not fill the memory.
_LONGEST_SPLAT = 64


def without_type(text: str) -> str:
    """Returns the literal of a scalar attribute: `4` for `4 : index`."""
    return text.partition(":")[0].strip()


def as_int(text: str) -> int:
    """Returns the value of an integer or boolean attribute. Raises `MalformedError` for anything else."""
    literal = without_type(text)
    if literal in _BOOLEANS:
        return _BOOLEANS[literal]
    base = 16 if "0x" in literal else 10
    try:
        return int(literal, base)
    except ValueError:
        raise MalformedError(f"expected an integer, not {text[:40]}") from None


def as_list(text: str) -> list[str]:
    """Returns the items of `[...]`, `array<i64: ...>` or a dense vector. Any other attribute is a list of one."""
    if text.startswith("["):
        return split_list(text[1:-1])
    if text.startswith("array<"):
        _, _, items = text[:-1].partition(":")
        return split_list(items)
    vector = _DENSE_VECTOR.fullmatch(text)
    if vector is None:
        return [text]
    elements = vector["elements"]
    if elements.startswith("["):
        return as_list(elements)
    return [elements] * min(int(vector["length"]), _LONGEST_SPLAT)


@functools.lru_cache(maxsize=4096)
def as_dictionary(text: str) -> dict[str, str]:
    """Returns the named entries of `{...}`, `<...>`, `<{...}>` or `#dialect.name<...>`.

    A unit attribute has the empty string as its value. Callers share the result, and must not change it.
    """
    if text.startswith("{"):
        listing = text[1:-1]
    elif text.startswith("<{"):
        listing = body_of(text)[1:-1]
    else:
        listing = body_of(text)
    entries = {}
    for item in split_list(listing):
        if entry := _ENTRY.fullmatch(item):
            entries[unquote(entry["key"])] = entry["value"] or ""
    return entries


def body_of(text: str) -> str:
    """Returns what stands between the outer angle brackets, or the empty string if there are none."""
    if "<" not in text:
        return ""
    return text[text.find("<") + 1 : text.rfind(">")]


def as_word(text: str) -> str:
    """Returns the case of an enumeration, which may be spelled bare, quoted or as `#dialect.kind<case>`."""
    if text.startswith(("#", "<")):
        return unquote(body_of(text).strip())
    return unquote(text)
