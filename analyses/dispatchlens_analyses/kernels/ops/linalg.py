"""Structured ops: an iteration space, a map from it to each operand, and a scalar body."""

import contextlib
from collections.abc import Callable, Sequence
from typing import NamedTuple

from dispatchlens_analyses.kernels.builder import KernelBuilder, lowers
from dispatchlens_analyses.kernels.checks import expect_count, expect_some, expect_types
from dispatchlens_analyses.kernels.context import Context
from dispatchlens_analyses.kernels.folds import (
    accumulator_of,
    fold_values,
    folds_in,
    is_contraction,
    reorderable_updates,
)
from dispatchlens_analyses.kernels.ir import Storage, counters_for, loads_in
from dispatchlens_analyses.kernels.operands import OpReader, as_data, as_memory, as_tensor
from dispatchlens_analyses.kernels.ops.indexing import apply_map
from dispatchlens_analyses.kernels.tensors import Data, Memory, Tensor, element_at, indices_from, shape_of, tensor_of
from dispatchlens_analyses.symbolic.building import substitute
from dispatchlens_analyses.symbolic.nodes import Index, Node, Variable, lift, product, walk
from dispatchlens_analyses.symbolic.value_nodes import Result
from dispatchlens_grammar.errors import MalformedError
from dispatchlens_grammar.values.affine import AffineMap, affine_map

Body = Callable[[list[Node]], Sequence[Node]]
"""Takes an element of each input and then of each output, and gives the new element of each output."""

_SOFTMAX_TERM_FLOPS = 2  # A difference and an exponential.


class IndexedOperand(NamedTuple):
    """An operand of a structured op, and the map from the op's loops to its indices."""

    data: Data
    map: AffineMap

    def at(self, point: Sequence[Index]) -> Node:
        """Returns the element that one point of the iteration space uses."""
        return element_at(self.data, apply_map(self.map, point))


def stated_maps(op: OpReader) -> list[AffineMap]:
    return [affine_map(text) for text in op.view.listed("indexing_maps")]


def indexed_operands(operands: Sequence[Data], maps: Sequence[AffineMap]) -> list[IndexedOperand]:
    """Pairs each operand with its map. Raises `MalformedError` unless all maps fit, and are over the same loops."""
    expect_count(maps, len(operands), "indexing maps")
    for operand, indexing_map in zip(operands, maps):
        if indexing_map.symbol_count or indexing_map.dimension_count != maps[0].dimension_count:
            raise MalformedError("its indexing maps are not all over the same loops")
        expect_count(indexing_map.results, len(shape_of(operand)), "results of an indexing map")
    return list(map(IndexedOperand, operands, maps))


def loop_extents(operands: Sequence[IndexedOperand]) -> list[Index]:
    """Returns the length of each loop: the first static size that it indexes, or else the first dynamic one."""
    extents: dict[int, Index] = {}
    for operand in operands:
        for loop, size in zip(operand.map.plain_dimensions, shape_of(operand.data)):
            if loop is None:
                continue
            if loop not in extents or (isinstance(size, int) and not isinstance(extents[loop], int)):
                extents[loop] = size
    if len(extents) != operands[0].map.dimension_count:
        raise MalformedError("no operand gives the length of one of its loops")
    return [extents[loop] for loop in range(len(extents))]


def region_body(builder: KernelBuilder, op: OpReader) -> Body:
    """Returns the body that an op's region spells out. That of an older `linalg.map` takes no output."""
    block = op.block()
    return lambda arguments: builder.lower_scalar_block(block, arguments[: len(block.arguments)])


def structured(builder: KernelBuilder, op: OpReader, maps: Sequence[AffineMap], body: Body) -> list[Tensor]:
    """Lowers an op with `input` and `output` operands, and a map for each. An op on memrefs has no results."""
    targets = op.values("output")
    expect_some(targets, "outputs")
    inputs = [as_data(builder.statements.contents(value), "input") for value in op.values("input")]
    outputs = [as_tensor(builder.statements.contents(value), "output") for value in targets]
    results = _StructuredOp(builder, inputs, outputs, maps, body).results()
    if not isinstance(targets[0], Memory):
        return results
    for target, result in zip(targets, results):
        builder.statements.store(as_memory(target, "output").places, result)
    return []


class _StructuredOp:
    """Computes the outputs of one structured op."""

    def __init__(
        self, builder: KernelBuilder, inputs: list[Data], outputs: list[Tensor], maps: Sequence[AffineMap], body: Body
    ) -> None:
        self._builder = builder
        self._body = body
        self._operands = indexed_operands([*inputs, *outputs], maps)
        self._inputs = self._operands[: len(inputs)]
        self._outputs = outputs
        self._output_maps = maps[len(inputs) :]
        self._extents = loop_extents(self._operands)

    def results(self) -> list[Tensor]:
        self._require_operands_cover_loops()
        if self._has_regular_outputs():
            return self._as_expressions()
        return self._as_loops()

    def _require_operands_cover_loops(self) -> None:
        last_point = [extent - 1 for extent in self._extents]
        for operand in self._operands:
            for last_index, size in zip(apply_map(operand.map, last_point), shape_of(operand.data)):
                self._builder.context.require(last_index + 1, size)
            for loop, size in zip(operand.map.plain_dimensions, shape_of(operand.data)):
                if loop is not None:
                    self._builder.context.expect_equal(self._extents[loop], size)

    def _has_regular_outputs(self) -> bool:
        """Returns whether every output is indexed by the same loops, each one used once and as it is."""
        loop_sets = []
        for output, output_map in zip(self._outputs, self._output_maps):
            # However a dimension of size 1 is indexed, it selects the same element.
            indexing = zip(output_map.plain_dimensions, output.shape)
            loops = [loop for loop, size in indexing if loop is not None or size != 1]
            if None in loops or len(set(loops)) != len(loops):
                return False
            loop_sets.append(set(loops))
        return all(loops == loop_sets[0] for loops in loop_sets)

    def _as_expressions(self) -> list[Tensor]:
        """Returns each output as an expression of its indices. The loops that index no output become a fold."""
        counters = counters_for(self._extents)
        point = indices_from(counters, self._extents)
        parallel_loops = self._output_maps[0].plain_dimensions
        reductions = [loop for loop, extent in enumerate(self._extents) if loop not in parallel_loops and extent != 1]
        if reductions:
            values = self._reduced(point, [counters[loop] for loop in reductions], reductions)
        else:
            values = self._body_at(point, self._elements(self._outputs, point), product(self._extents))
        return [
            _output_tensor(output.shape, output_map, counters, value)
            for output, output_map, value in zip(self._outputs, self._output_maps, values)
        ]

    def _reduced(self, point: Sequence[Index], counters: Sequence[Variable], loops: Sequence[int]) -> list[Node]:
        """Returns the elements of the outputs after the reduction loops, whose counters are given."""
        self._materialize_contractions()
        initial = self._elements(self._outputs, point)
        accumulators = [accumulator_of(output.element) for output in self._outputs]
        following = self._body_at(point, accumulators, product(self._extents))
        extents = [self._extents[loop] for loop in loops]
        return fold_values(counters, extents, accumulators, initial, following)

    def _materialize_contractions(self) -> None:
        """Computes an input that is a matmul or the like beforehand, since it cannot be tiled inside a reduction."""
        for operand in self._inputs:
            if isinstance(operand.data, Tensor) and any(map(is_contraction, folds_in([operand.data.value]))):
                self._builder.statements.materialize(operand.data)

    def _as_loops(self) -> list[Tensor]:
        """Updates copies of the outputs point by point. That serves maps of any form, such as `(d0 + d1)`."""
        statements = self._builder.statements
        results = [statements.copy_of(output) for output in self._outputs]
        with contextlib.ExitStack() as loops:
            point = [loops.enter_context(statements.loop(extent)) for extent in self._extents]
            places = self._elements(results, point)
            values = self._body_at(point, places, repeats=1)
            statements.store_now(list(zip(places, values)))
        return results

    def _elements(self, outputs: Sequence[Tensor], point: Sequence[Index]) -> list[Node]:
        return [output.at(apply_map(output_map, point)) for output, output_map in zip(outputs, self._output_maps)]

    def _body_at(self, point: Sequence[Index], current: Sequence[Node], repeats: Index) -> list[Node]:
        """Returns what the body yields at one point, given the `current` element of each output."""
        arguments = [*(operand.at(point) for operand in self._inputs), *current]
        with self._builder.context.scalar_body(repeats, point):
            values = list(self._body(arguments))
        expect_types(values, [output.element for output in self._outputs], "the values that its body yields")
        return values


def _output_tensor(shape: Sequence[Index], output_map: AffineMap, counters: Sequence[Variable], value: Node) -> Tensor:
    """Turns an expression of the loop counters into a tensor, by inverting the output's map."""

    def element(indices: Sequence[Index]) -> Node:
        indexing = zip(output_map.plain_dimensions, indices)
        replacements = {counters[loop]: index for loop, index in indexing if loop is not None}
        return substitute([value], replacements)[0]

    return tensor_of(shape, element)


@lowers("linalg.generic")
def generic(builder: KernelBuilder, op: OpReader) -> list[Tensor]:
    results = structured(builder, op, stated_maps(op), region_body(builder, op))
    if results and any(inner.name == "math.exp" for inner in op.source_op.children()):
        _count_softmax_terms_once(builder.context, results[0])
    return results


def _count_softmax_terms_once(context: Context, result: Tensor) -> None:
    """Discounts the `exp(x - max)` that IREE's code generator computes twice, so that all phases agree on the work.

    One op sums the terms, and a later one computes them again from the same memory to divide them by that sum.
    """
    if isinstance(result.value, Result):
        for op, term in reorderable_updates(result.value.loop):
            if op == "addf" and (source := _softmax_source(term)):
                context.softmax_sources.add(source)
    elif "lowering_config" in context.op.own_text():
        dividends = [node.args[0] for node in walk([result.value]) if node.op == "divf"]
        if not context.softmax_sources.isdisjoint(map(_softmax_source, dividends)):
            context.count_work(-_SOFTMAX_TERM_FLOPS * product(result.shape))


def _softmax_source(term: Node) -> frozenset[Storage]:
    """Returns the memory that `x` reads in a term `exp(x - max)`, and nothing for any other term."""
    is_softmax_term = term.op == "exp" and term.args[0].op == "subf"
    return frozenset(load.buffer.storage for load in loads_in(term.args[0].args[:1] if is_softmax_term else ()))


@lowers("linalg.index", "iree_linalg_ext.index")
def loop_index(builder: KernelBuilder, op: OpReader) -> Node:
    point = builder.context.loop_indices
    return lift(point[op.dimension("dim", len(point))])
