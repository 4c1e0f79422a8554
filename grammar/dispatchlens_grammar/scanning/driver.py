"""Runs the scanner on a range of text, interpreted or compiled, and words its problems."""

from __future__ import annotations

import ctypes
import itertools
import threading
from array import array
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from dispatchlens_grammar.positions import Span
from dispatchlens_grammar.scanning import brackets, lexing, lookahead, scanner, statements, tables
from dispatchlens_grammar.scanning.scans import SYNTAX, Problem, Scan
from dispatchlens_grammar.text import Text

Scanner = Callable[..., int]
"""`scanner.scan`, or its compiled form."""

TOO_DEEP_MESSAGE = f"nesting is deeper than the limit of {brackets.MAX_DEPTH}"
# `{}` stands for the character at the problem's offset.
_MESSAGES = {
    tables.UNCLOSED: "this '{}' is never closed",
    tables.UNEXPECTED_CLOSER: "this '{}' closes nothing",
    tables.OPEN_STRING: "this string has no closing quote",
    tables.EXPECTED_OP: "expected an operation",
    tables.EXPECTED_NAME: "expected an operation name after '='",
    tables.TOO_DEEP: TOO_DEEP_MESSAGE,
    tables.STRAY_CHARACTER: "a character outside ASCII is only allowed in a string or comment",
}
_SCANNER_MODULES = (lexing, lookahead, tables, brackets, statements, scanner)

# Interpreting this many bytes takes as long as loading the compiled scanner, and about as long as compiling it.
_WORTH_LOADING = 48_000
_WORTH_COMPILING = 2_000_000
# The first guess at the size of the table of nodes, and how it grows when that is too small.
_BYTES_FOR_A_NODE = 48
_SPARE_NODES = 16
_GROWTH_FACTOR = 4
# Indentation may mislead, so it must explain the text with about as few problems as the brackets alone do.
_MOST_EXTRA_PROBLEMS = 2

_compiled_scanner: Scanner | None = None
_compiling = threading.Lock()


class _Report(NamedTuple):
    """A problem as the scanner records it."""

    kind: int
    offset: int


class _Pass(NamedTuple):
    """The tables after one run of the scanner."""

    nodes: array[int]
    state: array[int]

    @property
    def problem_count(self) -> int:
        return self.state[tables.PROBLEM_COUNT]

    def reports(self) -> list[_Report]:
        cells = self.state[tables.FIRST_PROBLEM :][: tables.PROBLEM_WIDTH * self.problem_count]
        kinds = cells[0 :: tables.PROBLEM_WIDTH]
        offsets = cells[1 :: tables.PROBLEM_WIDTH]
        return list(map(_Report, kinds, offsets))

    def is_unbalanced(self) -> bool:
        return any(report.kind in (tables.UNCLOSED, tables.UNEXPECTED_CLOSER) for report in self.reports())


class _CompiledScanner:
    """The scanner as machine code, which is called like the interpreted one."""

    def __init__(self) -> None:
        from dispatchlens_native.objects import load_numba_function

        self._loaded = load_numba_function("scan", _SCANNER_MODULES, _numba_signature)
        number = ctypes.c_int64
        pointer = ctypes.c_void_p
        prototype = ctypes.CFUNCTYPE(
            number, pointer, number, number, pointer, pointer, number, pointer, pointer, number
        )
        self._function = prototype(self._loaded.address)

    def __call__(self, *arguments: int | Text | array[int]) -> int:
        return int(self._function(*map(_as_c_argument, arguments)))


def _numba_signature(types: Any) -> Any:
    number = types.int64
    text = types.CPointer(types.uint8)
    table = types.CPointer(types.int32)
    return number(text, number, number, table, table, number, table, table, number)


def _as_c_argument(value: int | Text | array[int]) -> int | bytes:
    if isinstance(value, int | bytes):
        return value
    return ctypes.addressof(ctypes.c_char.from_buffer(value))


def load_compiled_scanner() -> Scanner:
    """Returns the compiled scanner, which takes seconds if it was edited since the build. Later scans all use it."""
    global _compiled_scanner
    with _compiling:
        if _compiled_scanner is None:
            _compiled_scanner = _CompiledScanner()
        return _compiled_scanner


def prebuild_scanner() -> Path:
    """Writes the scanner's LLVM IR into the package, which is how a build saves its users the wait for numba."""
    from dispatchlens_native.objects import prebuild

    return prebuild("scan", _SCANNER_MODULES, _numba_signature)


def scan_range(text: Text, start: int, end: int, blobs: Sequence[Span], compiled: bool | None = None) -> Scan:
    """Scans a range of a text, in which `blobs` are the long constants. `compiled` forces the choice of scanner."""
    size = end - start - sum(blob.end - blob.start for blob in blobs)
    if compiled is None:
        compiled = _is_compiled_faster(size)
    run: Scanner = load_compiled_scanner() if compiled and size else scanner.scan
    blob_table = array("i", [*itertools.chain.from_iterable(blobs), scanner.NO_MORE_BLOBS])

    def one_pass(recover: bool) -> _Pass:
        capacity = (size // _BYTES_FOR_A_NODE + _SPARE_NODES) * tables.NODE_WIDTH
        while True:
            nodes = _zeros(capacity)
            state = _zeros(tables.STATE_SIZE)
            if run(text, start, end, blob_table, nodes, capacity, state, _zeros(brackets.STACK_SIZE), recover):
                del nodes[state[tables.NODES_USED] :]
                return _Pass(nodes, state)
            capacity *= _GROWTH_FACTOR

    chosen = one_pass(recover=False)
    if chosen.is_unbalanced():
        recovered = one_pass(recover=True)
        if 0 < recovered.problem_count <= chosen.problem_count + _MOST_EXTRA_PROBLEMS:
            chosen = recovered
    problems = sorted(_as_problem(report, text) for report in chosen.reports())
    return Scan(text, chosen.nodes, problems)


def _is_compiled_faster(size: int) -> bool:
    """Returns whether the compiled scanner would finish first, counting the time to load or compile it."""
    if _compiled_scanner is not None or size > _WORTH_COMPILING:
        return True
    if size <= _WORTH_LOADING:
        return False
    from dispatchlens_native.objects import is_compiled

    return is_compiled("scan", _SCANNER_MODULES, _numba_signature)


def _zeros(count: int) -> array[int]:
    return array("i", [0]) * count


def _as_problem(report: _Report, text: Text) -> Problem:
    message = _MESSAGES[report.kind].format(chr(text[report.offset]))
    return Problem(report.offset, report.offset + 1, SYNTAX, message)
