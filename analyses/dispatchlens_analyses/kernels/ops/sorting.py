"""The iree_linalg_ext ops whose region compares elements: sort, topk and arg_compare."""

from collections.abc import Sequence
from typing import NamedTuple

from dispatchlens_analyses.kernels.builder import KernelBuilder, lowers
from dispatchlens_analyses.kernels.checks import expect_count, expect_count_between, expect_some
from dispatchlens_analyses.kernels.elements import BOOLEAN, cast, checked_select, is_integer
from dispatchlens_analyses.kernels.folds import accumulator_of, fold_values
from dispatchlens_analyses.kernels.ir import counters_for
from dispatchlens_analyses.kernels.operands import OpReader
from dispatchlens_analyses.kernels.ops.rows import Row, loop_over_rows
from dispatchlens_analyses.kernels.tensors import Tensor, tensor_of
from dispatchlens_analyses.symbolic.building import all_of, build, compare, select
from dispatchlens_analyses.symbolic.nodes import INDEX, Index, Node, lift, minimum, product, unknown, variable
from dispatchlens_grammar.errors import MalformedError


def _comes_first(builder: KernelBuilder, op: OpReader, arguments: Sequence[Node], repeats: Index) -> Node:
    """Returns what an op's comparator says of some elements. Its work counts `repeats` times."""
    (verdict,) = builder.lower_scalar_body(op.block(), arguments, [BOOLEAN], repeats)
    return verdict


def _either(first: Node, second: Node) -> Node:
    return build("ori", BOOLEAN, first, second)


@lowers("iree_linalg_ext.sort")
def sort(builder: KernelBuilder, op: OpReader) -> list[Tensor]:
    """Sorts each row of all operands together. Older IR has no inputs, and sorts its outputs."""
    sources = op.tensors("input") or op.tensors("output")
    expect_some(sources, "operands")
    shape = sources[0].shape
    axis = op.dimension("dimension", len(shape))
    results = [builder.statements.temporary(source.element, source.shape) for source in sources]
    with loop_over_rows(builder, shape, axis) as row:
        _MergeSort(builder, op, sources, shape[axis], key_count=len(sources)).sort(row, results)
    return results


@lowers("iree_linalg_ext.topk_v2")
def first_of_sorted(builder: KernelBuilder, op: OpReader) -> list[Tensor]:
    """Sorts each row with its indices, and keeps as much of it as the outputs hold."""
    sources = op.tensors("input")
    outputs = op.tensors("output")
    expect_count_between(outputs, 1, 2, "outputs")
    expect_count_between(sources, 1, len(outputs), "inputs")
    shape = sources[0].shape
    axis = op.dimension("dimension", len(shape))
    if len(sources) < len(outputs):
        sources.append(tensor_of(shape, lambda indices: cast(lift(indices[axis]), outputs[1].element)))
    results = [builder.statements.temporary(source.element, shape) for source in sources]
    with loop_over_rows(builder, shape, axis) as row:
        _MergeSort(builder, op, sources, shape[axis], key_count=1).sort(row, results)
    for output in outputs:
        for needed, available in zip(output.shape, shape):
            builder.context.require(needed, available)
    return [result.viewed(output.shape, lambda indices: indices) for result, output in zip(results, outputs)]


class _Candidates(NamedTuple):
    """The next element of each of the two runs that are being merged."""

    left: Node
    right: Node


class _MergeSort:
    """A stable, bottom-up merge sort of one row. Each pass merges runs from one half of a temporary into the other."""

    def __init__(
        self, builder: KernelBuilder, op: OpReader, sources: Sequence[Tensor], length: Index, key_count: int
    ) -> None:
        """The comparator sees the first `key_count` of the sources."""
        statements = builder.statements
        self._builder = builder
        self._op = op
        self._sources = sources
        self._length = length
        self._key_count = key_count
        self._scratch = [statements.temporary(source.element, (2, length)) for source in sources]
        self._run_length = statements.scalar_temporary(INDEX)
        self._sorted_half = statements.scalar_temporary(INDEX)
        self._left_cursor = statements.scalar_temporary(INDEX)

    def sort(self, row: Row, results: Sequence[Tensor]) -> None:
        """Stores the sorted row of each source in the same row of its result."""
        statements = self._builder.statements
        position = variable(self._length)
        copies_in = [
            (scratch.at([0, position]), source.at(row.at(position)))
            for scratch, source in zip(self._scratch, self._sources)
        ]
        statements.store_now(copies_in, [position], [self._length])
        self._merge_until_sorted()
        copies_out = [
            (result.at(row.at(position)), scratch.at([self._sorted_half, position]))
            for result, scratch in zip(results, self._scratch)
        ]
        statements.store_now(copies_out, [position], [self._length])

    def _merge_until_sorted(self) -> None:
        statements = self._builder.statements
        self._start_pass(run_length=1, sorted_half=0)
        has_several_runs = compare("slt", self._run_length, self._length)
        with statements.repeat_while(has_several_runs), self._builder.context.repeated(self._pass_count()):
            with statements.loop(self._length) as position:
                self._merge_one(position)
            self._start_pass(run_length=self._run_length * 2, sorted_half=1 - self._sorted_half)

    def _start_pass(self, run_length: Index, sorted_half: Index) -> None:
        stores = [(self._run_length, lift(run_length)), (self._sorted_half, lift(sorted_half))]
        self._builder.statements.store_now(stores)

    def _pass_count(self) -> Index:
        if isinstance(self._length, int):
            return max(self._length - 1, 0).bit_length()
        return unknown("the work of a sort needs its length")

    def _merge_one(self, position: Node) -> None:
        """Moves the element that belongs at a position of the merged run there."""
        # The run length is a power of two, so the mask rounds down to the start of the pair of runs.
        start = build("andi", INDEX, position, self._run_length * -2)
        middle = minimum(start + self._run_length, self._length)
        end = minimum(start + self._run_length * 2, self._length)
        left = select(compare("eq", position, start), start, self._left_cursor)
        # Whatever has been merged so far and did not come from the left run came from the right one.
        right = middle + position - left
        candidates = [_Candidates(self._read(scratch, left), self._read(scratch, right)) for scratch in self._scratch]
        right_is_first = self._right_is_strictly_first(candidates[: self._key_count])
        right_wins = all_of([compare("slt", right, end), right_is_first])
        takes_right = _either(compare("sge", left, middle), right_wins)
        moves = [
            (scratch.at([1 - self._sorted_half, position]), select(takes_right, pair.right, pair.left))
            for scratch, pair in zip(self._scratch, candidates)
        ]
        advance = (self._left_cursor, select(takes_right, left, left + 1))
        self._builder.statements.store_now([*moves, advance])

    def _read(self, scratch: Tensor, position: Index) -> Node:
        # A run that is used up is still read, though never chosen.
        return scratch.at([self._sorted_half, minimum(position, self._length - 1)])

    def _right_is_strictly_first(self, candidates: Sequence[_Candidates]) -> Node:
        """Asks the comparator both ways round, so that ties keep their order whether it is strict or not."""
        in_order = [value for pair in candidates for value in (pair.left, pair.right)]
        swapped = [value for pair in candidates for value in (pair.right, pair.left)]
        left_is_first = _comes_first(self._builder, self._op, in_order, repeats=1)
        right_is_first = _comes_first(self._builder, self._op, swapped, repeats=0)
        return compare("ugt", right_is_first, left_is_first)


class _Selection(NamedTuple):
    """The operands of an op that picks values from each row, along with their indices."""

    source: Tensor
    source_indices: Tensor | None
    """The index that goes with each value, where that is not its position."""
    best_values: Tensor
    best_indices: Tensor
    axis: int


def _selection(op: OpReader) -> _Selection:
    inputs = op.tensors("input")
    outputs = op.tensors("output")
    expect_count_between(inputs, 1, 2, "inputs")
    expect_count(outputs, 2, "outputs")
    best_values, best_indices = outputs
    if not is_integer(best_indices.element):
        raise MalformedError(f"its indices have the type {best_indices.element}, but should be integers")
    source_indices = inputs[1] if len(inputs) == 2 else None
    return _Selection(inputs[0], source_indices, best_values, best_indices, op.dimension("dimension", inputs[0].rank))


class _Entry(NamedTuple):
    """The places of a value and of its index."""

    value: Node
    source_index: Node


@lowers("iree_linalg_ext.topk")
def top_k(builder: KernelBuilder, op: OpReader) -> list[Tensor]:
    """Inserts each element into the sorted list of the best so far, and moves the worse ones down."""
    statements = builder.statements
    selection = _selection(op)
    source = selection.source
    axis = selection.axis
    expect_count(selection.best_values.shape, source.rank, "dimensions of its output")
    values = statements.copy_of(selection.best_values)
    indices = statements.copy_of(selection.best_indices)
    with loop_over_rows(builder, source.shape, axis) as row, statements.loop(source.shape[axis]) as position:
        sinking = _Entry(statements.scalar_temporary(values.element), statements.scalar_temporary(indices.element))
        if selection.source_indices is None:
            index = cast(position, indices.element)
        else:
            index = selection.source_indices.at(row.at(position))
        statements.store_now([(sinking.value, source.at(row.at(position))), (sinking.source_index, index)])
        with statements.loop(values.shape[axis]) as rank:
            _keep_better(builder, op, sinking, held=_Entry(values.at(row.at(rank)), indices.at(row.at(rank))))
    return [values, indices]


def _keep_better(builder: KernelBuilder, op: OpReader, sinking: _Entry, held: _Entry) -> None:
    """Swaps two entries if the sinking one is better. Of equal values, the lower index is held."""
    wins = _comes_first(builder, op, [sinking.value, held.value], repeats=1)
    loses = _comes_first(builder, op, [held.value, sinking.value], repeats=0)
    is_tie = compare("eq", wins, loses)
    index_wins = _either(wins, all_of([is_tie, compare("slt", sinking.source_index, held.source_index)]))
    value_swap = _swap_if(wins, sinking.value, held.value)
    index_swap = _swap_if(index_wins, sinking.source_index, held.source_index)
    builder.statements.store_now(value_swap + index_swap)


def _swap_if(condition: Node, first: Node, second: Node) -> list[tuple[Node, Node]]:
    return [(first, select(condition, second, first)), (second, select(condition, first, second))]


@lowers("iree_linalg_ext.arg_compare")
def arg_compare(builder: KernelBuilder, op: OpReader) -> list[Tensor]:
    """Folds each row to its best value and the index of that."""
    selection = _selection(op)
    source = selection.source
    outputs = [selection.best_values, selection.best_indices]
    shape = selection.best_values.shape
    length = source.shape[selection.axis]
    counters = counters_for(shape)
    position = variable(length)
    indices = Row(counters, selection.axis).at(position)
    best_value = accumulator_of(selection.best_values.element)
    best_index = accumulator_of(selection.best_indices.element)
    if selection.source_indices is None:
        index = cast(lift(position + sum(op.indices("index_base"))), best_index.type)
    else:
        index = selection.source_indices.at(indices)
    value = source.at(indices)
    wins = _comes_first(builder, op, [value, best_value], repeats=product(source.shape))
    following = [checked_select(wins, value, best_value), checked_select(wins, index, best_index)]
    initial = [output.at(counters) for output in outputs]
    results = fold_values([position], [length], [best_value, best_index], initial, following)
    return [Tensor(shape, counters, result) for result in results]
