"""Flags the name of an op or a type that looks mistyped."""

import functools
import importlib
import itertools
import operator
import re
from collections.abc import Iterator, Sequence

from dispatchlens_analyses.findings import Fix
from dispatchlens_analyses.host.evaluator import HANDLERS
from dispatchlens_analyses.kernels.builder import LOWERINGS
from dispatchlens_analyses.lints.registry import Flag, program_lint
from dispatchlens_analyses.model.caching import own_cache
from dispatchlens_analyses.model.program import Program
from dispatchlens_analyses.rewrites.edits import Edit, text_of
from dispatchlens_grammar.ops.registry import op_syntaxes
from dispatchlens_grammar.ops.spellings import SPELLINGS
from dispatchlens_grammar.scanning.tables import OP
from dispatchlens_grammar.tree import Op
from dispatchlens_grammar.values.patterns import COMMENT, STRING

# Real ops that we do not support, and that are one typo away from one that we do.
_OTHER_OPS = ("complex.powi", "hal.fence.fail", "vector.yield")
_FLOAT_TYPES = ("f16", "f32", "f64", "bf16")
_ODD_FLOAT = re.compile(rb"f(?!(?:16|32|64|80|128)\b)\d{1,3}\b")
_TYPE_OR_STRING = re.compile(
    rf"{STRING}|{COMMENT}|(?<![\w%@#!$.^-])(?:[\d?]+x)*(?P<type>b?f\d{{1,3}})(?![\w.]| *=)".encode()
)


@functools.cache
def known_op_names() -> frozenset[str]:
    """Returns the ops that we read, run or know an older name of."""
    importlib.import_module("dispatchlens_analyses.kernels.ops")
    names = {*op_syntaxes(), *HANDLERS, *LOWERINGS, *SPELLINGS, *_OTHER_OPS}
    return frozenset(name for name in names if not name.endswith("*"))


@program_lint("unknown-name", "warning")
def unknown_name(program: Program) -> Iterator[Flag]:
    """An op or a float type has a name that we do not know, one slip away from one that we do.

    The quick fix corrects it. `check --iree` finds every unknown name.
    """
    for member in program.declarations:
        if member.kind == OP:
            yield from own_cache(member, "unknown names", functools.partial(_flags_in, member))


def _flags_in(member: Op) -> list[Flag]:
    flags: list[Flag] = []
    for name in member.names_inside() - known_op_names():
        if meant := _nearest_op(name):
            flags += (_flag(op, name, meant, op.name_span.start + op.is_generic) for op in member.find(name))
    if _may_have_odd_type(member):
        flags += (flag for op in member.walk() for flag in _type_flags(op))
    return flags


def _may_have_odd_type(member: Op) -> bool:
    """Searches the member's text between its blobs, which is much quicker than going through its ops."""
    edges = [member.start, *itertools.chain.from_iterable(member.blob_spans()), member.end]
    return any(_ODD_FLOAT.search(text_of(member), start, end) for start, end in zip(edges[::2], edges[1::2]))


def _type_flags(op: Op) -> Iterator[Flag]:
    for offset, text in op.own_segments():
        for match in _TYPE_OR_STRING.finditer(text):
            name = (match["type"] or b"").decode()
            if _ODD_FLOAT.search(name.encode()) and (meant := _nearest(name, _FLOAT_TYPES)):
                yield _flag(op, name, meant, offset + match.start("type"))


def _flag(op: Op, name: str, meant: str, start: int) -> Flag:
    from_op = start - op.start  # The flag is cached, and an edit elsewhere may move the op.

    def edits() -> list[Edit]:
        return [Edit(op.start + from_op, op.start + from_op + len(name), meant.encode())]

    return Flag(op, f"{name} is not known; did you mean {meant}?", fix=Fix(f"Change it to {meant}", edits))


@functools.lru_cache(maxsize=1024)
def _nearest_op(name: str) -> str | None:
    return _nearest(name, sorted(known_op_names() - SPELLINGS.keys())) if "." in name else None


def _nearest(name: str, known: Sequence[str]) -> str | None:
    """Returns the known name that swapping two letters makes of a name, or else changing, adding or dropping one."""
    for is_typo in (_is_swap, _is_one_letter_off):
        for candidate in known:
            shared = sum(itertools.takewhile(bool, map(operator.eq, name, candidate)))
            if is_typo(name[shared:], candidate[shared:]):
                return candidate
    return None


def _is_swap(first: str, second: str) -> bool:
    return first[:2] == second[1::-1] and first[2:] == second[2:]


def _is_one_letter_off(first: str, second: str) -> bool:
    return first[1:] in (second, second[1:]) or first == second[1:]
