"""Decides whether a token starts a statement, which is an op, a block's label or the definition of an alias.

Each `start_` function adds the statement's node and returns the offset after its name, or returns `NO_STATEMENT`.
`last_end` is the end of the token before, where the statement that is current so far would end.
"""

from dispatchlens_grammar.scanning.lexing import (
    BANG,
    CARET,
    HASH,
    PERCENT,
    is_assignment,
    name_end,
    skip_blank,
)
from dispatchlens_grammar.scanning.lookahead import (
    ANYWHERE,
    GAP_LENGTH,
    NOT_A_LABEL,
    NOWHERE,
    is_gap,
    label_end,
    op_name_end,
    results_end,
    starts_op,
    where_name_starts_op,
)
from dispatchlens_grammar.scanning.tables import (
    ALIAS,
    CURRENT,
    DEPTH,
    EXPECTED_NAME,
    LABEL,
    NO_NODE,
    OP,
    Table,
    add_node,
    finish_current,
    is_current_kind,
    report,
)
from dispatchlens_grammar.text import Text

NO_STATEMENT = 0


def start_statement(
    text: Text, at: int, end: int, nodes: Table, state: Table, last_end: int, starts_line: bool, continues: bool
) -> int:
    """Starts whichever statement begins here. `continues` says that the token before, such as a comma, needs more.

    A negative result is `NO_STATEMENT` too, and says that no list of results starts before that offset, negated.
    """
    char = text[at]
    if char == PERCENT:
        return start_op_with_results(text, at, end, nodes, state, last_end, starts_line, continues)
    if char == CARET:
        return start_label(text, at, end, nodes, state, last_end, starts_line and not continues)
    if char in (HASH, BANG):
        follows_alias = is_current_kind(nodes, state, ALIAS) and not continues
        return start_alias(text, at, end, nodes, state, last_end, starts_line or follows_alias)
    stop = op_name_end(text, at, end)
    if stop == at:
        if (starts_line or state[CURRENT] == NO_NODE) and is_gap(text, at, end):
            return begin(nodes, state, OP, last_end, at, at, at + GAP_LENGTH)
        return NO_STATEMENT
    if state[CURRENT] != NO_NODE:
        where = where_name_starts_op(text, at, stop, end)
        is_op_name = (starts_line and where != NOWHERE) or (where == ANYWHERE and not continues)
        if not is_op_name:
            return NO_STATEMENT
    return begin(nodes, state, OP, last_end, at, at, stop)


def start_op_with_results(
    text: Text, at: int, end: int, nodes: Table, state: Table, last_end: int, starts_line: bool, continues: bool
) -> int:
    after_results = results_end(text, at, end)
    if after_results < 0:
        return after_results
    is_first = state[CURRENT] == NO_NODE
    name_start = skip_blank(text, after_results, end)
    stop = op_name_end(text, name_start, end)
    if stop > name_start:
        if starts_line or is_first or where_name_starts_op(text, name_start, stop, end) == ANYWHERE:
            return begin(nodes, state, OP, last_end, at, name_start, stop)
    elif is_first or (starts_line and not continues):
        report(state, EXPECTED_NAME, after_results - 1)
        return begin(nodes, state, OP, last_end, at, after_results, after_results)
    return NO_STATEMENT  # Such as the `%i = %lower` of a loop.


def start_label(text: Text, at: int, end: int, nodes: Table, state: Table, last_end: int, is_expected: bool) -> int:
    stop = label_end(text, at, end)
    if stop == NOT_A_LABEL:
        return NO_STATEMENT
    if not (is_expected or state[CURRENT] == NO_NODE or starts_op(text, skip_blank(text, stop, end), end)):
        return NO_STATEMENT
    finish_current(nodes, state, last_end)
    add_node(nodes, state, LABEL, at, at, stop)
    return stop


def start_alias(text: Text, at: int, end: int, nodes: Table, state: Table, last_end: int, is_expected: bool) -> int:
    if state[DEPTH] > 0 or not (is_expected or state[CURRENT] == NO_NODE):
        return NO_STATEMENT
    stop = name_end(text, at + 1, end)
    following = skip_blank(text, stop, end)
    if following + 1 >= end or not is_assignment(text, following, end):
        return NO_STATEMENT
    return begin(nodes, state, ALIAS, last_end, at, at, stop)


def begin(nodes: Table, state: Table, kind: int, last_end: int, start: int, name_start: int, name_stop: int) -> int:
    """Finishes the current statement, makes another one current, and returns the offset after its name."""
    finish_current(nodes, state, last_end)
    state[CURRENT] = add_node(nodes, state, kind, start, name_start, name_stop)
    return name_stop
