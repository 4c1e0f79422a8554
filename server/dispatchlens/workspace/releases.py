"""Tells whether IREE refuses a text because it was written for another release."""

import re
from typing import NamedTuple

from dispatchlens_analyses.lints.unknown_name import known_op_names
from dispatchlens_analyses.rewrites.edits import spelled_name
from dispatchlens_grammar.ops.spellings import SPELLINGS
from dispatchlens_grammar.tree import Chunk

_STILL_SPELLED = ("module", "return", "call")  # Short forms that every release reads.
_UNKNOWN_OP = re.compile(r"custom op '([\w.]+)' is unknown|unregistered operation '([\w.]+)'")
# What IREE says of attributes in the places where earlier releases printed them.
_MOVED_ATTRIBUTE = re.compile(r"inherent attribute '(\w+)' cannot be parsed from attr-dict")
_RETIRED_DIALECTS = {"mhlo": "stablehlo", "iree_input": "flow and util", "std": "func and arith"}
_LINE_BYTES_READ = 4096


class _OldForm(NamedTuple):
    """Something that earlier releases took, as a pattern for the line at which IREE stops."""

    pattern: str
    sign: str
    """May refer to the pattern's groups."""


_OLD_FORMS = (
    _OldForm(r"\b(linalg\.init_tensor)\b", r"it has \1, which is now tensor.empty"),
    _OldForm(r"\b(linalg\.pad_tensor)\b", r"it has \1, which is now tensor.pad"),
    _OldForm(r"\b(linalg\.tensor_(\w+_shape))\b", r"it has \1, which is now tensor.\2"),
    _OldForm(r"\b(iree_linalg_ext\.(softmax|pack|unpack))\b", r"it has \1, which is now linalg.\2"),
    _OldForm(r"\b(iree_linalg_ext\.reverse|linalg\.elemwise_\w+ary)\b", r"it has \1, which older releases had"),
    _OldForm(r"\b(tosa\.(?:fully_connected|div))\b", r"it has \1, which TOSA had before version 1.0"),
    _OldForm(r"(!flow\.dispatch\.tensor)<", r"it has \1, which is now !iree_tensor_ext.dispatch.tensor"),
    _OldForm(
        r"\b(tensor\.expand_shape) (?!.*output_shape).* into ",
        r"its \1 lacks the output_shape that older releases did not need",
    ),
    _OldForm(r"\b(linalg\.fill)\(%", r"its \1 lacks ins and outs, as in older releases"),
    _OldForm(
        r"\b(stablehlo\.\w+).*\b(\w*(?:dimensions|_indices|strides|_sizes|_dilations?|permutation|_padding(?:_\w+)?))"
        r" = dense<",
        r"its \1 gives \2 as dense<...>, as older releases did, and not as array<i64: ...>",
    ),
    _OldForm(
        r"\b(tosa\.(?:reshape|slice|tile|mul))\b.*\b(new_shape|start|multiples|shift) = ",
        r"its \1 has \2 as an attribute, as TOSA did before version 1.0",
    ),
    _OldForm(r"\b(tosa\.const)\b.*\bvalue = ", r"its \1 has value for values, as TOSA did before version 1.0"),
    _OldForm(
        r"\b(tosa\.transpose)\W+%[^,(){}]+, %",
        r"its \1 has its permutation as an operand, as TOSA did before version 1.0",
    ),
    _OldForm(
        r"\b(tosa\.(?:conv2d|depthwise_conv2d))\W+%[^,(){}]+(?:, %[^,(){}]+){2}[){]",
        r"its \1 has no operands for zero points, as in TOSA before version 1.0",
    ),
    _OldForm(r"\b(tosa\.clamp)\b.*\bmax_fp = ", r"its \1 has max_fp for max_val, as TOSA did before version 1.0"),
)


def sign_of_other_release(chunk: Chunk, message: str, line: int | None) -> str | None:
    """Returns what shows that a chunk is of another release, if anything does. A crash of IREE has no line."""
    for op in chunk.walk():
        if (dialect := op.name.partition(".")[0]) in _RETIRED_DIALECTS:
            return f"it has the dialect {dialect}, which {_RETIRED_DIALECTS[dialect]} replaced"
    if line is None:
        return None
    start = chunk.document.lines.offset(line - 1, 0, "utf-8")
    refused = chunk.document.text[start : start + _LINE_BYTES_READ].partition(b"\n")[0].decode("latin-1")
    for form in _OLD_FORMS:
        if match := re.search(form.pattern, refused.partition("//")[0]):
            return match.expand(form.sign)
    if (unknown := _UNKNOWN_OP.search(message)) and (name := unknown[1] or unknown[2]) in known_op_names():
        return f"it has {name}, which this release of IREE lacks"
    if moved := _MOVED_ATTRIBUTE.search(message):
        return f"it spells the attribute {moved[1]} as older releases do"
    for op in chunk.walk():
        if op.name != (name := spelled_name(op)) and name in SPELLINGS and name not in _STILL_SPELLED:
            return f"it has {name}, which is an older name of {op.name}"
    return None
