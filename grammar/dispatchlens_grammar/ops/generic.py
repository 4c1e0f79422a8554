"""Reads the generic form, `"name"(operands)[successors] <{...}> (regions) {...} : (types) -> types`."""

from collections.abc import Sequence

from dispatchlens_grammar.ops.custom import UnreadableOpError
from dispatchlens_grammar.ops.registry import OpSyntax
from dispatchlens_grammar.ops.spellings import STATIC_ATTRIBUTES
from dispatchlens_grammar.ops.tokens import DICTIONARY, PROPERTIES, shape_of
from dispatchlens_grammar.ops.view import View
from dispatchlens_grammar.values.attributes import DYNAMIC
from dispatchlens_grammar.values.patterns import MalformedError
from dispatchlens_grammar.values.types import split_function_type


def read_generic(name: str, syntax: OpSyntax | None, tokens: list[str]) -> View:
    shape = shape_of(tokens)
    if ":" not in shape or "->" not in shape:
        raise UnreadableOpError("expected ':' and a function type", None)
    colon = shape.index(":")
    head = list(zip(shape[:colon], tokens))
    operands = [token for kind, token in head if kind == "%"]
    operand_types, result_types = split_function_type("".join(tokens[colon + 1 :]))
    if len(operand_types) != len(operands):
        raise UnreadableOpError(f"expected {len(operands)} operand types", colon + 1)
    fields = {"result_type": result_types, "successor": [token for kind, token in head if kind == "^"]}
    view = View(name, syntax, fields, [token for kind, token in head if kind in (DICTIONARY, PROPERTIES)], True)
    declared = syntax.operands if syntax else ("*operand",)
    at = 0
    for field, count in zip(declared, _segments(view, declared, len(operands))):
        field = field.lstrip("*?+")
        fields.setdefault(field, []).extend(operands[at : at + count])
        if field.startswith("static_"):
            fields[field] = _with_numbers(fields[field], view.integers(STATIC_ATTRIBUTES.get(field, field)))
        else:
            fields.setdefault(field + "_type", []).extend(operand_types[at : at + count])
        at += count
    return view


def _segments(view: View, declared: Sequence[str], total: int) -> list[int]:
    stated = view.integers("operandSegmentSizes") or view.integers("operand_segment_sizes")
    if sum(stated) == total and len(stated) >= len(declared) and not any(stated[len(declared) :]):
        return stated
    counts = [max(1, len(view.result_types)) if field[0] == "+" else int(field[0] not in "*?") for field in declared]
    open_ended = [index for index, field in enumerate(declared) if field[0] in "*?"]
    spare = total - sum(counts)
    if spare < 0 or (spare and (not open_ended or spare % len(open_ended))):
        raise MalformedError(f"{view.name} does not take {total} operands")
    for index in open_ended:
        counts[index] = spare // len(open_ended)
    return counts


def _with_numbers(values: list[str], numbers: list[int]) -> list[str]:
    if numbers.count(DYNAMIC) != len(values):
        return values
    remaining = iter(values)
    return [next(remaining) if number == DYNAMIC else str(number) for number in numbers]
