"""The named linalg ops that work element by element, move data or reduce it, as the maps and bodies they stand for."""

from collections.abc import Iterable, Sequence

from dispatchlens_analyses.kernels.builder import KernelBuilder, lowers
from dispatchlens_analyses.kernels.checks import expect_count, expect_dimensions, expect_permutation, expect_some
from dispatchlens_analyses.kernels.elements import cast
from dispatchlens_analyses.kernels.operands import OpReader
from dispatchlens_analyses.kernels.ops.linalg import Body, region_body, stated_maps, structured
from dispatchlens_analyses.kernels.ops.linalg_functions import apply_function
from dispatchlens_analyses.kernels.tensors import Tensor, shape_of
from dispatchlens_analyses.symbolic.nodes import Node, constant, lift
from dispatchlens_grammar.values.affine import AffineMap, map_of

# The linear congruential generator of `linalg.fill_rng_2d`, with the constants of its definition in MLIR.
_RANDOM_MULTIPLIER = 1103515245
_RANDOM_INCREMENT = 12345
_RANDOM_OFFSET = 2.0**31 - 1
_RANDOM_SCALE = 2.3283064e-10


def named(builder: KernelBuilder, op: OpReader, maps: Sequence[AffineMap], body: Body) -> list[Tensor]:
    """Lowers a named op. The maps and the body that its text spells out, if any, replace those that it implies."""
    if op.source_op.is_generic and op.source_op.body:
        body = region_body(builder, op)
    return structured(builder, op, stated_maps(op) or maps, body)


def promoted(op: OpReader, value: Node, element: str) -> Node:
    """Converts an input's element to the type of the output. The op's name or `cast` says whether it is signed."""
    is_unsigned = "unsigned" in op.name or op.view.word("cast") == "cast_unsigned"
    return cast(value, element, is_signed=not is_unsigned)


def expect_operand_counts(op: OpReader, input_count: int) -> None:
    """Checks that an op has so many inputs, and one output."""
    expect_count(op.view.all("input"), input_count, "inputs")
    expect_count(op.view.all("output"), 1, "outputs")


def _operand_ranks(op: OpReader) -> list[int]:
    """Returns the rank of each input, and then of each output."""
    expect_some(op.view.all("output"), "outputs")
    return [len(shape_of(operand)) for operand in op.values("input") + op.values("output")]


def _projection(loop_count: int, loops: Iterable[int]) -> AffineMap:
    """Returns the map that picks some of the loops."""
    dimensions = " ".join(f"d{loop}" for loop in range(loop_count))
    return map_of(dimensions, ", ".join(f"d{loop}" for loop in loops))


def _identity(loop_count: int) -> AffineMap:
    return _projection(loop_count, range(loop_count))


def _without(loop_count: int, left_out: Sequence[int]) -> AffineMap:
    """Returns the map that picks all loops but some."""
    expect_dimensions(left_out, loop_count)
    return _projection(loop_count, [loop for loop in range(loop_count) if loop not in left_out])


def _elementwise_maps(op: OpReader) -> list[AffineMap]:
    """Returns the identity for each tensor operand, and a map without results for each scalar."""
    ranks = _operand_ranks(op)
    return [_projection(ranks[-1], range(rank)) for rank in ranks]


@lowers("linalg.fill", "linalg.copy")
def copy(builder: KernelBuilder, op: OpReader) -> list[Tensor]:
    def body(arguments: list[Node]) -> list[Node]:
        value, output = arguments
        return [promoted(op, value, output.type)]

    expect_operand_counts(op, 1)
    return named(builder, op, _elementwise_maps(op), body)


@lowers("linalg.elementwise")
def elementwise(builder: KernelBuilder, op: OpReader) -> list[Tensor]:
    # The custom form has `<add>`, and the generic form and older releases have `kind = #linalg.elementwise_kind<add>`.
    return mapped_function(builder, op, op.view.word("elementwise_kind") or op.view.word("kind") or op.mnemonic)


def mapped_function(builder: KernelBuilder, op: OpReader, function: str) -> list[Tensor]:
    """Lowers an op that applies one of linalg's scalar functions to each element of its inputs."""

    def body(arguments: list[Node]) -> list[Node]:
        return [apply_function(builder, function, *arguments[:-1])]

    return named(builder, op, _elementwise_maps(op), body)


@lowers("linalg.fill_rng_2d")
def random_fill(builder: KernelBuilder, op: OpReader) -> list[Tensor]:
    def body(arguments: list[Node]) -> list[Node]:
        low, high, state, output = arguments
        for index in builder.context.loop_indices:
            state = builder.apply("addi", cast(lift(index), "i32"), state)
            state = builder.apply("muli", state, constant(_RANDOM_MULTIPLIER, "i32"))
            state = builder.apply("addi", state, constant(_RANDOM_INCREMENT, "i32"))
        width = builder.apply("subf", high, low)
        step = builder.apply("mulf", width, constant(_RANDOM_SCALE, low.type))
        step_count = builder.apply("addf", constant(_RANDOM_OFFSET, low.type), cast(state, low.type))
        drawn = builder.apply("addf", builder.apply("mulf", step_count, step), low)
        return [cast(drawn, output.type)]

    expect_operand_counts(op, 3)
    scalar_map = _projection(2, [])
    return structured(builder, op, [scalar_map, scalar_map, scalar_map, _identity(2)], body)


def _first_argument(arguments: list[Node]) -> list[Node]:
    return arguments[:1]


@lowers("linalg.transpose")
def transpose(builder: KernelBuilder, op: OpReader) -> list[Tensor]:
    rank = _operand_ranks(op)[-1]
    permutation = op.view.integers("permutation")
    expect_permutation(permutation, rank)
    inverse = [permutation.index(axis) for axis in range(rank)]
    return structured(builder, op, [_projection(rank, inverse), _identity(rank)], _first_argument)


@lowers("linalg.broadcast")
def broadcast(builder: KernelBuilder, op: OpReader) -> list[Tensor]:
    rank = _operand_ranks(op)[-1]
    maps = [_without(rank, op.view.integers("dimensions")), _identity(rank)]
    return structured(builder, op, maps, _first_argument)


@lowers("linalg.map", "linalg.reduce")
def map_or_reduce(builder: KernelBuilder, op: OpReader) -> list[Tensor]:
    rank = _operand_ranks(op)[0]
    reduced_loops = op.view.integers("dimensions")
    input_maps = [_identity(rank)] * len(op.view.all("input"))
    output_maps = [_without(rank, reduced_loops)] * len(op.view.all("output"))
    if any(inner.name == "linalg.yield" for inner in op.source_op.body):
        body = region_body(builder, op)
    else:
        body = _short_form_body(builder, op, is_reduction=bool(reduced_loops))
    return structured(builder, op, input_maps + output_maps, body)


def _short_form_body(builder: KernelBuilder, op: OpReader, is_reduction: bool) -> Body:
    """Returns the body that `{ arith.addf }` stands for. Without the spaces, that is read as a dictionary."""
    names = [*(inner.name for inner in op.source_op.body), *op.view.attributes]
    expect_some(names, "body")
    _, _, name = names[0].partition(".")

    def body(arguments: list[Node]) -> list[Node]:
        # A reduction's op takes the accumulator first, and a map's op does not take the output at all.
        operands = arguments[::-1] if is_reduction else arguments[:-1]
        if name == "select":
            return [apply_function(builder, name, *operands)]
        return [builder.apply(name, *operands)]

    return body
