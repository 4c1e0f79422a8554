"""Expansions of the ops that read weights which are quantised in blocks. Those weights stay packed."""

import math

import numpy as np
from onnx import TensorProto

from dispatchlens.workspace.importers.onnx.building import Builder, Expansion, UnsupportedError, Value, refuse_given
from dispatchlens.workspace.importers.onnx.graphs import MICROSOFT
from dispatchlens.workspace.importers.onnx.linalg_ops import BLOCK_PRODUCT
from dispatchlens.workspace.importers.onnx.quantized_ops import BYTES, dequantized, is_single, quantized_source
from dispatchlens.workspace.importers.onnx.tensors import NARROW_BITS, Tensor, numpy_type

_PACKED_TYPES = (TensorProto.UINT4, TensorProto.INT4, TensorProto.UINT8, TensorProto.INT8)


def _constant(b: Builder, x: Value, name: str) -> Tensor:
    if (stored := b.stored(x)) is None:
        raise UnsupportedError(f"its `{name}` must be a constant")
    return stored


def _product(
    b: Builder, x: Value, weight: Tensor, scale: Value, zero: Value | None, has_columns_first: bool, usual_zero: int = 0
) -> Value:
    """Returns a product in f32. The weight has the axes block and element of the block, after or before its columns."""
    if has_columns_first:
        columns, blocks, block_size = weight.shape
    else:
        blocks, block_size, columns = weight.shape
    *outer, depth = x.sizes()
    row_count = math.prod(outer)
    rows = x.widened()
    if isinstance(depth, int) and depth < blocks * block_size:
        rows = b.op("Pad", rows.reshape(row_count, depth), [0, 0, 0, blocks * block_size - depth])
    rows = rows.reshape(row_count, blocks, block_size)
    per_block = (columns, blocks) if has_columns_first else (blocks, columns)
    given = (value if value.element in BYTES else value.cast(rows.element) for value in (scale, zero) if value)
    parameters = (b.op("Expand", each, per_block) if is_single(each) else each.reshape(*per_block) for each in given)
    (product,) = b.own_op(
        BLOCK_PRODUCT,
        rows,
        b.constant(weight, stays_packed=True),
        *parameters,
        results=[(rows.element, (rows.shape[0], columns))],
        has_columns_first=int(has_columns_first),
        usual_zero=usual_zero,
    )
    return product.reshape(*outer, columns)


def product_with_weight(b: Builder, x: Value, weight: Value, has_columns_first: bool) -> Value | None:
    """Returns a product that takes in the `DequantizeLinear` of a constant matrix, or None if the weight has none.

    A matrix that has one scale, or one for each column, is a single block.
    """
    source = quantized_source(b, weight)
    stored = source and b.stored(source.values)
    if not (source and stored and stored.element in _PACKED_TYPES and weight.rank == 2):
        return None
    depth_axis = int(has_columns_first)
    depth, columns = stored.shape[depth_axis], stored.shape[1 - depth_axis]
    if not is_single(source.scale) and (source.axis == depth_axis) != bool(source.block_size):
        return None
    block_size = depth if is_single(source.scale) else source.block_size or depth
    if not stored.size or depth % block_size or x.shape[-1] not in (None, depth):
        return None
    blocks = (depth // block_size, block_size)
    stored = stored.viewed((columns, *blocks) if has_columns_first else (*blocks, columns))
    if stored.element in NARROW_BITS and stored.shape[-1] % 2:  # IREE needs each row to start at a byte.
        return None
    return _product(b, x, stored, source.scale, source.zero, has_columns_first).cast(x.element)


def _unpacked(packed: Tensor, bits: int, rows: int) -> np.ndarray:
    """Returns the fields of each row of bytes, the lowest bits first."""
    fields: np.ndarray = packed.data.reshape(rows, -1, 1) >> np.arange(0, 8, bits, dtype=np.uint8)
    fields &= (1 << bits) - 1
    return fields.reshape(rows, -1)


def _matmul_n_bits(
    b: Builder,
    x: Value,
    weight: Value,
    scales: Value,
    zero_points: Value | None = None,
    g_idx: Value | None = None,
    bias: Value | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
) -> Value:
    """`accuracy_level` allows a less exact product, and does not ask for one."""
    refuse_given(g_idx=g_idx)
    if bits not in (2, 4, 8):
        raise UnsupportedError(f"its `bits` of {bits} is not supported")
    blocks = -(-K // block_size)
    stored = _constant(b, weight, "B")
    if stored.data.size * 8 != N * blocks * block_size * bits:
        raise ValueError(f"B has {stored.data.size} bytes, for {N} rows of {blocks} blocks")
    if bits == 2:
        stored = Tensor.of(stored.name, _unpacked(stored, bits, N).astype(numpy_type(TensorProto.UINT4)))
    stored = stored.viewed((N, blocks, block_size), TensorProto.UINT8 if bits == 8 else TensorProto.UINT4)
    if zero_points and zero_points.element == TensorProto.UINT8:
        packed = _constant(b, zero_points, "zero_points")
        zero_points = b.constant(Tensor.of(packed.name, _unpacked(packed, bits, N)[:, :blocks]))
    rows = x.reshape(*x.sizes()[:-1], K)
    product = _product(b, rows, stored, scales, zero_points, has_columns_first=True, usual_zero=1 << bits - 1)
    return product.plus(bias).cast(x.element)


def _gather_block_quantized(
    b: Builder,
    data: Value,
    indices: Value,
    scales: Value,
    zero_points: Value | None = None,
    *,
    gather_axis: int = 0,
    quantize_axis: int = 1,
    block_size: int = 128,
    bits: int = 4,
) -> Value:
    """Gathers rows of bytes, and unpacks only those."""
    table = _constant(b, data, "data")
    refuse_given(gather_axis=gather_axis % data.rank, quantize_axis=quantize_axis % data.rank != data.rank - 1)
    bits = NARROW_BITS.get(table.element, bits)
    per_byte = 8 // bits
    *outer, width = table.shape
    usual_zero = 0
    if table.element == TensorProto.UINT8:  # Its shape counts bytes.
        width, usual_zero = width * per_byte, 1 << bits - 1
        if zero_points:
            packed = _constant(b, zero_points, "zero_points")
            unpacked = _unpacked(packed, bits, math.prod(outer))[:, : scales.static_size(-1)]
            zero_points = b.constant(Tensor.of(packed.name, unpacked.reshape(*outer, -1)))
    if width % per_byte:
        rows = data.take(indices)
    else:
        row_bytes = b.constant(table.viewed((*outer, width // per_byte, 1), TensorProto.UINT8)).take(indices)
        fields = row_bytes.cast(TensorProto.INT32) / (1 << np.arange(0, 8, bits, dtype=np.int32))
        sign = 1 << bits - 1 if table.element in (TensorProto.INT4, TensorProto.INT2) else 0
        rows = (b.op("Mod", fields + sign, 1 << bits) - sign).reshape(*fields.sizes()[:-2], width)
    if zero_points:
        zero_points = zero_points.take(indices)
    else:
        rows = rows.cast(TensorProto.INT32) - usual_zero
    return dequantized(b, rows, scales.take(indices), zero_points, -1, block_size).cast(scales.element)


EXPANSIONS: dict[tuple[str, str], Expansion] = {
    (MICROSOFT, "GatherBlockQuantized"): _gather_block_quantized,
    (MICROSOFT, "MatMulNBits"): _matmul_n_bits,
}
