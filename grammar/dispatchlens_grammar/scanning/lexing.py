"""Finds where words, names, strings and comments end.

Each function looks at the text from the offset `at`, and never reads at or past the offset `end`.
"""

import string

from dispatchlens_grammar.text import Text

NO_CHAR = 0
NEWLINE, SPACE, TILDE = b"\n ~"
BANG, QUOTE, HASH, PERCENT, AT_SIGN, CARET = b'!"#%@^'
OPEN_PAREN, CLOSE_PAREN, OPEN_SQUARE, CLOSE_SQUARE, OPEN_BRACE, CLOSE_BRACE = b"()[]{}"
LESS, EQUALS, GREATER = b"<=>"
COMMA, MINUS, DOT, COLON, BAR, SLASH, BACKSLASH = b",-.:|/\\"

# These have a flag for each value of a byte.
IS_DIGIT = bytes(chr(byte) in string.digits for byte in range(256))
STARTS_WORD = bytes(chr(byte) in string.ascii_letters + "_" for byte in range(256))
IS_IN_WORD = bytes(chr(byte) in string.ascii_letters + string.digits + "_.$" for byte in range(256))

# A key is a length and some letters, a byte each, which must fit in a signed 64-bit integer.
LETTERS_IN_A_KEY = 7
LONGEST_LENGTH_IN_A_KEY = 63


def char_at(text: Text, at: int, end: int) -> int:
    """Returns the character at an offset, or `NO_CHAR` at the end."""
    return int(text[at]) if at < end else NO_CHAR


def word_end(text: Text, at: int, end: int) -> int:
    """Returns the end of a keyword, a number or a dotted name, which is `at` itself if none starts there."""
    while at < end and IS_IN_WORD[text[at]]:
        at += 1
    return at


def name_end(text: Text, at: int, end: int) -> int:
    """Returns the end of the name of a value, a block or an alias, which may hold a minus sign but not an arrow."""
    at = word_end(text, at, end)
    while at + 1 < end and text[at] == MINUS and text[at + 1] != GREATER:
        at = word_end(text, at + 1, end)
    return at


def word_key(text: Text, at: int, end: int) -> int:
    """Returns the length and the first letters of a word as one number, by which compiled code compares words."""
    key = min(end - at, LONGEST_LENGTH_IN_A_KEY)
    for offset in range(at, min(end, at + LETTERS_IN_A_KEY)):
        key = key * 256 + text[offset]
    return key


def keyword(word: bytes) -> int:
    """Returns the `word_key` of a whole word."""
    return word_key(word, 0, len(word))


def line_end(text: Text, at: int, end: int) -> int:
    """Returns the offset of the next line feed."""
    while at < end and text[at] != NEWLINE:
        at += 1
    return at


def skip_blank(text: Text, at: int, end: int) -> int:
    """Returns the offset of the next character that is neither white space nor in a comment."""
    while at < end:
        char = text[at]
        if char <= SPACE:
            at += 1
        elif char == SLASH and char_at(text, at + 1, end) == SLASH:
            at = line_end(text, at, end)
        else:
            break
    return at


def next_char(text: Text, at: int, end: int) -> int:
    """Returns the next character that is neither white space nor in a comment."""
    return char_at(text, skip_blank(text, at, end), end)


def is_assignment(text: Text, at: int, end: int) -> bool:
    """Returns whether `=` stands here, and is not the start of `=>`."""
    return at < end and text[at] == EQUALS and char_at(text, at + 1, end) != GREATER


def string_end(text: Text, at: int, end: int) -> int:
    """Returns the offset after the closing quote. If there is none, it returns the end of the line, negated."""
    at += 1
    while at < end and text[at] != NEWLINE:
        if text[at] == QUOTE:
            return at + 1
        if text[at] == BACKSLASH and at + 1 < end and text[at + 1] != NEWLINE:
            at += 1
        at += 1
    return -at
