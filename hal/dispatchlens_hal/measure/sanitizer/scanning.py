"""Summarises a tensor in one pass of compiled code."""

import functools
import math
from typing import NamedTuple

import numpy as np

from dispatchlens_analyses.kernels.elements import cast
from dispatchlens_analyses.kernels.ir import GRID_SLOTS, Buffer, Kernel, Nest, Store
from dispatchlens_analyses.symbolic.building import build, compare
from dispatchlens_analyses.symbolic.nodes import Node, Parameter, constant, plain, variable
from dispatchlens_analyses.symbolic.value_nodes import Fold
from dispatchlens_grammar.values.types import storage_bits
from dispatchlens_hal.arrays import Bytes
from dispatchlens_hal.compiler.library import KernelLibrary
from dispatchlens_hal.compiler.target import host_target
from dispatchlens_hal.device.launches import Launch, load_kernel
from dispatchlens_hal.device.memory import StorageRegion
from dispatchlens_hal.device.processor import CommandBuffer

_BLOCK_ELEMENTS = 1 << 20  # Few enough for counts and a sum in f32 lanes.
_COUNT_SLOT = GRID_SLOTS
_FIGURES = 6  # The kernel stores the fields of `Summary` that follow `elements`.


class Summary(NamedTuple):
    """The values of a tensor. The range and the sum leave NaN out."""

    elements: int = 0
    least: float = math.inf
    greatest: float = -math.inf
    total: float = 0.0
    nans: int = 0
    infinities: int = 0
    zeros: int = 0

    def merged(self, other: "Summary") -> "Summary":
        return Summary(
            elements=self.elements + other.elements,
            least=min(self.least, other.least),
            greatest=max(self.greatest, other.greatest),
            total=self.total + other.total,
            nans=self.nans + other.nans,
            infinities=self.infinities + other.infinities,
            zeros=self.zeros + other.zeros,
        )


class Scanner:
    """Summarises tensors, and adds up the time that this takes."""

    def __init__(self, kernels: KernelLibrary) -> None:
        self.nanoseconds = 0
        self._load = functools.cache(lambda element: load_kernel(kernels, _scan_kernel(element), host_target()))

    def summarize(self, data: Bytes, element: str) -> Summary:
        block_bytes = _BLOCK_ELEMENTS * storage_bits(element) // 8
        summary = Summary()
        for start in range(0, data.size, block_bytes):
            summary = summary.merged(self._summarize_block(data[start : start + block_bytes], element))
        return summary

    def _summarize_block(self, block: Bytes, element: str) -> Summary:
        loaded = self._load(element)
        count = block.size * 8 // storage_bits(element)
        figures = np.zeros(_FIGURES, np.float64)
        bindings = [StorageRegion.all_of(block), StorageRegion.all_of(figures.view(np.uint8))]
        launch = Launch(loaded, {loaded.kernel.parameters[_COUNT_SLOT]: count}, bindings, is_heavy=False)
        self.nanoseconds += CommandBuffer([[launch]]).run(threads=1)
        least, greatest, total, nans, infinities, zeros = figures.tolist()
        return Summary(count, least, greatest, total, int(nans), int(infinities), int(zeros))


class _Reduction(NamedTuple):
    combiner: str
    term: Node
    start: float


def _scan_kernel(element: str) -> Kernel:
    """Returns the kernel that reads any number of elements from binding 0, and stores their figures in binding 1."""
    count = Parameter(_COUNT_SLOT)
    length = plain(build("maxsi", "index", count, 0))
    position = variable(length)
    float_type = "f32" if storage_bits(element) <= 32 and element != "i32" else "f64"
    reductions = _reductions(cast(Buffer(element, (length,), 0).load([position]), float_type))

    accumulators = [variable(kind=reduction.term.type) for reduction in reductions]
    starts = [constant(reduction.start, reduction.term.type) for reduction in reductions]
    next_values = [
        build(reduction.combiner, reduction.term.type, accumulator, reduction.term)
        for accumulator, reduction in zip(accumulators, reductions)
    ]
    results = Fold([position], [length], accumulators, starts, next_values).results()
    figures = Buffer("f64", (_FIGURES,), 1)
    stores = [Store(figures.load([index]), cast(result, "f64")) for index, result in enumerate(results)]
    return Kernel([Nest([], [], stores)], {_COUNT_SLOT: count})


def _reductions(value: Node) -> list[_Reduction]:
    """Returns what one element adds to each figure."""
    zero = constant(0, value.type)
    is_nan = compare("uno", value, value)
    is_infinite = compare("oeq", build("absf", value.type, value), constant(math.inf, value.type))
    is_zero = compare("oeq", value, zero)
    return [
        _Reduction("minnumf", value, math.inf),
        _Reduction("maxnumf", value, -math.inf),
        _Reduction("addf", build("select", value.type, is_nan, zero, value), 0),
        _Reduction("addi", cast(is_nan, "i32"), 0),
        _Reduction("addi", cast(is_infinite, "i32"), 0),
        _Reduction("addi", cast(is_zero, "i32"), 0),
    ]
