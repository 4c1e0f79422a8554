"""Turns a result into the JSON that the command line prints and that the API and the editor's commands return."""

import json
from typing import Any

import msgspec

from dispatchlens_analyses.records import encode_subclass

SCHEMA_VERSION = 1


def as_json(*parts: msgspec.Struct) -> dict[str, Any]:
    """Returns one object of plain lists and dictionaries, with the schema's version and the keys of all parts."""
    report: dict[str, Any] = {"schema": SCHEMA_VERSION}
    for part in parts:
        # Going through the text, and not `to_builtins`, leaves no tuple where the printed form has a list.
        report |= msgspec.json.decode(msgspec.json.encode(part, enc_hook=encode_subclass))
    return report


def json_bytes(value: object) -> bytes:
    """Returns plain data as indented JSON in ASCII, which every terminal can show."""
    # With an indent, the standard library leaves its fast encoder.
    return msgspec.json.format(json.dumps(value, allow_nan=False).encode(), indent=1) + b"\n"
