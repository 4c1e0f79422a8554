"""Decides what each symbol is called once the members of several modules share one.

Public symbols keep their names. A private one folds into an equal one of the same name, or takes the first free suffix.
"""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from dispatchlens_analyses.errors import ProgramError
from dispatchlens_analyses.model.executables import EXPORTS
from dispatchlens_analyses.rewrites.edits import applied, text_of
from dispatchlens_analyses.rewrites.linking.references import redirections, references_in, renaming
from dispatchlens_analyses.rewrites.linking.units import Unit, members_of
from dispatchlens_grammar.ops.tokens import without_noise
from dispatchlens_grammar.tree import Op
from dispatchlens_grammar.values.marks import REGION_MARK
from dispatchlens_grammar.values.patterns import symbol_text

_STRING_OR_BLANKS = re.compile(r'("(?:[^"\\]|\\.)*")|\s+')

# A kernel's module may hold ops of any dialect, so their visibility is read from the text.
_PRIVATE_VISIBILITY = re.compile(
    r"""
    ^\s*"?(?:private|nested|internal)\b           # func.func private @f
    | sym_visibility\s*=\s*"(?:private|nested)"   # The generic form.
    | ^\s*\w+\s+private\b                         # After one other keyword.
    """,
    re.VERBOSE,
)


def settle_names(units: Sequence[Unit]) -> None:
    """Fills in `renamed` and `folded` of each unit. Raises `ProgramError` if two public symbols clash."""
    exports: dict[str, Op] = {}
    public_members: dict[str, Op] = {}
    for unit in units:
        _claim_public_names(unit, unit.exports, exports)
        _claim_public_names(unit, filter(_is_public, members_of(unit.module)), public_members)
    private_names = _PrivateNames(units, public_members)
    for unit in units:
        private_names.settle(unit)


def content_of(op: Op, renamed: Mapping[str, str] | None = None) -> str:
    """Returns a text that is equal for symbols that differ at most in their own name, comments, locations and layout.

    References are taken as they will be after the symbols in `renamed` have changed their names.
    """
    edits = [renaming(op, "_"), *redirections([op], renamed or {})]
    text = applied(text_of(op), edits, op.start, op.end).decode("latin-1")
    single_spaced = _STRING_OR_BLANKS.sub(lambda match: match[1] or " ", without_noise(text))
    return op.anchor.chunk.expand(single_spaced)


def _is_public(op: Op) -> bool:
    before_regions, _, _ = op.own_text().partition(REGION_MARK)
    return _PRIVATE_VISIBILITY.search(before_regions) is None


def _claim_public_names(unit: Unit, ops: Iterable[Op], owners: dict[str, Op]) -> None:
    """Enters each op in `owners` under its name. Only a repeated declaration of an import may find that taken."""
    for op in ops:
        name = op.symbol
        # A dispatch configuration starts with the name of its kernel, but defines no symbol.
        if not name or op.name == "iree_codegen.dispatch_config":
            continue
        owner = owners.setdefault(name, op)
        if owner is op:
            continue
        is_declaration = not op.regions and op.name not in EXPORTS
        if not is_declaration or content_of(owner) != content_of(op):
            message = f"{symbol_text(name)} is public in two executables, at lines {owner.line} and {op.line}"
            raise ProgramError(message, op, [owner])
        unit.folded.add(op)


class _Definition(NamedTuple):
    """What two private symbols must have in common to be folded into one."""

    name: str
    content: str


class _PrivateNames:
    """Gives the private symbols their names, unit by unit."""

    def __init__(self, units: Sequence[Unit], public_names: Iterable[str]) -> None:
        self._original_names = {op.symbol for unit in units for op in members_of(unit.module)}
        self._claimed = set(public_names)
        self._next_suffix: Counter[str] = Counter()
        self._final_names: dict[_Definition, str] = {}

    def settle(self, unit: Unit) -> None:
        unsettled = {op.symbol: op for op in members_of(unit.module) if op.symbol and not _is_public(op)}
        for name in list(unsettled):
            self._settle_symbol(unit, name, unsettled)

    def _settle_symbol(self, unit: Unit, name: str, unsettled: dict[str, Op]) -> None:
        op = unsettled.pop(name, None)
        if op is None:
            return
        # What a symbol uses is settled before it, since equal text may name unequal things.
        for reference in references_in([op]):
            self._settle_symbol(unit, reference.path[0], unsettled)
        definition = _Definition(name, content_of(op, unit.renamed))
        # Two mutable globals hold separate state, however equal they look.
        if definition in self._final_names and "mutable" not in op.own_text():
            unit.folded.add(op)
        else:
            self._final_names[definition] = self._claim(name)
        if self._final_names[definition] != name:
            unit.renamed[name] = self._final_names[definition]

    def _claim(self, wanted: str) -> str:
        name = self._with_free_suffix(wanted) if wanted in self._claimed else wanted
        self._claimed.add(name)
        return name

    def _with_free_suffix(self, stem: str) -> str:
        """Returns a name that nothing has claimed, and that no symbol has which is still to be settled."""
        while True:
            name = f"{stem}_{self._next_suffix[stem]}"
            self._next_suffix[stem] += 1
            if name not in self._claimed and name not in self._original_names:
                return name
