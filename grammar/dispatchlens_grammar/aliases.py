"""Replaces aliases, such as `#map` and `!type`, by what they stand for."""

import re
from collections.abc import Mapping

from dispatchlens_grammar.ops.tokens import without_noise
from dispatchlens_grammar.scanned_ops import ScannedOp
from dispatchlens_grammar.values.patterns import ALIAS_USE, STRING

# Strings are matched so that what is in them is left alone.
_STRING_OR_ALIAS = re.compile(f"{STRING}|{ALIAS_USE}")
# Aliases that each use the one before twice grow exponentially. One that gets this long is left as its name.
_LONGEST_EXPANSION = 4 << 20


class AliasExpander:
    """Expands the aliases of one chunk, each of them only once."""

    def __init__(self, definitions: Mapping[str, ScannedOp]) -> None:
        self._definitions = definitions
        self._expansions: dict[str, str] = {}

    def expand(self, text: str) -> str:
        """Returns a text with its aliases replaced. One that is not defined stays as it is."""
        if not self._definitions or ("#" not in text and "!" not in text):
            return text
        return _STRING_OR_ALIAS.sub(self._replacement, text)

    def _replacement(self, match: re.Match[str]) -> str:
        name = match[0]
        if name not in self._definitions:
            return name
        if name not in self._expansions:
            self._expansions[name] = name  # This ends a definition that uses itself.
            definition = without_noise(self._definitions[name].own_text(name))
            expansion = self.expand(definition.strip().removeprefix("=").strip())
            if len(expansion) < _LONGEST_EXPANSION:
                self._expansions[name] = expansion
        return self._expansions[name]
