"""Look-ahead for the scanner. Like the scanner, this is the subset of Python that numba compiles."""

from typing import Any

Bytes = Any  # Indexable bytes when interpreted, a raw pointer when compiled.

TAB, NEWLINE, SPACE = 9, 10, 32
BANG, QUOTE, HASH, DOLLAR, PERCENT = b'!"#$%'
OPEN_PAREN, CLOSE_PAREN, COMMA, MINUS, DOT, SLASH = b"(),-./"
COLON, LESS, EQUALS, GREATER, AT = b":<=>@"
OPEN_SQUARE, BACKSLASH, CLOSE_SQUARE, CARET, UNDERSCORE = b"[\\]^_"
OPEN_BRACE, BAR, CLOSE_BRACE = b"{|}"

NO_HEAD, WEAK_HEAD, STRONG_HEAD = range(3)


def is_letter(char: int) -> bool:
    return 97 <= char <= 122 or 65 <= char <= 90 or char == UNDERSCORE


def word_end(text: Bytes, at: int, end: int) -> int:
    while at < end:
        char = text[at]
        if not (97 <= char <= 122 or 48 <= char <= 57 or 65 <= char <= 90 or char in (UNDERSCORE, DOT, DOLLAR)):
            break
        at += 1
    return at


def name_end(text: Bytes, at: int, end: int) -> int:
    """The end of the name of a value or block, which may hold a minus sign."""
    at = word_end(text, at, end)
    while at + 1 < end and text[at] == MINUS and text[at + 1] != GREATER:
        at = word_end(text, at + 1, end)
    return at


def word_key(text: Bytes, at: int, end: int) -> int:
    """The first seven letters and the length of a word, as one number."""
    key = min(end - at, 63)
    for index in range(at, min(end, at + 7)):
        key = key * 256 + text[index]
    return key


RETURN, MODULE, FUNC, CALL, BR, COND_BR, YIELD, ATTRIBUTES = (
    word_key(word, 0, len(word))
    for word in (b"return", b"module", b"func", b"call", b"br", b"cond_br", b"yield", b"attributes")
)


def line_end(text: Bytes, at: int, end: int) -> int:
    while at < end and text[at] != NEWLINE:
        at += 1
    return at


def skip_blank(text: Bytes, at: int, end: int) -> int:
    while at < end:
        if text[at] == SLASH and at + 1 < end and text[at + 1] == SLASH:
            at = line_end(text, at, end)
        elif text[at] <= SPACE:
            at += 1
        else:
            break
    return at


def next_char(text: Bytes, at: int, end: int) -> int:
    at = skip_blank(text, at, end)
    return int(text[at]) if at < end else 0


def string_end(text: Bytes, at: int, end: int) -> int:
    """Past the closing quote, or minus the end of the line if there is none."""
    at += 1
    while at < end and text[at] != NEWLINE:
        if text[at] == QUOTE:
            return at + 1
        at += 2 if text[at] == BACKSLASH and at + 1 < end and text[at + 1] != NEWLINE else 1
    return -at


def results_end(text: Bytes, at: int, end: int) -> int:
    """Past the `=` of `%a, %b:2 =`, or minus the place where the text stops being such a list."""
    while at < end and text[at] == PERCENT:
        at = skip_blank(text, name_end(text, at + 1, end), end)
        if at + 1 < end and text[at] == COLON and 48 <= text[at + 1] <= 57:
            at = skip_blank(text, word_end(text, at + 1, end), end)
        if at + 1 < end and text[at] == EQUALS and text[at + 1] == GREATER:
            break
        if at < end and text[at] == EQUALS:
            return at + 1
        if at >= end or text[at] != COMMA:
            break
        at = skip_blank(text, at + 1, end)
    return -at


def op_name_end(text: Bytes, at: int, end: int) -> int:
    """The end of a word, or of a quoted name before `(`; `at` itself if neither starts here."""
    if at < end and text[at] == QUOTE:
        stop = word_end(text, at + 1, min(end, at + 200))
        if stop < end and text[stop] == QUOTE and next_char(text, stop + 1, end) == OPEN_PAREN:
            return stop + 1
    elif at < end and is_letter(text[at]):
        return word_end(text, at, end)
    return at


def head_strength(text: Bytes, at: int, stop: int, end: int) -> int:
    """Whether the name in [at, stop) starts an op: anywhere (strong), or only first on a line (weak)."""
    if stop == at:
        return NO_HEAD
    if text[at] == QUOTE:
        return STRONG_HEAD
    strength = NO_HEAD
    for index in range(at, stop):
        if text[index] == DOT:
            strength = STRONG_HEAD
            break
    if strength == NO_HEAD:
        key = word_key(text, at, stop)
        if key in (RETURN, MODULE):
            strength = STRONG_HEAD
        elif key in (FUNC, CALL, BR, COND_BR, YIELD):
            strength = WEAK_HEAD
        else:
            return NO_HEAD
    after = skip_blank(text, stop, end)
    if after < end:
        is_arrow = after + 1 < end and text[after + 1] == GREATER
        if text[after] in (COMMA, GREATER) or (text[after] == EQUALS and not is_arrow):
            return NO_HEAD
    return strength


def starts_op(text: Bytes, at: int, end: int) -> bool:
    if at < end and text[at] == PERCENT:
        after = results_end(text, at, end)
        if after < 0:
            return False
        after = skip_blank(text, after, end)
        return op_name_end(text, after, end) > after
    return head_strength(text, at, op_name_end(text, at, end), end) != NO_HEAD


def label_end(text: Bytes, at: int, end: int) -> int:
    """Past the colon of `^name(arguments):`, or 0 if this is a successor."""
    at = skip_blank(text, name_end(text, at + 1, end), end)
    if at < end and text[at] == OPEN_PAREN:
        depth = 0
        while at < end and text[at] != CARET:
            char = text[at]
            if char == QUOTE:
                at = abs(string_end(text, at, end))
                continue
            depth += (char == OPEN_PAREN) - (char == CLOSE_PAREN)
            at = skip_blank(text, at + 1, end)
            if depth == 0:
                break
    return at + 1 if at < end and text[at] == COLON else 0


def opens_region(text: Bytes, at: int, end: int, may_be_bare: bool, before_attributes: bool) -> bool:
    """Whether the brace at `at` opens a region. `{}` and `{ a.b }` look like dictionaries, so the caller judges."""
    first = skip_blank(text, at + 1, end)
    if first >= end or text[first] == CLOSE_BRACE:
        return may_be_bare and not before_attributes
    if text[first] == CARET:
        return True
    if text[first] == PERCENT:
        after = results_end(text, first, end)
        return after > 0 and (starts_op(text, first, end) or line_end(text, after, end) < skip_blank(text, after, end))
    if before_attributes or not starts_op(text, first, end):
        return False
    stop = op_name_end(text, first, end)
    if next_char(text, stop, end) != CLOSE_BRACE or word_key(text, max(first, stop - 6), stop) == RETURN:
        return True
    return may_be_bare and first > at + 1
