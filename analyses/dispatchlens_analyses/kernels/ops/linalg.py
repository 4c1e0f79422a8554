"""Structured ops: an iteration space, a map from it to each operand, and a scalar body."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

from dispatchlens_analyses.kernels.builder import KernelBuilder, lowers
from dispatchlens_analyses.kernels.ir import counters_for
from dispatchlens_analyses.kernels.ops.memory import contents
from dispatchlens_analyses.kernels.ops.scalar import apply, cast
from dispatchlens_analyses.kernels.tensors import (
    Memory,
    Tensor,
    accumulator_of,
    fold_values,
    folds_in,
    is_contraction,
    tensor_of,
)
from dispatchlens_analyses.symbolic.building import build, substitute
from dispatchlens_analyses.symbolic.nodes import Index, Node, constant, product
from dispatchlens_grammar.tree import Op
from dispatchlens_grammar.values.affine import AffineMap, affine_map

Body = Callable[[list[Node]], Sequence[Node]]


def stated_maps(op: Op) -> list[AffineMap]:
    return [affine_map(text) for text in op.view.listed("indexing_maps")]


def loop_extents(maps: Sequence[AffineMap], operands: Sequence[Any]) -> list[Index]:
    extents: dict[int, Index] = {}
    for indexing, operand in zip(maps, operands, strict=True):
        for dimension, size in zip(indexing.plain_dimensions, getattr(operand, "shape", ())):
            if dimension is not None and not isinstance(extents.get(dimension), int):
                extents[dimension] = size if isinstance(size, int) else extents.get(dimension, size)
    if len(extents) != maps[0].dimension_count:
        raise ValueError("no operand gives the length of one of its loops")
    return [extents[dimension] for dimension in range(len(extents))]


def region_body(builder: KernelBuilder, op: Op) -> Body:
    block = op.regions[0].blocks[0]
    return lambda arguments: builder.run(block, arguments[: len(block.arguments)])


def structured(builder: KernelBuilder, maps: Sequence[AffineMap], body: Body) -> list[Tensor] | None:
    """Lowers the current op, whose `input` and `output` fields the maps belong to."""
    targets = builder.fields("output")
    inputs, outputs = ([contents(builder, each) for each in group] for group in (builder.fields("input"), targets))
    extents = loop_extents(maps, inputs + outputs)
    for indexing, operand in zip(maps, inputs + outputs):
        for last, size in zip(indexing.apply([extent - 1 for extent in extents]), getattr(operand, "shape", ())):
            builder.require(last + 1, size)
    kept = [indexing.plain_dimensions for indexing in maps[len(inputs) :]]
    used = [
        [each for each, size in zip(dimensions, output.shape) if each is not None or size != 1]
        for dimensions, output in zip(kept, outputs)
    ]
    if all(
        None not in dimensions and len(set(dimensions)) == len(dimensions) and set(dimensions) == set(used[0])
        for dimensions in used
    ):
        results = _as_expressions(builder, maps, inputs, outputs, extents, body)
    else:
        results = _as_loops(builder, maps, inputs, outputs, extents, body)
    if not isinstance(targets[0], Memory):
        return results
    for target, result in zip(targets, results):
        builder.store(target.places, result)
    return None


def _run_body(
    builder: KernelBuilder, body: Body, arguments: list[Node], at: Sequence[Index], repeats: Index
) -> Sequence[Node]:
    before = builder.is_pure, builder.loop_indices
    builder.is_pure, builder.loop_indices = True, at
    with builder.repeated(repeats):
        results = body(arguments)
    builder.is_pure, builder.loop_indices = before
    return results


def _elements(maps: Sequence[AffineMap], operands: Sequence[Any], at: Sequence[Index]) -> list[Node]:
    return [each.at(indexing.apply(at)) if isinstance(each, Tensor) else each for indexing, each in zip(maps, operands)]


def _as_expressions(
    builder: KernelBuilder,
    maps: Sequence[AffineMap],
    inputs: list[Any],
    outputs: list[Tensor],
    extents: list[Index],
    body: Body,
) -> list[Tensor]:
    output_maps, counters = maps[len(inputs) :], counters_for(extents)
    at = [0 if extent == 1 else counter for extent, counter in zip(extents, counters)]
    reduced = [
        place for place, extent in enumerate(extents) if place not in output_maps[0].plain_dimensions and extent != 1
    ]
    for operand in inputs if reduced else ():
        if isinstance(operand, Tensor) and any(map(is_contraction, folds_in(operand.value))):
            builder.materialize(operand)
    initial = _elements(output_maps, outputs, at)
    current = [accumulator_of(output.element) for output in outputs] if reduced else initial
    values = _run_body(builder, body, _elements(maps, inputs, at) + current, at, product(extents))
    if [value.type for value in values] != [output.element for output in outputs]:
        raise ValueError("its body does not yield the element types of its outputs")
    if reduced:
        values = fold_values([counters[n] for n in reduced], [extents[n] for n in reduced], current, initial, values)

    def result(indexing: AffineMap, output: Tensor, value: Node) -> Tensor:
        pairs = list(enumerate(indexing.plain_dimensions))
        return tensor_of(
            output.shape,
            lambda indices: substitute([value], {counters[d]: indices[n] for n, d in pairs if d is not None})[0],
        )

    return [result(*each) for each in zip(output_maps, outputs, values)]


def _as_loops(
    builder: KernelBuilder,
    maps: Sequence[AffineMap],
    inputs: list[Any],
    outputs: list[Tensor],
    extents: list[Index],
    body: Body,
) -> list[Tensor]:
    """For outputs that several points write in no regular pattern, such as `(d0 + d1)`."""
    results = [builder.copy_of(output) for output in outputs]
    with contextlib.ExitStack() as loops:
        at = [loops.enter_context(builder.loop(extent)) for extent in extents]
        elements = _elements(maps, inputs + results, at)
        builder.store_now(list(zip(elements[len(inputs) :], _run_body(builder, body, elements, at, 1))))
    return results


@lowers("linalg.generic")
def generic(builder: KernelBuilder, op: Op) -> Any:
    return structured(builder, stated_maps(op), region_body(builder, op))


@lowers("linalg.index")
def index(builder: KernelBuilder, op: Op) -> Any:
    return builder.loop_indices[op.view.integer("dim")]


@lowers("linalg.softmax")
def softmax(builder: KernelBuilder, op: Op) -> Any:
    source, axis = builder.field("input"), op.view.integer("dimension")
    if folds_in(source.value):
        builder.materialize(source)
    wide = "f64" if source.element == "f64" else "f32"

    def along_row(name: str, start: float, indices: Sequence[Index], term: Callable[[Node], Node]) -> Node:
        (counter,), accumulator = counters_for([source.shape[axis]]), accumulator_of(wide)
        element = cast(source.at([*indices[:axis], counter, *indices[axis + 1 :]]), wide)
        following = build(name, wide, accumulator, term(element))
        return fold_values([counter], [source.shape[axis]], [accumulator], [constant(start, wide)], [following])[0]

    def element_at(indices: Sequence[Index]) -> Node:
        greatest = along_row("maxnumf", float("-inf"), indices, lambda element: element)

        def weight(element: Node) -> Node:
            return apply(builder, "exp", apply(builder, "subf", element, greatest))

        share = apply(builder, "divf", constant(1, wide), along_row("addf", 0, indices, weight))
        return cast(apply(builder, "mulf", weight(cast(source.at(indices), wide)), share), source.element)

    builder.count_work(5 * product(source.shape))  # A maximum, a difference, an exponential, a sum and a quotient.
    with builder.repeated(0):
        return tensor_of(source.shape, element_at)
