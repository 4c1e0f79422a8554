"""An op as named fields, the same for its custom form, its generic form and every release."""

import functools
from collections.abc import Sequence

from dispatchlens_grammar.ops.registry import OpSyntax
from dispatchlens_grammar.ops.spellings import ATTRIBUTE_SPELLINGS
from dispatchlens_grammar.values.attributes import as_dictionary, as_int, as_list, as_word
from dispatchlens_grammar.values.patterns import MalformedError
from dispatchlens_grammar.values.types import split_function_type


class View:
    """Fields hold text: `%name` for a value. Equal ops share one view, so it never changes."""

    def __init__(
        self,
        name: str,
        syntax: OpSyntax | None,
        fields: dict[str, list[str]],
        dictionaries: Sequence[str],
        is_generic: bool = False,
    ) -> None:
        self.name = name
        self.syntax = syntax
        self.fields = fields
        self.is_generic = is_generic
        self._dictionaries = dictionaries

    def all(self, field: str) -> Sequence[str]:
        return self.fields.get(field, ())

    def one(self, field: str) -> str:
        try:
            return self.fields[field][0]
        except LookupError:
            raise MalformedError(f"{self.name} has no {field.replace('_', ' ')}") from None

    def optional(self, field: str) -> str | None:
        found = self.fields.get(field)
        return found[0] if found else None

    @functools.cached_property
    def attributes(self) -> dict[str, str]:
        entries = (entry for text in self._dictionaries for entry in as_dictionary(text).items())
        return {ATTRIBUTE_SPELLINGS.get(name, name): value for name, value in entries}

    def attribute(self, name: str) -> str | None:
        found = self.fields.get(name)
        if not found:
            return self.attributes.get(name)
        stated = self.fields.get(name + "_type")
        return f"{found[0]} : {stated[0]}" if stated else found[0]

    def require(self, name: str) -> str:
        found = self.attribute(name)
        if found is None:
            raise MalformedError(f"{self.name} has no attribute '{name}'")
        return found

    def listed(self, name: str) -> Sequence[str]:
        """An attribute that is an array in the generic form, and a field that repeats in the custom one."""
        found = self.fields.get(name) or ([self.attributes[name]] if name in self.attributes else [])
        return as_list(found[0]) if len(found) == 1 else found

    def integer(self, name: str) -> int:
        return as_int(self.require(name))

    def integers(self, name: str) -> list[int]:
        return [as_int(item) for item in self.listed(name)]

    def word(self, name: str) -> str | None:
        found = self.attribute(name)
        return None if found is None else as_word(found)

    @functools.cached_property
    def result_types(self) -> Sequence[str]:
        """Empty where the text leaves them to be inferred."""
        if self.is_generic or self.syntax is None:
            return self.all("result_type")
        if self.syntax.result_types == ("i1",) and "<" in self.one("operand_type").removeprefix("complex<"):
            return ()
        return self._types(self.syntax.result_types)

    @functools.cached_property
    def argument_types(self) -> Sequence[str]:
        return self._types(self.syntax.argument_types) if self.syntax else ()

    @functools.cached_property
    def ties(self) -> list[int | None]:
        """For each result, the position among `operand` of the one whose storage it reuses."""
        if self.is_generic:
            tied = self.integers("tied_operands")
            return [
                tied[index] if index < len(tied) and tied[index] >= 0 else None
                for index in range(len(self.result_types))
            ]
        operands = list(self.all("operand"))
        return [operands.index(name) if name in operands else None for name in self.all("tied")]

    @functools.cached_property
    def signature(self) -> tuple[Sequence[str], Sequence[str]]:
        """The argument and result types of a function."""
        if self.is_generic:
            return split_function_type(self.attribute("function_type") or self.attribute("type") or "() -> ()")
        return self.all("argument_type"), [*self.all("returned_type")]

    def typed_operands(self) -> list[tuple[str, str]]:
        """The values that the text states a type for, with that type."""
        pairs: list[tuple[str, str]] = []
        for field, names in self.fields.items():
            types = self.fields.get(field + "_type")
            if types and not field.endswith("argument") and names and names[0].startswith("%"):
                if len(types) == len(names):
                    pairs += zip(names, types)
                elif len(types) == 1 and field == "operand":
                    pairs += ((name, types[0]) for name in names)
        return pairs

    def _types(self, declared: Sequence[str]) -> list[str]:
        types: list[str] = []
        for choices in declared:
            for choice in choices.split("|"):
                found = self.all(choice) if "_" in choice else (choice,)
                if found:
                    types += found
                    break
        return types
