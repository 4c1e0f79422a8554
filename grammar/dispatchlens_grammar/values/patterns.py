"""Regular expressions for MLIR's tokens, with brackets balanced to a fixed depth."""

import re

STRING = r'"(?:[^"\\\n]++|\\.)*+"'
NAME = r"[\w$.]++(?:-(?!>)[\w$.]*+)*+"
SYMBOL_PART = rf"@(?:[\w$.]++|{STRING})"
SYMBOL = rf"{SYMBOL_PART}(?:::{SYMBOL_PART})*+"


def _nested(opener: str, plain: str, closer: str, depth: int) -> str:
    pattern = f"{opener}(?:{plain}|{STRING})*+{closer}"
    for _ in range(depth):
        pattern = f"{opener}(?:{plain}|{STRING}|{pattern})*+{closer}"
    return pattern


# Angle brackets and braces that hold a value are syntax of an op, not an attribute, so they do not match.
ANGLES = _nested("<", r'[^<>"%\x01-]++|->?|(?<= )[<>]=', ">", 8)
BRACES = r"(?!\{\s*@)" + _nested(r"\{", r'[^{}"%\x01]++', r"\}", 6)
LOCATION = r"\bloc" + _nested(r"\(", r'[^()"]++', r"\)", 10)

_STRUCTURE = re.compile(rf"{STRING}|->|(?<= )[<>]=|[<>(){{}}\[\],]")
_ESCAPE = re.compile(rb"\\([0-9A-Fa-f]{2}|.)")
_SYMBOL_PART = re.compile(SYMBOL_PART)


class MalformedError(ValueError):
    """Text that should be a type, an attribute or an op's operands is not."""


def split_list(text: str) -> list[str]:
    """Splits at the commas that are outside all brackets."""
    items, depth, start = [], 0, 0
    for found in _STRUCTURE.finditer(text):
        token = found[0]
        if token in "<({[":
            depth += 1
        elif token in ">)}]":
            depth -= 1
        elif token == "," and depth == 0:
            items.append(text[start : found.start()].strip())
            start = found.end()
    last = text[start:].strip()
    return [*items, last] if last else items


def string_bytes(token: str) -> bytes:
    """The content of a quoted string. Op text is Latin-1, a character for each byte of the file."""

    def unescape(found: re.Match[bytes]) -> bytes:
        code = found[1]
        return bytes.fromhex(code.decode()) if len(code) == 2 else {b"n": b"\n", b"t": b"\t"}.get(code, code)

    return _ESCAPE.sub(unescape, token[1:-1].encode("latin-1"))


def unquote(token: str) -> str:
    return string_bytes(token).decode("utf-8", "replace") if token.startswith('"') else token


def quote(text: str) -> str:
    safe = (chr(byte) if 32 <= byte < 127 and byte not in b'"\\' else f"\\{byte:02X}" for byte in text.encode())
    return f'"{"".join(safe)}"'


def symbol_path(reference: str) -> tuple[str, ...]:
    if '"' not in reference:
        return tuple(reference[1:].split("::@"))
    return tuple(unquote(part[1:]) for part in _SYMBOL_PART.findall(reference))


def symbol_text(*path: str) -> str:
    return "::".join(
        "@" + (name if re.fullmatch(r"[A-Za-z_][\w$.]*", name, re.ASCII) else quote(name)) for name in path
    )
