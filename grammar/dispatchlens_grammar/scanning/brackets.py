"""The scanner's stack of open brackets, and its recovery from brackets that do not balance.

`stack` has a frame for each open bracket, after one for the top level. A frame is addressed by its first cell.
"""

from dispatchlens_grammar.scanning.lexing import (
    CARET,
    CLOSE_BRACE,
    CLOSE_PAREN,
    CLOSE_SQUARE,
    OPEN_BRACE,
    OPEN_PAREN,
    OPEN_SQUARE,
)
from dispatchlens_grammar.scanning.tables import (
    CURRENT,
    DEPTH,
    NO_NODE,
    REGION,
    UNCLOSED,
    Table,
    add_node,
    finish_current,
    finish_node,
    report,
)

# The cells of a frame.
OPENER = 0  # The bracket's character.
OPENED_AT = 1  # Its offset.
OWNER = 2  # The node that was current when it opened.
REGION_NODE = 3  # The region that it opens, or `NO_NODE`.
INDENT = 4  # The indentation of the line that it is on.
IS_INDENTED = 5  # Whether the text is seen to indent what is inside brackets, so that indentation can be trusted.
FRAME_WIDTH = 6

TOP_LEVEL = 0
MAX_DEPTH = 500
STACK_SIZE = FRAME_WIDTH * (MAX_DEPTH + 1)


def open_bracket(nodes: Table, state: Table, stack: Table, char: int, at: int, indent: int, is_region: bool) -> None:
    """Pushes a frame. A region also gets a node, and starts with no current op."""
    outer = state[DEPTH] * FRAME_WIDTH
    frame = outer + FRAME_WIDTH
    stack[frame + OPENER] = char
    stack[frame + OPENED_AT] = at
    stack[frame + OWNER] = state[CURRENT]
    stack[frame + REGION_NODE] = NO_NODE
    stack[frame + INDENT] = indent
    stack[frame + IS_INDENTED] = 0 if outer == TOP_LEVEL else stack[outer + IS_INDENTED]
    state[DEPTH] += 1
    if is_region:
        stack[frame + REGION_NODE] = add_node(nodes, state, REGION, at, at, at + 1)
        state[CURRENT] = NO_NODE


def close_bracket(nodes: Table, state: Table, stack: Table, content_end: int, bracket_end: int) -> None:
    """Pops a frame. A region ends at `bracket_end` and its last op at `content_end`, and its owner goes on."""
    frame = state[DEPTH] * FRAME_WIDTH
    region = stack[frame + REGION_NODE]
    if region != NO_NODE:
        finish_current(nodes, state, content_end)
        finish_node(nodes, state, region, bracket_end)
        state[CURRENT] = stack[frame + OWNER]
    state[DEPTH] -= 1


def report_unclosed(state: Table, stack: Table) -> None:
    """Reports that the innermost open bracket is never closed."""
    report(state, UNCLOSED, stack[state[DEPTH] * FRAME_WIDTH + OPENED_AT])


def opener_of(closer: int) -> int:
    if closer == CLOSE_PAREN:
        return OPEN_PAREN
    return OPEN_SQUARE if closer == CLOSE_SQUARE else OPEN_BRACE


def is_stray_closer(stack: Table, frame: int, char: int, indent: int, by_indentation: bool) -> bool:
    """Returns whether a closing bracket is of the wrong kind, or is indented too far to close the open region."""
    if stack[frame + OPENER] != opener_of(char):
        return True
    is_indented_region = stack[frame + REGION_NODE] != NO_NODE and stack[frame + IS_INDENTED] != 0
    return by_indentation and is_indented_region and indent > stack[frame + INDENT]


def can_hold_line(stack: Table, frame: int, first_char: int, indent: int) -> bool:
    """Returns whether a line that starts with an op, a label or `}` can be inside an open bracket."""
    opener_indent = stack[frame + INDENT]
    if stack[frame + REGION_NODE] == NO_NODE:
        return first_char == CLOSE_BRACE and stack[frame + OPENER] == OPEN_BRACE and indent >= opener_indent
    if not stack[frame + IS_INDENTED]:
        return True
    if first_char in (CARET, CLOSE_BRACE):  # These line up with the op that owns the region.
        return indent >= opener_indent
    return indent > opener_indent


def close_by_indentation(nodes: Table, state: Table, stack: Table, first_char: int, indent: int, last_end: int) -> None:
    """Closes the brackets that a line cannot be inside, and reports the innermost of them."""
    is_reported = False
    while state[DEPTH] > 0 and not can_hold_line(stack, state[DEPTH] * FRAME_WIDTH, first_char, indent):
        if not is_reported:
            report_unclosed(state, stack)
            is_reported = True
        close_bracket(nodes, state, stack, last_end, last_end)
