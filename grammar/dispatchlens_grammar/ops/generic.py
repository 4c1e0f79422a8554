"""Reads the generic form, `"name"(operands)[successors] <{...}> (regions) {...} : (types) -> types`."""

from collections.abc import Sequence

from dispatchlens_grammar.errors import MalformedError, UnreadableOpError
from dispatchlens_grammar.ops.registry import OpSyntax
from dispatchlens_grammar.ops.spellings import STATIC_ATTRIBUTES
from dispatchlens_grammar.ops.tokens import Kind, shape_of
from dispatchlens_grammar.ops.view import View
from dispatchlens_grammar.values.attributes import DYNAMIC
from dispatchlens_grammar.values.types import split_function_type

# What a `//@` line may put before an operand's field.
_ANY_NUMBER = "*"
_OPTIONAL = "?"
_ONE_FOR_EACH_RESULT = "+"
_MULTIPLICITIES = _ANY_NUMBER + _OPTIONAL + _ONE_FOR_EACH_RESULT
_OPERANDS_OF_AN_UNKNOWN_OP = ("*operand",)


def read_generic(name: str, syntax: OpSyntax | None, tokens: list[str]) -> View:
    """Returns the view of an op in the generic form, given its tokens after the name."""
    shape = shape_of(tokens)
    if ":" not in shape or "->" not in shape:
        raise UnreadableOpError("expected ':' and a function type", None)
    colon = shape.index(":")

    def tokens_of_kind(*kinds: str) -> list[str]:
        return [token for kind, token in zip(shape[:colon], tokens) if kind in kinds]

    operands = tokens_of_kind(Kind.VALUE)
    types = split_function_type("".join(tokens[colon + 1 :]))
    if len(types.inputs) != len(operands):
        raise UnreadableOpError(f"expected {len(operands)} operand types", colon + 1)
    fields = {"result_type": list(types.results), "successor": tokens_of_kind(Kind.LABEL)}
    view = View(name, syntax, fields, tokens_of_kind(Kind.DICTIONARY, Kind.PROPERTIES), is_generic=True)
    _add_operand_fields(view, operands, types.inputs)
    return view


def _add_operand_fields(view: View, operands: list[str], types: Sequence[str]) -> None:
    """Shares the operands and their types out among the fields that the op's syntax declares."""
    declarations = view.syntax.operands if view.syntax else _OPERANDS_OF_AN_UNKNOWN_OP
    fields = view.fields
    start = 0
    for declaration, size in zip(declarations, _segment_sizes(view, declarations, len(operands))):
        field = declaration.lstrip(_MULTIPLICITIES)
        end = start + size
        if field.startswith("static_"):
            # The attribute may have the field's own name, and is hidden once the field is set.
            fields[field] = _mixed_values(view.integers(STATIC_ATTRIBUTES.get(field, field)), operands[start:end])
        else:
            fields.setdefault(field, []).extend(operands[start:end])
            fields.setdefault(field + "_type", []).extend(types[start:end])
        start = end


def _segment_sizes(view: View, declarations: Sequence[str], operand_count: int) -> list[int]:
    """Returns how many of the operands each declared field takes."""
    stated = view.integers("operandSegmentSizes") or view.integers("operand_segment_sizes")
    declared_sizes = stated[: len(declarations)]
    covers_every_field = len(declared_sizes) == len(declarations)
    covers_every_operand = sum(declared_sizes) == sum(stated) == operand_count
    if covers_every_field and covers_every_operand and min(stated, default=0) >= 0:
        return declared_sizes
    return _inferred_segment_sizes(view, declarations, operand_count)


def _inferred_segment_sizes(view: View, declarations: Sequence[str], operand_count: int) -> list[int]:
    """Gives each field the operands that it must have, and shares the rest equally among the variadic fields."""
    sizes = []
    variadic = []
    for position, declaration in enumerate(declarations):
        if declaration.startswith((_ANY_NUMBER, _OPTIONAL)):
            sizes.append(0)
            variadic.append(position)
        elif declaration.startswith(_ONE_FOR_EACH_RESULT):
            sizes.append(max(1, len(view.result_types)))
        else:
            sizes.append(1)
    spare = operand_count - sum(sizes)
    for position in variadic:
        sizes[position] = spare // len(variadic)
    if spare < 0 or sum(sizes) != operand_count:
        raise MalformedError(f"{view.name} does not take {operand_count} operands")
    return sizes


def _mixed_values(static_values: list[int], operands: list[str]) -> list[str]:
    """Returns numbers and operands in one list, as the custom form writes them: `[0, %offset, 4]`."""
    if static_values.count(DYNAMIC) != len(operands):
        return operands
    remaining = iter(operands)
    return [next(remaining) if number == DYNAMIC else str(number) for number in static_values]
