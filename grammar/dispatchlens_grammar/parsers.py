"""Builds lark's LALR parsers, and keeps their tables in the disk cache."""

from __future__ import annotations

import io
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from dispatchlens_native.cache import cached, digest
from dispatchlens_native.versions import installed_version

if TYPE_CHECKING:
    from lark import Lark  # Importing lark takes longer than reading a usual model.

_CACHE_GROUP = "grammars"


def parser_version() -> str:
    """Returns a digest of all that decides a parser besides its grammar: lark, Python, and the options below."""
    return digest(installed_version("lark"), sys.version, Path(__file__).read_bytes())


def load_parser(grammar: str, start_rules: list[str]) -> Lark:
    """Returns a parser for a grammar in lark's notation, which can start at any of the given rules."""
    from lark import Lark

    def build_tables() -> bytes:
        tables = io.BytesIO()
        Lark(grammar, parser="lalr", lexer="contextual", start=start_rules, maybe_placeholders=False).save(tables)
        return tables.getvalue()

    return Lark.load(io.BytesIO(cached(_CACHE_GROUP, digest(parser_version(), grammar, *start_rules), build_tables)))
