"""Tells whether IREE refuses a text because another release printed it."""

import re

from dispatchlens_analyses.lints.unknown_name import known_op_names
from dispatchlens_analyses.rewrites.edits import spelled_name
from dispatchlens_grammar.ops.spellings import SPELLINGS
from dispatchlens_grammar.tree import Chunk

_STILL_SPELLED = ("module", "return", "call")  # Short forms that every release reads.
_UNKNOWN_OP = re.compile(r"custom op '([\w.]+)' is unknown|unregistered operation '([\w.]+)'")
# What IREE says of attributes in the places where earlier releases printed them.
_MOVED_ATTRIBUTE = re.compile(r"inherent attribute '(\w+)' cannot be parsed from attr-dict")


def sign_of_other_release(chunk: Chunk, message: str) -> str | None:
    """Returns what shows that a chunk on which IREE gives this error is of another release, if anything does."""
    if (unknown := _UNKNOWN_OP.search(message)) and (name := unknown[1] or unknown[2]) in known_op_names():
        return f"it has {name}, which this release of IREE lacks"
    if moved := _MOVED_ATTRIBUTE.search(message):
        return f"it spells the attribute {moved[1]} as older releases do"
    for op in chunk.walk():
        if op.name != (name := spelled_name(op)) and name in SPELLINGS and name not in _STILL_SPELLED:
            return f"it has {name}, which is an older name of {op.name}"
    return None
