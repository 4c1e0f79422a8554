"""The values that attributes stand for: constants, and what globals start as."""

from dispatchlens_analyses.host.commands import IMMEDIATE
from dispatchlens_analyses.host.ssa_values import Value
from dispatchlens_analyses.host.values import Allocation, Array, Handle, byte_length
from dispatchlens_grammar.tree import Op
from dispatchlens_grammar.values.constants import constant_parts, split_constant
from dispatchlens_grammar.values.scalars import scalar_value
from dispatchlens_grammar.values.types import is_scalar, shaped_type, signless


def constant_value(attribute: str, value_type: str, op: Op) -> Value:
    """Returns an attribute of `op` as a value of the given type. The bytes of a tensor are not decoded."""
    if is_scalar(value_type) and not attribute.startswith("#"):
        return scalar_value(attribute, signless(value_type))
    _, shaped = split_constant(attribute)
    if shaped is None:
        return IMMEDIATE if "timepoint" in value_type else Handle(value_type)
    shape = [size or 0 for size in shaped.shape]
    allocation = Allocation(byte_length(shape, shaped.element), "constant", op, constant_parts(attribute, op))
    if shaped_type(value_type) is None:
        return allocation.whole
    return Array(allocation.whole, shape, shaped.element)


def declared_value(variable: Op) -> Value:
    """Returns what a global holds before anything is stored to it: its initial value, or else zero or null."""
    view = variable.view
    initial_value = view.attribute("initial_value")
    stated_type = view.attribute("type") or view.optional("initial_value_type")
    if initial_value is None:
        if stated_type is not None and is_scalar(stated_type):
            return scalar_value("0", signless(stated_type))
        return None
    if initial_value in ("true", "false"):
        return constant_value(initial_value, "i1", variable)
    return constant_value(initial_value, stated_type or initial_value.rpartition(": ")[2], variable)
