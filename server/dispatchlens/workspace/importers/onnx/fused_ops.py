"""Expansions of activations, and of the products that ONNX Runtime fuses with their neighbours."""

import math
from collections.abc import Sequence
from typing import Any

from dispatchlens.workspace.importers.onnx.building import Builder, Expansion, UnsupportedError, Value
from dispatchlens.workspace.importers.onnx.graphs import MICROSOFT

# The attributes of each activation that can be fused, in the order of `activation_params`.
_ACTIVATIONS = {
    "Relu": (),
    "Sigmoid": (),
    "Tanh": (),
    "Softplus": (),
    "HardSwish": (),
    "LeakyRelu": ("alpha",),
    "Elu": ("alpha",),
    "HardSigmoid": ("alpha", "beta"),
}


def _gelu(b: Builder, x: Value, bias: Value | None = None) -> Value:
    wide = x.widened().plus(bias)
    return (wide * (b.op("Erf", wide / math.sqrt(2)) + 1) * 0.5).cast(x.element)


def _fast_gelu(b: Builder, x: Value, bias: Value | None = None) -> Value:
    wide = x.widened().plus(bias)
    inner = (wide + wide * wide * wide * 0.044715) * math.sqrt(2 / math.pi)
    return (wide * (b.op("Tanh", inner) + 1) * 0.5).cast(x.element)


def _swish(b: Builder, x: Value, *, alpha: float = 1.0) -> Value:
    return x * b.op("Sigmoid", x if alpha == 1 else x * alpha)


def _quick_gelu(b: Builder, x: Value, *, alpha: float = 1.702) -> Value:
    return _swish(b, x, alpha=alpha)


def _fused_matmul(
    b: Builder,
    left: Value,
    right: Value,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Value:
    product = _transposed(left, transA, transBatchA) @ _transposed(right, transB, transBatchB)
    return product if alpha == 1 else product * alpha


def _transposed(x: Value, swaps_matrix: int, has_rows_first: int) -> Value:
    if x.rank < 2 or not (swaps_matrix or has_rows_first):
        return x
    *batch, rows, columns = [*range(1, x.rank - 1), 0, x.rank - 1] if has_rows_first else range(x.rank)
    return x.transpose(*batch, columns, rows) if swaps_matrix else x.transpose(*batch, rows, columns)


def _fused_gemm(
    b: Builder,
    left: Value,
    right: Value,
    addend: Value | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    activation: bytes,
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
) -> Value:
    product = _fused_matmul(b, left, right, alpha=alpha, transA=transA, transB=transB)
    total = product.plus(addend if addend is None or beta == 1 else addend * beta)
    return _activated(b, total, activation.decode(), [activation_alpha, activation_beta])


def _fused_conv(
    b: Builder,
    x: Value,
    weight: Value,
    bias: Value | None = None,
    addend: Value | None = None,
    *,
    auto_pad: bytes = b"NOTSET",
    dilations: Sequence[int] | None = None,
    group: int = 1,
    kernel_shape: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
    activation: bytes = b"",
    activation_params: Sequence[float] = (),
) -> Value:
    window: dict[str, Any] = {"dilations": dilations, "kernel_shape": kernel_shape, "pads": pads, "strides": strides}
    total = b.op("Conv", *filter(None, (x, weight, bias)), auto_pad=auto_pad, group=group, **window).plus(addend)
    return _activated(b, total, activation.decode(), activation_params) if activation else total


def _activated(b: Builder, x: Value, activation: str, parameters: Sequence[Any]) -> Value:
    if activation == "Clip":
        return b.op("Clip", x, *parameters)
    if activation not in _ACTIVATIONS:
        raise UnsupportedError(f"its `activation` {activation} is not supported")
    return b.op(activation, x, **dict(zip(_ACTIVATIONS[activation], parameters)))


EXPANSIONS: dict[tuple[str, str], Expansion] = {
    ("", "Swish"): _swish,
    (MICROSOFT, "BiasGelu"): _gelu,
    (MICROSOFT, "FastGelu"): _fast_gelu,
    (MICROSOFT, "FusedConv"): _fused_conv,
    (MICROSOFT, "FusedGemm"): _fused_gemm,
    (MICROSOFT, "FusedMatMul"): _fused_matmul,
    (MICROSOFT, "Gelu"): _gelu,
    (MICROSOFT, "QuickGelu"): _quick_gelu,
    (MICROSOFT, "TransposeMatMul"): _fused_matmul,
}
