"""Binds each use of a value or block to its definition, within one member of a module."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator, Sequence

import msgspec

from dispatchlens_grammar.interruption import checkpoint
from dispatchlens_grammar.memoizing import memoized
from dispatchlens_grammar.ops.spellings import GAP
from dispatchlens_grammar.ops.view import View
from dispatchlens_grammar.scanning.scans import Problem
from dispatchlens_grammar.scanning.tables import OP
from dispatchlens_grammar.tree import Block, Chunk, Op, Region, Segment, start_of
from dispatchlens_grammar.values.patterns import ALIAS_USE, COMMENT, NAME, STRING, SYMBOL, VALUE
from dispatchlens_grammar.values.types import same_type

# Strings and comments are matched so that what is in them is skipped.
_LOCAL_NAME = re.compile(rf"(?P<name>{VALUE}|\^{NAME})(?:#(?P<result>\d{{1,9}}))?|{STRING}|{COMMENT}".encode())
_GLOBAL_NAME = re.compile(rf"(?P<name>{SYMBOL}|{ALIAS_USE})|{STRING}|{COMMENT}".encode())
# In the regions of these ops, a value must be defined before it is used.
_ORDERED_OPS = ("func.func", "util.func", "util.initializer", "scf.", "linalg.generic")
# The regions of these ops see the values around them, and may not define those names again.
_OPS_THAT_SHARE_NAMES = ("scf.", "linalg.generic")
_LONGEST_TYPE_IN_A_MESSAGE = 80


class Definition(msgspec.Struct, eq=False):
    """A value, a group of results such as `%0:2`, or a block."""

    name: str
    span: tuple[int, int]
    """Where the name is in the document, as of when it was resolved."""
    op: Op
    """The op that gives the results, or owns the block."""
    types: list[str | None]
    """The type of each value of the group, where the text states it."""
    is_result: bool = False
    uses: list[tuple[int, int]] = []


class Occurrence(msgspec.Struct, frozen=True):
    """A place that defines or uses a name."""

    start: int
    end: int
    definition: Definition
    result: int
    """Which value of the definition's group is meant."""


class UnboundName(msgspec.Struct, frozen=True):
    """A use that has no definition in its member. It is a problem unless another member has such a result."""

    name: str
    problem: Problem


Scope = dict[str, Definition]


class Mention(msgspec.Struct, frozen=True):
    """The name of a value or block in the text, before it is known whether that defines or uses it."""

    name: str
    span: tuple[int, int]
    result: int
    is_captured: bool
    """Whether `as` follows, as in `%outer as %inner`."""


class _Context(msgspec.Struct, frozen=True):
    """What holds inside a region."""

    scopes: list[Scope]
    """From the outermost to the innermost."""
    is_lenient: bool
    """Whether no name draws an error, because this is under an op that we cannot read, or near a gap."""


class Names:
    """The values and blocks of one member."""

    def __init__(self, member: Op) -> None:
        self.occurrences: list[Occurrence] = []
        self.problems: list[Problem] = []
        self.unbound: list[UnboundName] = []
        self.scopes: dict[Region, Scope] = {}
        context = _Context([{}], is_lenient=member.holds_any((GAP,)))
        self._define_results(member, context)
        self._visit_op(member, context)
        self.occurrences.sort(key=start_of)

    def at(self, offset: int) -> Occurrence | None:
        """Returns the occurrence that holds an offset, or ends there."""
        index = bisect_right(self.occurrences, offset, key=start_of) - 1
        if index < 0 or self.occurrences[index].end < offset:
            return None
        return self.occurrences[index]

    def _visit_op(self, op: Op, context: _Context) -> None:
        checkpoint()
        if op.kind != OP:
            return
        view = op.view_or_none
        if view is None:
            context = _Context(context.scopes, is_lenient=True)
            arguments = self._bind_operands_of_unknown_op(op, context)
        else:
            arguments = self._bind_operands(op, view, context)
        for region in op.regions:
            self._visit_region(region, _arguments_of_region(region, view, arguments), context)

    def _bind_operands(self, op: Op, view: View, context: _Context) -> list[Mention]:
        """Binds the names that an op uses, and returns those that it defines for its regions."""
        undefined_arguments = Counter([*view.all("argument"), *view.all("later_argument")])
        tied_names = set(view.all("tied")).difference(view.all("target"))
        stated_types = dict(view.typed_operands())
        # A function names an argument again to tie a result to it, outside the region that defines it.
        ties_results_to_arguments = "returned_tie" in view.fields
        arguments: list[Mention] = []
        for mention in mentions_in(op.own_segments()):
            name = mention.name
            if undefined_arguments[name] and not mention.is_captured:
                undefined_arguments[name] -= 1
                arguments.append(mention)
            elif ties_results_to_arguments and name in undefined_arguments:
                continue
            elif name in tied_names:
                # IREE does not look at the name of the one operand that an op can be tied to.
                self._use(mention, op, None, _Context(context.scopes, is_lenient=True))
            else:
                spelled = f"{name}#{mention.result}" if mention.result else name
                self._use(mention, op, stated_types.get(spelled), context)
        return arguments

    def _bind_operands_of_unknown_op(self, op: Op, context: _Context) -> list[Mention]:
        """Binds the names that are in scope, and returns the other values, which the op may define for its regions."""
        arguments: dict[str, Mention] = {}
        for mention in mentions_in(op.own_segments()):
            is_in_scope = any(mention.name in scope for scope in context.scopes)
            if op.regions and _is_value(mention.name) and not is_in_scope:
                arguments.setdefault(mention.name, mention)
            else:
                self._use(mention, op, None, context)
        return list(arguments.values())

    def _visit_region(self, region: Region, arguments: list[Mention], outer: _Context) -> None:
        """Defines all the names of a region before it binds any, since a use may come before its definition."""
        self.scopes[region] = {}
        context = _Context([*outer.scopes, self.scopes[region]], outer.is_lenient)
        for block in region.blocks:
            is_entry = block is region.blocks[0]
            self._define_block(block, arguments if is_entry else [], context)
            for op in block.ops:
                checkpoint()
                self._define_results(op, context)
        for block in region.blocks:
            for op in block.ops:
                self._visit_op(op, context)

    def _define_block(self, block: Block, arguments_in_owner: list[Mention], context: _Context) -> None:
        """Defines the name and the arguments of a block."""
        label = block.label_segment()
        mentions_in_label = mentions_in([label]) if label else []
        types = dict(block.arguments)
        for mention in arguments_in_owner + mentions_in_label:
            definition = Definition(mention.name, mention.span, block.region.owner, [types.get(mention.name)])
            self._define(definition, context)

    def _define_results(self, op: Op, context: _Context) -> None:
        types_by_group = result_types_by_group(op)
        if not types_by_group:
            return
        start = op.start
        text_before_name = op.anchor.chunk.document.text[start : op.name_span.start]
        for mention in mentions_in([Segment(start, text_before_name)]):
            if mention.name in types_by_group:
                definition = Definition(mention.name, mention.span, op, types_by_group[mention.name], is_result=True)
                self._define(definition, context)

    def _define(self, definition: Definition, context: _Context) -> None:
        name = definition.name
        scope = context.scopes[-1]
        if not context.is_lenient and (name in scope or _shadows_shared_name(definition, context)):
            code = "redefined-value" if _is_value(name) else "redefined-block"
            self.problems.append(Problem(*definition.span, code, f"{name} is already defined"))
        scope.setdefault(name, definition)
        self.occurrences.append(Occurrence(*definition.span, definition, 0))

    def _use(self, mention: Mention, user: Op, stated_type: str | None, context: _Context) -> None:
        definition = _look_up(mention.name, user, context)
        if definition is None:
            if not context.is_lenient:
                code = "undefined-value" if _is_value(mention.name) else "undefined-block"
                problem = Problem(*mention.span, code, f"{mention.name} is not defined")
                self.unbound.append(UnboundName(mention.name, problem))
            return
        definition.uses.append(mention.span)
        self.occurrences.append(Occurrence(*mention.span, definition, mention.result))
        if not context.is_lenient and (misuse := _misuse(mention, user, stated_type, definition)):
            self.problems.append(misuse)


def names_of(member: Op) -> Names:
    """Returns the names of a member, which are kept until the next edit moves or changes it."""
    return _names_in(member.anchor.chunk, member)


@memoized
def _names_in(chunk: Chunk, member: Op) -> Names:
    return Names(member)


def global_references(op: Op) -> Iterator[tuple[int, str]]:
    """Yields the offset and the text of each symbol and alias in an op's own text and in the labels of its blocks."""
    segments = op.own_segments()
    for region in op.regions:
        for block in region.blocks:
            if label := block.label_segment():
                segments.append(label)
    for offset, text in segments:
        for match in _GLOBAL_NAME.finditer(text):
            if match["name"]:
                yield offset + match.start(), match["name"].decode("latin-1")


def _is_value(name: str) -> bool:
    return name[0] == "%"


def mentions_in(segments: Sequence[Segment]) -> list[Mention]:
    mentions = []
    for offset, text in segments:
        for match in _LOCAL_NAME.finditer(text):
            name, result = match.groups()
            if name:
                start = offset + match.start()
                is_captured = text.startswith(b" as ", match.end())
                mentions.append(Mention(name.decode(), (start, start + len(name)), int(result or 0), is_captured))
    return mentions


def _arguments_of_region(region: Region, view: View | None, arguments: list[Mention]) -> list[Mention]:
    """Returns which of the arguments that an op names are those of one of its regions."""
    if view is None:
        return arguments
    later_count = len(view.all("later_argument"))
    if later_count and (region.index == 1 or len(region.owner.regions) == 1):
        return arguments[-later_count:]
    if region.index == 0:
        return arguments[: len(arguments) - later_count]
    return []


def result_types_by_group(op: Op) -> dict[str, list[str | None]]:
    """Returns the types of an op's results, where its text states them, by the name of their group."""
    results = op.results
    if not results:
        return {}
    view = op.view_or_none
    stated_types = view.result_types if view else ()
    if len(stated_types) != len(results):
        stated_types = [""] * len(results)
    types: dict[str, list[str | None]] = {}
    for result, stated_type in zip(results, stated_types):
        group, _, _ = result.partition("#")
        types.setdefault(group, []).append(stated_type or None)
    return types


def _shadows_shared_name(definition: Definition, context: _Context) -> bool:
    """Returns whether a result has the name of an earlier value that its region sees from the regions around it."""
    if not definition.is_result:
        return False
    for scope, owner in zip(reversed(context.scopes[:-1]), definition.op.ancestors()):
        if not owner.name.startswith(_OPS_THAT_SHARE_NAMES):
            break
        namesake = scope.get(definition.name)
        if namesake and namesake.op.end < owner.start:
            return True
    return False


def _look_up(name: str, user: Op, context: _Context) -> Definition | None:
    """Returns the innermost definition that comes in time for a use, or else the innermost that comes too late."""
    scopes = context.scopes if _is_value(name) else context.scopes[-1:]
    late_definition = None
    for scope in reversed(scopes):
        definition = scope.get(name)
        if definition is None:
            continue
        if not _comes_too_late(definition, user):
            return definition
        late_definition = late_definition or definition
    return late_definition


def _comes_too_late(definition: Definition, user: Op) -> bool:
    """Returns whether a result is defined after its use, in the same block or one before, where the order matters."""
    producer = definition.op
    if not definition.is_result or producer.end <= user.start:
        return False
    if producer.parent is None or not producer.parent.name.startswith(_ORDERED_OPS):
        return False
    for region in producer.parent.regions:
        for block in region.blocks:
            if block.ops and block.ops[0].start <= producer.start <= block.ops[-1].start:
                return block.ops[0].start <= user.start
    return False


def _misuse(mention: Mention, user: Op, stated_type: str | None, definition: Definition) -> Problem | None:
    """Returns what is wrong with a use of a name that is defined, if anything is."""
    name = mention.name
    if _comes_too_late(definition, user):
        return Problem(*mention.span, "undefined-value", f"{name} is used before it is defined")
    if mention.result >= len(definition.types):
        message = f"{name} has no result #{mention.result}; its last is #{len(definition.types) - 1}"
        return Problem(*mention.span, "undefined-value", message)
    actual_type = definition.types[mention.result]
    if stated_type and actual_type and not same_type(stated_type, actual_type):
        stated = stated_type[:_LONGEST_TYPE_IN_A_MESSAGE]
        actual = actual_type[:_LONGEST_TYPE_IN_A_MESSAGE]
        return Problem(*mention.span, "wrong-type", f"{name} is used as {stated}, but its type is {actual}")
    return None
