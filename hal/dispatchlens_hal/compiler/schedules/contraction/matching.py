"""Finds the sums of products in a nest, and the ways to read each as a matrix product."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from dispatchlens_analyses.kernels.folds import folds_in, product_operands
from dispatchlens_analyses.kernels.ir import Load, Nest
from dispatchlens_analyses.symbolic.nodes import Index, Node, Variable, bounds, free_in, nodes_in, product
from dispatchlens_analyses.symbolic.value_nodes import Result
from dispatchlens_grammar.values.types import is_float, storage_bits
from dispatchlens_hal.compiler.nests import is_contiguous_along, stride_of, strides_along

SHARED_TAPS = 3

_NOMINAL_EXTENT = 192
_LONG_BATCH = 8
_FEW_COLUMNS = 8


def nominal_size(extent: Index, usual: int = _NOMINAL_EXTENT) -> int:
    """Returns the size that choices are made for: the extent itself, or if it is dynamic the nearest to a usual one."""
    least, greatest = bounds(extent)
    return max(min(usual, greatest), least, 1)


@dataclass(frozen=True)
class Contraction:
    """A sum of products, seen as `C[batch, rows, column] += A[batch, rows, depth] * B[batch, depth, column]`."""

    nest: Nest
    sum_number: int  # Which of the nest's sums this is.
    result: Result  # The sum, as the nest uses it.
    swaps_factors: bool
    a: Node
    b: Node
    extents: dict[Variable, Index]  # Of the nest's loops and the sum's.
    batch: list[Variable]
    rows: list[Variable]
    column: Variable
    depth: list[Variable]  # The sum's counters, with the one that moves A the least innermost, or the `shared_tap`.

    @property
    def b_batch(self) -> list[Variable]:
        """The loops of the batch along which B differs."""
        return [counter for counter in self.batch if counter in self.b.free]

    @cached_property
    def is_batch_interleaved(self) -> bool:
        """Whether the matrices of the batch lie within each row of A, as the groups of a convolution's channels do."""
        row_stride = largest_stride(self.a, self.rows[-1])
        return bool(self.batch) and all(0 < largest_stride(self.a, counter) < row_stride for counter in self.batch)

    @cached_property
    def shared_tap(self) -> Variable | None:
        """The loop across a window whose steps let neighbouring rows share their loads of A, if that is needed.

        With one vector of columns, as in a small group of a convolution, each product would have a load of its own.
        """
        has_few_columns = bounds(self.extents[self.column]).high <= _FEW_COLUMNS
        if not has_few_columns or self.result.type != "f32" or not isinstance(self.a, Load):
            return None
        row_stride = stride_of(self.a, self.rows[-1])
        taps = (counter for counter in self.depth if self.extents[counter] == SHARED_TAPS)
        return next((tap for tap in taps if row_stride and stride_of(self.a, tap) == row_stride), None)

    @property
    def column_loop(self) -> int:
        return self.nest.variables.index(self.column)

    @cached_property
    def accumulator_type(self) -> str:
        """The type that the registers hold. Narrower types are summed in 32 bits."""
        if self.result.type in ("f64", "i64"):
            return self.result.type
        return "f32" if is_float(self.result.type) else "i32"

    @property
    def element_bytes(self) -> int:
        """The size of an accumulator, and of an element of packed A or B."""
        return storage_bits(self.accumulator_type) // 8

    @cached_property
    def stores_in_order(self) -> bool:
        """Whether neighbouring columns are stored next to each other."""
        return is_contiguous_along(self.nest.places, self.column)

    def extents_of(self, counters: Sequence[Variable]) -> list[Index]:
        return [self.extents[counter] for counter in counters]

    def nominal_points(self, counters: Sequence[Variable]) -> int:
        """Returns how many points some of the loops are taken to have together."""
        return math.prod(map(nominal_size, self.extents_of(counters)))


def find_contractions(nest: Nest) -> list[Contraction]:
    """Returns every way to read one of the nest's sums as a matrix product in which both factors are reused."""
    contractions: list[Contraction] = []
    sums = [result for result in nodes_in(nest.roots, Result) if result.free.issuperset(nest.variables)]
    for sum_number, result in enumerate(sums):
        loop = result.loop
        factors = product_operands(loop)
        if factors is None or folds_in(factors):
            continue
        if free_in(*loop.extents).isdisjoint(nest.variables):
            contractions += _as_matrix_products(nest, sum_number, result, factors)
    return contractions


def _as_matrix_products(nest: Nest, sum_number: int, result: Result, factors: Sequence[Node]) -> Iterator[Contraction]:
    """Yields a contraction for each choice of the factor that is B, and of the loop that is its column."""
    extents = nest.loops | result.loop.loops
    for swaps_factors in (False, True):
        a, b = reversed(factors) if swaps_factors else factors
        rows = [counter for counter in nest.variables if counter not in b.free]
        if not rows:
            continue
        depth = sorted(result.loop.counters, key=lambda counter: -largest_stride(a, counter))
        if _is_a_batch(rows, a, depth, extents):
            rows = rows[1:]
        others = [counter for counter in nest.variables if counter not in rows]
        for column in others:
            if column in b.free and column not in a.free:
                batch = [counter for counter in others if counter is not column]
                found = Contraction(nest, sum_number, result, swaps_factors, a, b, extents, batch, rows, column, depth)
                yield replace(found, depth=sorted(depth, key=lambda counter: counter is found.shared_tap))


def _is_a_batch(rows: Sequence[Variable], a: Node, depth: Sequence[Variable], extents: dict[Variable, Index]) -> bool:
    """Returns whether the first of several row loops is better seen as a batch, which may be too short to share out."""
    first, *others = rows
    if not others or bounds(extents[first]).low >= _LONG_BATCH:
        return False
    # A window moves along the lines of an image, and not along its batch.
    is_in_window = any(strides_along([a], first) == strides_along([a], counter) for counter in depth)
    return not is_in_window and bounds(product(extents[counter] for counter in others)).high >= _NOMINAL_EXTENT


def largest_stride(factor: Node, counter: Variable) -> int:
    """Returns the most elements that a step of the counter can move any strided load of the factor."""
    return max((bounds(stride or 0).high for stride in strides_along([factor], counter)), default=0)
