"""Seeded damage to text, for the property tests and the long fuzz runs."""

import re

PIECES = [
    *(bytes([char]) for char in b'{}()[]<>%@#!^:,="\n \\x?-0'),
    *(
        b"// -----\n",
        b"//",
        b"%0 = ",
        b"module {",
        b"}\n",
        b"  util.return\n",
        b"arith.constant",
        b"::@",
        b"{-#",
        b"#-}",
        b"loc(",
        b"->",
    ),
    *(
        b"99999999999999999999",
        b"-1",
        b"tensor<?xf32>",
        b"i1",
        b"f8E5M2",
        b"dense<",
        b"\xc3\xa9",
        b"\r\n",
        b"^bb1:",
        b"#a = #a\n",
    ),
]
_TOKEN = re.compile(rb"[%@#]?[\w$.]+")


def random_edit(text, random):
    """Start, end and replacement."""
    start, kind = random.randrange(len(text) + 1), random.randrange(6)
    line_start, line_end = text.rfind(b"\n", 0, start) + 1, (text.find(b"\n", start) + 1) or len(text)
    if kind == 0:
        return start, start, random.choice(PIECES)
    if kind == 1:
        return start, min(start + random.choice((1, 1, 5, 60, 900)), len(text)), b""
    if kind == 2:
        return line_start, line_end, b""
    if kind == 3:
        return line_start, line_start, text[line_start:line_end]
    here, other = (_TOKEN.search(text, at) for at in (start, random.randrange(len(text) + 1)))
    if not here or not other:
        return start, start, b" "
    if kind == 4:
        return *here.span(), other[0]
    similar = [
        each
        for each in _TOKEN.findall(text, max(start - 600, 0), start + 600)
        if each[:1] == here[0][:1] or (each.isdigit() and here[0].isdigit())
    ]
    return *here.span(), random.choice(similar or [b"0"])


def damaged(text, random):
    for _ in range(random.choice((1, 1, 2, 4))):
        start, end, replacement = random_edit(text, random)
        text = text[:start] + replacement + text[end:]
    return text


def damaged_bytes(data, random):
    data = bytearray(data)
    for _ in range(random.choice((1, 2, 8))):
        at = random.randrange(min(len(data), random.choice((64, 1024, len(data)))) + 1)
        data[at : at + random.choice((0, 1, 1, 1, 4, 8))] = random.choice(
            (random.randbytes(1), random.randbytes(1), b"\xff" * 4, bytes(4), b"\xff" * 8, b"")
        )
    return bytes(data[: random.randrange(len(data) + 1)] if random.random() < 0.15 else data)
