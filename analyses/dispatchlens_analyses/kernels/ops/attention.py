"""Attention, a block of query rows at a time, so that the scores stay in the cache."""

from collections.abc import Callable, Sequence
from typing import Any

from dispatchlens_analyses.kernels.builder import KernelBuilder, lowers
from dispatchlens_analyses.kernels.ir import counters_for, delinearize
from dispatchlens_analyses.kernels.ops.linalg import loop_extents, stated_maps
from dispatchlens_analyses.kernels.ops.scalar import cast
from dispatchlens_analyses.kernels.tensors import Tensor, accumulator_of, fold_values
from dispatchlens_analyses.symbolic.building import build, compare, select
from dispatchlens_analyses.symbolic.nodes import Index, Node, ceil_div, constant, minimum, product
from dispatchlens_grammar.tree import Op

_ROWS = 96
_SCORES_IN_CACHE = 32 << 10
Point = dict[int, Index]


class _Attention:
    def __init__(self, builder: KernelBuilder, op: Op) -> None:
        self.builder, self.op = builder, op
        self.maps, self.inputs, self.outputs = stated_maps(op), builder.fields("input"), builder.fields("output")
        self.extents = loop_extents(self.maps, self.inputs + self.outputs)
        query, key, value, result = (
            [each for each in self.maps[place].plain_dimensions if each is not None]
            for place in (0, 1, 2, len(self.inputs))
        )
        self.depth = [each for each in query if each not in result]
        self.keys = [each for each in key if each not in query and each not in result]
        self.columns = [each for each in result if each not in query and each not in key]
        self.rows = [each for each in result if each not in key and each not in value][-1:]
        self.outer = [each for each in result if each not in self.columns + self.rows]
        self.wide = "f64" if self.outputs[0].element == "f64" else "f32"

    def size(self, dimensions: Sequence[int]) -> Index:
        return product(self.extents[each] for each in dimensions)

    def element(self, place: int, point: Point, tensors: Sequence[Any] = ()) -> Node:
        operand = [*self.inputs, *(tensors or self.outputs)][place]
        at = self.maps[place].apply([point.get(each, 0) for each in range(len(self.extents))])
        return operand.at(at) if isinstance(operand, Tensor) else operand

    def real(self, name: str, *operands: Node) -> Node:
        return build(name, self.wide, *(cast(operand, self.wide) for operand in operands))

    def over(self, dimensions: Sequence[int], name: str, start: Node, term: Callable[[Point], Node]) -> Node:
        extents = [self.extents[each] for each in dimensions]
        counters, accumulator = counters_for(extents), accumulator_of(self.wide)
        following = self.real(name, accumulator, term(dict(zip(dimensions, counters))))
        return fold_values(counters, extents, [accumulator], [cast(start, self.wide)], [following])[0]

    def score(self, point: Point) -> Node:
        dot = self.over(
            self.depth,
            "addf",
            constant(0, self.wide),
            lambda k: self.real("mulf", *(self.element(n, point | k) for n in (0, 1))),
        )
        score = self.real("mulf", dot, self.element(3, point))
        if self.op.body:
            block = self.op.regions[0].blocks[0]
            self.builder.loop_indices = [point.get(each, 0) for each in range(len(self.extents))]
            score = self.builder.run_pure(block, [cast(score, block.arguments[0][1] or self.wide)], 0)[0]
        if len(self.inputs) < 5:
            return cast(score, self.wide)
        mask = self.element(4, point)
        if mask.type[0] != "i":
            return self.real("addf", score, mask)
        return select(cast(mask, "i1"), cast(score, self.wide), constant(float("-inf"), self.wide))

    def lower(self) -> list[Tensor]:
        builder, all_rows = self.builder, self.size(self.rows)
        scores = self.size(self.outer + self.rows + self.keys)
        builder.count_work(scores * (2 * self.size(self.depth) + 2 * self.size(self.columns) + 6))
        results = [builder.temporary(output.element, output.shape) for output in self.outputs]
        held = all_rows * self.size(self.keys)
        block = all_rows if all_rows == 1 or (isinstance(held, int) and held <= _SCORES_IN_CACHE) else _ROWS
        grid = [*(self.extents[each] for each in self.outer), ceil_div(all_rows, block) if block != 0 else 0]
        with builder.loop(product(grid), is_parallel=True) as workgroup:
            *outer, tile = delinearize(workgroup, grid)
            self.lower_block(
                dict(zip(self.outer, outer)), tile * block, minimum(block, all_rows - tile * block), results
            )
        return results

    def lower_block(self, outer: Point, first_row: Index, count: Index, results: list[Tensor]) -> None:
        is_online, first_output = len(results) > 1, len(self.inputs)

        def fill(dimensions: Sequence[int], place_and_value: Callable[[Node, Point], tuple[Node, Node]]) -> None:
            extents = [count, *(self.extents[each] for each in dimensions)]
            row, *rest = counters = counters_for(extents)
            point = outer | dict.fromkeys(self.rows, first_row + row) | dict(zip(dimensions, rest))
            self.builder.store_now([place_and_value(row, point)], counters, extents)

        def table(dimensions: Sequence[int], value: Callable[[Node, Point], Node]) -> Callable[[Node, Point], Node]:
            places = self.builder.temporary(self.wide, [count, *(self.extents[each] for each in dimensions)])

            def read(row: Node, point: Point) -> Node:
                return places.at([row, *(point[each] for each in dimensions)])

            fill(dimensions, lambda row, point: (read(row, point), value(row, point)))
            return read

        def carried(place: int, row: Node, point: Point) -> Node:
            """What earlier blocks of keys left, scaled to the new maximum."""
            if not is_online:
                return zero
            change = self.real("exp", self.real("subf", self.element(first_output + 1, point), greatest(row, point)))
            return self.real("mulf", self.element(first_output + place, point), change)

        def result(row: Node, point: Point) -> Node:
            value = self.over(
                self.keys, "addf", zero, lambda k: self.real("mulf", weights(row, k), self.element(2, point | k))
            )
            return (
                self.real("addf", value, carried(0, row, point))
                if is_online
                else self.real("mulf", value, shares(row, point))
            )

        def store(place: int, dimensions: Sequence[int], value: Callable[[Node, Point], Node]) -> None:
            kind = results[place].element
            fill(
                dimensions,
                lambda row, point: (self.element(first_output + place, point, results), cast(value(row, point), kind)),
            )

        def share(row: Node, point: Point) -> Node:
            # A row that is masked out entirely gives zeros.
            return select(
                compare("oeq", sums(row, point), zero),
                zero,
                self.real("divf", constant(1, self.wide), sums(row, point)),
            )

        zero, lowest = constant(0, self.wide), constant(-3.4028234663852886e38, self.wide)
        scores = table(self.keys, lambda _, point: self.score(point))
        greatest = table(
            (),
            lambda row, point: self.over(
                self.keys,
                "maxnumf",
                self.element(first_output + 1, point) if is_online else lowest,
                lambda k: scores(row, k),
            ),
        )
        weights = table(
            self.keys, lambda row, point: self.real("exp", self.real("subf", scores(row, point), greatest(row, point)))
        )
        sums = table(
            (), lambda row, point: self.over(self.keys, "addf", carried(2, row, point), lambda k: weights(row, k))
        )
        if is_online:
            store(1, (), greatest)
            store(2, (), sums)
        else:
            shares = table((), share)
        store(0, self.columns, result)


@lowers("iree_linalg_ext.attention", "iree_linalg_ext.online_attention")
def attention(builder: KernelBuilder, op: Op) -> Any:
    return _Attention(builder, op).lower()
