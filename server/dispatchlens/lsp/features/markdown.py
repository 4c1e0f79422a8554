"""Writes Markdown in which the user's text stays text: a name in the IR must never become a link or a command."""

import re
from collections.abc import Sequence

_SPECIAL_CHARACTER = re.compile(r"[\\`*_\[\]<>|#!&~$:@]")
_BACKTICKS = re.compile("`+")
_MARK = re.compile(
    r"^(?P<fence>`{3,})\w*\n(?P<code>.*?)\n(?P=fence)$|\\(?P<character>.)|\*\*", re.MULTILINE | re.DOTALL
)
_SHORTEST_FENCE = 3
_CODE_LIMIT = 1200  # Characters.
_BULLET_LIMIT = 12


def escaped(text: str) -> str:
    """Returns text on one line, with a backslash before each character that Markdown would act on."""
    one_line = " ".join(text.split())
    return _SPECIAL_CHARACTER.sub(r"\\\g<0>", one_line)


def bullet_list(items: Sequence[str]) -> str:
    """Returns a list of the first items, and a count of the others."""
    shown = list(items[:_BULLET_LIMIT])
    if len(items) > _BULLET_LIMIT:
        shown.append(f"and {len(items) - _BULLET_LIMIT} more")
    return "\n".join(f"- {escaped(item)}" for item in shown)


def code_block(code: str, language: str) -> str:
    """Returns the start of some code in a fence that no run of backticks inside it can close."""
    if len(code) >= _CODE_LIMIT:
        code = code[:_CODE_LIMIT] + " ..."
    longest_run = max(map(len, _BACKTICKS.findall(code)), default=0)
    fence = "`" * max(_SHORTEST_FENCE, longest_run + 1)
    return f"{fence}{language}\n{code}\n{fence}"


def as_plain_text(markdown: str) -> str:
    """Returns what this module's Markdown says, without its marks."""
    return _MARK.sub(lambda mark: mark["code"] or mark["character"] or "", markdown)
