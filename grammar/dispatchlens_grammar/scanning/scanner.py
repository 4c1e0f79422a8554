"""The scanner: one source that runs interpreted, or compiled by numba.

It writes a tree of nodes in preorder into a flat table of 32-bit integers. With `recover` set, indentation decides
where a bracket that does not balance was meant to end.
"""

from typing import Any

from dispatchlens_grammar.scanning.lexing import (
    AT,
    ATTRIBUTES,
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
    LESS,
    MINUS,
    NEWLINE,
    NO_HEAD,
    OPEN_BRACE,
    OPEN_PAREN,
    OPEN_SQUARE,
    PERCENT,
    QUOTE,
    SLASH,
    SPACE,
    STRONG_HEAD,
    Bytes,
    head_strength,
    label_end,
    line_end,
    name_end,
    next_char,
    op_name_end,
    opens_region,
    results_end,
    skip_blank,
    starts_op,
    string_end,
    word_end,
    word_key,
)  # fmt: skip

Table = Any  # Indexable integers when interpreted, a raw pointer when compiled.

# Columns of a node. AFTER is the row that follows its subtree. Rows are addressed by their first cell.
KIND, START, NAME_START, NAME_END, END, AFTER, NODE_WIDTH = range(7)
OP, REGION, LABEL, ALIAS, RESOURCES, BLOB = range(6)

# Columns of an open bracket.
OPENER, OPENED_AT, OWNER, REGION_NODE, INDENT, INDENTED, FRAME_WIDTH = range(7)
MAX_DEPTH = 500

# Cells of `state`, followed by pairs of (problem, place).
NODES_USED, DEPTH, CURRENT, PROBLEM_COUNT, FIRST_PROBLEM = range(5)
UNCLOSED, UNEXPECTED_CLOSER, OPEN_STRING, EXPECTED_OP, EXPECTED_NAME, TOO_DEEP, STRAY_CHARACTER = range(7)
MAX_PROBLEMS = 100


def report(state: Table, problem: int, place: int) -> None:
    count = state[PROBLEM_COUNT]
    if count < MAX_PROBLEMS:
        state[FIRST_PROBLEM + 2 * count] = problem
        state[FIRST_PROBLEM + 2 * count + 1] = place
    state[PROBLEM_COUNT] = count + 1


def add_node(nodes: Table, state: Table, kind: int, start: int, name_start: int, stop: int) -> int:
    node: int = state[NODES_USED]
    nodes[node + KIND] = kind
    nodes[node + START] = start
    nodes[node + NAME_START] = name_start
    nodes[node + NAME_END] = stop
    nodes[node + END] = stop
    nodes[node + AFTER] = node + NODE_WIDTH
    state[NODES_USED] = node + NODE_WIDTH
    return node


def finish_current(nodes: Table, state: Table, stop: int) -> None:
    node = state[CURRENT]
    if node >= 0:
        nodes[node + END] = stop
        nodes[node + AFTER] = state[NODES_USED]
        state[CURRENT] = -1


def in_resources(nodes: Table, state: Table) -> bool:
    return bool(state[CURRENT] >= 0 and nodes[state[CURRENT] + KIND] == RESOURCES)


def close_bracket(nodes: Table, state: Table, stack: Table, last_end: int, stop: int) -> None:
    frame = state[DEPTH] * FRAME_WIDTH
    region = stack[frame + REGION_NODE]
    if region >= 0:
        finish_current(nodes, state, last_end)
        nodes[region + END] = stop
        nodes[region + AFTER] = state[NODES_USED]
        state[CURRENT] = stack[frame + OWNER]
    state[DEPTH] -= 1


def close_by_indentation(nodes: Table, state: Table, stack: Table, char: int, indent: int, last_end: int) -> None:
    """Before a line that starts with an op, a label or `}`, closes what that line cannot be inside."""
    reported = False
    while state[DEPTH] > 0:
        frame = state[DEPTH] * FRAME_WIDTH
        opened = stack[frame + INDENT]
        if stack[frame + REGION_NODE] >= 0:
            inside = indent >= opened if char in (CARET, CLOSE_BRACE) else indent > opened
            if inside or not stack[frame + INDENTED]:
                break
        elif char == CLOSE_BRACE and stack[frame + OPENER] == OPEN_BRACE and indent >= opened:
            break
        if not reported:
            report(state, UNCLOSED, stack[frame + OPENED_AT])
            reported = True
        close_bracket(nodes, state, stack, last_end, last_end)


def is_stray_closer(state: Table, stack: Table, char: int, indent: int, by_indentation: bool) -> bool:
    frame = state[DEPTH] * FRAME_WIDTH
    if stack[frame + OPENER] != (OPEN_PAREN if char == CLOSE_PAREN else char - 2):
        return True
    is_indented_region = stack[frame + REGION_NODE] >= 0 and stack[frame + INDENTED] != 0
    return bool(by_indentation and is_indented_region and indent > stack[frame + INDENT])


def start_statement(
    text: Bytes, at: int, end: int, nodes: Table, state: Table, last_end: int, first: bool, continues: bool
) -> int:
    """If an op, label or alias starts here, adds it and gives the place to go on from. Otherwise gives 0, or minus
    a place before which no list of results can start."""
    char = text[at]
    is_free = state[CURRENT] < 0
    kind, name_start, stop = OP, at, at
    if char == PERCENT:
        after = results_end(text, at, end)
        if after < 0:
            return after
        name_start = skip_blank(text, after, end)
        stop = op_name_end(text, name_start, end)
        strength = head_strength(text, name_start, stop, end)
        if stop == name_start:
            if not (is_free or (first and not continues)):
                return 0
            report(state, EXPECTED_NAME, after - 1)
            name_start = stop = after
        elif not (first or is_free or strength == STRONG_HEAD):
            return 0
    elif char == CARET:
        kind, stop = LABEL, label_end(text, at, end)
        if stop == 0 or not (is_free or (first and not continues) or starts_op(text, skip_blank(text, stop, end), end)):
            return 0
    elif char in (HASH, BANG):
        kind, stop = ALIAS, name_end(text, at + 1, end)
        after = skip_blank(text, stop, end)
        if state[DEPTH] > 0 or after + 1 >= end or text[after] != EQUALS or text[after + 1] == GREATER:
            return 0
        if not (first or is_free or (not continues and nodes[state[CURRENT] + KIND] == ALIAS)):
            return 0
    else:
        stop = op_name_end(text, at, end)
        strength = head_strength(text, at, stop, end)
        starts = strength != NO_HEAD if first else strength == STRONG_HEAD and not continues
        if stop == at or not (starts or is_free):
            return 0
    finish_current(nodes, state, last_end)
    node = add_node(nodes, state, kind, at, name_start, stop)
    if kind != LABEL:
        state[CURRENT] = node
    return stop


def scan(
    text: Bytes, at: int, end: int, blobs: Table, nodes: Table, room: int, state: Table, stack: Table, recover: int
) -> int:
    """Scans [at, end), jumping over `blobs`: pairs of start and end, ended by -1. Gives 0 if `nodes` is too small."""
    state[CURRENT] = -1
    last_end = line_start = no_results_before = at
    previous = indent = angles = blob = 0
    first, after_attributes, after_region = True, False, False
    while at < end:
        char = text[at]
        if char <= SPACE:
            at += 1
            if char == NEWLINE:
                first, line_start, angles = True, at, 0
            continue
        if char == SLASH and at + 1 < end and text[at + 1] == SLASH:
            at = line_end(text, at, end)
            continue
        if state[NODES_USED] + 3 * NODE_WIDTH > room:
            return 0
        if first:
            indent = at - line_start
            if recover and not in_resources(nodes, state):
                is_label = char == CARET and label_end(text, at, end) > 0
                if char == CLOSE_BRACE or is_label or starts_op(text, at, end):
                    close_by_indentation(nodes, state, stack, char, indent, last_end)
        frame = state[DEPTH] * FRAME_WIDTH
        at_statement = frame == 0 or stack[frame + REGION_NODE] >= 0
        if first and indent > stack[frame + INDENT]:
            stack[frame + INDENTED] = 1
        opens_resources = char == OPEN_BRACE and at + 2 < end and text[at + 1] == MINUS and text[at + 2] == HASH
        if opens_resources and frame == 0:
            finish_current(nodes, state, last_end)
            state[CURRENT] = add_node(nodes, state, RESOURCES, at, at, at + 3)
        elif at_statement and char != CLOSE_BRACE:
            stop = 0
            if char != PERCENT or at >= no_results_before:
                continues = angles > 0 or previous in (COMMA, COLON, EQUALS, BAR, MINUS)
                continues = continues or (previous == 0 and char == QUOTE)
                stop = start_statement(text, at, end, nodes, state, last_end, first, continues)
            if stop > 0:
                at = last_end = stop
                previous, first, after_attributes = 0, False, False
                continue
            if stop < 0:
                no_results_before = -stop
            if state[CURRENT] < 0:
                report(state, EXPECTED_OP, at)
                state[CURRENT] = add_node(nodes, state, OP, at, at, at)

        stop = word_end(text, at, end)
        is_attributes = stop - at == 10 and word_key(text, at, stop) == ATTRIBUTES
        if stop > at:
            pass
        elif char in (PERCENT, CARET):
            stop = name_end(text, at + 1, end)
        elif char in (HASH, BANG, AT):
            stop = word_end(text, at + 1, end)
        elif char == QUOTE:
            while 0 <= blobs[blob] < at:
                blob += 2
            if blobs[blob] == at:
                stop = blobs[blob + 1]
                add_node(nodes, state, BLOB, at, at, stop)
            else:
                stop = string_end(text, at, end)
                if stop < 0:
                    report(state, OPEN_STRING, at)
                    stop = -stop
        elif char in (OPEN_BRACE, OPEN_PAREN, OPEN_SQUARE):
            stop = at + 1
            if state[DEPTH] >= MAX_DEPTH:
                report(state, TOO_DEEP, at)
                break
            may_be_bare = (
                (at_statement and angles == 0) or previous == OPEN_PAREN or (previous == COMMA and after_region)
            )
            is_region = (
                char == OPEN_BRACE
                and not in_resources(nodes, state)
                and opens_region(text, at, end, may_be_bare, after_attributes or previous == EQUALS)
            )
            inner = frame + FRAME_WIDTH
            stack[inner + OPENER] = char
            stack[inner + OPENED_AT] = at
            stack[inner + OWNER] = state[CURRENT]
            stack[inner + INDENT] = indent
            stack[inner + INDENTED] = stack[frame + INDENTED] if frame > 0 else 0
            stack[inner + REGION_NODE] = -1
            if is_region:
                stack[inner + REGION_NODE] = add_node(nodes, state, REGION, at, at, stop)
                state[CURRENT] = -1
                angles = 0
            state[DEPTH] += 1
        elif char in (CLOSE_BRACE, CLOSE_PAREN, CLOSE_SQUARE):
            stop = at + 1
            on_later_line = stack[frame + OPENED_AT] < line_start
            if is_stray_closer(state, stack, char, indent, recover != 0 and on_later_line):
                report(state, UNEXPECTED_CLOSER, at)
                at, first = stop, False
                continue
            after_region = stack[frame + REGION_NODE] >= 0
            close_bracket(nodes, state, stack, last_end, stop)
        else:
            stop = at + 1
            if char == LESS:
                angles += 1
            elif char == GREATER and previous in (MINUS, EQUALS) and last_end == at:
                char = MINUS  # An arrow: what follows continues the op.
            elif char == GREATER and angles > 0 and next_char(text, stop, end) != EQUALS:
                angles -= 1
            elif char > 126:
                report(state, STRAY_CHARACTER, at)
                while stop < end and text[stop] > 126:
                    stop += 1
        at = last_end = stop
        after_region = after_region and char in (CLOSE_BRACE, COMMA)
        previous, first, after_attributes = char, False, is_attributes

    if state[DEPTH] > 0 and at >= end:
        report(state, UNCLOSED, stack[state[DEPTH] * FRAME_WIDTH + OPENED_AT])
    while state[DEPTH] > 0:
        close_bracket(nodes, state, stack, last_end, last_end)
    finish_current(nodes, state, last_end)
    return 1
