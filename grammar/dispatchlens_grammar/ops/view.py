"""An op as named fields, the same for its custom form, its generic form and every release."""

import functools
from collections.abc import Sequence

from dispatchlens_grammar.errors import MalformedError
from dispatchlens_grammar.ops.registry import OpSyntax
from dispatchlens_grammar.ops.spellings import ATTRIBUTE_SPELLINGS
from dispatchlens_grammar.values.attributes import as_dictionary, as_int, as_list, as_word
from dispatchlens_grammar.values.types import FunctionType, split_function_type

Fields = dict[str, list[str]]


class View:
    """The operands, types and attributes of an op, by the names that its grammar rule gives them.

    A field is a list of texts, such as `%name` for a value, and `x_type` holds the types of the field `x`. Ops with
    equal text share one view, so a view never changes. What is asked for but is missing, or is not of the kind that is
    asked for, raises `MalformedError`.
    """

    def __init__(
        self,
        name: str,
        syntax: OpSyntax | None,
        fields: Fields,
        dictionaries: Sequence[str],
        is_generic: bool = False,
    ) -> None:
        self.name = name
        self.syntax = syntax
        self.fields = fields
        self.is_generic = is_generic
        self._dictionaries = dictionaries

    def all(self, field: str) -> Sequence[str]:
        """Returns the items of a field, of which there may be none."""
        return self.fields.get(field, ())

    def one(self, field: str) -> str:
        """Returns the first item of a field, which must have one."""
        items = self.fields.get(field)
        if not items:
            raise MalformedError(f"{self.name} has no {field.replace('_', ' ')}")
        return items[0]

    def optional(self, field: str) -> str | None:
        """Returns the first item of a field, or None if it has none."""
        items = self.fields.get(field)
        return items[0] if items else None

    @functools.cached_property
    def attributes(self) -> dict[str, str]:
        """The entries of the op's dictionaries, properties and options, by the names of today's release."""
        attributes = {}
        for dictionary in self._dictionaries:
            for name, value in as_dictionary(dictionary).items():
                attributes[ATTRIBUTE_SPELLINGS.get(name, name)] = value
        return attributes

    def attribute(self, name: str) -> str | None:
        """Returns an attribute as the generic form spells it, even if the custom form makes it a field."""
        items = self.fields.get(name)
        if not items:
            return self.attributes.get(name)
        types = self.fields.get(name + "_type")
        return f"{items[0]} : {types[0]}" if types else items[0]

    def require(self, name: str) -> str:
        """Returns an attribute that the op must have."""
        value = self.attribute(name)
        if value is None:
            raise MalformedError(f"{self.name} has no attribute '{name}'")
        return value

    def listed(self, name: str) -> Sequence[str]:
        """Returns the items of an attribute that is an array in the generic form, and may repeat in the custom one."""
        items = self.fields.get(name)
        if items:
            return as_list(items[0]) if len(items) == 1 else items
        if name in self.attributes:
            return as_list(self.attributes[name])
        return []

    def integer(self, name: str) -> int:
        """Returns an integer attribute that the op must have."""
        return as_int(self.require(name))

    def integers(self, name: str) -> list[int]:
        """Returns the items of an array of integers, or none if the op does not have it."""
        return [as_int(item) for item in self.listed(name)]

    def word(self, name: str) -> str | None:
        """Returns the case of an enumeration or the content of a string, or None if the op does not have it."""
        value = self.attribute(name)
        return None if value is None else as_word(value)

    @functools.cached_property
    def result_types(self) -> Sequence[str]:
        """The types of the results. There are none where the text leaves them to be inferred."""
        if self.is_generic or self.syntax is None:
            return self.all("result_type")
        is_comparison = self.syntax.result_types == ("i1",)
        if is_comparison and "<" in (self.optional("operand_type") or "").removeprefix("complex<"):
            return ()  # Comparing vectors or tensors gives a vector or tensor of i1.
        return self._declared_types(self.syntax.result_types)

    @functools.cached_property
    def argument_types(self) -> Sequence[str]:
        """The types of the values that the op itself names for its first region."""
        if self.syntax is None:
            return ()
        return self._declared_types(self.syntax.argument_types)

    @functools.cached_property
    def ties(self) -> list[int | None]:
        """For each result, the position in the field `operand` of the one whose storage it reuses, or None."""
        operands = list(self.all("operand"))
        if not self.is_generic:
            return [operands.index(name) if name in operands else None for name in self.all("tied")]
        ties: list[int | None] = [None] * len(self.result_types)
        for result, position in enumerate(self.integers("tied_operands")[: len(ties)]):
            if position >= 0:
                ties[result] = position
        return ties

    @functools.cached_property
    def signature(self) -> FunctionType:
        """The argument and result types of a function."""
        if self.is_generic:
            return split_function_type(self.attribute("function_type") or self.attribute("type") or "() -> ()")
        return FunctionType(self.all("argument_type"), list(self.all("returned_type")))

    def typed_operands(self) -> list[tuple[str, str]]:
        """Returns the name and the type of each operand that the text states a type for."""
        pairs: list[tuple[str, str]] = []
        for field, names in self.fields.items():
            types = self.fields.get(field + "_type")
            if not types or not names or field.endswith("argument") or not names[0].startswith("%"):
                continue
            if len(types) == len(names):
                pairs += zip(names, types)
            elif len(types) == 1 and field == "operand":  # `arith.addf %a, %b : f32`
                pairs += ((name, types[0]) for name in names)
        return pairs

    def _declared_types(self, declarations: Sequence[str]) -> list[str]:
        """Returns the types that a `//@` line declares. `a|b` is `a` if the op has it, and otherwise `b`."""
        types: list[str] = []
        for declaration in declarations:
            for choice in declaration.split("|"):
                is_field = "_" in choice
                chosen_types = self.all(choice) if is_field else (choice,)
                if chosen_types:
                    types += chosen_types
                    break
        return types
