"""Expansions of the matmuls whose operands are both quantised. They multiply bytes, and sum in i32."""

import numpy as np
from onnx import TensorProto

from dispatchlens.workspace.importers.onnx import block_ops
from dispatchlens.workspace.importers.onnx.building import Builder, Expansion, Value, refuse_given
from dispatchlens.workspace.importers.onnx.graphs import MICROSOFT
from dispatchlens.workspace.importers.onnx.linalg_ops import INTEGER_PRODUCT
from dispatchlens.workspace.importers.onnx.quantized_ops import (
    BYTES,
    Quantized,
    dynamically_quantized,
    is_single,
    quantized_source,
    rounded_to,
    without_repeats,
)
from dispatchlens.workspace.importers.onnx.tensors import Tensor, numpy_type

_LONGEST_EXACT_SUM = (1 << 31) // 255**2  # Of products of bytes that have zero points, in i32.


def zero_point_of(b: Builder, zero: Value | None, x: Value) -> Value:
    zero = without_repeats(b, zero)
    if zero is None:
        return b.constant(Tensor.of("zero", np.zeros((), numpy_type(x.element))))
    return zero.reshape() if is_single(zero) else zero


def _by_row(parameter: Value) -> Value:
    """Returns the scales or zero points of a product's left operand in a shape that broadcasts to the result."""
    if is_single(parameter):
        return parameter.reshape()
    return parameter.unsqueeze(1) if parameter.rank == 1 else parameter


def _by_column(parameter: Value) -> Value:
    return parameter.reshape() if is_single(parameter) else parameter


def _sums_of_matrices(
    b: Builder, left: Value, right: Value, left_zero: Value | None, right_zero: Value | None, has_columns_first: bool
) -> Value:
    *left_batch, rows, depth = left.shape
    *right_batch, right_depth, columns = right.shape
    if has_columns_first:
        right_depth, columns = columns, right_depth
    if None not in (depth, right_depth) and depth != right_depth:
        raise ValueError(f"rows of {depth} meet columns of {right_depth}")
    rank = max(len(left_batch), len(right_batch))
    pairs = zip(*([1] * (rank - len(batch)) + batch for batch in (left_batch, right_batch)))
    shape = (*(_broadcast_size(*pair) for pair in pairs), rows, columns)
    zeros = (_by_row(zero_point_of(b, left_zero, left)), zero_point_of(b, right_zero, right))
    for zero, shared_axis in zip(zeros, (-1, -2)):
        wanted = [*shape]
        wanted[shared_axis] = 1
        if zero.rank > len(shape) or any(n not in (1, None, m) and m for n, m in zip(zero.shape[::-1], wanted[::-1])):
            raise ValueError(f"a zero point has the shape {list(zero.shape)}")
    result = (TensorProto.INT32, shape)
    return b.own_op(INTEGER_PRODUCT, left, right, *zeros, results=[result], has_columns_first=int(has_columns_first))[0]


def _broadcast_size(left: int | None, right: int | None) -> int | None:
    sizes = {left, right} - {1}
    if len(sizes - {None}) > 1:
        raise ValueError(f"a batch of {left} meets one of {right}")
    return next(iter(sizes - {None} or sizes), 1)


def _matmul_integer(
    b: Builder, left: Value, right: Value, left_zero: Value | None = None, right_zero: Value | None = None
) -> Value:
    """As in numpy, a vector is a matrix of one row on the left, and of one column on the right."""
    matrices = (left.unsqueeze(0) if left.rank == 1 else left, right.unsqueeze(1) if right.rank == 1 else right)
    sums = _sums_of_matrices(b, *matrices, left_zero, right_zero, has_columns_first=False)
    added_axes = [axis for axis, x in ((-2, left), (-1, right)) if x.rank == 1]
    return b.op("Squeeze", sums, added_axes) if added_axes else sums


def _scale_of_product(left_scale: Value, right_scale: Value) -> Value:
    return _by_row(left_scale).widened() * _by_column(right_scale).widened()


def _matmul_integer_to_float(
    b: Builder,
    left: Value,
    right: Value,
    left_scale: Value,
    right_scale: Value,
    left_zero: Value | None = None,
    right_zero: Value | None = None,
    bias: Value | None = None,
) -> Value:
    sums = _matmul_integer(b, left, right, left_zero, right_zero).cast(TensorProto.FLOAT)
    return (sums * _scale_of_product(left_scale, right_scale)).plus(bias).cast(left_scale.element)


def _dynamic_quantize_matmul(
    b: Builder, x: Value, weight: Value, scale: Value, zero: Value | None = None, bias: Value | None = None
) -> Value:
    rounded, x_scale, x_zero = dynamically_quantized(b, x)
    return _matmul_integer_to_float(b, rounded, weight, x_scale, scale, x_zero, zero, bias)


def requantized(b: Builder, sums: Value, scale_of_sums: Value, scale: Value, zero: Value) -> Value:
    ratio = scale_of_sums / scale.reshape().widened()
    return rounded_to(b, sums.cast(TensorProto.FLOAT) * ratio, zero.reshape(), zero.element)


def _qlinear_matmul(
    b: Builder,
    left: Value,
    left_scale: Value,
    left_zero: Value,
    right: Value,
    right_scale: Value,
    right_zero: Value,
    scale: Value,
    zero: Value,
) -> Value:
    sums = _matmul_integer(b, left, right, left_zero, right_zero)
    return requantized(b, sums, _scale_of_product(left_scale, right_scale), scale, zero)


def _qgemm(
    b: Builder,
    left: Value,
    left_scale: Value,
    left_zero: Value,
    right: Value,
    right_scale: Value,
    right_zero: Value,
    bias: Value | None = None,
    scale: Value | None = None,
    zero: Value | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    rows = left.transpose(1, 0) if transA else left
    sums = _sums_of_matrices(b, rows, right, left_zero, right_zero, bool(transB)).plus(bias)
    scale_of_sums = _scale_of_product(left_scale, right_scale) * alpha
    if scale and zero:
        return requantized(b, sums, scale_of_sums, scale, zero)
    refuse_given(y_scale=scale, y_zero_point=zero)
    return sums.cast(TensorProto.FLOAT) * scale_of_sums


def byte_operands(
    b: Builder, x: Value, weight: Value, column_axis: int, depth: int | None
) -> tuple[Quantized, Quantized] | None:
    """Returns the bytes that two operands are dequantised from, if their scales can be taken out of an exact sum."""
    left, right = quantized_source(b, x), quantized_source(b, weight)
    if not (left and right) or depth is None or depth > _LONGEST_EXACT_SUM:
        return None
    if left.block_size or right.block_size or any(each.values.element not in BYTES for each in (left, right)):
        return None
    is_by_column = is_single(right.scale) or right.axis == column_axis % weight.rank
    return (left, right) if is_single(left.scale) and is_by_column else None


def _matmul(b: Builder, x: Value, weight: Value) -> Value | None:
    """Takes in the `DequantizeLinear` of both operands, or else that of a constant weight."""
    operands = byte_operands(b, x, weight, -1, x.shape[-1]) if weight.rank > 1 else None
    if operands is None:
        return block_ops.product_with_weight(b, x, weight, has_columns_first=False)
    left, right = operands
    real = _matmul_integer_to_float(b, left.values, right.values, left.scale, right.scale, left.zero, right.zero)
    return real.cast(x.element)


def _gemm(
    b: Builder,
    x: Value,
    weight: Value,
    addend: Value | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value | None:
    """Takes in what `_matmul` does."""
    if transA:
        return None
    if operands := byte_operands(b, x, weight, 0 if transB else 1, x.shape[-1]):
        left, right = operands
        sums = _sums_of_matrices(b, left.values, right.values, left.zero, right.zero, bool(transB))
        product = (sums.cast(TensorProto.FLOAT) * _scale_of_product(left.scale, right.scale)).cast(x.element)
    elif real := block_ops.product_with_weight(b, x, weight, bool(transB)):
        product = real
    else:
        return None
    return (product if alpha == 1 else product * alpha).plus(addend if addend is None or beta == 1 else addend * beta)


EXPANSIONS: dict[tuple[str, str], Expansion] = {
    ("", "Gemm"): _gemm,
    ("", "MatMul"): _matmul,
    ("", "MatMulInteger"): _matmul_integer,
    ("", "QLinearMatMul"): _qlinear_matmul,
    (MICROSOFT, "DynamicQuantizeMatMul"): _dynamic_quantize_matmul,
    (MICROSOFT, "MatMulIntegerToFloat"): _matmul_integer_to_float,
    (MICROSOFT, "QGemm"): _qgemm,
}
