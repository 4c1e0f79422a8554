"""Teaches msgspec the types of ours that results hold.

Every result is a frozen `msgspec.Struct`. The docstring after a field is that key's entry in the JSON reference.
"""

from typing import Any

from dispatchlens_grammar.positions import Line


def encode_subclass(value: object) -> int | str:
    """Is the `enc_hook` for results. A line is a kind of number, and a formula a kind of text."""
    if isinstance(value, str):
        return str(value)
    if isinstance(value, Line):
        return int(value)
    raise NotImplementedError(f"a result cannot hold a {type(value).__name__}")


def decode_line(kind: type, value: Any) -> Line:
    """Is the `dec_hook` for results."""
    if kind is not Line:
        raise NotImplementedError(f"a result cannot hold a {kind.__name__}")
    if type(value) is not int or value < 0:
        raise ValueError(f"Expected a line number, got {value!r:.40}")
    return Line(value)
