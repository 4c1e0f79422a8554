"""Which grammar rule reads which op, from the `//@` lines of the `.lark` files."""

import functools
import re
from pathlib import Path
from typing import Any, NamedTuple

from dispatchlens_grammar.parsers import load_parser

_FOLDER = Path(__file__).with_name("dialects")
_DECLARED_RULE = re.compile(r"((?:^//@.*\n)+)(\w+):", re.MULTILINE)
_DECLARATION = re.compile(r"([^(]+)\((.*)\)(?: -> (.*?))?(?: with (.*))?\n")


class OpSyntax(NamedTuple):
    dialect: str
    rule: str
    operands: tuple[str, ...]
    result_types: tuple[str, ...]
    argument_types: tuple[str, ...]


def _items(listing: str | None) -> tuple[str, ...]:
    return tuple(listing.split(", ")) if listing else ()


@functools.cache
def op_syntaxes() -> dict[str, OpSyntax]:
    """By op name. `dialect.*` stands for the ops of a dialect that have no entry of their own."""
    table = {}
    for path in sorted(_FOLDER.glob("*.lark")):
        for lines, rule in _DECLARED_RULE.findall(path.read_text(encoding="utf-8")):
            for names, operands, results, arguments in _DECLARATION.findall(lines.replace("//@", "")):
                syntax = OpSyntax(
                    path.stem, rule, _items(operands), _items(results or "result_type"), _items(arguments)
                )
                table.update(dict.fromkeys(names.split(), syntax))
    return table


@functools.lru_cache(maxsize=4096)
def syntax_of(name: str) -> OpSyntax | None:
    table = op_syntaxes()
    return table.get(name) or table.get(name.partition(".")[0] + ".*")


@functools.cache
def dialect_parser(dialect: str) -> Any:
    source = "".join((_FOLDER / f"{name}.lark").read_text(encoding="utf-8") for name in ("common", dialect))
    rules = re.sub(r'"[^"]*"|//.*|/\[.*/|%ignore', "", source)
    defined = re.findall(r"^[!?]?([a-z_]\w*)(?:\{(.*?)\})?:", rules, re.MULTILINE)
    taken = {name for name, _ in defined}
    templates = {name: parameters.split(", ") for name, parameters in defined if parameters}
    fields = set()
    for line in rules.splitlines():
        parameters = templates.get(line.partition("{")[0], [])
        fields.update(set(re.findall(r"\b[a-z]\w*", line)) - taken - set(parameters))
    source += "".join(f"{name}: {'TYPE' if name.endswith('_type') else 'VALUE'}\n" for name in sorted(fields))
    return load_parser(source, sorted({entry.rule for entry in op_syntaxes().values() if entry.dialect == dialect}))
