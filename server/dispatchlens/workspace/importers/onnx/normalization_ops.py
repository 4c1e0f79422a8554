"""Expansions of layer normalisation and RMS normalisation, alone and fused with what comes before them."""

import math

import numpy as np
from onnx import TensorProto

from dispatchlens.workspace.importers.onnx.building import Builder, Expansion, Outputs, Value
from dispatchlens.workspace.importers.onnx.graphs import MICROSOFT

_FUSED_EPSILON = 1e-12


def _layer_norm(
    b: Builder,
    x: Value,
    scale: Value,
    bias: Value | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = TensorProto.FLOAT,
) -> Value:
    inputs = (value.widened() for value in (x, scale, bias) if value)
    return b.op("LayerNormalization", *inputs, axis=axis, epsilon=epsilon, stash_type=stash_type).cast(scale.element)


def _rms_norm(
    b: Builder, x: Value, scale: Value, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = TensorProto.FLOAT
) -> Value:
    wide = x.cast(stash_type) if stash_type == TensorProto.DOUBLE else x.widened()
    axes = range(axis % x.rank, x.rank)
    mean_square = b.op("ReduceSum", wide * wide, axes) / math.prod(map(x.static_size, axes))
    inverse = b.op("Reciprocal", b.op("Sqrt", mean_square + epsilon))
    return (wide * inverse * scale.cast(wide.element)).cast(scale.element)


def _skip_layer_norm(
    b: Builder,
    x: Value,
    skip: Value,
    gamma: Value,
    beta: Value | None = None,
    bias: Value | None = None,
    *,
    epsilon: float = _FUSED_EPSILON,
) -> Outputs:
    total = x.widened().plus(skip).plus(bias)
    return _layer_norm(b, total, gamma, beta, epsilon=epsilon).cast(x.element), None, None, total.cast(x.element)


def _skip_rms_norm(
    b: Builder, x: Value, skip: Value, gamma: Value, bias: Value | None = None, *, epsilon: float = _FUSED_EPSILON
) -> Outputs:
    total = x.widened().plus(skip).plus(bias)
    return _rms_norm(b, total, gamma, epsilon=epsilon).cast(x.element), None, None, total.cast(x.element)


def _embed_layer_norm(
    b: Builder,
    input_ids: Value,
    segment_ids: Value | None = None,
    words: Value | None = None,
    positions: Value | None = None,
    segments: Value | None = None,
    gamma: Value | None = None,
    beta: Value | None = None,
    mask: Value | None = None,
    position_ids: Value | None = None,
    *,
    epsilon: float = _FUSED_EPSILON,
    mask_index_type: int = 1,
) -> Outputs:
    """The second output is the length of each sequence, as `Attention` takes it."""
    if not (words and positions and gamma):
        raise ValueError("an embedding or the scale is missing")
    placed = positions.take(position_ids) if position_ids else positions.slice(0, 0, input_ids.size(1))
    total = words.take(input_ids).widened().plus(placed)
    if segments and segment_ids:
        total = total.plus(segments.take(segment_ids))
    present = b.op("Equal", mask, 1).cast(TensorProto.INT32) if mask else input_ids * np.array(0, np.int32)
    lengths = b.op("ReduceSum", present, [1], keepdims=0)
    return _layer_norm(b, total, gamma, beta, epsilon=epsilon), lengths, total.cast(words.element)


EXPANSIONS: dict[tuple[str, str], Expansion] = {
    ("", "RMSNormalization"): _rms_norm,
    (MICROSOFT, "EmbedLayerNormalization"): _embed_layer_norm,
    (MICROSOFT, "LayerNormalization"): _layer_norm,
    (MICROSOFT, "SimplifiedLayerNormalization"): _rms_norm,
    (MICROSOFT, "SkipLayerNormalization"): _skip_layer_norm,
    (MICROSOFT, "SkipSimplifiedLayerNormalization"): _skip_rms_norm,
}
