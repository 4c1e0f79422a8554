"""Attributes stay text until someone asks for them as a number, a list or a dictionary."""

import functools
import re

from dispatchlens_grammar.values.patterns import STRING, MalformedError, split_list, unquote

DYNAMIC = -(1 << 63)
_ENTRY = re.compile(rf"({STRING}|[\w$.-]+)\s*(?:=\s*(.*))?", re.DOTALL)
_DENSE_LIST = re.compile(r"dense<(.*)>\s*:\s*\w+<(\d+)x\w+>", re.DOTALL)


def as_int(text: str) -> int:
    literal = text.partition(":")[0].strip()
    if literal in ("true", "false"):
        return int(literal == "true")
    try:
        return int(literal, 16 if "0x" in literal else 10)
    except ValueError:
        raise MalformedError(f"expected an integer, not {text[:40]}") from None


def as_list(text: str) -> list[str]:
    """The items of `[...]`, `array<i64: ...>` or a dense vector. Any other attribute is a list of one."""
    if text.startswith("["):
        return split_list(text[1:-1])
    if text.startswith("array<"):
        return split_list(text[:-1].partition(":")[2])
    if found := _DENSE_LIST.fullmatch(text):
        return as_list(found[1]) if found[1].startswith("[") else [found[1]] * min(int(found[2]), 64)
    return [text]


@functools.lru_cache(maxsize=4096)
def as_dictionary(text: str) -> dict[str, str]:
    """The named entries of `{...}`, `<...>`, `<{...}>` or `#dialect.name<...>`. A unit attribute is ''."""
    inner = body_of(text) if not text.startswith("{") else text[1:-1]
    if text.startswith("<{"):
        inner = inner[1:-1]
    entries = (_ENTRY.fullmatch(item) for item in split_list(inner))
    return {unquote(entry[1]): entry[2] or "" for entry in entries if entry}


def body_of(text: str) -> str:
    """What stands between the outer angle brackets."""
    return text[text.find("<") + 1 : text.rfind(">")] if "<" in text else ""


def as_word(text: str) -> str:
    """The case of an enumeration, spelled bare, quoted or as `#dialect.kind<case>`."""
    return unquote(body_of(text).strip() if text.startswith(("#", "<")) else text)
