"""iree_linalg_ext: the ops that go through their data in order, or by indices."""

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from dispatchlens_analyses.kernels.builder import KernelBuilder, lowers
from dispatchlens_analyses.kernels.ir import Repeat, counters_for, delinearize
from dispatchlens_analyses.kernels.ops.complex_numbers import ComplexArithmetic
from dispatchlens_analyses.kernels.ops.scalar import cast
from dispatchlens_analyses.kernels.tensors import Tensor, accumulator_of, fold_values, tensor_of
from dispatchlens_analyses.symbolic.building import all_of, build, compare, select
from dispatchlens_analyses.symbolic.nodes import Index, Node, constant, lift, maximum, minimum, plain, product, unknown
from dispatchlens_grammar.tree import Op

Row = Callable[[Index], list[Index]]


def _body(builder: KernelBuilder, op: Op, arguments: Sequence[Node], repeats: Index = 1) -> Node:
    result: Node = builder.run_pure(op.regions[0].blocks[0], arguments, repeats)[0]
    return result


def _either(first: Node, second: Node) -> Node:
    return build("ori", "i1", first, second)


@contextlib.contextmanager
def _rows(builder: KernelBuilder, shape: Sequence[Index], axis: int) -> Iterator[Row]:
    """A parallel loop over all dimensions but one. Gives the indices of a position in the current row."""
    others = [*shape[:axis], *shape[axis + 1 :]]
    with builder.loop(product(others), is_parallel=True) as counter:
        indices = delinearize(counter, others)
        yield lambda position: [*indices[:axis], position, *indices[axis:]]


@lowers("iree_linalg_ext.sort")
def sort(builder: KernelBuilder, op: Op) -> Any:
    """A stable merge sort between the two halves of a temporary."""
    sources, axis = builder.fields("input") or builder.fields("output"), op.view.integer("dimension")
    length = sources[0].shape[axis]
    results = [builder.temporary(source.element, source.shape) for source in sources]
    passes = (
        max(length - 1, 0).bit_length() if isinstance(length, int) else unknown("the work of a sort needs its length")
    )
    with _rows(builder, sources[0].shape, axis) as row:
        halves = [builder.temporary(source.element, (2, length)) for source in sources]
        width, side, cursor = (builder.temporary("index", ()).value for _ in range(3))
        (each,) = counters_for([length])
        builder.store_now([(half.at([0, each]), source.at(row(each))) for half, source in zip(halves, sources)], [each])
        builder.store_now([(width, lift(1)), (side, lift(0))])
        merges = Repeat(compare("slt", width, length), [])
        with builder.nested(merges.body), builder.repeated(passes):
            with builder.loop(length) as position:
                start = build("andi", "index", position, width * -2)
                middle, end = minimum(start + width, length), minimum(start + width * 2, length)
                left = select(compare("eq", position, start), start, cursor)
                right = middle + position - left
                pairs = [[half.at([side, minimum(at, length - 1)]) for at in (left, right)] for half in halves]
                in_order = _body(builder, op, [value for pair in pairs for value in pair])
                reversed_ = _body(builder, op, [value for pair in pairs for value in pair[::-1]], 0)
                right_wins = all_of([compare("slt", right, end), compare("ugt", reversed_, in_order)])
                takes_right = _either(compare("sge", left, middle), right_wins)
                moves = [
                    (half.at([1 - side, position]), select(takes_right, *pair[::-1]))
                    for half, pair in zip(halves, pairs)
                ]
                builder.store_now([*moves, (cursor, select(takes_right, left, left + 1))])
            builder.store_now([(width, lift(width * 2)), (side, lift(1 - side))])
        builder.emit(merges)
        builder.store_now(
            [(result.at(row(each)), half.at([side, each])) for result, half in zip(results, halves)], [each]
        )
    return results


@lowers("iree_linalg_ext.scan")
def scan(builder: KernelBuilder, op: Op) -> Any:
    source, (output, initial), axis = builder.field("input"), builder.fields("output"), op.view.integer("dimension")
    lag, length = 1 - op.view.integer("inclusive"), source.shape[axis]
    result = builder.temporary(output.element, source.shape)
    with _rows(builder, source.shape, axis) as row:
        with builder.when(compare("sgt", length, 0)):
            first = initial.at(row(0)[:axis] + row(0)[axis + 1 :]) if lag else source.at(row(0))
            builder.store_now([(result.at(row(0)), first)])
        with builder.loop(maximum(length - 1, 0)) as before:
            following = _body(builder, op, [result.at(row(before)), source.at(row(before + 1 - lag))])
            builder.store_now([(result.at(row(before + 1)), following)])
    return [result, result.viewed(initial.shape, lambda at: [*at[:axis], maximum(length - 1, 0), *at[axis:]])]


def _indexed(
    builder: KernelBuilder, op: Op, indices: Tensor, whole: Tensor, sliced: Tensor
) -> tuple[int, Callable[[Sequence[Index]], list[Index]]]:
    """How many dimensions of `sliced` pick an index, and the map from its elements to those of `whole`."""
    dimensions, rank = op.view.integers("dimension_map"), len(whole.shape)
    batch = len(sliced.shape) - (rank - len(dimensions))
    if (
        batch > len(indices.shape)
        or (batch == len(indices.shape) and len(dimensions) > 1)
        or sliced.shape[:batch] != indices.shape[:batch]
    ):
        batch = min(batch, len(indices.shape) - (indices.shape[-1] == len(dimensions)))

    def locate(at: Sequence[Index]) -> list[Index]:
        located: list[Index] = [*[0] * (rank - len(at) + batch), *at[batch:]]
        for place, dimension in enumerate(dimensions):
            index = cast(indices.at([*at[:batch], place][: len(indices.shape)]), "index")
            located[dimension] = builder.checked(located[dimension] + plain(index), whole.shape[dimension])
        return located

    return batch, locate


@lowers("iree_linalg_ext.scatter")
def scatter(builder: KernelBuilder, op: Op) -> Any:
    updates, indices, *masks = builder.fields("input")
    result = builder.destination(builder.field("output"))
    batch, locate = _indexed(builder, op, indices, result, updates)
    with builder.loop(product(updates.shape[:batch])) as update:
        picked, inner = delinearize(update, updates.shape[:batch]), counters_for(updates.shape[batch:])
        with builder.when(all_of([cast(mask.at(picked), "i1") for mask in masks])):
            place = result.at(locate([*picked, *inner]))
            value = _body(builder, op, [updates.at([*picked, *inner]), place], product(updates.shape[batch:]))
            builder.store_now([(place, value)], inner, updates.shape[batch:])
    return result


@lowers("iree_linalg_ext.gather")
def gather(builder: KernelBuilder, op: Op) -> Any:
    (source, indices, *masks), output = builder.fields("input"), builder.field("output")
    batch, locate = _indexed(builder, op, indices, source, output)

    def element_at(at: Sequence[Index]) -> Node:
        return select(all_of([cast(mask.at(at[:batch]), "i1") for mask in masks]), source.at(locate(at)), output.at(at))

    return tensor_of(output.shape, element_at)


@lowers("iree_linalg_ext.topk")
def top_k(builder: KernelBuilder, op: Op) -> Any:
    """Each element sinks through the best so far, and whatever it displaces sinks on."""
    (source, *given), axis = builder.fields("input"), op.view.integer("dimension")
    values, indices = (builder.copy_of(output) for output in builder.fields("output"))
    with _rows(builder, source.shape, axis) as row, builder.loop(source.shape[axis]) as position:
        value, index = builder.temporary(values.element, ()).value, builder.temporary(indices.element, ()).value
        own_index = given[0].at(row(position)) if given else cast(position, indices.element)
        builder.store_now([(value, source.at(row(position))), (index, own_index)])
        with builder.loop(values.shape[axis]) as rank:
            held, held_index = values.at(row(rank)), indices.at(row(rank))
            wins, loses = _body(builder, op, [value, held]), _body(builder, op, [held, value], 0)
            index_wins = _either(wins, all_of([compare("eq", wins, loses), compare("slt", index, held_index)]))
            swaps = (
                (wins, value, held),
                (wins, held, value),
                (index_wins, index, held_index),
                (index_wins, held_index, index),
            )
            builder.store_now([(place, select(test, other, place)) for test, place, other in swaps])
    return [values, indices]


@lowers("iree_linalg_ext.arg_compare")
def arg_compare(builder: KernelBuilder, op: Op) -> Any:
    (source, *given), outputs, axis = builder.fields("input"), builder.fields("output"), op.view.integer("dimension")
    counters, (position,) = counters_for(outputs[0].shape), counters_for([source.shape[axis]])
    at, best = [*counters[:axis], position, *counters[axis:]], [accumulator_of(output.element) for output in outputs]
    index = given[0].at(at) if given else cast(lift(position + sum(builder.indices("index_base"))), outputs[1].element)
    wins = _body(builder, op, [source.at(at), best[0]], product(source.shape))
    following = [select(wins, source.at(at), best[0]), select(wins, index, best[1])]
    values = fold_values([position], [source.shape[axis]], best, [output.at(counters) for output in outputs], following)
    return [Tensor(outputs[0].shape, counters, value) for value in values]


@lowers("iree_linalg_ext.fft")
def fft_stage(builder: KernelBuilder, op: Op) -> Any:
    """One stage of butterflies along the last dimension."""
    (stage, *twiddles), parts = builder.fields("input"), builder.fields("output")
    half = plain(build("shli", "index", 1, stage - 1))
    numbers, counters, kind = ComplexArithmetic(builder), counters_for(parts[0].shape), parts[0].element
    step, low = counters[-1] % half, counters[-1] // (half * 2) * half * 2 + counters[-1] % half
    builder.count_work(5 * product(parts[0].shape))
    with builder.repeated(0):
        if twiddles:
            twiddle = numbers.create(*(each.at([step]) for each in twiddles))
        else:
            angle = build(
                "divf",
                kind,
                build("mulf", kind, cast(lift(step), kind), constant(-math.pi, kind)),
                cast(lift(half), kind),
            )
            twiddle = numbers.create(build("cos", kind, angle), build("sin", kind, angle))
        even, odd = (numbers.create(*(part.at([*counters[:-1], at]) for part in parts)) for at in (low, low + half))
        turned = numbers.mul(twiddle, odd)
        result = select(compare("eq", counters[-1], low), numbers.add(even, turned), numbers.sub(even, turned))
    return [Tensor(parts[0].shape, counters, part) for part in result.args]
