"""Runs the scanner on a range of text, interpreted or compiled, and words its problems."""

import ctypes
import threading
from array import array
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from dispatchlens_grammar.scanning import lexing, scanner
from dispatchlens_grammar.text import Text

# Interpreting this much takes as long as loading the compiled scanner, and about as long as compiling it.
_WORTH_LOADING, _WORTH_COMPILING = 48_000, 2_000_000
_compiled: Callable[..., int] | None = None
_compiling = threading.Lock()

_MESSAGES = {
    scanner.UNCLOSED: "this '{}' is never closed",
    scanner.UNEXPECTED_CLOSER: "this '{}' closes nothing",
    scanner.OPEN_STRING: "this string has no closing quote",
    scanner.EXPECTED_OP: "expected an operation",
    scanner.EXPECTED_NAME: "expected an operation name after '='",
    scanner.TOO_DEEP: f"nesting is deeper than the limit of {scanner.MAX_DEPTH}",
    scanner.STRAY_CHARACTER: "a character outside ASCII is only allowed in a string or comment",
}


class Problem(NamedTuple):
    start: int
    end: int
    code: str
    message: str


class Scan(NamedTuple):
    text: Text
    nodes: "array[int]"
    problems: list[Problem]


def _signature(types: Any) -> Any:
    number, table = types.int64, types.CPointer(types.int32)
    return number(types.CPointer(types.uint8), number, number, table, table, number, table, table, number)


def load_compiled_scanner() -> Callable[..., int]:
    global _compiled
    with _compiling:
        if _compiled is None:
            from dispatchlens_native.objects import load_numba_function

            code, address = load_numba_function("scan", (lexing, scanner), _signature)
            number, pointer = ctypes.c_int64, ctypes.c_void_p
            kinds = (pointer, number, number, pointer, pointer, number, pointer, pointer, number)
            function = ctypes.CFUNCTYPE(number, *kinds)(address)

            def call(*arguments: Any, keep_loaded: object = code) -> int:
                return int(function(*map(_as_argument, arguments)))

            _compiled = call
        return _compiled


def _is_in_cache() -> bool:
    from dispatchlens_native.objects import is_compiled

    return is_compiled("scan", (lexing, scanner), _signature)


def _as_argument(value: Any) -> Any:
    return value if isinstance(value, int | bytes) else ctypes.addressof(ctypes.c_char.from_buffer(value))


def scan_range(
    text: Text, start: int, end: int, blobs: Sequence[tuple[int, int]], compiled: bool | None = None
) -> Scan:
    """`blobs` are the long constants in the range. `compiled` forces the choice of scanner."""
    size = end - start - sum(stop - first for first, stop in blobs)
    if compiled is None:
        compiled = _compiled is not None or size > _WORTH_COMPILING or (size > _WORTH_LOADING and _is_in_cache())
    run = load_compiled_scanner() if compiled and size else scanner.scan
    blob_table = array("i", [*(place for blob in blobs for place in blob), -1])

    def attempt(recover: int) -> tuple["array[int]", "array[int]"]:
        room = (size // 48 + 16) * scanner.NODE_WIDTH
        while True:
            nodes = array("i", bytes(4 * room))
            state = array("i", bytes(4 * (scanner.FIRST_PROBLEM + 2 * scanner.MAX_PROBLEMS)))
            stack = array("i", bytes(4 * scanner.FRAME_WIDTH * (scanner.MAX_DEPTH + 1)))
            if run(text, start, end, blob_table, nodes, room, state, stack, recover):
                del nodes[state[scanner.NODES_USED] :]
                return nodes, state
            room *= 4

    nodes, state = attempt(recover=0)
    if any(kind in (scanner.UNCLOSED, scanner.UNEXPECTED_CLOSER) for kind, _ in _listed(state)):
        recovered = attempt(recover=1)
        # Indentation may mislead, so it must explain the text about as well as the brackets alone do.
        if 0 < recovered[1][scanner.PROBLEM_COUNT] <= state[scanner.PROBLEM_COUNT] + 2:
            nodes, state = recovered
    problems = [
        Problem(place, place + 1, "syntax", _MESSAGES[kind].format(chr(text[place]))) for kind, place in _listed(state)
    ]
    return Scan(text, nodes, sorted(problems))


def _listed(state: "array[int]") -> list[tuple[int, int]]:
    cells = state[scanner.FIRST_PROBLEM :][: 2 * state[scanner.PROBLEM_COUNT]]
    return list(zip(cells[::2], cells[1::2]))
