"""Attention, `softmax(scale * Q Kᵀ + mask) V`, as a chain of nests for each head. The plan cuts their rows into blocks.

The online form goes through only some of the keys. It leaves the result undivided, and also updates each row's running
maximum and sum. IREE keeps that maximum in base 2.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from dispatchlens_analyses.kernels.builder import KernelBuilder, lowers
from dispatchlens_analyses.kernels.checks import expect_count, expect_count_between
from dispatchlens_analyses.kernels.elements import BOOLEAN, accumulation_type, cast, element_type, is_integer
from dispatchlens_analyses.kernels.folds import reduction
from dispatchlens_analyses.kernels.ir import counters_for, delinearize
from dispatchlens_analyses.kernels.operands import OpReader
from dispatchlens_analyses.kernels.ops.linalg import IndexedOperand, indexed_operands, loop_extents, stated_maps
from dispatchlens_analyses.kernels.tensors import Tensor
from dispatchlens_analyses.symbolic.building import build, compare, select
from dispatchlens_analyses.symbolic.nodes import Index, Node, constant, product
from dispatchlens_grammar.values.attributes import as_dictionary

_SOFTMAX_FLOPS_PER_SCORE = 6  # The scaling, and the five of `linalg.softmax`.
_LOWEST_F32 = -3.4028234663852886e38

_Indices = dict[int, Index]
"""An index for some of the op's loops."""


class _Loops(NamedTuple):
    """The op's loops, by the part that they play."""

    batch: list[int]
    rows: list[int]
    """The innermost loop over the queries, if there is one. Any others count as batch."""
    depth: list[int]
    """What the products of queries and keys are summed over."""
    keys: list[int]
    columns: list[int]
    """The loops along a row of the values, and of the result."""


def _classify_loops(operands: Sequence[IndexedOperand]) -> _Loops:
    """Returns the loops by their parts, given the query, the key, the value and the result."""
    query, key, value, result = (
        [loop for loop in operand.map.plain_dimensions if loop is not None] for operand in operands
    )
    rows = [loop for loop in result if loop not in key and loop not in value][-1:]
    columns = [loop for loop in result if loop not in query and loop not in key]
    return _Loops(
        batch=[loop for loop in result if loop not in columns + rows],
        rows=rows,
        depth=[loop for loop in query if loop not in result],
        keys=[loop for loop in key if loop not in query and loop not in result],
        columns=columns,
    )


class _Attention:
    """The operands and loops of one attention op, and the arithmetic on them."""

    def __init__(self, builder: KernelBuilder, op: OpReader) -> None:
        self.builder = builder
        self.op = op
        self.is_online = op.name == "iree_linalg_ext.online_attention"
        inputs = op.data("input")
        self.output_tensors = op.tensors("output")
        expect_count_between(inputs, 4, 5, "inputs")
        expect_count(self.output_tensors, 3 if self.is_online else 1, "outputs")
        operands = indexed_operands([*inputs, *self.output_tensors], stated_maps(op))
        self.query, self.key, self.value, self.scale = operands[:4]
        self.mask = operands[4] if len(inputs) == 5 else None
        self.outputs = operands[len(inputs) :]
        self.extents = loop_extents(operands)
        self.loops = _classify_loops([self.query, self.key, self.value, self.outputs[0]])
        settings = as_dictionary(op.view.attribute("decomposition_config") or "{}")
        self.is_in_base_2 = self.is_online and settings.get("use_exp2") != "false"
        self.wide_type = accumulation_type(self.output_tensors[0].element)

    def extents_of(self, loops: Sequence[int]) -> list[Index]:
        return [self.extents[loop] for loop in loops]

    def size(self, loops: Sequence[int]) -> Index:
        return product(self.extents_of(loops))

    def point(self, indices: _Indices) -> list[Index]:
        """Returns an index for every loop, with 0 for those that are not given."""
        return [indices.get(loop, 0) for loop in range(len(self.extents))]

    def element(self, operand: IndexedOperand, indices: _Indices) -> Node:
        return operand.at(self.point(indices))

    def number(self, value: float) -> Node:
        return constant(value, self.wide_type)

    def compute(self, name: str, *operands: Node) -> Node:
        """Returns a float op in the wide type. Its work is not counted, since `flops` states the whole op's."""
        return build(name, self.wide_type, *(cast(operand, self.wide_type) for operand in operands))

    def reduce(self, combiner: str, start: Node, loops: Sequence[int], term: Callable[[_Indices], Node]) -> Node:
        """Returns `start` combined with a term for all indices of some loops."""
        return reduction(
            combiner,
            cast(start, self.wide_type),
            self.extents_of(loops),
            lambda counters: term(dict(zip(loops, counters))),
        )

    def flops(self) -> Index:
        loops = self.loops
        score_count = self.size(loops.batch + loops.rows + loops.keys)
        flops_per_score = 2 * self.size(loops.depth) + 2 * self.size(loops.columns) + _SOFTMAX_FLOPS_PER_SCORE
        return score_count * flops_per_score

    def score(self, indices: _Indices) -> Node:
        """Returns the scaled and masked product of one query and one key."""

        def term(depth: _Indices) -> Node:
            return self.compute(
                "mulf", self.element(self.query, indices | depth), self.element(self.key, indices | depth)
            )

        dot_product = self.reduce("addf", self.number(0), self.loops.depth, term)
        score = self.compute("mulf", dot_product, self.element(self.scale, indices))
        if self.op.source_op.body:
            score = self._modified(score, indices)
        score = self._masked(cast(score, self.wide_type), indices)
        return self.compute("mulf", score, self.number(math.log2(math.e))) if self.is_in_base_2 else score

    def _modified(self, score: Node, indices: _Indices) -> Node:
        """Returns what the op's region makes of a score."""
        block = self.op.block()
        expect_count(block.arguments, 1, "block arguments")
        _, stated_type = block.arguments[0]
        argument = cast(score, element_type(stated_type or self.wide_type))
        with self.builder.context.scalar_body(repeats=0, loop_indices=self.point(indices)):
            yielded = self.builder.lower_scalar_block(block, [argument])
        expect_count(yielded, 1, "yielded values")
        return yielded[0]

    def _masked(self, score: Node, indices: _Indices) -> Node:
        """Returns a score with a float mask added to it. An integer mask says whether the key takes part."""
        if self.mask is None:
            return score
        mask = self.element(self.mask, indices)
        if is_integer(mask.type):
            return select(cast(mask, BOOLEAN), score, self.number(-math.inf))
        # IREE scales a mask to base 2, and the least floats then overflow.
        mask = cast(mask, self.wide_type)
        overflows = compare("olt", mask, self.number(_LOWEST_F32 / math.log2(math.e)))
        return select(overflows, self.number(-math.inf), self.compute("addf", score, mask))


_Formula = Callable[[_Indices], Node]


class _Head:
    """Computes one point of the batch. Each step of the softmax fills a table, which the later steps read."""

    def __init__(self, attention: _Attention, batch: _Indices) -> None:
        self._attention = attention
        self._batch = batch
        keys = attention.loops.keys
        self._scores = self._table(keys, attention.score)
        self._maxima = self._table([], self._row_maximum)
        self._weights = self._table(keys, self._weight)
        self._sums = self._table([], self._row_sum)

    def store(self, results: Sequence[Tensor]) -> None:
        """Stores the head's rows of the result, and for the online form those of the maximum and the sum."""
        attention = self._attention
        targets = [IndexedOperand(result, output.map) for result, output in zip(results, attention.outputs)]
        if attention.is_online:
            self._store(targets[1], [], self._maxima)
            self._store(targets[2], [], self._sums)
            self._store(targets[0], attention.loops.columns, self._updated_result)
            return
        reciprocals = self._table([], self._reciprocal_of_sum)

        def normalized_result(position: _Indices) -> Node:
            return attention.compute("mulf", self._weighted_values(position), reciprocals(position))

        self._store(targets[0], attention.loops.columns, normalized_result)

    def _row_maximum(self, position: _Indices) -> Node:
        attention = self._attention
        start = self._earlier_maximum(position) if attention.is_online else attention.number(_LOWEST_F32)
        return self._over_keys("maxnumf", start, self._scores, position)

    def _weight(self, position: _Indices) -> Node:
        return self._exp_below_maximum(self._scores(position), position)

    def _row_sum(self, position: _Indices) -> Node:
        attention = self._attention
        start = self._rescaled(attention.outputs[2], position) if attention.is_online else attention.number(0)
        return self._over_keys("addf", start, self._weights, position)

    def _reciprocal_of_sum(self, position: _Indices) -> Node:
        attention = self._attention
        # For a row that is masked out entirely this is Inf, which makes the row NaN, as it is on IREE.
        return attention.compute("divf", attention.number(1), self._sums(position))

    def _weighted_values(self, position: _Indices) -> Node:
        attention = self._attention

        def term(at_key: _Indices) -> Node:
            return attention.compute("mulf", self._weights(at_key), attention.element(attention.value, at_key))

        return self._over_keys("addf", attention.number(0), term, position)

    def _updated_result(self, position: _Indices) -> Node:
        attention = self._attention
        addition = self._weighted_values(position)
        return attention.compute("addf", addition, self._rescaled(attention.outputs[0], position))

    def _earlier_maximum(self, position: _Indices) -> Node:
        return self._attention.element(self._attention.outputs[1], position)

    def _rescaled(self, output: IndexedOperand, position: _Indices) -> Node:
        """Returns what earlier keys left in an output of the online form, scaled to the new maximum."""
        factor = self._exp_below_maximum(self._earlier_maximum(position), position)
        return self._attention.compute("mulf", self._attention.element(output, position), factor)

    def _exp_below_maximum(self, value: Node, position: _Indices) -> Node:
        difference = self._attention.compute("subf", value, self._maxima(position))
        return self._attention.compute("exp2" if self._attention.is_in_base_2 else "exp", difference)

    def _over_keys(self, combiner: str, start: Node, term: _Formula, position: _Indices) -> Node:
        keys = self._attention.loops.keys
        return self._attention.reduce(combiner, start, keys, lambda key: term(position | key))

    def _table(self, loops: Sequence[int], formula: _Formula) -> _Formula:
        """Computes a formula for each row and each index of some loops. Returns the formula that reads it back."""
        attention = self._attention
        axes = [*attention.loops.rows, *loops]
        places = attention.builder.statements.temporary(attention.wide_type, attention.extents_of(axes))

        def place(position: _Indices) -> Node:
            return places.at([position[loop] for loop in axes])

        self._fill(loops, place, formula)
        return place

    def _store(self, target: IndexedOperand, loops: Sequence[int], formula: _Formula) -> None:
        self._fill(loops, lambda position: self._attention.element(target, position), formula)

    def _fill(self, loops: Sequence[int], place_at: _Formula, formula: _Formula) -> None:
        attention = self._attention
        axes = [*attention.loops.rows, *loops]
        extents = attention.extents_of(axes)
        counters = counters_for(extents)
        position = self._batch | dict(zip(axes, counters))
        place = place_at(position)
        value = cast(formula(position), place.type)
        attention.builder.statements.store_now([(place, value)], counters, extents)


@lowers("iree_linalg_ext.attention", "iree_linalg_ext.online_attention")
def attention_by_heads(builder: KernelBuilder, op: OpReader) -> list[Tensor]:
    attention = _Attention(builder, op)
    loops = attention.loops
    builder.context.count_work(attention.flops())
    results = [builder.statements.temporary(output.element, output.shape) for output in attention.output_tensors]
    batch = attention.extents_of(loops.batch)
    with builder.statements.loop(product(batch), is_parallel=True) as head:
        _Head(attention, dict(zip(loops.batch, delinearize(head, batch)))).store(results)
    return results
