"""Expansions of the ops on quantised tensors."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from onnx import TensorProto

from dispatchlens.workspace.importers.onnx.building import Builder, Expansion, UnsupportedError, Value, refuse_given
from dispatchlens.workspace.importers.onnx.graphs import MICROSOFT
from dispatchlens.workspace.importers.onnx.linalg_ops import EXTREMES
from dispatchlens.workspace.importers.onnx.tensors import NARROW_BITS, WIDER_TYPES, Tensor, type_name

BYTES = (TensorProto.UINT8, TensorProto.INT8)
_LEAST_INVERTED_SCALE = 2.0**-100
_MOVING_OPS = ("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Pad")
_RANGES: dict[int, tuple[int, int]] = {
    TensorProto.UINT2: (0, 3),
    TensorProto.INT2: (-2, 1),
    TensorProto.UINT4: (0, 15),
    TensorProto.INT4: (-8, 7),
    TensorProto.UINT8: (0, 255),
    TensorProto.INT8: (-128, 127),
    TensorProto.UINT16: (0, 65535),
    TensorProto.INT16: (-32768, 32767),
}


class Quantized(NamedTuple):
    """The operands and attributes of a `DequantizeLinear`."""

    values: Value
    scale: Value
    zero: Value | None
    axis: int
    block_size: int


def quantized_source(b: Builder, x: Value) -> Quantized | None:
    """Returns what a value is dequantised from, if it is."""
    maker = b.maker_of(x)
    if maker is None or maker.op_type != "DequantizeLinear":
        return None
    attributes = {attribute.name: attribute.i for attribute in maker.attribute}
    values, scale, *zeros = map(b.value, filter(None, maker.input))
    zero = without_repeats(b, zeros[0]) if zeros else None
    axis = attributes.get("axis", 1) % max(x.rank, 1)
    return Quantized(values, scale, zero, axis, attributes.get("block_size", 0))


def _own_element(b: Builder, x: Value) -> int:
    """Returns the type that the model gave to a value, which the graph may have widened."""
    # Narrow values come only from constants and from quantising, and all other ops that take them just move them.
    while not (stored := b.stored(x)) and (maker := b.maker_of(x)) and x.element in BYTES:
        source = maker.input[2:] if maker.op_type == "QuantizeLinear" else maker.input
        if maker.op_type not in (*_MOVING_OPS, "QuantizeLinear") or not any(source):
            return next((each.i for each in maker.attribute if each.name == "output_dtype" and each.i), x.element)
        x = b.value(source[0])
    return stored.element if stored else x.element


def is_single(x: Value) -> bool:
    return all(size == 1 for size in x.shape)


def _spread(b: Builder, parameter: Value, x: Value, axis: int, block_size: int) -> Value:
    """Returns scales or zero points in a shape that broadcasts to the tensor that they belong to."""
    if is_single(parameter):
        return parameter.reshape()
    if block_size:
        return parameter.take(b.range(x.size(axis)) / block_size, axis)
    return parameter.reshape(parameter.size(0), *[1] * (x.rank - 1 - axis % x.rank))


def dequantized(b: Builder, x: Value, scale: Value, zero: Value | None, axis: int = 1, block_size: int = 0) -> Value:
    """Returns the real values of quantised ones, in at least f32."""
    scale = scale.widened()
    values = x.cast(scale.element)
    if zero:
        values -= _spread(b, zero.cast(scale.element), x, axis, block_size)
    return values * _spread(b, scale, x, axis, block_size)


def _quantized(
    b: Builder, x: Value, scale: Value, zero: Value | None, element: int, axis: int = 1, block_size: int = 0
) -> Value:
    scales, stored = _spread(b, scale, x, axis, block_size).widened(), b.stored(scale)
    has_reciprocal = stored is not None and stored.size == 1 and _LEAST_INVERTED_SCALE < abs(stored.array().item()) < 1
    steps = x.widened() * b.op("Div", 1, scales) if has_reciprocal and _is_inexact_sum(b, x) else x.widened() / scales
    return rounded_to(b, steps, zero and _spread(b, zero, x, axis, block_size), element)


def rounded_to(b: Builder, steps: Value, zero: Value | None, element: int) -> Value:
    """Returns the nearest integers of a type, for real values that count steps from the zero point."""
    if element not in _RANGES:
        raise UnsupportedError(f"quantising to {type_name(element)} is not supported")
    # By way of int32, since IREE converts a float to any integer as if that were signed.
    if zero is None or is_single(zero):  # Clipped first, a value is rounded and converted by one instruction.
        limits = [zero.cast(steps.element) * -1 + limit if zero else limit for limit in _RANGES[element]]
        whole = b.op("Round", b.op("Clip", steps, *limits)).cast(TensorProto.INT32).plus(zero)
    else:
        whole = b.op("Clip", b.op("Round", steps).plus(zero), *_RANGES[element]).cast(TensorProto.INT32)
    return whole.cast(WIDER_TYPES.get(element, element))


def without_repeats(b: Builder, zero: Value | None) -> Value | None:
    """Returns a single zero point for constant ones that are all equal, as those of symmetric weights are."""
    stored = b.stored(zero)
    if stored is None or stored.size < 2 or (array := stored.array()).min() != array.max():
        return zero
    return b.constant(Tensor.of(stored.name, np.array(array.flat[0])))


def _is_inexact_sum(b: Builder, x: Value) -> bool:
    """Returns whether a value comes from a sum of products, whose rounding depends on the order of its terms anyway."""
    while (maker := b.maker_of(x)) and maker.op_type in ("Relu", "Clip"):
        x = b.value(maker.input[0])
    return maker is not None and maker.op_type in ("Conv", "Gemm", "MatMul")


def dynamically_quantized(b: Builder, x: Value) -> tuple[Value, Value, Value]:
    """Returns unsigned bytes that span the range of a tensor and zero, with their scale and their zero point."""
    low, high = b.own_op(EXTREMES, x, results=[(x.element, ())] * 2)
    scale = b.op("Where", b.op("Equal", low, high), 1, (high - low) / 255)
    zero = _quantized(b, low * -1, scale, None, TensorProto.UINT8)
    return _quantized(b, x, scale, zero, TensorProto.UINT8), scale, zero


def _dequantize_linear(
    b: Builder,
    x: Value,
    x_scale: Value,
    x_zero_point: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Value:
    return dequantized(b, x, x_scale, x_zero_point, axis, block_size).cast(output_dtype or x_scale.element)


def _quantize_linear(
    b: Builder,
    x: Value,
    y_scale: Value,
    y_zero_point: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    saturate: int = 1,
    precision: int = 0,
) -> Value | None:
    refuse_given(precision=precision not in (0, TensorProto.FLOAT, y_scale.element))
    element = _own_element(b, y_zero_point) if y_zero_point else output_dtype or TensorProto.UINT8
    if element not in _RANGES and element not in NARROW_BITS and not block_size and is_single(y_scale):
        return None  # Floats of 8 bits are left to IREE.
    return _quantized(b, x, y_scale, y_zero_point, element, axis, block_size)


def _runtime_dequantize_linear(
    b: Builder, x: Value, scale: Value, zero: Value | None = None, *, axis: int = 1
) -> Value:
    return dequantized(b, x, scale, zero, axis).cast(scale.element)


def _runtime_quantize_linear(b: Builder, x: Value, scale: Value, zero: Value | None = None, *, axis: int = 1) -> Value:
    return _quantized(b, x, scale, zero, _own_element(b, zero) if zero else TensorProto.UINT8, axis)


def _cast(b: Builder, x: Value, *, to: int, saturate: int = 1, round_mode: bytes = b"up") -> None:
    if to in NARROW_BITS:
        raise UnsupportedError(f"IREE cannot cast to {type_name(to)}")


def _on_real_values(op_type: str) -> Expansion:
    """Returns the expansion of an elementwise op whose inputs and output each come with a scale and a zero point."""

    def expand(b: Builder, *inputs: Value, alpha: float | None = None) -> Value:
        count = len(inputs) // 3 * 3
        scale, zero = inputs[count], inputs[-1] if len(inputs) > count + 1 else None
        reals = (dequantized(b, *triple) for triple in zip(inputs[:count:3], inputs[1::3], inputs[2::3]))
        return _quantized(b, b.op(op_type, *reals, alpha=alpha), scale, zero, inputs[0].element)

    return expand


def _qlinear_concat(b: Builder, scale: Value, zero: Value, *inputs: Value, axis: int) -> Value:
    reals = (dequantized(b, *triple) for triple in zip(inputs[::3], inputs[1::3], inputs[2::3]))
    return _quantized(b, b.op("Concat", *reals, axis=axis), scale, zero, zero.element)


def _qlinear_global_average_pool(
    b: Builder, x: Value, x_scale: Value, x_zero: Value, scale: Value, zero: Value, *, channels_last: int = 0
) -> Value:
    refuse_given(channels_last=channels_last)
    return _quantized(b, b.op("GlobalAveragePool", dequantized(b, x, x_scale, x_zero)), scale, zero, x.element)


def _qlinear_average_pool(
    b: Builder,
    x: Value,
    x_scale: Value,
    x_zero: Value | None = None,
    scale: Value | None = None,
    zero: Value | None = None,
    *,
    kernel_shape: Sequence[int],
    auto_pad: bytes = b"NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
    channels_last: int = 0,
) -> Value:
    refuse_given(channels_last=channels_last)
    if scale is None:
        raise ValueError("the scale of the output is missing")
    window: dict[str, Any] = {"kernel_shape": kernel_shape, "auto_pad": auto_pad, "pads": pads, "strides": strides}
    real = dequantized(b, x, x_scale, x_zero)
    pooled = b.op("AveragePool", real, ceil_mode=ceil_mode, count_include_pad=count_include_pad, **window)
    return _quantized(b, pooled, scale, zero, x.element)


EXPANSIONS: dict[tuple[str, str], Expansion] = {
    ("", "Cast"): _cast,
    ("", "DequantizeLinear"): _dequantize_linear,
    ("", "DynamicQuantizeLinear"): dynamically_quantized,
    ("", "QuantizeLinear"): _quantize_linear,
    (MICROSOFT, "DequantizeLinear"): _runtime_dequantize_linear,
    (MICROSOFT, "QLinearAveragePool"): _qlinear_average_pool,
    (MICROSOFT, "QLinearConcat"): _qlinear_concat,
    (MICROSOFT, "QLinearGlobalAveragePool"): _qlinear_global_average_pool,
    (MICROSOFT, "QuantizeLinear"): _runtime_quantize_linear,
    **{(MICROSOFT, f"QLinear{op}"): _on_real_values(op) for op in ("Add", "Mul", "Sigmoid", "LeakyRelu")},
}
