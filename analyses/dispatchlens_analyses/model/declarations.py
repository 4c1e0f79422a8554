"""What a function's reflection, or the model that it was imported from, says of its inputs and results."""

import re
from typing import NamedTuple

from dispatchlens_analyses.model.caching import own_cache
from dispatchlens_grammar.tree import Op
from dispatchlens_grammar.values.attributes import as_dictionary
from dispatchlens_grammar.values.patterns import split_list, unquote

_DECLARATION = re.compile(r"[^(]*\((?P<inputs>.*?)\) -> \((?P<results>.*)\)", re.DOTALL)
_ENTRY = re.compile(r"%(?P<name>.*?): (?P<type>.*?)(?: \{.*\})?", re.DOTALL)


class Declared(NamedTuple):
    """An input or a result as the input program had it. IREE numbers those that have no `iree.abi.name`."""

    name: str
    type: str


class Declaration(NamedTuple):
    """A function's `iree.abi.declaration`. Its lists are empty if it has none."""

    inputs: list[Declared]
    results: list[Declared]


def reflection_of(function: Op) -> dict[str, str]:
    """Returns the entries of a function's `iree.reflection`."""
    view = function.view_or_none
    return as_dictionary(view.attribute("iree.reflection") or "{}") if view else {}


def declaration_of(function: Op) -> Declaration:
    return own_cache(function, "declaration", lambda: _read_declaration(function))


def input_name(function: Op, position: int) -> str:
    """Returns the name by which the user can give an input. One that has none of its own is `input0`, and so on."""
    user_file = function.anchor.chunk.document.compiled_from
    if user_file and user_file.model_names:
        names = list(user_file.model_names.inputs)
    else:
        names = [declared.name for declared in declaration_of(function).inputs]
    return names[position] if position < len(names) else f"input{position}"


def input_title(function: Op, position: int) -> str:
    """Returns how a message names an input: `input 'mask'`, or else `input 1`."""
    name = input_name(function, position)
    return f"input {position}" if name == f"input{position}" else f"input '{name}'"


def _read_declaration(function: Op) -> Declaration:
    quoted = reflection_of(function).get("iree.abi.declaration", "")
    match = _DECLARATION.fullmatch(unquote(quoted)) if quoted.startswith('"') else None
    return Declaration(_entries(match["inputs"]), _entries(match["results"])) if match else Declaration([], [])


def _entries(listing: str) -> list[Declared]:
    """Returns all entries of a list, or none if one cannot be read, since the positions would then be wrong."""
    matches = [_ENTRY.fullmatch(entry) for entry in split_list(listing)]
    return [Declared(match["name"], match["type"]) for match in matches if match] if all(matches) else []
