"""The ops of vector that combine the elements of a vector."""

from collections.abc import Sequence

import numpy as np

from dispatchlens_analyses.kernels.checks import expect_count
from dispatchlens_grammar.errors import MalformedError
from dispatchlens_grammar.values.affine import affine_map
from dispatchlens_grammar.values.types import is_float
from dispatchlens_hal.stepping.frames import Frame
from dispatchlens_hal.stepping.ops.vector_memory import mask_of
from dispatchlens_hal.stepping.reading import OpReader, Step, steps
from dispatchlens_hal.stepping.reductions import combiner_of, reduced, sum_of_products
from dispatchlens_hal.stepping.scalars import apply, converted
from dispatchlens_hal.stepping.values import Array, Data, rearranged, side_by_side, where


def loops_by_operand(op: OpReader) -> tuple[int, list[list[int]]]:
    """Returns how many loops a contraction has, and the loop along each axis of its left, right and accumulator."""
    maps = [affine_map(text) for text in op.view.listed("indexing_maps")]
    expect_count(maps, 3, "indexing maps")
    if any(None in each.plain_dimensions for each in maps):
        raise MalformedError("an indexing map does more than pick loops")
    return maps[0].dimension_count, [[loop or 0 for loop in each.plain_dimensions] for each in maps]


def along(array: Array, loops: Sequence[int], order: Sequence[int]) -> Array:
    """Returns an array whose first axes run along `loops`, with an axis for each loop in `order` in their place."""
    present = [loops.index(loop) for loop in order if loop in loops]
    moved = array.transpose([*present, *range(len(loops), array.ndim)])
    return moved.reshape(
        [*(array.shape[loops.index(n)] if n in loops else 1 for n in order), *array.shape[len(loops) :]]
    )


def _product(left: Data, right: Data) -> Data:
    return apply("mulf" if is_float(left.element) else "muli", left, right)


@steps("vector.contract")
def contract(op: OpReader) -> Step:
    left, right, accumulator = (op.view.one(field) for field in ("left", "right", "accumulator"))
    count, (left_loops, right_loops, kept) = loops_by_operand(op)
    order = [*kept, *(loop for loop in range(count) if loop not in kept)]
    axes = range(len(kept), count)
    element = op.type("accumulator").element
    combiner = combiner_of(op.case("kind"), element)

    def compute(frame: Frame) -> Data:
        first = frame.data(left).moved(lambda array: along(array, left_loops, order))
        second = frame.data(right).moved(lambda array: along(array, right_loops, order))
        mask = mask_of(frame, op, op.mask)
        if combiner in ("addf", "addi") and (mask is None or mask.all()):
            total = sum_of_products(first, second, axes, element)
        else:
            products = _product(converted(first, element), converted(second, element))
            total = reduced(combiner, products, axes, None if mask is None else along(mask, range(count), order))
        return apply(combiner, frame.data(accumulator), total)

    return op.gives(compute)


@steps("vector.outerproduct")
def outer_product(op: OpReader) -> Step:
    left, right, accumulator = op.view.one("left"), op.view.one("right"), op.view.optional("accumulator")
    combiner = combiner_of(op.case("kind"), op.type("left").element)

    def compute(frame: Frame) -> Data:
        first, second = frame.data(left), frame.data(right)
        if second.shape:
            first = first.moved(lambda array: array[:, None])
        if accumulator is None:
            return _product(first, second)
        before = frame.data(accumulator)
        after = (
            apply("fma", first, second, before)
            if combiner == "addf"
            else apply(combiner, _product(first, second), before)
        )
        mask = mask_of(frame, op, op.mask)
        return after if mask is None else where(mask, after, before)

    return op.gives(compute)


@steps("vector.reduction", "vector.multi_reduction")
def reduction(op: OpReader) -> Step:
    source, accumulator = op.view.one("source"), op.view.optional("accumulator")
    axes = op.view.integers("reduction_dims") if op.mnemonic == "multi_reduction" else range(len(op.shape("source")))
    combiner = combiner_of(op.case("kind"), op.type("source").element)

    def compute(frame: Frame) -> Data:
        total = reduced(combiner, frame.data(source), axes, mask_of(frame, op, op.mask))
        return total if accumulator is None else apply(combiner, frame.data(accumulator), total)

    return op.gives(compute)


@steps("vector.scan")
def scan(op: OpReader) -> Step:
    source, accumulator = op.view.one("source"), op.view.one("accumulator")
    axis = op.view.integer("reduction_dim")
    is_inclusive = op.flag("inclusive")
    combiner = combiner_of(op.case("kind"), op.type("source").element)

    def compute(frame: Frame) -> list[Data]:
        data = frame.data(source).moved(lambda array: np.moveaxis(array, axis, 0))
        rows = [Data(row, data.element, each) for row, each in zip(data.values, data.all_origins())]
        terms = rows if is_inclusive else [frame.data(accumulator), *rows[:-1]]
        running = terms[:1]
        for term in terms[1:]:
            running.append(apply(combiner, running[-1], term))
        return [rearranged(lambda *arrays: np.stack(side_by_side(*arrays), axis), running), running[-1]]

    return op.gives_all(compute)
