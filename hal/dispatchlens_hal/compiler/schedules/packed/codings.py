"""What all codings have in common."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import NamedTuple

from dispatchlens_analyses.kernels.effect_nodes import After
from dispatchlens_analyses.kernels.ir import counters_for
from dispatchlens_analyses.symbolic.nodes import Index, Node, Variable, variable
from dispatchlens_analyses.symbolic.value_nodes import Fold
from dispatchlens_grammar.values.types import storage_bits
from dispatchlens_hal.compiler.schedules.contraction.matching import nominal_size
from dispatchlens_hal.compiler.schedules.packed.matching import Point, Product
from dispatchlens_hal.compiler.schedules.packed.operands import InPlace, Panels, Rows

Operands = Sequence[Node]  # What a row or a column brings to one step of the sum.
# Wraps the first load of B in a step, given the step's point. This is where prefetches go.
OnLoad = Callable[[Node, Point], Node]


class StepCosts(NamedTuple):
    """The instructions and registers that one step of the sum takes."""

    operands: int
    """The broadcasts for each row, and the loads for each vector of unpacked columns."""
    multiplying: float
    """The instructions for each accumulator."""
    unpacking: float
    """The instructions for each vector of columns that is unpacked in registers."""
    unpacking_to_memory: float
    """The same when a block is unpacked first. It is 0 if there is nothing to gain from that."""
    operands_at_once: int = 1
    """How many operands of a row or a column one instruction needs in registers."""
    temporaries: int = 0
    """The registers for intermediate results."""
    masks: int = 0
    """Those for the constants of unpacking."""
    broadcasting: int = 0
    """The instructions for each row, on a processor whose broadcasts take turns with its arithmetic."""


class TileRegisters(NamedTuple):
    """The sums that a micro-kernel holds. Lists with an entry for each register go row by row."""

    rows: Sequence[Point]  # Each has the counters of the batch too.
    columns: Sequence[Index]


class Coding(ABC):
    """How the factors of a product are packed, and what a step of the sum does with them."""

    kind: str
    """The type of the accumulators."""
    depth: dict[Variable, Index]
    """The loops of the sum, where all that shares a word of B is one step."""
    costs: StepCosts
    panels: Panels | InPlace
    """The elements of B."""
    first_panels: Sequence[Panels] = ()
    """What `panels` is computed from, besides B."""
    side_panels: Sequence[Panels | InPlace]
    """What else there is for each column, such as scales. They may be computed from `panels`."""

    def __init__(self, product: Product) -> None:
        self.product = product

    @property
    def nominal_steps(self) -> int:
        """The steps of the sum, for the sizes that choices are made for."""
        return math.prod(map(nominal_size, self.depth.values()))

    @property
    def column_bytes(self) -> int:
        """What `panels` holds for those steps of one column."""
        return self.nominal_steps * storage_bits(self.panels.element) // 8

    @property
    def is_quantized(self) -> bool:
        """Whether B is integers with scales, which `streamed_sums` takes out of the sum."""
        return False

    @abstractmethod
    def packed_rows(self, most_streamed_rows: int | None) -> list[Rows]:
        """Returns what must be filled, in order, given the most rows for which a tile unpacks in registers."""

    @abstractmethod
    def a_operands(self, point: Point) -> Operands: ...

    @abstractmethod
    def b_operands(self, packed: Node, point: Point, column: Index) -> Operands:
        """Unpacks what `panels` holds for a step."""

    @abstractmethod
    def accumulations(self, so_far: Node, a: Operands, b: Operands) -> list[Node]:
        """Returns an accumulator after each instruction of a step."""

    def finished(self, accumulated: Node, row: Point, column: Index) -> Node:
        """Returns the sum of the products, given what the micro-kernel accumulated."""
        return accumulated

    def streamed_sums(self, tile: TileRegisters, initial: Sequence[Node], on_load: OnLoad) -> list[Node]:
        """Returns the sums of a tile over the whole depth, with B unpacked in registers."""
        return self.dequantized_sums(tile, initial, on_load)

    def dequantized_sums(self, tile: TileRegisters, initial: Sequence[Node], on_load: OnLoad) -> list[Node]:
        """Returns those sums with each element of B made whole before it is multiplied."""
        step = fresh_point(self.depth)
        point = tile.rows[0] | step
        packed = self.packed_at(point, tile.columns, on_load)
        a = [self.a_operands(row | step) for row in tile.rows]
        b = [self.b_operands(word, point, column) for word, column in zip(packed, tile.columns)]
        return self.sums(step, list(self.depth.values()), a, b, initial)

    def packed_at(self, point: Point, columns: Sequence[Index], on_load: OnLoad) -> list[Node]:
        first, *others = (self.panels.at(point, column) for column in columns)
        return [on_load(first, point), *others]

    def sums(
        self, step: Point, extents: Sequence[Index], a: Sequence[Operands], b: Sequence[Operands], initial: Operands
    ) -> list[Node]:
        """Returns the sums of each row times each column, over the counters of a `fresh_point`."""
        accumulators = [variable(kind=self.kind) for _ in initial]
        pairs = ((row, column) for row in a for column in b)
        chains = [self.accumulations(so_far, *pair) for so_far, pair in zip(accumulators, pairs)]
        # LLVM mostly keeps this order. With one accumulator after another, all operands would be live at once.
        in_order = reduce(After, (value for values in zip(*chains) for value in values))
        first, *others = (chain[-1] for chain in chains)
        return Fold(counters_in(step), extents, accumulators, initial, [After(in_order, first), *others]).results()


def fresh_point(loops: Mapping[Variable, Index]) -> Point:
    """Returns a new counter for each of some loops."""
    return dict(zip(loops, counters_for(list(loops.values()))))


def counters_in(point: Point) -> list[Variable]:
    """Returns the new counters of a `fresh_point`."""
    return [value for value in point.values() if isinstance(value, Variable)]
