"""Tells whether two ops are the same but for their names."""

import hashlib
import re

from dispatchlens_analyses.model.caching import own_cache
from dispatchlens_grammar.ops.tokens import without_noise
from dispatchlens_grammar.tree import Op
from dispatchlens_grammar.values.patterns import STRING, SYMBOL_PART

_NAME = rf"%[\w$.-]+|\^[\w$.-]+|{SYMBOL_PART}|sym_name = {STRING}"
_TOKEN = re.compile(rf"(?P<name>{_NAME})|(?P<string>{STRING})|\s+")
_DIGEST_BYTES = 16


def structure_of(op: Op) -> str:
    """Returns a digest that is equal for ops which differ only in names, comments, locations and layout."""
    return own_cache(op, "structure", lambda: _digest(op))


def _digest(op: Op) -> str:
    numbers: dict[str, int] = {}

    def normalized(token: re.Match[str]) -> str:
        """Numbers names in the order of their first use, keeps strings, and drops white space."""
        if name := token["name"]:
            return f"%{numbers.setdefault(name, len(numbers))};"
        return token["string"] or ""

    text = _TOKEN.sub(normalized, without_noise(op.source.decode("latin-1")))
    without_aliases = op.anchor.chunk.expand(text)
    return hashlib.blake2b(without_aliases.encode("latin-1"), digest_size=_DIGEST_BYTES).hexdigest()
