"""The named linalg ops, as the maps and bodies that they stand for."""

import functools
import re
from collections.abc import Sequence
from typing import Any

from dispatchlens_analyses.kernels.builder import KernelBuilder, lowers
from dispatchlens_analyses.kernels.ops.complex_numbers import ComplexArithmetic
from dispatchlens_analyses.kernels.ops.linalg import Body, region_body, stated_maps, structured
from dispatchlens_analyses.kernels.ops.scalar import apply, cast
from dispatchlens_analyses.kernels.tensors import Memory
from dispatchlens_analyses.symbolic.building import select
from dispatchlens_analyses.symbolic.nodes import Node, constant, lift
from dispatchlens_grammar.tree import Op
from dispatchlens_grammar.values.affine import AffineMap, map_of
from dispatchlens_grammar.values.types import is_float

# A letter for each dimension of each operand. A dash is a scalar zero point.
_CONTRACTIONS = {
    "dot": "k k -",
    "matvec": "mk k m",
    "vecmat": "k kn n",
    "matmul": "mk kn mn",
    "matmul_unsigned": "mk kn mn",
    "matmul_transpose_a": "km kn mn",
    "matmul_transpose_b": "mk nk mn",
    "quantized_matmul": "mk kn - - mn",
    "mmt4d": "mkac nkbc mnab",
    "batch_matvec": "zmk zk zm",
    "batch_vecmat": "zk zkn zn",
    "batch_matmul": "zmk zkn zmn",
    "batch_matmul_transpose_a": "zkm zkn zmn",
    "batch_matmul_transpose_b": "zmk znk zmn",
    "batch_reduce_matmul": "zmk zkn mn",
    "quantized_batch_matmul": "zmk zkn - - zmn",
    "batch_mmt4d": "zmkac znkbc zmnab",
    "contract": "",
}
_CONVOLUTIONS = (
    *("conv_1d", "conv_2d", "conv_3d", "conv_1d_nwc_wcf", "conv_1d_ncw_fcw", "conv_3d_ncdhw_fcdhw"),
    *("conv_2d_ngchw_fgchw", "depthwise_conv_1d_nwc_wc", "depthwise_conv_1d_ncw_cw", "depthwise_conv_1d_nwc_wcm"),
    *("depthwise_conv_2d_nchw_chw", "depthwise_conv_3d_ndhwc_dhwc", "depthwise_conv_3d_ncdhw_cdhw"),
    "depthwise_conv_3d_ndhwc_dhwcm",
    *(
        name + suffix
        for name in (
            *(
                "conv_2d_nhwc_hwcf",
                "conv_2d_nhwc_fhwc",
                "conv_2d_nchw_fchw",
                "conv_2d_ngchw_gfchw",
                "conv_2d_nhwgc_gfhwc",
            ),
            *("conv_3d_ndhwc_dhwcf", "depthwise_conv_2d_nhwc_hwc", "depthwise_conv_2d_nhwc_hwcm"),
        )
        for suffix in ("", "_q")
    ),
)
_POOLINGS = (
    *(f"pooling_{layout}_{kind}" for layout in ("nwc", "nhwc", "ndhwc") for kind in ("sum", "max", "min")),
    *(f"pooling_{layout}_{kind}" for layout in ("ncw", "nchw") for kind in ("sum", "max")),
    *(f"pooling_{layout}_{kind}_unsigned" for layout in ("nwc", "nhwc") for kind in ("max", "min")),
)
# The op for floats, for signed integers and for booleans.
_BINARY = {
    "add": ("addf", "addi", "ori"),
    "sub": ("subf", "subi", "xori"),
    "mul": ("mulf", "muli", "andi"),
    "div": ("divf", "divsi", "divsi"),
    "div_unsigned": ("divf", "divui", "divui"),
    "max": ("maximumf", "maxsi", "maxsi"),
    "min": ("minimumf", "minsi", "minsi"),
    "max_unsigned": ("maximumf", "maxui", "maxui"),
    "min_unsigned": ("minimumf", "minui", "minui"),
    "powf": ("powf", "ipowi", "ipowi"),
}
_UNARY = ("exp", "log", "abs", "ceil", "floor", "negf", "reciprocal", "round", "sqrt", "rsqrt", "square", "tanh", "erf")


def arithmetic(builder: KernelBuilder, name: str, *operands: Node) -> Node:
    """A function of linalg's, on whatever type the operands have."""
    name, kind = name.removesuffix("_signed"), operands[0].type
    if name == "select":
        return select(*operands)
    if name in ("square", "reciprocal"):
        first = operands[0] if name == "square" else constant(1, kind)
        return arithmetic(builder, "mul" if name == "square" else "div", first, operands[0])
    if operands[0].op == "complex":
        result: Node = getattr(ComplexArithmetic(builder), name)(*operands)
        return result
    if name in _BINARY:
        name = _BINARY[name][0 if is_float(kind) else 2 if kind == "i1" else 1]
    return apply(builder, "absf" if name == "abs" else name, *operands)


def _lower(builder: KernelBuilder, op: Op, maps: Sequence[AffineMap], body: Body) -> Any:
    """The generic form spells the body out."""
    return structured(builder, stated_maps(op) or maps, region_body(builder, op) if op.is_generic and op.body else body)


def _is_signed(op: Op) -> bool:
    return "unsigned" not in op.name and op.view.word("cast") != "cast_unsigned"


def _ranks(builder: KernelBuilder) -> list[int]:
    operands = builder.fields("input") + builder.fields("output")
    return [len(getattr(each.places if isinstance(each, Memory) else each, "shape", ())) for each in operands]


def _selection(rank: int, dimensions: Sequence[int]) -> AffineMap:
    return map_of(" ".join(f"d{n}" for n in range(rank)), ", ".join(f"d{n}" for n in dimensions))


def _same_maps(builder: KernelBuilder) -> list[AffineMap]:
    ranks = _ranks(builder)
    return [_selection(ranks[-1], range(rank)) for rank in ranks]


def _multiply_add(builder: KernelBuilder, op: Op, arguments: list[Node]) -> list[Node]:
    left, right, *zero_points, accumulator = (cast(each, arguments[-1].type, _is_signed(op)) for each in arguments)
    if zero_points:
        left, right = (arithmetic(builder, "sub", *pair) for pair in zip((left, right), zero_points))
    return [arithmetic(builder, "add", accumulator, arithmetic(builder, "mul", left, right))]


@lowers(*(f"linalg.{name}" for name in _CONTRACTIONS))
def contraction(builder: KernelBuilder, op: Op) -> Any:
    operands = [letters.strip("-") for letters in _CONTRACTIONS[op.name.removeprefix("linalg.")].split()]
    dimensions = " ".join(dict.fromkeys("".join(operands[-1:] + operands)))
    maps = [map_of(dimensions, ", ".join(letters)) for letters in operands]
    return _lower(builder, op, maps, functools.partial(_multiply_add, builder, op))


def _window_maps(op: Op, image: str, window: str, result: str) -> list[AffineMap]:
    """`d`, `h` and `w` are places in the result, and in the window they are offsets from there."""
    spatial = [letter for letter in image if letter in "dhw"]
    strides, dilations = (op.view.integers(name) or [1] * len(spatial) for name in ("strides", "dilations"))
    moved = {
        each: f"{each} * {step} + k{each} * {gap}" for each, step, gap in zip(spatial, strides, dilations, strict=True)
    }
    offsets = [f"k{letter}" if letter in spatial else letter for letter in window]
    dimensions = " ".join(dict.fromkeys([*result, *offsets]))
    zero_points = [""] * 2 * op.name.endswith("_q")
    listings = [
        ", ".join(moved.get(letter, letter) for letter in image),
        ", ".join(offsets),
        *zero_points,
        ", ".join(result),
    ]
    return [map_of(dimensions, listing) for listing in listings]


@lowers(*(f"linalg.{name}" for name in _CONVOLUTIONS))
def convolution(builder: KernelBuilder, op: Op) -> Any:
    rank, image, window = re.findall(r"(\d)d(?:_([a-z]+)_([a-z]+))?", op.name)[0]
    image, window = (layout or "dhw"[-int(rank) :] for layout in (image, window))
    result = image + ("m" if "m" in window else "") if "depthwise" in op.name else image.replace("c", "f")
    return _lower(builder, op, _window_maps(op, image, window, result), functools.partial(_multiply_add, builder, op))


@lowers(*(f"linalg.{name}" for name in _POOLINGS))
def pooling(builder: KernelBuilder, op: Op) -> Any:
    _, image, kind = op.name.split("_", 2)
    maps, name = _window_maps(op, image, image.strip("nc"), image), "add" if kind == "sum" else kind
    return _lower(
        builder, op, maps, lambda at: [arithmetic(builder, name, at[2], cast(at[0], at[2].type, _is_signed(op)))]
    )


@lowers("linalg.fill", "linalg.copy")
def copy(builder: KernelBuilder, op: Op) -> Any:
    return _lower(builder, op, _same_maps(builder), lambda at: [cast(at[0], at[1].type, _is_signed(op))])


@lowers(
    "linalg.elementwise",
    "linalg.select",
    *(f"linalg.{name}" for name in (*_UNARY, *_BINARY) if name[:4] not in ("max_", "min_")),
)
def elementwise(builder: KernelBuilder, op: Op) -> Any:
    name = op.view.word("kind") or op.name.removeprefix("linalg.")
    return _lower(builder, op, _same_maps(builder), lambda at: [arithmetic(builder, name, *at[:-1])])


@lowers("linalg.fill_rng_2d")
def random_fill(builder: KernelBuilder, op: Op) -> Any:
    """A linear congruential generator takes a step for each index."""

    def drawn(at: Sequence[Node]) -> list[Node]:
        low, high, state, result = at
        for index in builder.loop_indices:
            state = apply(builder, "addi", cast(lift(index), "i32"), state)
            state = apply(builder, "muli", state, constant(1103515245, "i32"))
            state = apply(builder, "addi", state, constant(12345, "i32"))
        step = apply(builder, "mulf", apply(builder, "subf", high, low), constant(2.3283064e-10, low.type))
        steps = apply(builder, "addf", constant(2.0**31 - 1, low.type), cast(state, low.type))
        return [cast(apply(builder, "addf", apply(builder, "mulf", steps, step), low), result.type)]

    return structured(builder, [*[_selection(2, [])] * 3, _selection(2, range(2))], drawn)


@lowers("linalg.transpose", "linalg.broadcast")
def rearrangement(builder: KernelBuilder, op: Op) -> Any:
    rank, order, added = _ranks(builder)[-1], op.view.integers("permutation"), op.view.integers("dimensions")
    source = [order.index(n) for n in range(rank)] if order else [n for n in range(rank) if n not in added]
    return structured(builder, [_selection(rank, source), _selection(rank, range(rank))], lambda at: at[:1])


@lowers("linalg.map", "linalg.reduce")
def map_or_reduce(builder: KernelBuilder, op: Op) -> Any:
    rank, removed = _ranks(builder)[0], op.view.integers("dimensions")
    maps = [_selection(rank, range(rank))] * len(op.view.all("input"))
    maps += [_selection(rank, [n for n in range(rank) if n not in removed])] * len(op.view.all("output"))
    if any(each.name == "linalg.yield" for each in op.body):
        return structured(builder, maps, region_body(builder, op))
    # The short form, `{ arith.addf }`. Without the spaces it looks like a dictionary.
    name = [*(each.name for each in op.body), *op.view.attributes][0].partition(".")[2]
    return structured(builder, maps, lambda at: [apply(builder, name, *(at[::-1] if removed else at[:-1]))])
