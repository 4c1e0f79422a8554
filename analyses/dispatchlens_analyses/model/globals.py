"""Tells which globals hold device data."""

from typing import Literal, get_args

from dispatchlens_grammar.tree import Op
from dispatchlens_grammar.values.types import resource_lifetime, shaped_type

GlobalKind = Literal["constant", "variable"]


def global_kind(variable: Op) -> GlobalKind | None:
    """Returns whether a global is a constant or a variable, or None if it holds no device data."""
    view = variable.view_or_none
    if view is None:
        return None
    global_type = view.attribute("type") or view.optional("initial_value_type") or ""
    if lifetime := resource_lifetime(global_type):
        return next((kind for kind in get_args(GlobalKind) if kind == lifetime), None)
    if global_type != "!hal.buffer" and not shaped_type(global_type):
        return None
    return "constant" if view.attribute("is_mutable") is None else "variable"
