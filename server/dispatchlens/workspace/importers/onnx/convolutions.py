"""Expansions of convolutions: those of bytes, which sum in i32, and the depthwise one of volumes, which IREE lacks."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from onnx import TensorProto

from dispatchlens.workspace.importers.onnx.building import Builder, Expansion, Size, Value, refuse_given
from dispatchlens.workspace.importers.onnx.graphs import MICROSOFT
from dispatchlens.workspace.importers.onnx.integer_products import byte_operands, requantized, zero_point_of
from dispatchlens.workspace.importers.onnx.linalg_ops import CONVOLUTION
from dispatchlens.workspace.importers.onnx.quantized_ops import (
    BYTES,
    is_single,
)

_VOLUME_RANK = 5


class _Window(NamedTuple):
    """The attributes of a convolution."""

    auto_pad: bytes = b"NOTSET"
    dilations: Sequence[int] | None = None
    group: int = 1
    kernel_shape: Sequence[int] | None = None
    pads: Sequence[int] | None = None
    strides: Sequence[int] | None = None


def _window_of(attributes: dict[str, Any]) -> _Window:
    refuse_given(**{name: value for name, value in attributes.items() if name not in _Window._fields})
    return _Window(**{name: value for name, value in attributes.items() if name in _Window._fields})


def _pads(x: Value, window: _Window, reaches: Sequence[int], strides: Sequence[int]) -> list[int]:
    """Returns the padding before each spatial axis, and then that after each."""
    if not window.auto_pad.startswith(b"SAME"):
        return [*(window.pads or [0] * 2 * len(reaches))]
    totals = [
        reach - 1 if stride == 1 else max(reach - (x.static_size(axis) % stride or stride), 0)
        for axis, (reach, stride) in enumerate(zip(reaches, strides), 2)
    ]
    less, more = [total // 2 for total in totals], [total - total // 2 for total in totals]
    return less + more if window.auto_pad == b"SAME_UPPER" else more + less


def _padded(b: Builder, x: Value, zero: Value | None, pads: Sequence[int]) -> Value:
    """Pads with the zero point, which stays on the device: `Pad` would have the host read it."""
    if not any(pads):
        return x
    count = len(pads) // 2
    all_pads = [0, 0, *pads[:count], 0, 0, *pads[count:]]
    if zero is None:
        return b.op("Pad", x, all_pads)
    return b.op("BitwiseXor", b.op("Pad", b.op("BitwiseXor", x, zero), all_pads), zero)


def _sums_of_windows(
    b: Builder, x: Value, weight: Value, x_zero: Value | None, weight_zero: Value | None, window: _Window
) -> Value:
    """Sums bytes in i32, and floats in their own type."""
    filters, channels, *sides = (weight.static_size(axis) for axis in range(weight.rank))
    strides, dilations = (steps or [1] * len(sides) for steps in (window.strides, window.dilations))
    groups = window.group
    if x.rank != weight.rank or x.shape[1] not in (None, groups * channels) or filters % groups:
        raise ValueError(f"filters of {list(weight.shape)} in {groups} groups meet an image of {list(x.shape)}")
    reaches = [(side - 1) * dilation + 1 for side, dilation in zip(sides, dilations, strict=True)]
    zeros = []
    if x.element in BYTES:
        x_zero, weight_zero = zero_point_of(b, x_zero, x).reshape(), zero_point_of(b, weight_zero, weight)
        zeros = [x_zero, weight_zero.reshape(groups, filters // groups) if weight_zero.rank else weight_zero]
    x = _padded(b, x, x_zero, _pads(x, window, reaches, strides))
    places = [size and (size - reach) // stride + 1 for size, reach, stride in zip(x.shape[2:], reaches, strides)]
    images, _, *image_sides = x.sizes()
    (sums,) = b.own_op(
        CONVOLUTION,
        x.reshape(images, groups, channels, *image_sides),
        weight.reshape(groups, filters // groups, channels, *sides),
        *zeros,
        results=[(TensorProto.INT32 if zeros else x.element, (x.shape[0], groups, filters // groups, *places))],
        strides=" ".join(map(str, strides)),
        dilations=" ".join(map(str, dilations)),
    )
    place_counts: list[Size] = sums.sizes()[3:]
    return sums.reshape(images, filters, *place_counts)


def _by_filter(parameter: Value, sums: Value) -> Value:
    """Returns a value for each filter in a shape that broadcasts to a convolution's result."""
    return parameter.reshape() if is_single(parameter) else parameter.reshape(parameter.size(0), *[1] * (sums.rank - 2))


def _conv_integer(
    b: Builder, x: Value, weight: Value, x_zero: Value | None = None, weight_zero: Value | None = None, **window: Any
) -> Value:
    return _sums_of_windows(b, x, weight, x_zero, weight_zero, _window_of(window))


def _qlinear_conv(
    b: Builder,
    x: Value,
    x_scale: Value,
    x_zero: Value,
    weight: Value,
    weight_scale: Value,
    weight_zero: Value,
    scale: Value,
    zero: Value,
    bias: Value | None = None,
    **window: Any,
) -> Value:
    sums = _sums_of_windows(b, x, weight, x_zero, weight_zero, _window_of(window))
    sums = sums.plus(bias and _by_filter(bias, sums))
    return requantized(b, sums, x_scale.reshape() * _by_filter(weight_scale, sums), scale, zero)


def _conv(b: Builder, x: Value, weight: Value, bias: Value | None = None, **attributes: Any) -> Value | None:
    """Takes in the `DequantizeLinear` of both operands. Of other convolutions, it takes only what IREE lacks."""
    sizes = [size for size in weight.shape if size is not None]
    if len(sizes) < weight.rank:
        return None
    operands = byte_operands(b, x, weight, 0, math.prod(sizes[1:]))
    is_depthwise_volume = weight.rank == _VOLUME_RANK and sizes[1] == 1 and attributes.get("group", 1) > 1
    if not (operands or is_depthwise_volume):
        return None
    window = _window_of(attributes)
    if window.auto_pad.startswith(b"SAME") and None in x.shape[2:]:
        return None
    if operands is None:
        sums = _sums_of_windows(b, x.widened(), weight.widened(), None, None, window)
        return sums.plus(bias and _by_filter(bias.widened(), sums)).cast(x.element)
    left, right = operands
    sums = _sums_of_windows(b, left.values, right.values, left.zero, right.zero, window)
    real = sums.cast(TensorProto.FLOAT) * (left.scale.reshape().widened() * _by_filter(right.scale, sums).widened())
    return real.plus(bias and _by_filter(bias, sums)).cast(x.element)


EXPANSIONS: dict[tuple[str, str], Expansion] = {
    ("", "Conv"): _conv,
    ("", "ConvInteger"): _conv_integer,
    ("", "QLinearConv"): _qlinear_conv,
    (MICROSOFT, "QLinearConv"): _qlinear_conv,
}
