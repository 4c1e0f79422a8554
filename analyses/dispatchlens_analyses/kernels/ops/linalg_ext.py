"""The iree_linalg_ext ops that go through their data in order or by indices: scan, scatter and gather."""

from collections.abc import Sequence
from typing import NamedTuple

from dispatchlens_analyses.kernels.builder import KernelBuilder, lowers
from dispatchlens_analyses.kernels.checks import expect_count, expect_count_between, expect_dimensions
from dispatchlens_analyses.kernels.elements import BOOLEAN, cast, checked_select
from dispatchlens_analyses.kernels.ir import counters_for, delinearize
from dispatchlens_analyses.kernels.operands import OpReader
from dispatchlens_analyses.kernels.ops.rows import Row, loop_over_rows
from dispatchlens_analyses.kernels.tensors import Tensor, tensor_of
from dispatchlens_analyses.symbolic.building import all_of, compare
from dispatchlens_analyses.symbolic.nodes import INDEX, Index, Node, maximum, plain, product
from dispatchlens_grammar.errors import MalformedError


@lowers("iree_linalg_ext.scan")
def scan(builder: KernelBuilder, op: OpReader) -> list[Tensor]:
    """Returns the running results along each row, and the last one of each row."""
    statements = builder.statements
    source = op.tensor("input")
    outputs = op.tensors("output")
    expect_count(outputs, 2, "outputs")
    output, initial = outputs
    axis = op.dimension("dimension", source.rank)
    is_inclusive = bool(op.view.integer("inclusive"))
    length = source.shape[axis]
    result = statements.temporary(output.element, source.shape)
    with loop_over_rows(builder, source.shape, axis) as row:
        with statements.when(compare("sgt", length, 0)):
            first = source.at(row.at(0)) if is_inclusive else initial.at(row.other_indices)
            statements.store_now([(result.at(row.at(0)), first)])
        last_position = maximum(length - 1, 0)
        with statements.loop(last_position) as previous:
            so_far = result.at(row.at(previous))
            addend = source.at(row.at(previous + 1 if is_inclusive else previous))
            (following,) = builder.lower_scalar_body(op.block(), [so_far, addend], [result.element], repeats=1)
            statements.store_now([(result.at(row.at(previous + 1)), following)])
    last_results = result.viewed(initial.shape, lambda indices: Row(indices, axis).at(last_position))
    return [result, last_results]


class _SliceIndexing(NamedTuple):
    """Where the slices that a scatter writes, or a gather reads, lie in the whole tensor.

    The slices are stacked along the leading *batch* dimensions of one tensor. For each, `starts` has an index along
    every dimension of the whole tensor that `dimension_map` names.
    """

    whole: Tensor
    starts: Tensor
    dimension_map: Sequence[int]
    batch_rank: int

    def locate(self, builder: KernelBuilder, indices: Sequence[Index]) -> Node:
        """Returns the element of the whole tensor for one element of the stacked slices."""
        batch = indices[: self.batch_rank]
        within_slice = indices[self.batch_rank :]
        located: list[Index] = [0] * (self.whole.rank - len(within_slice))
        located += within_slice
        for number, axis in enumerate(self.dimension_map):
            # With one index for each slice, the last dimension of `starts` may be left out.
            start = self.starts.at([*batch, number][: self.starts.rank])
            index = located[axis] + plain(cast(start, INDEX))
            located[axis] = builder.context.checked(index, self.whole.shape[axis])
        return self.whole.at(located)

    def is_enabled(self, masks: Sequence[Tensor], indices: Sequence[Index]) -> Node:
        """Returns whether the op's mask, if it has one, lets a slice through."""
        return all_of([cast(mask.at(indices[: self.batch_rank]), BOOLEAN) for mask in masks])


def _slice_indexing(op: OpReader, whole: Tensor, starts: Tensor, slices: Tensor) -> _SliceIndexing:
    dimension_map = op.view.integers("dimension_map")
    expect_dimensions(dimension_map, whole.rank)
    batch_rank = _batch_rank(whole, starts, slices, index_depth=len(dimension_map))
    if not 0 <= batch_rank <= slices.rank or slices.rank - batch_rank > whole.rank:
        raise MalformedError("the ranks of its operands do not fit each other")
    return _SliceIndexing(whole, starts, dimension_map, batch_rank)


def _batch_rank(whole: Tensor, starts: Tensor, slices: Tensor, index_depth: int) -> int:
    """Returns how many leading dimensions of `slices` choose a slice."""
    batch_rank = slices.rank - (whole.rank - index_depth)
    has_room_for_depth = batch_rank < starts.rank or (batch_rank == starts.rank and index_depth <= 1)
    if has_room_for_depth and slices.shape[:batch_rank] == starts.shape[:batch_rank]:
        return batch_rank
    # A slice may also extend along the indexed dimensions, and then only the shape of `starts` tells.
    has_depth_dimension = starts.shape[-1:] == (index_depth,)
    return min(batch_rank, starts.rank - 1 if has_depth_dimension else starts.rank)


def _indexed_inputs(op: OpReader) -> list[Tensor]:
    """Returns the data, the indices, and the mask if there is one."""
    inputs = op.tensors("input")
    expect_count_between(inputs, 2, 3, "inputs")
    return inputs


@lowers("iree_linalg_ext.scatter")
def scatter(builder: KernelBuilder, op: OpReader) -> Tensor:
    """Combines the updates with the output one slice after the other, since slices may overlap."""
    statements = builder.statements
    updates, starts, *masks = _indexed_inputs(op)
    result = builder.destination(op.tensor("output"))
    indexing = _slice_indexing(op, result, starts, updates)
    batch_shape = updates.shape[: indexing.batch_rank]
    slice_shape = updates.shape[indexing.batch_rank :]
    with statements.loop(product(batch_shape)) as slice_number:
        batch = delinearize(slice_number, batch_shape)
        counters = counters_for(slice_shape)
        indices = [*batch, *counters]
        with statements.when(indexing.is_enabled(masks, indices)):
            place = indexing.locate(builder, indices)
            arguments = [updates.at(indices), place]
            (value,) = builder.lower_scalar_body(op.block(), arguments, [result.element], product(slice_shape))
            statements.store_now([(place, value)], counters, slice_shape)
    return result


@lowers("iree_linalg_ext.gather")
def gather(builder: KernelBuilder, op: OpReader) -> Tensor:
    source, starts, *masks = _indexed_inputs(op)
    output = op.tensor("output")
    indexing = _slice_indexing(op, source, starts, output)

    def element(indices: Sequence[Index]) -> Node:
        is_enabled = indexing.is_enabled(masks, indices)
        return checked_select(is_enabled, indexing.locate(builder, indices), output.at(indices))

    return tensor_of(output.shape, element)
