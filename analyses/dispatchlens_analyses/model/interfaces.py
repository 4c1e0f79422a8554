"""What a kernel says that it takes, and whether a site gives it that."""

from collections.abc import Sequence
from typing import NamedTuple

from dispatchlens_analyses.model.executables import Export
from dispatchlens_analyses.model.functions import argument_types_of
from dispatchlens_analyses.units import counted
from dispatchlens_grammar.errors import MalformedError
from dispatchlens_grammar.ops.view import View
from dispatchlens_grammar.tree import Op
from dispatchlens_grammar.values.attributes import as_dictionary, as_int
from dispatchlens_grammar.values.types import is_scalar, shaped_type, signless

_BINDING_OP = "hal.interface.binding.subspan"
_CONSTANT_OP = "hal.interface.constant.load"
_MOST_BINDINGS = 4096  # Far more than any device has. It keeps a mistyped ordinal from making a huge list.


class _SiteOperands(NamedTuple):
    """What a site gives to its kernel."""

    binding_count: int
    scalar_types: Sequence[str]


def binding_alignments(export: Export) -> list[int | None]:
    """Returns the alignment in bytes that a kernel declares for each binding. It is empty if that cannot be read."""
    if export.function is None or export.function.view_or_none is None:
        return []
    try:
        stated = _subspan_alignments(export.function) or _argument_alignments(export.function)
        return [as_int(alignment) if alignment else None for alignment in stated]
    except MalformedError:
        return []


def site_mismatch(site_op: Op, export: Export) -> str | None:
    """Returns how the operands of a site differ from those that its kernel takes, or None if they are not known to."""
    view = site_op.view_or_none
    if view is None or export.function is None or site_op.name not in ("stream.cmd.dispatch", "flow.dispatch"):
        return None
    is_flow = site_op.name == "flow.dispatch"
    try:
        operands = _site_operands(view)
        if export.variant is None:
            return _argument_mismatch(export.reference, export.function, operands, is_flow)
        return None if is_flow else _ordinal_mismatch(export.reference, export.function, operands)
    except MalformedError:
        return None  # The cost of the site is then unknown, for that reason.


def _site_operands(view: View) -> _SiteOperands:
    types = dict(view.typed_operands())
    operand_types = [types.get(name, "") for name in view.all("operand")]
    scalar_types = [operand_type for operand_type in operand_types if is_scalar(operand_type)]
    if view.name != "flow.dispatch":
        return _SiteOperands(len(view.all("resource")), scalar_types)
    # Each tensor is a binding, and a result that is tied to an operand shares that operand's.
    tied_count = sum(tie is not None for tie in view.ties)
    tensor_count = len(operand_types) - len(scalar_types) + len(view.result_types)
    return _SiteOperands(tensor_count - tied_count, scalar_types)


def _argument_mismatch(name: str, kernel: Op, operands: _SiteOperands, is_flow: bool) -> str | None:
    """Checks a kernel that takes its bindings and scalars as arguments."""
    argument_types = argument_types_of(kernel)
    binding_count = sum(map(_is_binding, argument_types))
    scalar_types = [argument_type for argument_type in argument_types if is_scalar(argument_type)]
    is_placeholder = not argument_types
    # Kernels that take and return tensors come from the releases before bindings.
    takes_tensors = binding_count + len(scalar_types) < len(argument_types) or (is_flow and binding_count == 0)
    if is_placeholder or takes_tensors:
        return None
    if binding_count != operands.binding_count:
        return f"{name} takes {counted(binding_count, 'binding')}, but the site gives {operands.binding_count}"
    if list(map(signless, scalar_types)) != list(map(signless, operands.scalar_types)):
        wanted = ", ".join(scalar_types)
        actual = ", ".join(operands.scalar_types)
        return f"{name} takes the operands ({wanted}), but the site gives ({actual})"
    return None


def _ordinal_mismatch(name: str, kernel: Op, operands: _SiteOperands) -> str | None:
    """Checks a kernel of a variant, which asks for its bindings and push constants by ordinal."""
    last_binding = _highest_ordinal(kernel, _BINDING_OP, "binding")
    if last_binding >= operands.binding_count:
        return f"{name} uses binding {last_binding}, but the site gives only {operands.binding_count}"
    last_constant = _highest_ordinal(kernel, _CONSTANT_OP, "ordinal")
    if last_constant >= len(operands.scalar_types):
        return f"{name} uses push constant {last_constant}, but the site gives only {len(operands.scalar_types)}"
    return None


def _highest_ordinal(kernel: Op, op_name: str, attribute: str) -> int:
    """Returns the highest value of an attribute among the ops of that name, or -1 if there is none."""
    ordinals = [view.integer(attribute) for view in _views_of(kernel, op_name) if view.attribute(attribute)]
    return max(ordinals, default=-1)


def _subspan_alignments(kernel: Op) -> list[str | None]:
    by_ordinal = {view.integer("binding"): view.attribute("alignment") for view in _views_of(kernel, _BINDING_OP)}
    count = min(max(by_ordinal, default=-1) + 1, _MOST_BINDINGS)
    return [by_ordinal.get(ordinal) for ordinal in range(count)]


def _argument_alignments(kernel: Op) -> list[str | None]:
    dictionaries = iter(kernel.view.all("argument_attributes") or kernel.view.listed("arg_attrs"))
    alignments = []
    for argument_type in argument_types_of(kernel):
        attributes = as_dictionary(next(dictionaries, "{}"))
        if not is_scalar(argument_type):
            alignments.append(attributes.get("stream.alignment"))
    return alignments


def _views_of(kernel: Op, op_name: str) -> list[View]:
    """Returns the views of the ops of that name in a kernel, without those that cannot be read."""
    return [op.view for op in kernel.find(op_name) if op.view_or_none is not None]


def _is_binding(argument_type: str) -> bool:
    shaped = shaped_type(argument_type)
    return argument_type == "!stream.binding" or (shaped is not None and shaped.kind == "dispatch")
