"""Writes results to standard output or a file, and everything else to standard error."""

import sys
from argparse import Namespace
from collections.abc import Iterable

import msgspec

from dispatchlens.errors import printable
from dispatchlens.formats.json_reports import as_json, json_bytes


def note(message: str) -> None:
    """Tells the user something beside the result."""
    complain("note", message)


def complain(kind: str, message: str) -> None:
    """Prints a line such as `dispatchlens: warning: ...` to standard error."""
    print(f"dispatchlens: {kind}: {printable(message)}", file=sys.stderr)


def show_lines(texts: Iterable[str]) -> None:
    """Prints texts of one line or several, without the control codes that a user's names may hold."""
    lines = (line for text in texts for line in text.split("\n"))
    sys.stdout.write("".join(f"{printable(line)}\n" for line in lines))


def show(options: Namespace, lines: Iterable[str], *parts: msgspec.Struct) -> None:
    """Prints a result as `--format` asks: its lines of text, or one JSON object with the keys of its parts."""
    if options.format == "json":
        sys.stdout.write(json_bytes(as_json(*parts)).decode())
    else:
        show_lines(lines)
