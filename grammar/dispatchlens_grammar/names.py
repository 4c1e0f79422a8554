"""Binds each use of a value or block to its definition, within one member of a module."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, field
from operator import itemgetter
from typing import NamedTuple

from dispatchlens_grammar.scanning.driver import Problem
from dispatchlens_grammar.scanning.scanner import OP
from dispatchlens_grammar.tree import Op, Region
from dispatchlens_grammar.values.patterns import NAME, STRING, SYMBOL, VALUE
from dispatchlens_grammar.values.types import resource_lifetime, shaped_type

_LOCAL = re.compile(rf"({VALUE}|\^{NAME})(?:#(\d{{1,9}}))?|{STRING}|//[^\n]*".encode())
_GLOBAL = re.compile(rf"({SYMBOL}|[#!][A-Za-z_][\w$-]*+(?![.<]))|{STRING}|//[^\n]*".encode())
# In these ops values must be defined before they are used, and an inner region shares the names of the outer one.
_ORDERED = ("func.func", "util.func", "util.initializer", "scf.", "linalg.generic")
_TRANSPARENT = ("scf.", "linalg.generic")


@dataclass(eq=False)
class Definition:
    """A value, a group of results (`%0:2`) or a block. Spans are in the document, as of when they were resolved."""

    name: str
    span: tuple[int, int]
    op: Op  # The op that gives the results, or owns the block.
    types: list[str | None]
    is_result: bool = False
    uses: list[tuple[int, int]] = field(default_factory=list)


class Occurrence(NamedTuple):
    start: int
    end: int
    definition: Definition
    result: int


Scope = dict[str, Definition]


def global_references(op: Op) -> Iterator[tuple[int, str]]:
    """The symbol references and alias uses in an op's own text and its block labels, with their offsets."""
    labels = (block.label_segment() for region in op.regions for block in region.blocks)
    for offset, segment in (*op.own_segments(), *filter(None, labels)):
        for found in _GLOBAL.finditer(segment):
            if found[1]:
                yield offset + found.start(), found[1].decode("latin-1")


def same_type(first: str, second: str) -> bool:
    """False only if the two surely differ: attributes inside types have many spellings."""
    if first == second:
        return True
    one, other = shaped_type(first), shaped_type(second)
    if one and other:
        return one[:2] == other[:2] and one.access == other.access and same_type(one.element, other.element)
    if resource_lifetime(first) and resource_lifetime(second):
        return resource_lifetime(first) == resource_lifetime(second)
    is_alias = any(text.startswith("!") and "." not in text for text in (first, second))
    return is_alias or ("<" in first + second and first.partition("<")[0].strip() == second.partition("<")[0].strip())


class Names:
    """The values and blocks of `member`. Under an op that we cannot read, no name draws an error."""

    def __init__(self, member: Op) -> None:
        self.occurrences: list[Occurrence] = []
        self.problems: list[Problem] = []
        self.unbound: list[tuple[str, Problem]] = []  # Problems, unless another member has a result of that name.
        self.scopes: dict[Region, Scope] = {}
        self._visit(member, [self._declare_results(member, {}, [], False)], False)
        self.occurrences.sort(key=itemgetter(0))

    def at(self, offset: int) -> Occurrence | None:
        index = bisect_right(self.occurrences, offset, key=itemgetter(0))
        return self.occurrences[index - 1] if index and offset <= self.occurrences[index - 1].end else None

    def _declare(self, definition: Definition, scope: Scope, outer: list[Scope], lenient: bool) -> None:
        earlier = scope.get(definition.name)
        if earlier is None and definition.name[0] == "%":
            for shared, owner in zip(reversed(outer), definition.op.ancestors()):
                if not definition.is_result or not owner.name.startswith(_TRANSPARENT):
                    break
                found = shared.get(definition.name)
                earlier = found if found and found.span[0] < owner.start and found.op.end < owner.start else earlier
        if earlier and not lenient:
            kind = "value" if definition.name[0] == "%" else "block"
            self.problems.append(
                Problem(*definition.span, f"redefined-{kind}", f"{definition.name} is already defined")
            )
        scope.setdefault(definition.name, definition)
        self.occurrences.append(Occurrence(*definition.span, definition, 0))

    def _declare_results(self, op: Op, scope: Scope, outer: list[Scope], lenient: bool) -> Scope:
        results = op.results
        if not results:
            return scope
        view = op.view_or_none
        stated = view.result_types if view and len(view.result_types) == len(results) else [None] * len(results)
        types: dict[str, list[str | None]] = {}
        for name, kind in zip(results, stated):
            types.setdefault(name.partition("#")[0], []).append(kind or None)
        start = op.start
        for found in _LOCAL.finditer(op.anchor.chunk.document.text[start : op.name_span[0]]):
            if found[1] and (name := found[1].decode()) in types:
                span = (start + found.start(), start + found.end(1))
                self._declare(Definition(name, span, op, types[name], True), scope, outer, lenient)
        return scope

    def _visit(self, op: Op, scopes: list[Scope], lenient: bool) -> None:
        if op.kind != OP:
            return
        view = op.view_or_none
        lenient = lenient or view is None
        arguments = [*view.all("argument"), *view.all("later_argument")] if view else []
        stated = dict(view.typed_operands()) if view else {}
        declared: list[tuple[str, tuple[int, int]]] = []
        for offset, segment in op.own_segments():
            for found in _LOCAL.finditer(segment):
                if not found[1]:
                    continue
                name, span = found[1].decode(), (offset + found.start(), offset + found.end(1))
                is_own = any(name == other for other, _ in declared)
                if view:
                    is_argument = name in arguments and segment[found.end() : found.end() + 4] != b" as "
                else:
                    is_argument = bool(op.regions) and name[0] == "%" and not any(name in scope for scope in scopes)
                if is_argument and (view or not is_own):
                    declared.append((name, span))
                    if view:
                        arguments.remove(name)
                elif not is_own or (view and "returned_tie" not in view.fields):
                    result = int(found[2] or 0)
                    # IREE does not look at the name of the one operand that an op can be tied to.
                    is_ignored = view is not None and name in view.all("tied") and name not in view.all("target")
                    self._use(
                        name,
                        span,
                        result,
                        stated.get(f"{name}#{result}" if result else name),
                        op,
                        scopes,
                        lenient or is_ignored,
                    )
        later = len(view.all("later_argument")) if view else 0
        for region in op.regions:
            is_later = later and (region.index == 1 or len(op.regions) == 1)
            mine = (
                declared[-later:]
                if is_later
                else declared[: len(declared) - later]
                if region.index == 0 or not view
                else []
            )
            self._visit_region(region, mine, scopes, lenient)

    def _visit_region(
        self, region: Region, declared: list[tuple[str, tuple[int, int]]], outer: list[Scope], lenient: bool
    ) -> None:
        scope = self.scopes[region] = {}
        owner = region.owner
        for block in region.blocks:
            types = dict(block.arguments)
            spans = list(declared) if block is region.blocks[0] else []
            if segment := block.label_segment():
                labelled = (found for found in _LOCAL.finditer(segment[1]) if found[1])
                spans += [
                    (found[1].decode(), (segment[0] + found.start(), segment[0] + found.end())) for found in labelled
                ]
            for name, span in spans:
                self._declare(Definition(name, span, owner, [types.get(name)]), scope, outer, lenient)
            for op in block.ops:
                self._declare_results(op, scope, outer, lenient)
        scopes = [*outer, scope]
        for block in region.blocks:
            for op in block.ops:
                self._visit(op, scopes, lenient)

    def _use(
        self,
        name: str,
        span: tuple[int, int],
        result: int,
        stated: str | None,
        op: Op,
        scopes: list[Scope],
        lenient: bool,
    ) -> None:
        candidates = [scope[name] for scope in reversed(scopes if name[0] == "%" else scopes[-1:]) if name in scope]
        definition = next((each for each in candidates if not _is_too_late(each, op)), None)
        problem = None
        if definition is None and candidates:
            definition, problem = candidates[0], ("undefined-value", f"{name} is used before it is defined")
        elif definition is None:
            if not lenient:
                code = "undefined-value" if name[0] == "%" else "undefined-block"
                self.unbound.append((name, Problem(*span, code, f"{name} is not defined")))
        elif result >= len(definition.types):
            problem = ("undefined-value", f"{name} has no result #{result}; its last is #{len(definition.types) - 1}")
        elif stated and (actual := definition.types[result]) and not same_type(stated, actual):
            problem = ("wrong-type", f"{name} is used as {stated[:80]}, but its type is {actual[:80]}")
        if definition:
            definition.uses.append(span)
            self.occurrences.append(Occurrence(*span, definition, result))
        if problem and not lenient:
            self.problems.append(Problem(*span, *problem))


def _is_too_late(definition: Definition, user: Op) -> bool:
    source, parent = definition.op, definition.op.parent
    if not definition.is_result or source.end <= user.start or parent is None or not parent.name.startswith(_ORDERED):
        return False
    blocks = (block for region in parent.regions for block in region.blocks if source in block.ops)
    return any(block.ops[0].start <= user.start for block in blocks)


def names_of(member: Op) -> Names:
    """Kept until the member moves or changes."""
    cache = member.anchor.chunk.cache
    found = cache.get(("names", member))
    if not isinstance(found, Names):
        found = cache["names", member] = Names(member)
    return found
