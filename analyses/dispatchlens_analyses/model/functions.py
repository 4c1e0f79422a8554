"""The functions of host code, and the symbols that they refer to."""

from typing import Literal

from dispatchlens_analyses.model.caching import own_cache
from dispatchlens_analyses.model.executables import is_executable
from dispatchlens_grammar.tree import Op
from dispatchlens_grammar.values.patterns import symbol_path

FUNCTIONS = ("util.func", "func.func", "util.initializer")
FunctionKind = Literal["initializer", "public", "private"]


def is_initializer(function: Op) -> bool:
    """Returns whether a function is one of those that run once, when the module is loaded."""
    return function.name == "util.initializer"


def function_kind(function: Op) -> FunctionKind:
    """Returns whether a function is an initializer, and otherwise its visibility."""
    if is_initializer(function):
        return "initializer"
    return "public" if function.is_public else "private"


def function_name(function: Op) -> str:
    """Returns the name of a function. An initializer has none, and is named by its line."""
    return function.symbol or f"initializer:{function.line}"


def argument_types_of(function: Op) -> list[str]:
    """Returns the types of a function's arguments. One that the text does not state is empty."""
    if not function.regions:
        return []
    return [argument_type or "" for _, argument_type in function.regions[0].blocks[0].arguments]


def enclosing_function(op: Op) -> Op | None:
    """Returns the host function that an op is in, or is. It is None for the ops of an executable."""
    enclosing = [op, *op.ancestors()]
    if any(map(is_executable, enclosing)):
        return None
    return next((outer for outer in enclosing if outer.name in FUNCTIONS), None)


def root_symbol(reference: str) -> str | None:
    """Returns the name that a reference starts with, such as `a` for `@a::@b`. It is None if the text is none."""
    path = symbol_path(reference)
    return path[0] if path else None


def callees_of(function: Op) -> list[str]:
    """Returns the references to the functions that a function calls, each one once."""
    return own_cache(function, "callees", lambda: _attribute_values(function, "callee", "util.call", "func.call"))


def globals_stored_by(function: Op) -> list[str]:
    """Returns the names of the globals that a function stores to, each one once."""

    def find_names() -> list[str]:
        references = _attribute_values(function, "global", "util.global.store")
        return [name for name in map(root_symbol, references) if name is not None]

    return own_cache(function, "stored globals", find_names)


def _attribute_values(function: Op, attribute: str, *op_names: str) -> list[str]:
    """Returns the distinct values that an attribute has on the ops of these names in a function."""
    values = []
    for op in function.find(*op_names):
        view = op.view_or_none
        if view is not None and (value := view.attribute(attribute)):
            values.append(value)
    return list(dict.fromkeys(values))
