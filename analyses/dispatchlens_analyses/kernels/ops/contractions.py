"""The named linalg ops that reduce over products or windows: matmuls, convolutions and poolings.

Their maps are written with a letter for each loop.
"""

import re
from collections.abc import Iterable, Sequence

from dispatchlens_analyses.kernels.builder import KernelBuilder, lowers
from dispatchlens_analyses.kernels.checks import expect_count
from dispatchlens_analyses.kernels.operands import OpReader
from dispatchlens_analyses.kernels.ops.linalg_functions import apply_function
from dispatchlens_analyses.kernels.ops.named_linalg import expect_operand_counts, named, promoted
from dispatchlens_analyses.kernels.tensors import Tensor
from dispatchlens_analyses.symbolic.nodes import Node
from dispatchlens_grammar.values.affine import AffineMap, map_of

# The loops that index each operand, the output last. A dash is a scalar, such as a zero point.
_CONTRACTIONS = {
    "dot": "k k -",
    "matvec": "mk k m",
    "vecmat": "k kn n",
    "matmul": "mk kn mn",
    "quantized_matmul": "mk kn - - mn",
    "mmt4d": "mkac nkbc mnab",
    "batch_matvec": "zmk zk zm",
    "batch_vecmat": "zk zkn zn",
    "batch_matmul": "zmk zkn zmn",
    "batch_reduce_matmul": "zmk zkn mn",
    "quantized_batch_matmul": "zmk zkn - - zmn",
    "batch_mmt4d": "zmkac znkbc zmnab",
}
# Each of these also has a quantized form, whose name ends in `_q`.
_QUANTIZABLE_CONVOLUTIONS = (
    "conv_2d_nhwc_hwcf",
    "conv_2d_nhwc_fhwc",
    "conv_2d_nchw_fchw",
    "conv_2d_ngchw_gfchw",
    "conv_2d_nhwgc_gfhwc",
    "conv_3d_ndhwc_dhwcf",
    "depthwise_conv_2d_nhwc_hwc",
    "depthwise_conv_2d_nhwc_hwcm",
)
_CONVOLUTIONS = (
    "conv_1d",
    "conv_2d",
    "conv_3d",
    "conv_1d_nwc_wcf",
    "conv_1d_ncw_fcw",
    "conv_2d_ngchw_fgchw",
    "conv_3d_ncdhw_fcdhw",
    "depthwise_conv_1d_nwc_wc",
    "depthwise_conv_1d_ncw_cw",
    "depthwise_conv_1d_nwc_wcm",
    "depthwise_conv_2d_nchw_chw",
    "depthwise_conv_3d_ndhwc_dhwc",
    "depthwise_conv_3d_ncdhw_cdhw",
    "depthwise_conv_3d_ndhwc_dhwcm",
    *_QUANTIZABLE_CONVOLUTIONS,
    *(f"{name}_q" for name in _QUANTIZABLE_CONVOLUTIONS),
)
_POOLINGS = (
    *(f"pooling_{layout}_{function}" for layout in ("nwc", "nhwc", "ndhwc") for function in ("sum", "max", "min")),
    *(f"pooling_{layout}_{function}" for layout in ("ncw", "nchw") for function in ("sum", "max")),
    *(f"pooling_{layout}_{function}_unsigned" for layout in ("nwc", "nhwc") for function in ("max", "min")),
)
_SPATIAL_LETTERS = "dhw"
_CONVOLUTION_NAME = re.compile(r"(\d)d(?:_([a-z]+)_([a-z]+))?")


def _maps_over(loops: Iterable[str], operands: Sequence[Sequence[str]]) -> list[AffineMap]:
    """Returns a map for each operand's index expressions. The loops are in the order in which each is first named."""
    dimensions = " ".join(dict.fromkeys(loops))
    return [map_of(dimensions, ", ".join(indices)) for indices in operands]


def _sum_of_products(builder: KernelBuilder, op: OpReader, maps: Sequence[AffineMap]) -> list[Tensor]:
    """Lowers an op that adds the products of two inputs to its output, after it subtracts any zero points."""

    def body(arguments: list[Node]) -> list[Node]:
        element = arguments[-1].type
        left, right, *zero_points, accumulator = (promoted(op, argument, element) for argument in arguments)
        if zero_points:
            left = apply_function(builder, "sub", left, zero_points[0])
            right = apply_function(builder, "sub", right, zero_points[1])
        term = apply_function(builder, "mul", left, right)
        return [apply_function(builder, "add", accumulator, term)]

    is_quantized = op.mnemonic.startswith("quantized_") or op.mnemonic.endswith("_q")
    expect_operand_counts(op, 4 if is_quantized else 2)
    return named(builder, op, maps, body)


@lowers("linalg.contract")
def stated_contraction(builder: KernelBuilder, op: OpReader) -> list[Tensor]:
    """Lowers the contraction whose maps are always in its text."""
    return _sum_of_products(builder, op, maps=[])


@lowers(*(f"linalg.{name}" for name in _CONTRACTIONS))
def contraction(builder: KernelBuilder, op: OpReader) -> list[Tensor]:
    return contraction_over(builder, op, _CONTRACTIONS[op.mnemonic])


def contraction_over(builder: KernelBuilder, op: OpReader, loops: str) -> list[Tensor]:
    """Lowers a contraction, given the loops that index its operands, such as `mk kn mn`."""
    operands = [letters.strip("-") for letters in loops.split()]
    output_loops_first = operands[-1] + "".join(operands)
    return _sum_of_products(builder, op, _maps_over(output_loops_first, operands))


def _window_maps(op: OpReader, image: str, window: str, result: str) -> list[AffineMap]:
    """Returns the maps of an op that slides a window over an image, given the layouts of its operands.

    The loops `d`, `h` and `w` are positions in the result, and `kd`, `kh` and `kw` are offsets in the window.
    """
    spatial = [letter for letter in image if letter in _SPATIAL_LETTERS]
    strides = _per_spatial_dimension(op, "strides", len(spatial))
    dilations = _per_spatial_dimension(op, "dilations", len(spatial))
    image_indices = list(image)
    for letter, stride, dilation in zip(spatial, strides, dilations):
        image_indices[image.index(letter)] = f"{letter} * {stride} + k{letter} * {dilation}"
    window_indices = [f"k{letter}" if letter in spatial else letter for letter in window]
    zero_points = ["", ""] if op.name.endswith("_q") else []
    return _maps_over([*result, *window_indices], [image_indices, window_indices, *zero_points, result])


def _per_spatial_dimension(op: OpReader, attribute: str, count: int) -> list[int]:
    values = op.view.integers(attribute) or [1] * count
    expect_count(values, count, attribute)
    return values


@lowers(*(f"linalg.{name}" for name in _CONVOLUTIONS))
def convolution(builder: KernelBuilder, op: OpReader) -> list[Tensor]:
    rank, image, window = _CONVOLUTION_NAME.findall(op.name)[0]
    if not image:
        # `conv_2d` and the like have no batch and no channels.
        image = window = _SPATIAL_LETTERS[-int(rank) :]
    if "depthwise" not in op.name:
        result = image.replace("c", "f")
    elif "m" in window:
        result = image + "m"
    else:
        result = image
    return _sum_of_products(builder, op, _window_maps(op, image, window, result))


@lowers(*(f"linalg.{name}" for name in _POOLINGS))
def pooling(builder: KernelBuilder, op: OpReader) -> list[Tensor]:
    _, layout, kind = op.name.split("_", 2)
    function = "add" if kind == "sum" else kind

    def body(arguments: list[Node]) -> list[Node]:
        # The second input only gives the window's shape.
        value, _, accumulator = arguments
        return [apply_function(builder, function, accumulator, promoted(op, value, accumulator.type))]

    expect_operand_counts(op, 2)
    maps = _window_maps(op, image=layout, window=layout.strip("nc"), result=layout)
    return named(builder, op, maps, body)
