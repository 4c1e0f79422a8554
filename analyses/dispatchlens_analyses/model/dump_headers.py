"""What the header of a dump says of its pass."""

import re
from typing import NamedTuple

from dispatchlens_grammar.tree import Chunk

# Older releases put the pass's argument in parentheses, and the first ones have only the name of its class.
_HEADER = re.compile(
    r"IR Dump (?P<when>After|Before) (?P<class_name>.*?)(?: Failed)?"
    r"(?:: (?P<argument>[\w-]+)(?P<options>\{.*\})?| \((?P<old_argument>[\w-]+)\))?(?: Failed)?"
    r"(?: \('(?P<op>[\w.]+)' operation(?:: @(?P<symbol>.*))?\))?"
)


class DumpHeader(NamedTuple):
    name: str
    """The pass as `iree-opt` spells it, or else as the header does."""
    is_argument: bool = False
    """Whether `iree-opt` takes that name."""
    options: str = ""
    """Its options in braces, if it has any."""
    is_before: bool = False
    """Whether the dump shows the IR that the pass was given."""
    op: str | None = None
    """The name of the op that the pass ran on. Only a log with module scope states it."""


def header_of(dump: Chunk) -> DumpHeader:
    match = _HEADER.fullmatch(dump.title or "")
    if match is None:
        return DumpHeader(dump.title or "")
    argument = match["argument"] or match["old_argument"]
    name = argument or match["class_name"]
    return DumpHeader(name, bool(argument), match["options"] or "", match["when"] == "Before", match["op"])
