"""The three transforms of Winograd's F(6, 3), which make a 3x3 convolution a batch of matmuls on 8x8 tiles.

Each multiplies a tile by one matrix from the left, and by its transpose from the right. The matrices follow from the
points at which the method evaluates polynomials. The last point is infinity, which gives the highest coefficient.
"""

import math
from collections.abc import Sequence

from dispatchlens_analyses.kernels.builder import KernelBuilder, lowers
from dispatchlens_analyses.kernels.checks import expect_count
from dispatchlens_analyses.kernels.folds import reduction
from dispatchlens_analyses.kernels.ir import Buffer
from dispatchlens_analyses.kernels.operands import OpReader
from dispatchlens_analyses.kernels.tensors import Tensor, tensor_of
from dispatchlens_analyses.symbolic.building import all_of, build, compare, select
from dispatchlens_analyses.symbolic.nodes import Index, Node, constant, minimum, product
from dispatchlens_grammar.errors import MalformedError
from dispatchlens_grammar.values.scalars import scalar_bytes
from dispatchlens_grammar.values.types import is_float

_OUTPUT_TILE = 6
_KERNEL_SIZE = 3
_POINTS = (0, 1, -1, 2, -2, 0.5, -0.5)
_Matrix = Sequence[Sequence[float]]


def _polynomial(roots: Sequence[float]) -> list[float]:
    """Returns the coefficients, the lowest first, of the monic polynomial that has these roots."""
    coefficients = [1.0]
    for root in roots:
        coefficients = [lower - root * own for lower, own in zip([0.0, *coefficients], [*coefficients, 0.0])]
    return coefficients


def _others(point: float) -> list[float]:
    return [other for other in _POINTS if other != point]


def _sign(point: float) -> int:
    """IREE negates the rows for 0 in both the input's and the filter's matrix, which cancels out."""
    return -1 if point == 0 else 1


def _input_matrix() -> _Matrix:
    rows = [[_sign(point) * term for term in (*_polynomial(_others(point)), 0)] for point in _POINTS]
    return [*rows, _polynomial(_POINTS)]


def _filter_matrix() -> _Matrix:
    rows = []
    for point in _POINTS:
        scale = _sign(point) * math.prod(point - other for other in _others(point))
        rows.append([point**power / scale for power in range(_KERNEL_SIZE)])
    return [*rows, [0, 0, 1]]


def _output_matrix() -> _Matrix:
    return [[*(point**power for point in _POINTS), power == _OUTPUT_TILE - 1] for power in range(_OUTPUT_TILE)]


def _transformed(builder: KernelBuilder, tiles: Tensor, matrix: _Matrix) -> Tensor:
    """Returns `matrix · tile · matrixᵀ` for tiles that lie along the first two dimensions."""
    element = tiles.element
    if not is_float(element):
        raise MalformedError(f"it takes floats, not {element}")
    rows = len(matrix)
    columns = len(matrix[0])
    if tiles.shape[:2] != (columns, columns):
        raise MalformedError(f"its tiles must be {columns}x{columns}")
    data = b"".join(scalar_bytes(entry, element) for row in matrix for entry in row)
    table = Buffer(element, (rows, columns), data=lambda: data, op=builder.context.op)

    def multiplied(source: Tensor) -> Tensor:
        """Multiplies along the second dimension, and swaps the first two."""

        def entry(indices: Sequence[Index]) -> Node:
            row, *others = indices

            def term(position: Sequence[Index]) -> Node:
                factor = source.at([others[0], *position, *others[1:]])
                return build("mulf", element, table.load([row, *position]), factor)

            return reduction("addf", constant(0, element), [columns], term)

        shape = [rows, source.shape[0], *source.shape[2:]]
        builder.context.count_work(2 * columns * product(shape))
        return builder.statements.copy_of(tensor_of(shape, entry))

    return multiplied(multiplied(builder.statements.copy_of(tiles)))


def _operands(op: OpReader, input_rank: int, output_rank: int) -> tuple[Tensor, Tensor]:
    if (op.view.integer("output_tile_size"), op.view.integer("kernel_size")) != (_OUTPUT_TILE, _KERNEL_SIZE):
        raise MalformedError(f"IREE has only the output tile size {_OUTPUT_TILE} with the kernel size {_KERNEL_SIZE}")
    source = op.tensor("input")
    output = op.tensor("output")
    expect_count(source.shape, input_rank, "dimensions of its input")
    expect_count(output.shape, output_rank, "dimensions of its output")
    return source, output


def _has_channels_first(op: OpReader, attribute: str) -> bool:
    return op.view.integers(attribute) == [2, 3]


@lowers("iree_linalg_ext.winograd.filter_transform")
def filter_transform(builder: KernelBuilder, op: OpReader) -> Tensor:
    """Takes a filter as HWCF or FCHW, and gives 8x8xCxF."""
    source, output = _operands(op, 4, 4)
    order = (3, 2, 0, 1) if _has_channels_first(op, "kernel_dimensions") else range(4)
    shape = [_KERNEL_SIZE, _KERNEL_SIZE, *output.shape[2:]]
    for axis, size in zip(order, source.shape):
        builder.context.require(shape[axis], size)
    return _transformed(
        builder, source.viewed(shape, lambda indices: [indices[axis] for axis in order]), _filter_matrix()
    )


@lowers("iree_linalg_ext.winograd.input_transform")
def input_transform(builder: KernelBuilder, op: OpReader) -> Tensor:
    """Takes an image as NHWC or NCHW, and gives 8x8xNxHxWxC, where H and W count tiles. Beyond the image are zeros."""
    source, output = _operands(op, 4, 6)
    order = (0, 3, 1, 2) if _has_channels_first(op, "image_dimensions") else range(4)

    def pixel(indices: Sequence[Index]) -> Node:
        row, column, image, tile_row, tile_column, channel = indices
        as_nhwc = [image, tile_row * _OUTPUT_TILE + row, tile_column * _OUTPUT_TILE + column, channel]
        wanted = [as_nhwc[axis] for axis in order]
        is_inside = all_of([compare("slt", index, size) for index, size in zip(wanted, source.shape)])
        nearest = [minimum(index, size - 1) for index, size in zip(wanted, source.shape)]
        return select(is_inside, source.at(nearest), constant(0, source.element))

    return _transformed(builder, tensor_of(output.shape, pixel), _input_matrix())


@lowers("iree_linalg_ext.winograd.output_transform")
def output_transform(builder: KernelBuilder, op: OpReader) -> Tensor:
    """Takes 8x8xNxHxWxC, and gives an image as NHWC or NCHW."""
    source, output = _operands(op, 6, 4)
    order = (0, 2, 3, 1) if _has_channels_first(op, "image_dimensions") else range(4)
    images, tile_rows, tile_columns, channels = source.shape[2:]
    for axis, available in zip(order, (images, tile_rows * _OUTPUT_TILE, tile_columns * _OUTPUT_TILE, channels)):
        builder.context.require(output.shape[axis], available)

    def in_tile(indices: Sequence[Index]) -> list[Index]:
        image, row, column, channel = (indices[axis] for axis in order)
        return [row % _OUTPUT_TILE, column % _OUTPUT_TILE, image, row // _OUTPUT_TILE, column // _OUTPUT_TILE, channel]

    return _transformed(builder, source, _output_matrix()).viewed(output.shape, in_tile)
