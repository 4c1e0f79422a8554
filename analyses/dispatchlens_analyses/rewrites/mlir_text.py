"""The small pieces from which new MLIR is written: blocks, constants, comments and names."""

import hashlib
import re
import textwrap
from collections.abc import Iterable
from typing import NamedTuple

from dispatchlens_analyses.errors import ProgramError
from dispatchlens_analyses.model.program import Program
from dispatchlens_analyses.rewrites.edits import spelled_name
from dispatchlens_analyses.symbolic.sizes import Scalar
from dispatchlens_grammar.tree import Op
from dispatchlens_grammar.values.scalars import scalar_bytes
from dispatchlens_grammar.values.types import is_float

_NOT_IN_NAMES = re.compile(r"[^A-Za-z0-9_]+")
_LONGEST_NAME = 120
_LONGEST_STEM = 110  # This leaves room for the hash.
_HASH_BYTES = 4


class Spelling(NamedTuple):
    """The names that one release of IREE has for the ops around host code."""

    function: str
    function_return: str
    initializer_return: str


def spelling_of(program: Program) -> Spelling:
    """Returns the spelling of the release that printed a program, so that the same release reads what we write."""
    functions = (op for op in program.functions if op.name != "util.initializer")
    first = next(functions, None)
    function_op = spelled_name(first) if first else "util.func"
    if function_op == "util.func" or (first and _is_hand_written_today(first)):
        return Spelling("util.func", function_return="util.return", initializer_return="util.return")
    return Spelling(function_op, function_return="return", initializer_return="util.initializer.return")


def _is_hand_written_today(function: Op) -> bool:
    """Returns whether a `func.func` is that of an input program, and not what an older release printed."""
    chunk = function.anchor.chunk

    def has(text: bytes) -> bool:
        return chunk.document.text.find(text, chunk.start, chunk.end) >= 0

    if spelled_name(function) != "func.func" or has(b"flow.dispatch.tensor") or has(b"util.initializer.return"):
        return False
    return has(b"iree_tensor_ext.") or "tensor<" in function.own_text()


class Constants:
    """Names the numbers that one function uses, and collects their definitions in the order of first use."""

    def __init__(self) -> None:
        self._definitions: dict[str, str] = {}

    def name(self, value: Scalar, scalar_type: str = "index") -> str:
        """Returns the SSA name of a number, such as `%c4`. Raises `ProgramError` if the value is not known."""
        if not isinstance(value, int | float):
            raise ProgramError("only a run can tell its sizes and constants")
        literal = _float_literal(value, scalar_type) if is_float(scalar_type) else str(value)
        name = f"%c{literal}" if scalar_type == "index" else f"%c{literal}_{scalar_type}"
        self._definitions[name] = f"{name} = arith.constant {literal} : {scalar_type}"
        return name

    def names(self, indices: Iterable[Scalar]) -> str:
        """Returns the SSA names of some indices, separated by commas."""
        return ", ".join(self.name(index) for index in indices)

    @property
    def definitions(self) -> list[str]:
        """The op that defines each number that has been named so far."""
        return list(self._definitions.values())


def _float_literal(value: int | float, float_type: str) -> str:
    """Returns the bits of a float in hexadecimal, which is exact and also covers NaN and the infinities."""
    big_endian = scalar_bytes(value, float_type)[::-1]
    return "0x" + big_endian.hex().upper()


def block(opening: str, lines: Iterable[str], closing: str = "") -> str:
    """Returns `opening { lines } closing`, with all lines indented but the labels of blocks."""
    body = ""
    for line in lines:
        is_label = line.startswith("^")
        body += (line if is_label else textwrap.indent(line, "  ")) + "\n"
    return f"{opening} {{\n{body}}}{closing}"


def initializer(lines: Iterable[str], spelling: Spelling) -> str:
    """Returns a `util.initializer` that runs some lines when the module is loaded."""
    return block("util.initializer", [*lines, spelling.initializer_return])


def execution(opening: str, commands: Iterable[str]) -> str:
    """Returns a `stream.cmd.execute` from its text before the region, and its commands."""
    return block(opening, commands, " => !stream.timepoint")


def comment(lines: Iterable[str]) -> str:
    """Returns lines as a comment, in UTF-8 with a character for each byte. Nothing in them can end the comment."""
    text = ""
    for line in lines:
        printable = "".join(character if character.isprintable() else " " for character in line)
        text += f"// {printable}".rstrip() + "\n"
    return text.encode().decode("latin-1")


def safe_name(name: str) -> str:
    """Returns a name that is fit for a file and for a symbol.

    A name that had to change gets a hash of the original, so that different names stay different.
    """
    wanted = name.replace("$", "_")
    plain = _NOT_IN_NAMES.sub("_", wanted)
    if plain == wanted and len(plain) <= _LONGEST_NAME and not plain[:1].isdigit():
        return plain
    stem = plain[:_LONGEST_STEM].lstrip("_0123456789") or "x"
    digest = hashlib.blake2b(name.encode(), digest_size=_HASH_BYTES).hexdigest()
    return f"{stem}_{digest}"
