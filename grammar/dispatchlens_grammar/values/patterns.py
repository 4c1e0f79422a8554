"""MLIR's tokens: regular expressions that match them, and the reading and writing of lists, strings and symbols.

The text of an op is decoded as Latin-1, so that it has one character for each byte of the file.
"""

import re

STRING = r'"(?:[^"\\\n]++|\\.)*+"'
NAME = r"[\w$.]++(?:-(?!>)[\w$.]*+)*+"
VALUE = rf"%(?:\d++|{NAME})"
SYMBOL_PART = rf"@(?:[\w$.]++|{STRING})"
SYMBOL = rf"{SYMBOL_PART}(?:::{SYMBOL_PART})*+"
# A dot or an angle bracket after the name makes it a dialect's attribute or type instead.
ALIAS_USE = r"[#!][A-Za-z_][\w$-]*+(?![.<])"
COMMENT = r"//[^\n]*"
DICTIONARY_KEY = rf"{STRING}|[\w$.-]+"


def _balanced(opener: str, content: str, closer: str, depth: int) -> str:
    """Returns a pattern for brackets that hold `content`, strings, and more such brackets down to `depth`."""
    pattern = f"{opener}(?:{content}|{STRING})*+{closer}"
    for _ in range(depth):
        pattern = f"{opener}(?:{content}|{STRING}|{pattern})*+{closer}"
    return pattern


# Angle brackets and braces that hold a value or a region are syntax of an op, not an attribute, so they do not match.
ANGLES = _balanced("<", r'[^<>"%\x01-]++|->?|(?<= )[<>]=', ">", depth=8)
BRACES = r"(?!\{\s*@)" + _balanced(r"\{", r'[^{}"%\x01]++', r"\}", depth=6)
LOCATION = r"\bloc" + _balanced(r"\(", r'[^()"]++', r"\)", depth=10)

# Strings, arrows and comparisons are matched so that the brackets and commas in them do not count.
_LIST_PUNCTUATION = re.compile(rf"{STRING}|->|(?<= )[<>]=|[<>(){{}}\[\],]")
_ESCAPE = re.compile(rb"\\(?:(?P<digits>[0-9A-Fa-f]{2})|(?P<character>.))")
_ESCAPED_CHARACTERS = {b"n": b"\n", b"t": b"\t"}
_PRINTED_AS_IS = frozenset(range(ord(" "), ord("~") + 1)) - frozenset(b'"\\')
_SYMBOL_PART = re.compile(SYMBOL_PART)
_BARE_SYMBOL_NAME = re.compile(r"[A-Za-z_][\w$.]*", re.ASCII)


def split_list(text: str) -> list[str]:
    """Splits a text at the commas that are outside all brackets."""
    items = []
    depth = 0
    item_start = 0
    for match in _LIST_PUNCTUATION.finditer(text):
        token = match[0]
        if token in "<({[":
            depth += 1
        elif token in ">)}]":
            depth -= 1
        elif token == "," and depth == 0:
            items.append(text[item_start : match.start()].strip())
            item_start = match.end()
    last_item = text[item_start:].strip()
    if last_item:
        items.append(last_item)
    return items


def string_bytes(token: str) -> bytes:
    """Returns the content of a quoted string, with its escapes resolved."""
    return _ESCAPE.sub(_unescape, token[1:-1].encode("latin-1"))


def _unescape(escape: re.Match[bytes]) -> bytes:
    if escape["digits"]:
        return bytes([int(escape["digits"], 16)])
    return _ESCAPED_CHARACTERS.get(escape["character"], escape["character"])


def unquote(token: str) -> str:
    """Returns the text that a quoted string stands for. Any other token is returned as it is."""
    if not token.startswith('"'):
        return token
    return string_bytes(token).decode("utf-8", "replace")


def quote(text: str) -> str:
    """Returns a text as an MLIR string, which is all ASCII."""
    characters = (chr(byte) if byte in _PRINTED_AS_IS else f"\\{byte:02X}" for byte in text.encode())
    return '"' + "".join(characters) + '"'


def symbol_path(reference: str) -> tuple[str, ...]:
    """Returns the names in a reference such as `@executable::@export`. There is always at least one."""
    if '"' not in reference:
        return tuple(reference[1:].split("::@"))
    parts = _SYMBOL_PART.findall(reference)
    if not parts:
        return (reference[1:],)  # It names nothing, and a lookup will say so.
    return tuple(unquote(part[1:]) for part in parts)


def symbol_text(*path: str) -> str:
    """Returns the reference to a symbol, quoting the names that need it."""
    spelled_names = (name if _BARE_SYMBOL_NAME.fullmatch(name) else quote(name) for name in path)
    return "::".join("@" + name for name in spelled_names)
