"""Says which grammar rule reads which op, from the `//@` lines of the `.lark` files, and builds the parsers.

`dialects/common.lark` explains the notation.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from dispatchlens_grammar.parsers import load_parser

if TYPE_CHECKING:
    from lark import Lark

_DIALECTS_FOLDER = Path(__file__).with_name("dialects")
_DECLARED_RULE = re.compile(r"(?P<declarations>(?:^//@.*\n)+)(?P<rule>\w+):", re.MULTILINE)
_DECLARATION = re.compile(
    r"(?P<names>[^(]+)\((?P<operands>.*)\)(?: -> (?P<results>.*?))?(?: with (?P<arguments>.*))?\n"
)
# Keywords, comments, regular expressions and directives, whose words are not the names of rules.
_NOT_RULE_NAMES = r'"[^"]*"|//.*|/\[.*/|%ignore'
_RULE_DEFINITION = r"(?m)^[!?]?(?P<name>[a-z_]\w*)(?:\{(?P<parameters>.*?)\})?:"
_RULE_NAME = r"\b[a-z]\w*"


class OpSyntax(NamedTuple):
    """How to read an op."""

    dialect: str
    """The name of the `.lark` file."""
    rule: str
    """The rule that reads the custom form."""
    operands: tuple[str, ...]
    """The fields that the operands of the generic form go to, each after its `*`, `?` or `+` if it has one."""
    result_types: tuple[str, ...]
    """Where the custom form states the types of the results."""
    argument_types: tuple[str, ...]
    """Where the custom form states the types of the first region's arguments."""


@functools.cache
def op_syntaxes() -> dict[str, OpSyntax]:
    """Returns each op's syntax by its name. `dialect.*` stands for the ops that have no entry of their own."""
    syntaxes: dict[str, OpSyntax] = {}
    for path in sorted(_DIALECTS_FOLDER.glob("*.lark")):
        syntaxes.update(_declared_syntaxes(path.stem))
    return syntaxes


@functools.lru_cache(maxsize=4096)
def syntax_of(name: str) -> OpSyntax | None:
    """Returns the syntax of an op, or None if no grammar knows it."""
    syntaxes = op_syntaxes()
    dialect, _, _ = name.partition(".")
    return syntaxes.get(name) or syntaxes.get(f"{dialect}.*")


@functools.cache
def dialect_parser(dialect: str) -> Lark:
    """Returns the parser of one `.lark` file, which can start at the rule of any of its ops."""
    grammar = _grammar_text("common") + _grammar_text(dialect)
    for field in sorted(_undefined_rules(grammar)):
        terminal = "TYPE" if field.endswith("_type") else "VALUE"
        grammar += f"{field}: {terminal}\n"
    op_rules = {syntax.rule for syntax in op_syntaxes().values() if syntax.dialect == dialect}
    return load_parser(grammar, sorted(op_rules))


def _grammar_text(dialect: str) -> str:
    return (_DIALECTS_FOLDER / f"{dialect}.lark").read_text(encoding="utf-8")


def _declared_syntaxes(dialect: str) -> Iterator[tuple[str, OpSyntax]]:
    """Yields the name and the syntax of each op that a `.lark` file declares."""
    for rule in _DECLARED_RULE.finditer(_grammar_text(dialect)):
        for declaration in _DECLARATION.finditer(rule["declarations"].replace("//@", "")):
            syntax = OpSyntax(
                dialect,
                rule["rule"],
                operands=_items(declaration["operands"]),
                result_types=_items(declaration["results"] or "result_type"),
                argument_types=_items(declaration["arguments"]),
            )
            for name in declaration["names"].split():
                yield name, syntax


def _items(listing: str | None) -> tuple[str, ...]:
    return tuple(listing.split(", ")) if listing else ()


def _undefined_rules(grammar: str) -> set[str]:
    """Returns the names that a grammar uses as rules without defining them. They are fields of one token."""
    rules = re.sub(_NOT_RULE_NAMES, "", grammar)
    parameters_by_rule = {rule["name"]: _items(rule["parameters"]) for rule in re.finditer(_RULE_DEFINITION, rules)}
    used: set[str] = set()
    for line in rules.splitlines():
        template, _, _ = line.partition("{")
        used.update(set(re.findall(_RULE_NAME, line)).difference(parameters_by_rule.get(template, ())))
    return used.difference(parameters_by_rule)
