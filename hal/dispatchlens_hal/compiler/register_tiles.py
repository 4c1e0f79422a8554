"""Finds the sum of products in a nest, and the cheapest way to hold a tile of it in registers."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from dispatchlens_analyses.kernels.ir import (
    Nest,
)
from dispatchlens_analyses.kernels.tensors import product_operands
from dispatchlens_analyses.symbolic.nodes import (
    Index,
    Node,
    bounds,
    free_in,
    walk,
)
from dispatchlens_grammar.values.types import is_float
from dispatchlens_hal.compiler.passes import strides_along
from dispatchlens_hal.compiler.target import Target

_NOMINAL = 192  # What a dynamic extent is taken for when tiles are chosen.


def nominal_size(extent: Index) -> int:
    return max(extent if isinstance(extent, int) else min(_NOMINAL, bounds(extent)[1]), 1)


@dataclass
class Contraction:
    nest: Nest
    result: Node
    a: Node
    b: Node
    extents: dict[Node, Index]
    batch: list[Node]
    rows: list[Node]
    column: Node
    depth: list[Node]
    kind: str  # What the registers hold.
    group: int  # Integers that share a lane: 1, 2 of 16 bits, or 4 of 8 bits.
    lanes: int
    tile_rows: int = 1
    tile_vectors: int = 1

    @property
    def panel(self) -> int:
        return self.lanes * self.tile_vectors

    @property
    def packs_a(self) -> bool:
        return self.group > 1 or self.a.op != "load" or self.a.type != self.kind

    @property
    def stores_in_order(self) -> bool:
        return all(stride == 1 for stride in strides_along([store.place for store in self.nest.stores], self.column))

    def nominal(self, counters: Sequence[Node]) -> int:
        return math.prod(nominal_size(self.extents[each]) for each in counters)

    def cycles(self) -> float:
        """An estimate, for a core that starts two multiply-adds or two loads in a cycle."""
        m, n, k = self.nominal(self.rows), self.nominal([self.column]), self.nominal(self.depth)
        tiles = math.ceil(m / self.tile_rows) * math.ceil(n / self.panel)
        step = max(self.tile_rows * self.tile_vectors / 2, 4) + (self.tile_rows + 1.5 * self.tile_vectors + 2) / 12
        step = max(step, (self.tile_rows + self.tile_vectors) / 1.7) + max(self.tile_rows - 8, 0) * 0.4
        # A that is read down its columns takes a new cache line, and soon a new page, at every step.
        step *= (
            1.4
            if not self.packs_a and any(bounds(each or 0)[1] > 16 for each in strides_along([self.a], self.depth[-1]))
            else 1
        )
        is_contiguous = all(stride == 1 for stride in strides_along([self.b], self.column))
        is_transposed = any(strides_along([self.b], each) == [1] for each in self.depth)
        packing = k * math.ceil(n / self.lanes) * (3 if is_contiguous else 6 if is_transposed else 2 * self.lanes)
        storing = m * math.ceil(n / self.lanes) * (2 if self.stores_in_order else 8)
        return self.nominal(self.batch) * (tiles * (k * step + 30) + packing + storing + m * k / 4 * self.packs_a)


def _group(a: Node, b: Node, target: Target) -> int:
    def fits(value: Node, low: int, high: int) -> bool:
        return low <= bounds(value)[0] and bounds(value)[1] <= high

    if target.has("avx512vnni") and fits(b, -128, 127) and (fits(a, -128, 127) or fits(a, 0, 255)):
        return 4
    return 2 if fits(a, -32767, 32767) and fits(b, -32767, 32767) else 1


def find_contraction(nest: Nest, target: Target) -> Contraction | None:
    """The cheapest way to tile the nest, if it holds a sum of products in which both factors are reused."""
    candidates: list[Contraction] = []
    for result in (each for each in walk(nest.roots) if each.op == "result" and set(nest.variables) <= each.free):
        loop = result.args[0]
        factors, depth_extents = product_operands(loop), loop.detail.split(loop.args)[0]
        if (
            not factors
            or free_in(*depth_extents) & set(nest.variables)
            or any(each.op == "fold" for each in walk(factors))
        ):
            continue
        extents = dict(zip((*nest.variables, *loop.detail.variables), (*nest.extents, *depth_extents)))
        kind = (
            "f64"
            if result.type == "f64"
            else "f32"
            if is_float(result.type)
            else "i64"
            if result.type == "i64"
            else "i32"
        )
        lanes = target.lanes // (2 if kind in ("f64", "i64") else 1)
        for a, b in (factors, factors[::-1]):
            rows = [each for each in nest.variables if each not in b.free]
            depth = sorted(
                loop.detail.variables,
                key=lambda each: -max((bounds(stride or 0)[1] for stride in strides_along([a], each)), default=0),
            )
            group = _group(a, b, target) if kind == "i32" and len(depth_extents) == 1 else 1
            for column in (each for each in nest.variables if each not in a.free and each not in rows and rows):
                batch = [each for each in nest.variables if each not in (*rows, column)]
                found = Contraction(nest, result, a, b, extents, batch, rows, column, depth, kind, group, lanes)
                spare = 1 if target.is_x86 else 2
                for vectors in range(1, 5):
                    most = min(
                        (target.registers - vectors - spare - (group > 1 and not target.has("avx512vnni"))) // vectors,
                        14,
                    )
                    candidates += (
                        replace(found, tile_rows=count, tile_vectors=vectors) for count in range(1, most + 1)
                    )
    return min(candidates, key=Contraction.cycles, default=None)
