"""A program that is being reduced, and the values that its ops use."""

import functools
import re
from bisect import bisect_left
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from dispatchlens_analyses.model.functions import FUNCTIONS
from dispatchlens_analyses.model.program import program_of
from dispatchlens_analyses.rewrites.edits import Edit, applied, removal
from dispatchlens_grammar.document import Document
from dispatchlens_grammar.names import Definition, Occurrence, names_of
from dispatchlens_grammar.scanning.tables import OP
from dispatchlens_grammar.tree import Chunk, Op, start_of
from dispatchlens_grammar.values.patterns import SYMBOL_PART, unquote
from dispatchlens_grammar.values.types import Shaped, shaped_type

_TORCH_TENSOR = re.compile(r"!torch\.vtensor<\s*\[(?P<sizes>[\d?, ]*)\],\s*(?P<element>.*)>")
_SYMBOL = re.compile(SYMBOL_PART.encode())
_RESULT_NUMBER = re.compile(rb"#\d+")


class Candidate(NamedTuple):
    """A smaller program, and what becomes of the inputs of its function."""

    text: bytes
    arguments: tuple[int | None, ...] | None = None
    """The old position of each argument, or None for a new one. Without this, the arguments stay."""
    sizes: Mapping[int, int] = {}
    """The sizes that were replaced, with the new ones."""


class Value(NamedTuple):
    """An argument, or one result of an op."""

    definition: Definition
    result: int

    @classmethod
    def at(cls, occurrence: Occurrence) -> "Value":
        return cls(occurrence.definition, occurrence.result)

    @property
    def producer(self) -> Op | None:
        return self.definition.op if self.definition.is_result else None

    @property
    def type(self) -> str | None:
        types = self.definition.types
        return types[self.result] if self.result < len(types) else None

    @property
    def name(self) -> str:
        return f"{self.definition.name}#{self.result}" if len(self.definition.types) > 1 else self.definition.name


class Uses:
    """Which op of a function uses which value."""

    def __init__(self, function: Op) -> None:
        self._text = function.anchor.chunk.document.text
        values = [each for each in names_of(function).occurrences if each.definition.name.startswith("%")]
        self._definitions = [each for each in values if each.start == each.definition.span[0]]
        self._uses = [each for each in values if each.start != each.definition.span[0]]
        self._uses_by_value: dict[Value, list[Occurrence]] = {}
        for use in self._uses:
            self._uses_by_value.setdefault(Value.at(use), []).append(use)

    def of(self, value: Value) -> list[Occurrence]:
        return self._uses_by_value.get(value, [])

    def inside(self, op: Op) -> list[Occurrence]:
        """Returns where an op, or one in its regions, uses a value from outside it."""
        uses = _between(self._uses, op.start, op.end)
        return [use for use in uses if not op.start <= use.definition.span[0] < op.end]

    def operands(self, op: Op) -> list[Value]:
        """Returns the values that an op takes from outside, in order."""
        return list(map(Value.at, self.inside(op)))

    def results(self, op: Op) -> list[Value]:
        groups = (each.definition for each in _between(self._definitions, op.start, op.name_span.start))
        return [Value(group, result) for group in groups for result in range(len(group.types))]

    def arguments(self, op: Op) -> list[Value]:
        """Returns the arguments of the first block of an op."""
        definitions = _between(self._definitions, op.name_span.end, op.body[0].start if op.body else op.end)
        return list(map(Value.at, definitions))

    def renaming(self, use: Occurrence, name: str) -> Edit:
        """Returns the edit that makes a use refer to another value."""
        number = _RESULT_NUMBER.match(self._text, use.end)
        return Edit(use.start, number.end() if number else use.end, name.encode("latin-1"))


class Draft:
    """One version of the program. `function` names the one to call, as long as there is such a function."""

    def __init__(self, text: bytes, function: str | None = None) -> None:
        self.text = text
        self.chunk = Document(text).chunks[0]
        self.program = program_of(self.chunk)
        entry_points = self.program.entry_points
        named = [entry for entry in entry_points if entry.symbol == (function or "main")]
        self.entry: Op | None = next(iter(named or entry_points), None)
        self.uses = functools.cache(Uses)

    @functools.cached_property
    def functions(self) -> list[Op]:
        """The functions that have a body, with those of kernels."""
        return [op for member in self.chunk.members for op in member.find(*FUNCTIONS) if op.body]

    @property
    def argument_types(self) -> list[str | None]:
        return [argument.type for argument in self.entry.regions[0].blocks[0].arguments] if self.entry else []

    def edited(self, edits: Iterable[Edit]) -> bytes:
        """Returns the text after some edits, and without the private symbols to which those took the last reference."""
        text = applied(self.text, edits)
        were_unused = {member.symbol for member in unreferenced_members(self.chunk)}
        while True:
            unused = unreferenced_members(Document(text).chunks[0])
            orphans = [op for op in unused if op.symbol not in (None, *were_unused) and not op.is_public]
            if not orphans:
                return text
            text = applied(text, map(removal, orphans))


def unreferenced_members(chunk: Chunk) -> list[Op]:
    """Returns the ops of a module to which nothing else in it refers."""
    references: dict[str | None, list[int]] = {}
    for match in _SYMBOL.finditer(chunk.document.text):
        references.setdefault(unquote(match[0][1:].decode("latin-1")), []).append(match.start())
    members = (op for op in chunk.members if op.kind == OP)
    return [op for op in members if all(op.start <= offset < op.end for offset in references.get(op.symbol, ()))]


def tensor_type(text: str | None) -> Shaped | None:
    """Returns the shape and the element of a tensor type of MLIR or of torch, or None for any other type."""
    if torch := _TORCH_TENSOR.fullmatch(text or ""):
        sizes = re.findall(r"\d+|\?", torch["sizes"])
        return Shaped("tensor", tuple(None if size == "?" else int(size) for size in sizes), torch["element"])
    shaped = shaped_type(text) if text else None
    return shaped if shaped and shaped.kind == "tensor" else None


def _between(occurrences: list[Occurrence], start: int, end: int) -> list[Occurrence]:
    return occurrences[bisect_left(occurrences, start, key=start_of) : bisect_left(occurrences, end, key=start_of)]
