"""Finds a nest's sum of products, and sorts its loops by the factors that they move."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from dispatchlens_analyses.kernels.elements import cast
from dispatchlens_analyses.kernels.folds import folds_in, product_operands
from dispatchlens_analyses.kernels.ir import Nest, Store, counters_for, delinearize, loads_in
from dispatchlens_analyses.symbolic.building import build, substitute
from dispatchlens_analyses.symbolic.nodes import Constant, Index, Node, Variable, free_in, nodes_in, product, variable
from dispatchlens_analyses.symbolic.value_nodes import Result
from dispatchlens_grammar.values.types import is_float
from dispatchlens_hal.compiler.nests import with_replaced
from dispatchlens_hal.compiler.schedules.contraction.matching import largest_stride, nominal_size

Point = dict[Variable, Index]  # Values for some counters.


@dataclass(frozen=True)
class Product:
    """A sum of products, seen as `C[batch, rows, columns] += A[batch, rows, depth] * B[batch, depth, columns]`.

    Each of the four stands for any number of loops. A matvec has no loop over its rows.
    """

    nest: Nest
    sum_number: int
    result: Result
    swaps_factors: bool
    a: Node
    b: Node
    extents: dict[Variable, Index]
    batch: list[Variable]
    rows: list[Variable]
    columns: list[Variable]
    depth: list[Variable]
    lane: Variable | None = None
    """If B is read where it lies, the loop over the lanes, each of which takes its own share of the sum."""

    def extents_of(self, counters: Sequence[Variable]) -> list[Index]:
        return [self.extents[counter] for counter in counters]

    def count(self, counters: Sequence[Variable]) -> Index:
        """Returns how many points some of the loops have together."""
        return product(self.extents_of(counters))

    def nominal_count(self, counters: Sequence[Variable]) -> int:
        """Returns the same for the sizes that choices are made for."""
        return math.prod(map(nominal_size, self.extents_of(counters)))

    def point(self, counters: Sequence[Variable], number: Index) -> Point:
        """Returns the values of some counters at one of their points, which are numbered in order."""
        return dict(zip(counters, delinearize(number, self.extents_of(counters))))

    def is_weight(self, part: Node, constant_bindings: Collection[int]) -> bool:
        """Returns whether a part of B is the same on every launch, and on every turn of the loops around the nest."""
        buffers = [load.buffer for load in loads_in([part])]
        is_constant = all(buffer.binding in constant_bindings or buffer.data for buffer in buffers)
        sizes = self.extents_of([*self.batch, *self.columns, *self.depth])
        counters = free_in(part, *sizes, *(buffer.offset for buffer in buffers))
        return bool(buffers and constant_bindings) and is_constant and counters <= self.extents.keys()

    def with_depth_split(self, counter: Variable, inner_extent: int) -> "Product":
        """Returns the product with one of the sum's loops as two."""
        extents = [self.extents[counter] // inner_extent, inner_extent]
        outer, inner = counters_for(extents)
        a, b = substitute([self.a, self.b], {counter: outer * inner_extent + inner})
        depth = [part for old in self.depth for part in ([outer, inner] if old is counter else [old])]
        return replace(self, a=a, b=b, extents=self.extents | dict(zip((outer, inner), extents)), depth=depth)

    def with_whole_vectors(self, lanes: int) -> "Product":
        """Returns the product with only its last loop as the columns, unless each vector lies within that loop."""
        return self if self.extents[self.columns[-1]] % lanes == 0 else self.with_one_column_loop()

    def with_one_column_loop(self) -> "Product":
        return replace(self, batch=self.batch + self.columns[:-1], columns=self.columns[-1:])

    def stores_at(self, point: Point, sum_of_products: Node) -> list[Store]:
        """Returns what the nest stores at one of its points, given the sum there without its initial value."""
        # The sum goes in last, so that substituting the point does not reach into it.
        placeholder = variable(kind=sum_of_products.type)
        nest = with_replaced(self.nest, [(self.result, self._with_initial_value(placeholder))])
        return nest.substituted(point | {placeholder: sum_of_products}).stores

    def _with_initial_value(self, sum_of_products: Node) -> Node:
        kind = self.result.type
        (initial,) = self.result.loop.initial
        if isinstance(initial, Constant) and initial.value == 0:
            return cast(sum_of_products, kind)
        if is_float(kind):
            return cast(build("addf", "f32", cast(initial, "f32"), sum_of_products), kind)
        return build("addi", kind, initial, cast(sum_of_products, kind))


def find_products(nest: Nest) -> Iterator[Product]:
    """Yields each sum of products that spans the nest, once for each factor that has loops of its own to be B."""
    sums = [result for result in nodes_in(nest.roots, Result) if result.free.issuperset(nest.variables)]
    for sum_number, result in enumerate(sums):
        loop = result.loop
        factors = product_operands(loop)
        if factors is None or not loop.counters or not free_in(*loop.extents).isdisjoint(nest.variables):
            continue
        for swaps_factors in (False, True):
            a, b = reversed(factors) if swaps_factors else factors
            rows = [counter for counter in nest.variables if counter not in b.free]
            columns = [counter for counter in nest.variables if counter in b.free - a.free]
            batch = [counter for counter in nest.variables if counter in a.free & b.free]
            depth = sorted(loop.counters, key=lambda counter: -largest_stride(a, counter))
            if columns and not folds_in([b]):
                extents = nest.loops | loop.loops
                yield Product(nest, sum_number, result, swaps_factors, a, b, extents, batch, rows, columns, depth)
