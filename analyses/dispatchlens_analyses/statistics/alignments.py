"""The alignment that a kernel expects of each of its bindings."""

from dispatchlens_analyses.model.executables import Export
from dispatchlens_grammar.errors import MalformedError
from dispatchlens_grammar.tree import Op
from dispatchlens_grammar.values.attributes import as_dictionary, as_int
from dispatchlens_grammar.values.types import is_scalar

# A mistyped ordinal must not make the list as long as it says.
_MAX_BINDINGS = 4096


def binding_alignments(export: Export) -> list[int | None]:
    """Returns the alignment in bytes that the kernel states for each binding, or None where it states none.

    The list is empty if the kernel is missing or its bindings cannot be read.
    """
    function = export.function
    if function is None or function.view_or_none is None:
        return []
    try:
        texts = _alignments_on_subspans(function)
        if texts is None:
            texts = _alignments_on_arguments(function)
        return [as_int(text) if text else None for text in texts]
    except MalformedError:
        return []


def argument_types(function: Op) -> list[str]:
    """Returns the type of each argument of a kernel. One that is not written is the empty string."""
    return [argument_type or "" for _, argument_type in function.regions[0].blocks[0].arguments]


def _alignments_on_subspans(function: Op) -> list[str | None] | None:
    """Returns what the `hal.interface.binding.subspan` ops say, or None for a kernel that has none."""
    by_ordinal: dict[int, str | None] = {}
    for op in function.find("hal.interface.binding.subspan"):
        if view := op.view_or_none:
            by_ordinal[view.integer("binding")] = view.attribute("alignment")
    if not by_ordinal:
        return None
    count = min(max(by_ordinal) + 1, _MAX_BINDINGS)
    return [by_ordinal.get(ordinal) for ordinal in range(count)]


def _alignments_on_arguments(function: Op) -> list[str | None]:
    """Returns the `stream.alignment` attribute of each argument that is a binding."""
    dictionaries = function.view.all("argument_attributes") or function.view.listed("arg_attrs")
    texts = []
    for position, argument_type in enumerate(argument_types(function)):
        if not is_scalar(argument_type):
            attributes = as_dictionary(dictionaries[position]) if position < len(dictionaries) else {}
            texts.append(attributes.get("stream.alignment"))
    return texts
