"""Looks ahead to tell whether an op, a block's label or a region starts at some place.

The custom form of an op has no terminator, and may run over several lines, so an op ends only where the next begins.
"""

from dispatchlens_grammar.scanning.lexing import (
    CARET,
    CLOSE_BRACE,
    CLOSE_PAREN,
    COLON,
    COMMA,
    DOT,
    GREATER,
    IS_DIGIT,
    OPEN_PAREN,
    PERCENT,
    QUOTE,
    STARTS_WORD,
    char_at,
    is_assignment,
    keyword,
    line_end,
    name_end,
    next_char,
    skip_blank,
    string_end,
    word_end,
    word_key,
)
from dispatchlens_grammar.text import Text

# Where a word is taken for the name of an op: nowhere, only as the first word of a line, or anywhere.
NOWHERE, AT_LINE_START, ANYWHERE = range(3)

# The names of ops that are written without their dialect. The last five are also keywords inside other ops.
RETURN = keyword(b"return")
MODULE = keyword(b"module")
FUNC = keyword(b"func")
CALL = keyword(b"call")
BR = keyword(b"br")
COND_BR = keyword(b"cond_br")
YIELD = keyword(b"yield")

DOTS = keyword(b"...")
ELLIPSIS = keyword("\N{HORIZONTAL ELLIPSIS}".encode())
GAP_LENGTH = 3  # Of either, in bytes.

RETURN_LENGTH = len("return")
LONGEST_QUOTED_NAME = 200
NOT_A_LABEL = 0


def results_end(text: Text, at: int, end: int) -> int:
    """Returns the offset after the `=` of `%a, %b:2 =`.

    If the text is not such a list, it returns the offset at which that became clear, negated.
    """
    while at < end and text[at] == PERCENT:
        at = skip_blank(text, name_end(text, at + 1, end), end)
        if at + 1 < end and text[at] == COLON and IS_DIGIT[text[at + 1]]:
            at = skip_blank(text, word_end(text, at + 1, end), end)
        if is_assignment(text, at, end):
            return at + 1
        if at >= end or text[at] != COMMA:
            break
        at = skip_blank(text, at + 1, end)
    return -at


def op_name_end(text: Text, at: int, end: int) -> int:
    """Returns the end of a word, or of a quoted name before `(`. It is `at` itself if neither starts there."""
    if at >= end:
        return at
    if STARTS_WORD[text[at]]:
        return word_end(text, at, end)
    if text[at] == QUOTE:
        closing_quote = word_end(text, at + 1, min(end, at + LONGEST_QUOTED_NAME))
        if char_at(text, closing_quote, end) == QUOTE and next_char(text, closing_quote + 1, end) == OPEN_PAREN:
            return closing_quote + 1
    return at


def where_word_is_op_name(text: Text, at: int, stop: int) -> int:
    """Returns where the bare word from `at` to `stop` is the name of an op, going by the word alone."""
    for offset in range(at, stop):
        if text[offset] == DOT:
            return ANYWHERE
    key = word_key(text, at, stop)
    if key in (RETURN, MODULE):
        return ANYWHERE
    if key in (FUNC, CALL, BR, COND_BR, YIELD):
        return AT_LINE_START
    return NOWHERE


def where_name_starts_op(text: Text, at: int, stop: int, end: int) -> int:
    """Returns where the name from `at` to `stop`, as `op_name_end` found it, starts an op."""
    if stop == at:
        return NOWHERE
    if text[at] == QUOTE:
        return ANYWHERE
    where = where_word_is_op_name(text, at, stop)
    if where == NOWHERE:
        return NOWHERE
    # The key of an attribute, or an item of a list, may have a dot as well.
    following = skip_blank(text, stop, end)
    if char_at(text, following, end) in (COMMA, GREATER) or is_assignment(text, following, end):
        return NOWHERE
    return where


def starts_op(text: Text, at: int, end: int) -> bool:
    """Returns whether an op starts here, with or without results, if this is the start of a line."""
    if char_at(text, at, end) != PERCENT:
        return where_name_starts_op(text, at, op_name_end(text, at, end), end) != NOWHERE
    after_results = results_end(text, at, end)
    if after_results < 0:
        return False
    name_start = skip_blank(text, after_results, end)
    return op_name_end(text, name_start, end) > name_start


def is_gap(text: Text, at: int, end: int) -> bool:
    """Returns whether three dots or an ellipsis stand here, as where someone has left text out."""
    return at + GAP_LENGTH <= end and word_key(text, at, at + GAP_LENGTH) in (DOTS, ELLIPSIS)


def label_end(text: Text, at: int, end: int) -> int:
    """Returns the offset after the colon of `^name(arguments):`, or `NOT_A_LABEL` for a successor."""
    at = skip_blank(text, name_end(text, at + 1, end), end)
    if char_at(text, at, end) == OPEN_PAREN:
        at = skip_block_arguments(text, at, end)
    return at + 1 if char_at(text, at, end) == COLON else NOT_A_LABEL


def skip_block_arguments(text: Text, at: int, end: int) -> int:
    """Returns the offset of what follows a list in parentheses. If that is not closed, it stops at the next block."""
    depth = 0
    while at < end and text[at] != CARET:
        char = text[at]
        if char == QUOTE:
            at = abs(string_end(text, at, end))
            continue
        if char == OPEN_PAREN:
            depth += 1
        elif char == CLOSE_PAREN:
            depth -= 1
        at = skip_blank(text, at + 1, end)
        if depth == 0:
            break
    return at


def opens_region(text: Text, at: int, end: int, region_may_follow: bool, expects_dictionary: bool) -> bool:
    """Returns whether the brace at `at` opens a region, and not a dictionary or a list of sizes.

    `{}` and `{ a.b }` may be either, so the caller says what the text before the brace allows.
    """
    first = skip_blank(text, at + 1, end)
    if first >= end or text[first] == CLOSE_BRACE:
        return region_may_follow and not expects_dictionary
    if text[first] == CARET:
        return True
    if is_gap(text, first, end):
        return region_may_follow and not expects_dictionary and first > at + 1
    if text[first] == PERCENT:
        return starts_op(text, first, end) or is_unfinished_op(text, first, end)
    if expects_dictionary or not starts_op(text, first, end):
        return False
    stop = op_name_end(text, first, end)
    is_lone_name = next_char(text, stop, end) == CLOSE_BRACE
    ends_in_return = word_key(text, max(first, stop - RETURN_LENGTH), stop) == RETURN
    if not is_lone_name or ends_in_return:
        return True
    # MLIR prints a unit attribute as `{a.b}`, and a region as `{ a.b }`.
    return region_may_follow and first > at + 1


def is_unfinished_op(text: Text, at: int, end: int) -> bool:
    """Returns whether `%a =` stands here and ends its line, as it does while someone types."""
    after_results = results_end(text, at, end)
    return after_results > 0 and line_end(text, after_results, end) < skip_blank(text, after_results, end)
