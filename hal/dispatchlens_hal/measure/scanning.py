"""Summarises a tensor in one pass of compiled code."""

import functools
import math
from typing import NamedTuple

import numpy as np

from dispatchlens_analyses.host.commands import Command
from dispatchlens_analyses.kernels.ir import GRID_SLOTS, Buffer, Kernel, Nest, Store
from dispatchlens_analyses.kernels.ops.scalar import cast
from dispatchlens_analyses.symbolic.building import build, compare, fold
from dispatchlens_analyses.symbolic.nodes import constant, node, plain, variable
from dispatchlens_grammar.values.types import storage_bits
from dispatchlens_hal.compiler.compiling import CompiledKernel, compile_kernel
from dispatchlens_hal.compiler.target import host_target
from dispatchlens_hal.device.launches import Launch
from dispatchlens_hal.device.processor import CommandBuffer
from dispatchlens_hal.device.storage import Bytes, Storage

_BLOCK = 1 << 20  # Elements, few enough for counts and a sum in f32 lanes.


class Summary(NamedTuple):
    """The range and sum leave NaN out."""

    elements: int = 0
    least: float = math.inf
    greatest: float = -math.inf
    total: float = 0.0
    nans: int = 0
    infinities: int = 0
    zeros: int = 0
    nanoseconds: int = 0


@functools.cache
def _scanner(element: str) -> tuple[Kernel, CompiledKernel]:
    count = node("parameter", "index", (), GRID_SLOTS)
    length, kind = (
        plain(build("maxsi", "index", count, 0)),
        "f32" if storage_bits(element) <= 32 and element != "i32" else "f64",
    )
    position = variable(length)
    value, zero = cast(Buffer(element, (length,), 0).load([position]), kind), constant(0, kind)
    tests = (
        compare("uno", value, value),
        compare("oeq", build("absf", kind, value), constant(math.inf, kind)),
        compare("oeq", value, zero),
    )
    steps = [
        ("minnumf", value, math.inf),
        ("maxnumf", value, -math.inf),
        ("addf", build("select", kind, tests[0], zero, value), 0),
    ]
    steps += [("addi", cast(test, "i32"), 0) for test in tests]
    so_far = [variable(kind=term.type) for _, term, _ in steps]
    following = [build(op, term.type, each, term) for each, (op, term, _) in zip(so_far, steps)]
    results, figures = (
        fold([position], [length], so_far, [constant(start, term.type) for _, term, start in steps], following),
        Buffer("f64", (6,), 1),
    )
    kernel = Kernel(
        [Nest([], [], [Store(figures.load([place]), cast(each, "f64")) for place, each in enumerate(results)])],
        {GRID_SLOTS: count},
    )
    return kernel, compile_kernel(kernel, host_target())


def summarize(command: Command, data: Bytes, element: str) -> Summary:
    (kernel, compiled), bits, figures, found = _scanner(element), storage_bits(element), np.zeros(6), Summary()
    for start in range(0, data.size, _BLOCK * bits // 8):
        part = data[start : start + _BLOCK * bits // 8]
        count, buffers = part.size * 8 // bits, [(Storage(each, 0), 0) for each in (part, figures.view(np.uint8))]
        spent = CommandBuffer(
            [[Launch(command, kernel, compiled, {kernel.parameters[GRID_SLOTS]: count}, buffers, False)]]
        ).run(1)
        least, greatest, total, *counts = figures.tolist()
        tallies = (old + int(new) for old, new in zip(found[4:], (*counts, spent)))
        found = Summary(
            found.elements + count,
            min(found.least, least),
            max(found.greatest, greatest),
            found.total + total,
            *tallies,
        )
    return found
