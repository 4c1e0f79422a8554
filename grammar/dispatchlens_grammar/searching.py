"""Finds the definition of one value by searching the text, where `names` would first bind all names of its member."""

import re

from dispatchlens_grammar.names import Definition, Occurrence, mentions_in, result_types_by_group
from dispatchlens_grammar.tree import Op, Region, Segment

_NEARBY_BYTES = 4096  # Most values are defined just above their users, so that is searched first.
_REST_OF_A_RESULT_LIST = rb"(?::\d+)?(?:\s*,\s*%[^\s,=]+)*\s*="


def value_at(op: Op, offset: int) -> Occurrence | None:
    """Returns the value that an op names at an offset, with a definition that lists no uses."""
    before_name = Segment(op.start, op.anchor.chunk.document.text[op.start : op.name_span.start])
    labels = [label for region in op.regions for block in region.blocks if (label := block.label_segment())]
    for mention in mentions_in([before_name, *op.own_segments(), *labels]):
        start, end = mention.span
        if start <= offset <= end and mention.name.startswith("%"):
            if start < op.name_span.start:
                definition = _result_of(op, mention.name)
            else:
                # An op's text also names the arguments of its regions.
                regions = () if mention.is_captured else op.regions
                arguments = filter(None, (_argument_of(region, mention.name) for region in regions))
                definition = next(arguments, None) or definition_of(mention.name, op)
            return Occurrence(start, end, definition, mention.result) if definition else None
    return None


def definition_of(name: str, user: Op) -> Definition | None:
    """Returns the innermost definition of a value that an op uses. It lists no uses."""
    for holder in user.ancestors():
        for region in holder.regions:
            is_around_user = region.start <= user.start < region.end
            if is_around_user and (definition := _argument_of(region, name) or _result_in(region, name, user)):
                return definition
    return None


def _argument_of(region: Region, name: str) -> Definition | None:
    for block in region.blocks:
        for argument in block.arguments:
            if argument.name == name:
                return Definition(name, region.owner.name_span, region.owner, [argument.type])
    return None


def _result_in(region: Region, name: str, user: Op) -> Definition | None:
    """Returns a result that is defined directly in a region. In a single block, that must be above its user."""
    chunk = user.anchor.chunk
    end = user.start if len(region.blocks) == 1 else region.end
    pattern = re.compile(re.escape(name.encode()) + _REST_OF_A_RESULT_LIST)
    for start in (max(region.start, user.start - _NEARBY_BYTES), region.start):
        for match in pattern.finditer(chunk.document.text, start, end):
            op = chunk.op_at(match.start())
            if op and op.parent is region.owner and match.start() < op.name_span.start:
                return _result_of(op, name)
    return None


def _result_of(op: Op, name: str) -> Definition | None:
    types = result_types_by_group(op).get(name)
    return Definition(name, (op.start, op.name_span.start), op, types, is_result=True) if types else None
