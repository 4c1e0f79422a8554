"""Reads the custom form of an op, by filling the layout of its shape with its tokens."""

from dispatchlens_grammar.ops.layouts import Layout, layout_of
from dispatchlens_grammar.ops.registry import OpSyntax
from dispatchlens_grammar.ops.tokens import shape_of
from dispatchlens_grammar.ops.view import Fields, View


def read_custom(name: str, syntax: OpSyntax, tokens: list[str]) -> View:
    """Returns the view of an op in the custom form, given its tokens after the name."""
    layout = layout_of(syntax.dialect, syntax.rule, shape_of(tokens))
    fields = {field: [tokens[position] for position in positions] for field, positions in layout.fields.items()}
    dictionaries = [tokens[position] for position in layout.dictionaries]
    for phrase in layout.phrases:
        phrase_tokens = tokens[phrase.start : phrase.end]
        if phrase.field == "option":
            dictionaries.append(_option_as_dictionary(phrase_tokens))
        else:
            fields.setdefault(phrase.field, []).append("".join(phrase_tokens))
    if layout.argument_dictionaries:
        fields["argument_attributes"] = _argument_attributes(layout, tokens)
    if "tied" in fields and "operand" in fields:
        _align_ties(fields, layout, tokens)
    return View(name, syntax, fields, dictionaries)


def _option_as_dictionary(tokens: list[str]) -> str:
    """Returns `{name = value}` for the tokens of `name(value)` or `name = value`."""
    name, separator, *value = tokens
    if separator == "(":
        value.pop()
    return f"{{{name} = {''.join(value)}}}"


def _argument_attributes(layout: Layout, tokens: list[str]) -> list[str]:
    """Returns a dictionary for each argument of a function, which is empty if the text gives it none."""
    dictionaries = ["{}"] * len(layout.fields["argument_type"])
    for argument, position in layout.argument_dictionaries.items():
        dictionaries[argument] = tokens[position]
    return dictionaries


def _align_ties(fields: Fields, layout: Layout, tokens: list[str]) -> None:
    """Gives every result one item in `result_type`, and one in `tied`, which is empty if it is not tied.

    The text writes a result as `type`, as `%operand` if it is tied, or as `%operand as type` if its type changes too.
    """
    operand_types = dict(zip(fields["operand"], fields.get("operand_type", ())))
    tied_positions = layout.fields["tied"]
    tied_operands: list[str] = []
    result_types: list[str] = []
    for position in sorted(tied_positions + layout.fields.get("result_type", [])):
        token = tokens[position]
        if position in tied_positions:
            tied_operands.append(token)
            result_types.append(operand_types.get(token, ""))
        elif tokens[position - 1] == "as":
            result_types[-1] = token
        else:
            tied_operands.append("")
            result_types.append(token)
    fields["tied"] = tied_operands
    fields["result_type"] = result_types
