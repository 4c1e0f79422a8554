"""Builds lark's LALR parsers, and keeps their tables in the disk cache."""

import io
import sys
from typing import Any

from dispatchlens_native.cache import digest, read_entry, write_entry


def load_parser(grammar: str, starts: list[str]) -> Any:
    import lark

    key = digest(grammar, lark.__version__, sys.version)
    if stored := read_entry("grammars", key):
        return lark.Lark.load(io.BytesIO(stored))
    parser = lark.Lark(grammar, parser="lalr", lexer="contextual", start=starts, maybe_placeholders=False)
    tables = io.BytesIO()
    parser.save(tables)
    write_entry("grammars", key, tables.getvalue())
    return parser
