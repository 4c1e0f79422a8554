"""Writes an op in MLIR's generic form, as far as its text tells."""

import itertools
from collections.abc import Iterator, Mapping, Sequence

from dispatchlens_grammar.ops.registry import OpSyntax
from dispatchlens_grammar.ops.spellings import STATIC_ATTRIBUTES
from dispatchlens_grammar.ops.tokens import without_noise
from dispatchlens_grammar.ops.view import View
from dispatchlens_grammar.searching import definition_of
from dispatchlens_grammar.tree import Op
from dispatchlens_grammar.values.attributes import DYNAMIC
from dispatchlens_grammar.values.marks import REGION_MARK

_ELIDED_REGION = "{...}"
_UNKNOWN_TYPE = "?"
# The fields that are arrays even with one item, and what the generic form calls them.
_LISTS = {"entry_points": "entry_points", "resource_accesses": "resource_accesses", "argument_attributes": "arg_attrs"}


def generic_form(op: Op) -> str | None:
    """Returns an op without its regions' content, or None if we cannot read it.

    Attributes are spelled as the op's text has them, those that it leaves out are missing, and
    a type that no text states is `?`.
    """
    results = op.anchor.chunk.document.text[op.start : op.name_span.start].decode("latin-1").strip('" \n')
    head = f'{results} "{op.name}"'.lstrip()
    if op.is_generic:
        return head + " ".join(without_noise(op.own_text()).replace(REGION_MARK, _ELIDED_REGION).split())
    view = op.view_or_none
    if view is None or view.syntax is None:
        return None

    operands = list(_operands(view, view.syntax))
    stated_types = dict(view.typed_operands())
    types = {operand: stated_types.get(operand) or _defined_type(operand, op) for operand in set(operands)}
    operand_types = [types[operand] for operand in operands]
    attributes = dict(_attributes(op, view))
    # The name of a dialect sets an attribute apart from the op's own properties.
    properties = {name: value for name, value in attributes.items() if "." not in name}
    others = {name: value for name, value in attributes.items() if "." in name}
    successors = ", ".join(view.all("successor"))
    parts = [
        f"{head}({', '.join(operands)})" + (successors and f"[{successors}]"),
        f"<{_dictionary(properties)}>" if properties else "",
        f"({', '.join(_ELIDED_REGION for _ in op.regions)})" if op.regions else "",
        _dictionary(others) if others else "",
        f": {_function_type(operand_types, _result_types(op, view))}",
    ]
    return " ".join(filter(None, parts))


def _operands(view: View, syntax: OpSyntax) -> Iterator[str]:
    """Yields the operands in the order of the generic form."""
    remaining = {field: (item for item in items if item.startswith("%")) for field, items in view.fields.items()}
    for declaration in syntax.operands:
        values = remaining.get(declaration.lstrip("*?+"), ())
        yield from values if declaration.startswith(("*", "+")) else itertools.islice(values, 1)


def _attributes(op: Op, view: View) -> Iterator[tuple[str, str]]:
    """Yields the entries of the op's dictionaries, and the attributes that its custom form makes fields."""
    yield from view.attributes.items()
    if op.name.endswith(".func"):
        yield "function_type", _function_type(*view.signature)
    for field, items in view.fields.items():
        if field.startswith("static_"):
            numbers = ", ".join(str(DYNAMIC) if item.startswith("%") else item for item in items)
            yield STATIC_ATTRIBUTES.get(field, field), f"array<i64: {numbers}>" if items else "array<i64>"
        elif field.endswith("_type") or not items or any(item[:1] in ("", "%", "^") for item in items):
            continue
        elif field in ("sym_name", "sym_visibility"):
            yield field, '"' + items[0].strip('@"') + '"'
        elif field.startswith("is_"):
            yield field, ""
        elif len(items) > 1 or field in _LISTS:
            yield _LISTS.get(field, field), f"[{', '.join(items)}]"
        else:
            yield field, view.require(field)


def _dictionary(attributes: Mapping[str, str]) -> str:
    return "{" + ", ".join(f"{name} = {value}" if value else name for name, value in sorted(attributes.items())) + "}"


def _function_type(inputs: Sequence[str], results: Sequence[str]) -> str:
    listing = ", ".join(results)
    return f"({', '.join(inputs)}) -> {listing if len(results) == 1 else f'({listing})'}"


def _defined_type(operand: str, user: Op) -> str:
    name, _, number = operand.partition("#")
    definition = definition_of(name, user)
    types = definition.types[int(number or 0) :] if definition else []
    return (types[0] if types else None) or _UNKNOWN_TYPE


def _result_types(op: Op, view: View) -> list[str]:
    is_stated = len(view.result_types) == len(op.results)
    return [each or _UNKNOWN_TYPE for each in view.result_types] if is_stated else [_UNKNOWN_TYPE] * len(op.results)
