"""Reads the parts of an op's text: its name, its results, its view, and the labels of its blocks.

Models repeat themselves, so each function here remembers its latest answers.
"""

import functools
import re
from typing import NamedTuple

from dispatchlens_grammar.errors import MalformedError
from dispatchlens_grammar.ops.custom import read_custom
from dispatchlens_grammar.ops.generic import read_generic
from dispatchlens_grammar.ops.registry import syntax_of
from dispatchlens_grammar.ops.spellings import GAP, SPELLINGS
from dispatchlens_grammar.ops.tokens import tokenize, without_noise
from dispatchlens_grammar.ops.view import View
from dispatchlens_grammar.values.patterns import VALUE, split_list

_ELLIPSIS = "\N{HORIZONTAL ELLIPSIS}".encode()
_RESULT_GROUP = re.compile(rf"({VALUE})(?:\s*:(\d{{1,5}}))?", re.ASCII)


class BlockLabel(NamedTuple):
    """What `^name(%argument: type, ...):` says."""

    name: str
    arguments: list[tuple[str, str]]
    """The name and the type of each argument."""


@functools.lru_cache(maxsize=4096)
def read_op_name(spelled: bytes) -> str:
    """Returns what today's release calls an op, given its name as the text has it, bare or quoted."""
    name = spelled.decode("latin-1").strip('"')
    return GAP if spelled == _ELLIPSIS else SPELLINGS.get(name, name)


@functools.lru_cache(maxsize=4096)
def read_result_names(text: bytes) -> tuple[str, ...]:
    """Returns the results in the text before an op's name, as uses spell them: `%0:2` gives `%0` and `%0#1`."""
    names = []
    for name, count in _RESULT_GROUP.findall(text.decode("latin-1")):
        names.append(name)
        if count:
            names += (f"{name}#{number}" for number in range(1, int(count)))
    return tuple(names)


@functools.lru_cache(maxsize=4096)
def read_view(name: str, is_generic: bool, text: str) -> View:
    """Returns the view of an op, given its text after the name without aliases, comments or locations."""
    syntax = syntax_of(name)
    if is_generic:
        return read_generic(name, syntax, tokenize(text))
    if syntax is None:
        raise MalformedError(f"{name or 'this op'} is not known")
    return read_custom(name, syntax, tokenize(text))


@functools.lru_cache(maxsize=4096)
def read_label(text: bytes) -> BlockLabel:
    """Reads a block's label, up to and including its colon."""
    without_colon = without_noise(text.decode("latin-1"))[:-1].strip()
    name, _, listing = without_colon.partition("(")
    arguments = []
    for argument in split_list(listing[:-1]):
        value, _, value_type = argument.partition(":")
        arguments.append((value.strip(), value_type.strip()))
    return BlockLabel(name.strip(), arguments)
