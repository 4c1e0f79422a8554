"""The scanner's loop over the tokens of a text, which writes the tree that `tables` describes."""

from dispatchlens_grammar.scanning.brackets import (
    FRAME_WIDTH,
    INDENT,
    IS_INDENTED,
    MAX_DEPTH,
    OPENED_AT,
    REGION_NODE,
    TOP_LEVEL,
    close_bracket,
    close_by_indentation,
    is_stray_closer,
    open_bracket,
    report_unclosed,
)
from dispatchlens_grammar.scanning.lexing import (
    AT_SIGN,
    BANG,
    BAR,
    CARET,
    CLOSE_BRACE,
    CLOSE_PAREN,
    CLOSE_SQUARE,
    COLON,
    COMMA,
    EQUALS,
    GREATER,
    HASH,
    IS_IN_WORD,
    LESS,
    MINUS,
    NEWLINE,
    NO_CHAR,
    OPEN_BRACE,
    OPEN_PAREN,
    OPEN_SQUARE,
    PERCENT,
    QUOTE,
    SLASH,
    SPACE,
    TILDE,
    char_at,
    keyword,
    line_end,
    name_end,
    next_char,
    string_end,
    word_end,
    word_key,
)
from dispatchlens_grammar.scanning.lookahead import NOT_A_LABEL, label_end, opens_region, starts_op
from dispatchlens_grammar.scanning.statements import NO_STATEMENT, begin, start_statement
from dispatchlens_grammar.scanning.tables import (
    BLOB,
    CURRENT,
    DEPTH,
    EXPECTED_OP,
    NEXT_BLOB,
    NO_NODE,
    NODE_WIDTH,
    NODES_USED,
    OP,
    OPEN_STRING,
    RESOURCES,
    STRAY_CHARACTER,
    TOO_DEEP,
    UNEXPECTED_CLOSER,
    Table,
    add_node,
    finish_current,
    is_current_kind,
    report,
)
from dispatchlens_grammar.text import Text

NO_MORE_BLOBS = -1
MOST_CELLS_FOR_A_TOKEN = 3 * NODE_WIDTH
RESOURCES_OPENER_LENGTH = len("{-#")
ATTRIBUTES = keyword(b"attributes")
ATTRIBUTES_LENGTH = len("attributes")


def scan(
    text: Text, at: int, end: int, blobs: Table, nodes: Table, capacity: int, state: Table, stack: Table, recover: int
) -> int:
    """Scans the text from `at` to `end`. Returns 1, or 0 if the `capacity` of `nodes` is too small.

    `blobs` has the start and end of each long string to jump over, and then `NO_MORE_BLOBS`. With `recover` set,
    indentation decides where a bracket that does not balance was meant to end.

    This is one long function because what it knows about the tokens behind it is fastest in local variables.
    """
    state[CURRENT] = NO_NODE
    line_start = at
    indent = 0
    starts_line = True
    open_angles = 0  # On this line. `<` is also an operator, so angle brackets are only counted.
    last_end = at  # The end of the token before.
    previous = NO_CHAR  # The first character of the token before, unless that was a statement's name.
    follows_attributes = False  # Whether the token before was the keyword `attributes`.
    follows_region = False  # Whether only commas have come since a region closed.
    no_results_before = at  # Saves looking through a long list of operands again from each one of them.
    while at < end:
        # Skip white space and comments.
        char = text[at]
        if char <= SPACE:
            at += 1
            if char == NEWLINE:
                line_start = at
                starts_line = True
                open_angles = 0
            continue
        if char == SLASH and char_at(text, at + 1, end) == SLASH:
            at = line_end(text, at, end)
            continue
        if state[NODES_USED] + MOST_CELLS_FOR_A_TOKEN > capacity:
            return 0
        if starts_line:
            indent = at - line_start
            note_indentation(text, at, end, nodes, state, stack, indent, last_end, recover)

        # See whether the token starts a statement.
        frame = state[DEPTH] * FRAME_WIDTH
        holds_statements = frame == TOP_LEVEL or stack[frame + REGION_NODE] != NO_NODE
        if frame == TOP_LEVEL and opens_resources(text, at, end):
            begin(nodes, state, RESOURCES, last_end, at, at, at + RESOURCES_OPENER_LENGTH)
        elif holds_statements and char != CLOSE_BRACE:
            if char != PERCENT or at >= no_results_before:
                continues = open_angles > 0 or previous in (COMMA, COLON, EQUALS, BAR, MINUS)
                is_string_after_name = char == QUOTE and previous == NO_CHAR
                name_stop = start_statement(
                    text, at, end, nodes, state, last_end, starts_line, continues or is_string_after_name
                )
                if name_stop > NO_STATEMENT:
                    at = name_stop
                    last_end = name_stop
                    previous = NO_CHAR
                    starts_line = False
                    follows_attributes = False
                    continue
                if name_stop < NO_STATEMENT:
                    no_results_before = -name_stop
            if state[CURRENT] == NO_NODE:
                report(state, EXPECTED_OP, at)
                begin(nodes, state, OP, last_end, at, at, at)

        # Otherwise it belongs to the current statement. Find its end, and follow the brackets.
        token_end = at + 1
        if IS_IN_WORD[char] or char in (HASH, BANG, AT_SIGN):
            token_end = word_end(text, at + 1, end)
        elif char in (PERCENT, CARET):
            token_end = name_end(text, at + 1, end)
        elif char == QUOTE:
            token_end = scan_string(text, at, end, blobs, nodes, state)
        elif char in (OPEN_BRACE, OPEN_PAREN, OPEN_SQUARE):
            if state[DEPTH] >= MAX_DEPTH:
                report(state, TOO_DEEP, at)
                break
            is_region = False
            if char == OPEN_BRACE and not is_current_kind(nodes, state, RESOURCES):
                is_in_list_of_regions = previous == OPEN_PAREN or (previous == COMMA and follows_region)
                region_may_follow = is_in_list_of_regions or (holds_statements and open_angles == 0)
                is_region = opens_region(text, at, end, region_may_follow, follows_attributes or previous == EQUALS)
            open_bracket(nodes, state, stack, char, at, indent, is_region)
            if is_region:
                open_angles = 0
        elif char in (CLOSE_BRACE, CLOSE_PAREN, CLOSE_SQUARE):
            by_indentation = recover != 0 and stack[frame + OPENED_AT] < line_start
            if is_stray_closer(stack, frame, char, indent, by_indentation):
                report(state, UNEXPECTED_CLOSER, at)
                at = token_end
                starts_line = False
                continue
            follows_region = stack[frame + REGION_NODE] != NO_NODE
            close_bracket(nodes, state, stack, last_end, token_end)
        elif char == LESS:
            open_angles += 1
        elif char == GREATER:
            if previous in (MINUS, EQUALS) and last_end == at:
                char = MINUS  # This ends an arrow, so what follows continues the op.
            elif open_angles > 0 and next_char(text, token_end, end) != EQUALS:
                open_angles -= 1
        elif char > TILDE:
            token_end = scan_stray_characters(text, at, end, state)

        follows_attributes = token_end - at == ATTRIBUTES_LENGTH and word_key(text, at, token_end) == ATTRIBUTES
        follows_region = follows_region and char in (CLOSE_BRACE, COMMA)
        previous = char
        starts_line = False
        last_end = token_end
        at = token_end

    finish_all(nodes, state, stack, last_end, at >= end)
    return 1


def note_indentation(
    text: Text, at: int, end: int, nodes: Table, state: Table, stack: Table, indent: int, last_end: int, recover: int
) -> None:
    """Notes that the open bracket has indented content. When recovering, first closes those that the line has left."""
    if recover and not is_current_kind(nodes, state, RESOURCES):
        char = text[at]
        is_label = char == CARET and label_end(text, at, end) != NOT_A_LABEL
        if char == CLOSE_BRACE or is_label or starts_op(text, at, end):
            close_by_indentation(nodes, state, stack, char, indent, last_end)
    frame = state[DEPTH] * FRAME_WIDTH
    if indent > stack[frame + INDENT]:
        stack[frame + IS_INDENTED] = 1


def opens_resources(text: Text, at: int, end: int) -> bool:
    """Returns whether `{-#` stands here."""
    return text[at] == OPEN_BRACE and char_at(text, at + 1, end) == MINUS and char_at(text, at + 2, end) == HASH


def scan_string(text: Text, at: int, end: int, blobs: Table, nodes: Table, state: Table) -> int:
    """Returns the end of a string. A blob gets a node, and is not read."""
    blob = state[NEXT_BLOB]
    while blobs[blob] != NO_MORE_BLOBS and blobs[blob] < at:
        blob += 2
    state[NEXT_BLOB] = blob
    if blobs[blob] == at:
        blob_end = blobs[blob + 1]
        add_node(nodes, state, BLOB, at, at, blob_end)
        return blob_end
    stop = string_end(text, at, end)
    if stop < 0:
        report(state, OPEN_STRING, at)
    return abs(stop)


def scan_stray_characters(text: Text, at: int, end: int, state: Table) -> int:
    """Reports a run of characters outside ASCII as one problem, and returns its end."""
    report(state, STRAY_CHARACTER, at)
    while at < end and text[at] > TILDE:
        at += 1
    return at


def finish_all(nodes: Table, state: Table, stack: Table, last_end: int, has_reached_end: bool) -> None:
    """Ends all that is still open after the last token."""
    if state[DEPTH] > 0 and has_reached_end:
        report_unclosed(state, stack)
    while state[DEPTH] > 0:
        close_bracket(nodes, state, stack, last_end, last_end)
    finish_current(nodes, state, last_end)
