"""A damaged kernel is lowered, or refused with a `ProgramError`. `EXAMPLES=100000` makes these the long runs.

Most edits keep the syntax whole, so that they reach the lowerings and do not stop in the parser.
"""

import contextlib
import functools
import random
import re

import pytest
from hypothesis import given, note
from hypothesis import strategies as st

from dispatchlens_analyses.errors import ProgramError
from dispatchlens_analyses.kernels.builder import LOWERINGS, Probes
from dispatchlens_analyses.kernels.lowering import lower_kernel
from dispatchlens_analyses.model.executables import exports_of
from tests.emitting import emitted_llvm
from tests.mutations import damaged
from tests.programs import N_TIMES
from tests.reference.verifier import verify
from tests.sample_kernels import SAMPLE_KERNELS
from tests.support import compiled, program, reprinted

SEEDS = st.integers(0, 1 << 48).map(random.Random)
PROGRAMS_PER_SEED = 5

NUMBERS = ("0", "1", "2", "3", "7", "-1", "64", "4294967296", "9223372036854775807", "?", "1.5", "%c1")
ELEMENTS = ("i1", "i4", "i8", "i32", "i64", "i0", "i128", "ui8", "index", "f16", "bf16", "f32", "f64", "f80")
OTHER_TYPES = ("f8E5M2", "complex<f32>", "complex<i32>", "tensor<f32>", "tensor<?xf32>", "memref<4xf32>", "none")

NAME = re.compile(r"%\w+")
NUMBER = re.compile(r"(?<![%\w.])\d+|(?<=x)\d+")
ELEMENT = re.compile(r"(?<![a-wyz%])(?:[if]\d+|index)\b")
SHAPED_TYPE = re.compile(r"(?:tensor|memref)<[\w?]+>")
OP_NAME = re.compile(r"(?<![!#\w.])[a-z_]+\.[a-z_.\d]+")
LIST_ITEM = re.compile(r", [%\w-]+|\d+x")
MAP_DIMENSION = re.compile(r"(?<=[( ])(?:[a-n]|d\d)(?=[,) ])")
LINE = re.compile(r".*\n")
KERNEL_BODY = re.compile(r"func\.func.*?(?:\breturn\n|\"func\.return)", re.DOTALL)


@functools.cache
def samples():
    """Returns the sample kernels in custom and in generic form, and dynamic ones as IREE prints them."""
    custom = [kernel.text() for kernel in SAMPLE_KERNELS.values()]
    separator = "// -----\n"
    generic = reprinted(separator.join(custom), "--split-input-file", "--mlir-print-op-generic").decode()
    dynamic = [compiled(N_TIMES, phase) for phase in ("stream", "executable-sources")]
    return custom + generic.split(separator) + dynamic


def edited(body, seeded):
    """Replaces one piece of a kernel by another of its sort, or drops or repeats it."""
    pattern = seeded.choice((NAME, NAME, NUMBER, NUMBER, ELEMENT, SHAPED_TYPE, OP_NAME, LIST_ITEM, MAP_DIMENSION, LINE))
    pieces = list(pattern.finditer(body))
    if not pieces:
        return body
    piece = seeded.choice(pieces)
    replacement = seeded.choice(replacements(pattern, piece[0], body, seeded))
    if pattern in (ELEMENT, SHAPED_TYPE, NUMBER) and seeded.random() < 0.3:
        # A change that is made everywhere keeps the kernel consistent, and so gets further.
        return pattern.sub(lambda other: replacement if other[0] == piece[0] else other[0], body)
    return body[: piece.start()] + replacement + body[piece.end() :]


def replacements(pattern, piece, body, seeded):
    if pattern is NUMBER:
        return NUMBERS
    if pattern is ELEMENT:
        return ELEMENTS + OTHER_TYPES
    if pattern is OP_NAME:
        # Each lowering is as likely as any other, however many ops share it.
        names_by_lowering = {}
        for name in sorted(LOWERINGS):
            names_by_lowering.setdefault(LOWERINGS[name], []).append(name)
        return [seeded.choice(names) for names in names_by_lowering.values()]
    if pattern in (LIST_ITEM, LINE):
        return ["", piece * 2]
    return pattern.findall(body)


def damaged_program(seeded):
    text = seeded.choice(samples())
    kernel = KERNEL_BODY.search(text)
    body = kernel[0]
    for _ in range(seeded.choice((1, 1, 2, 3))):
        body = edited(body, seeded)
    if seeded.random() < 0.1:
        body = damaged(body.encode(), seeded).decode(errors="replace")
    return text[: kernel.start()] + body + text[kernel.end() :]


def exports_in(text):
    return [export for executable in program(text).executables for export in exports_of(executable)]


def test_the_undamaged_kernels_are_lowered():
    for text in samples():
        assert exports_in(text)[0].footprints


@given(SEEDS)
def test_a_damaged_kernel_is_lowered_or_refused_at_an_op(seeded):
    for _ in range(PROGRAMS_PER_SEED):
        text = damaged_program(seeded)
        note(text)
        for export in exports_in(text):
            try:
                assert export.footprints is not None
            except ProgramError as error:
                assert error.op is not None
                continue
            verify(export.kernel)
            watched = seeded.randrange(len(list(export.function.walk())))
            with contextlib.suppress(ProgramError):
                lower_kernel(export.function, probes=Probes(divisions=True, floats=True, watched=(watched,)))


@given(SEEDS)
def test_a_damaged_kernel_is_compiled_or_refused(seeded):
    text = damaged_program(seeded)
    note(text)
    for module in emitted_llvm(text, seeded.choice(("avx2", "scalar", "checked"))).values():
        assert module


def test_a_bug_in_a_lowering_is_not_blamed_on_the_program(monkeypatch):
    monkeypatch.setitem(LOWERINGS, "linalg.matmul", lambda builder, op: [][0])
    (export,) = exports_in(SAMPLE_KERNELS["matmul"].text())
    with pytest.raises(IndexError):
        lower_kernel(export.function)
