"""Expansions of attention and of rotary position embeddings.

Within this file, queries, keys and values have the axes batch, head, position and channel.
"""

import math
from collections.abc import Sequence

import numpy as np
from onnx import TensorProto

from dispatchlens.workspace.importers.onnx.building import (
    Builder,
    Expansion,
    Outputs,
    Size,
    UnsupportedError,
    Value,
    refuse_given,
)
from dispatchlens.workspace.importers.onnx.graphs import MICROSOFT

_MASK_FILTER = -10000.0  # What ONNX Runtime adds to the score of a padded key.
_LOWEST = float(np.finfo(np.float32).min)


def _split_heads(x: Value, heads: int) -> Value:
    if x.rank != 3:
        raise UnsupportedError(f"'{x.name}' has {x.rank} axes, and only 3 are supported")
    return x.reshape(x.size(0), x.size(1), heads, x.static_size(2) // heads).transpose(0, 2, 1, 3)


def _merge_heads(x: Value) -> Value:
    return x.transpose(0, 2, 1, 3).reshape(x.size(0), x.size(2), x.static_size(1) * x.static_size(3))


def _parts(x: Value, widths: Sequence[int]) -> list[Value]:
    return [x.slice(-1, sum(widths[:index]), sum(widths[: index + 1])) for index in range(len(widths))]


def _after(b: Builder, past: Value | None, new: Value) -> Value:
    return new if past is None or past.shape[2] == 0 else b.op("Concat", past, new, axis=2)


def _grouped_product(left: Value, right: Value) -> Value:
    """Multiplies each head of `left` by the head of `right` that its group shares."""
    heads, shared_heads = left.static_size(1), right.static_size(1)
    if heads == shared_heads:
        return left @ right
    batch, _, rows, depth = left.sizes()
    product = left.reshape(batch, shared_heads, rows * (heads // shared_heads), depth) @ right
    return product.reshape(batch, heads, rows, right.size(3))


def _scores(b: Builder, query: Value, key: Value, scale: float, softcap: float = 0.0) -> Value:
    scores = _grouped_product(query.widened(), key.widened().transpose(0, 1, 3, 2))
    scores *= scale or 1 / math.sqrt(query.static_size(3))
    return b.op("Tanh", scores / softcap) * softcap if softcap else scores


def _attended(b: Builder, scores: Value, value: Value) -> Value:
    return _grouped_product(b.op("Softmax", scores, axis=-1), value.widened()).cast(value.element)


def _causal(b: Builder, scores: Value, past: Value | None, hidden: float = _LOWEST) -> Value:
    """Hides from each query the keys that come after it."""
    positions = b.range(scores.size(2)) + (past.size(2) if past else 0)
    return b.op("Where", b.op("LessOrEqual", b.range(scores.size(3)), positions.unsqueeze(1)), scores, hidden)


def _padded(b: Builder, scores: Value, mask: Value | None, mask_filter: float) -> Value:
    """Applies ONNX Runtime's mask, which has a flag for each key, or the end and perhaps the start of each sequence."""
    if mask is None:
        return scores
    if mask.rank == 1:
        batch, length = scores.size(0), mask.shape[0]
        if isinstance(batch, int) and length not in (None, batch, 2 * batch):
            raise UnsupportedError(f"a mask of {length} numbers for a batch of {batch} is not supported")
        bounds = b.op("Concat", mask, mask * 0, axis=0).cast(TensorProto.INT64)  # Missing starts are zeros.
        end, start = (bounds.take(b.range(batch) + first).unsqueeze(1, 2, 3) for first in (0, batch))
        keys = b.range(scores.size(3))
        is_kept = b.op("And", b.op("GreaterOrEqual", keys, start), b.op("Less", keys, end))
    elif mask.rank in (2, 3):
        is_kept = b.op("Greater", mask.unsqueeze(1, 2) if mask.rank == 2 else mask.unsqueeze(1), 0)
    else:
        raise UnsupportedError(f"a mask with {mask.rank} axes is not supported")
    return b.op("Where", is_kept, scores, scores + mask_filter)


def _rotated(b: Builder, x: Value, cos: Value, sin: Value, is_interleaved: int) -> Value:
    """Rotates the first channels of each head in pairs. The angles have the axes batch, position and pair."""
    half, width = cos.static_size(-1), x.static_size(3)
    cos, sin = (table.cast(x.element).unsqueeze(1) for table in (cos, sin))
    if is_interleaved:
        first, second = (b.op("Slice", x, [start], [2 * half], [3], [2]) for start in (0, 1))
    else:
        first, second = _parts(x, [half, half])
    pair = [first * cos - second * sin, second * cos + first * sin]
    if is_interleaved:
        pair = [b.op("Concat", *(part.unsqueeze(4) for part in pair), axis=4).reshape(*x.sizes()[:3], 2 * half)]
    rest = [x.slice(3, 2 * half, width)] if 2 * half < width else []
    return b.op("Concat", *pair, *rest, axis=3)


def _rotary_embedding(
    b: Builder,
    x: Value,
    cos_cache: Value,
    sin_cache: Value,
    position_ids: Value | None = None,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Value:
    cos, sin = (table.take(position_ids) if position_ids else table for table in (cos_cache, sin_cache))
    if rotary_embedding_dim:
        cos, sin = (table.slice(-1, 0, rotary_embedding_dim // 2) for table in (cos, sin))
    if x.rank == 4:
        return _rotated(b, x, cos, sin, interleaved)
    heads = num_heads or x.static_size(2) // (2 * cos.static_size(-1))
    return _merge_heads(_rotated(b, _split_heads(x, heads), cos, sin, interleaved))


def _runtime_rotary_embedding(
    b: Builder,
    x: Value,
    position_ids: Value,
    cos_cache: Value,
    sin_cache: Value,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
    is_packed_batching: int = 0,
) -> Value:
    refuse_given(scale=scale != 1, is_packed_batching=is_packed_batching)
    if position_ids.rank < 2:  # It is the position of the first token.
        position_ids = (b.range(x.size(-2)) + position_ids.reshape(1)).unsqueeze(0)
    layout = {"interleaved": interleaved, "num_heads": num_heads, "rotary_embedding_dim": rotary_embedding_dim}
    return _rotary_embedding(b, x, cos_cache, sin_cache, position_ids, **layout)


def _attention(
    b: Builder,
    query: Value,
    key: Value,
    value: Value,
    attn_mask: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    nonpad_kv_seqlen: Value | None = None,
    *,
    is_causal: int = 0,
    q_num_heads: int = 0,
    kv_num_heads: int = 0,
    scale: float = 0.0,
    softcap: float = 0.0,
    softmax_precision: int = TensorProto.FLOAT,
    qk_matmul_output_mode: int = 0,
) -> Outputs:
    refuse_given(nonpad_kv_seqlen=nonpad_kv_seqlen, softmax_precision=softmax_precision == TensorProto.DOUBLE)
    has_merged_heads = query.rank == 3
    if has_merged_heads:
        query, key, value = map(_split_heads, (query, key, value), (q_num_heads, kv_num_heads, kv_num_heads))
    key, value = _after(b, past_key, key), _after(b, past_value, value)
    scores = _scores(b, query, key, scale, softcap)
    if attn_mask and attn_mask.element == TensorProto.BOOL:
        scores = b.op("Where", attn_mask, scores, -math.inf)
    else:
        scores = scores.plus(attn_mask)
    if is_causal:
        scores = _causal(b, scores, past_key, -math.inf)
    output = _attended(b, scores, value)
    if attn_mask:  # A query that sees no key gives zeros.
        seen = b.op("ReduceSum", b.op("Greater", scores, -math.inf).cast(TensorProto.FLOAT), [3])
        output = b.op("Where", b.op("Greater", seen, 0), output, 0)
    return _merge_heads(output) if has_merged_heads else output, key, value


def _multi_head_attention(
    b: Builder,
    query: Value,
    key: Value,
    value: Value,
    bias: Value | None = None,
    key_padding_mask: Value | None = None,
    attention_bias: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    past_sequence_length: Value | None = None,
    cache_indirection: Value | None = None,
    *,
    num_heads: int,
    mask_filter_value: float = _MASK_FILTER,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> Outputs:
    refuse_given(past_sequence_length=past_sequence_length, cache_indirection=cache_indirection)
    width = query.static_size(-1)
    query_bias, key_bias, value_bias = (
        _parts(bias, [width, width, bias.static_size(0) - 2 * width]) if bias else [None] * 3
    )
    query = _split_heads(query.plus(query_bias), num_heads)
    if key.rank == 3:  # Otherwise they come from a cache, and have their heads and their bias.
        key, value = _split_heads(key.plus(key_bias), num_heads), _split_heads(value.plus(value_bias), num_heads)
    key, value = _after(b, past_key, key), _after(b, past_value, value)
    scores = _padded(b, _scores(b, query, key, scale).plus(attention_bias), key_padding_mask, mask_filter_value)
    if unidirectional and query.shape[2] != 1:
        scores = _causal(b, scores, past_key)
    return _merge_heads(_attended(b, scores, value)), key, value


def _projected_attention(
    b: Builder,
    x: Value,
    weights: Value,
    bias: Value | None = None,
    mask_index: Value | None = None,
    past: Value | None = None,
    attention_bias: Value | None = None,
    past_sequence_length: Value | None = None,
    *,
    num_heads: int,
    qkv_hidden_sizes: Sequence[int] = (),
    mask_filter_value: float = _MASK_FILTER,
    scale: float = 0.0,
    unidirectional: int = 0,
    do_rotary: int = 0,
    rotary_embedding_dim: int = 0,
    past_present_share_buffer: int = 0,
) -> Outputs:
    refuse_given(
        do_rotary=do_rotary,
        past_present_share_buffer=past_present_share_buffer,
        past_sequence_length=past_sequence_length,
    )
    projected = _parts((x @ weights).plus(bias), qkv_hidden_sizes or [weights.static_size(1) // 3] * 3)
    query, key, value = (_split_heads(part, num_heads) for part in projected)
    past_key, past_value = (past.take(np.array(index, np.int64)) if past else None for index in (0, 1))
    key, value = _after(b, past_key, key), _after(b, past_value, value)
    scores = _padded(b, _scores(b, query, key, scale).plus(attention_bias), mask_index, mask_filter_value)
    if unidirectional:
        scores = _causal(b, scores, past_key)
    present = b.op("Concat", key.unsqueeze(0), value.unsqueeze(0), axis=0) if b.has_output(1) else None
    return _merge_heads(_attended(b, scores, value)), present


def _group_query_attention(
    b: Builder,
    query: Value,
    key: Value | None = None,
    value: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    seqlens_k: Value | None = None,
    total_sequence_length: Value | None = None,
    cos_cache: Value | None = None,
    sin_cache: Value | None = None,
    position_ids: Value | None = None,
    attention_bias: Value | None = None,
    head_sink: Value | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    scale: float = 0.0,
    softcap: float = 0.0,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
    local_window_size: int = -1,
    smooth_softmax: int = 0,
    qk_output: int = 0,
) -> Outputs:
    """The cache may be longer than the tokens in it. `seqlens_k` is the last position of each sequence."""
    refuse_given(head_sink=head_sink, smooth_softmax=smooth_softmax == 1, qk_output=qk_output)
    if not (seqlens_k and total_sequence_length):
        raise ValueError("the lengths of the sequences are missing")
    heads = (num_heads, kv_num_heads, kv_num_heads)
    if not (key and value):
        query, key, value = _parts(query, [query.static_size(2) // sum(heads) * count for count in heads])
    query, key, value = map(_split_heads, (query, key, value), heads)
    batch, _, new_length, _ = query.sizes()
    # A first prompt may be padded at its end, and then has more tokens than `seqlens_k` counts.
    lengths = seqlens_k.cast(TensorProto.INT64).reshape(batch, 1) + 1
    starts = b.op("Max", lengths - new_length, 0)
    positions = starts + b.range(new_length)
    if do_rotary:
        if not (cos_cache and sin_cache):
            raise ValueError("the tables of angles are missing")
        cos, sin = (table.take(position_ids or positions) for table in (cos_cache, sin_cache))
        query, key = (_rotated(b, x, cos, sin, rotary_interleaved) for x in (query, key))
    slots = b.range(_cache_length(b, past_key, total_sequence_length))
    key, value = _cached(b, past_key, key, starts, slots), _cached(b, past_value, value, starts, slots)
    scores = _scores(b, query, key, scale, softcap).plus(attention_bias)
    distances = positions.unsqueeze(1, 3) - slots
    is_seen = b.op("And", b.op("GreaterOrEqual", distances, 0), b.op("Less", slots, lengths.unsqueeze(1, 2)))
    if local_window_size > 0:
        is_seen = b.op("And", is_seen, b.op("Less", distances, local_window_size))
    return _merge_heads(_attended(b, b.op("Where", is_seen, scores, _LOWEST), value)), key, value


def _cache_length(b: Builder, past: Value | None, total_length: Value) -> Size:
    """Returns the length of the cache after the op. It grows only if it is too short."""
    stored, stated = b.stored(total_length), b.stated_shape(1)
    known = int(stored.array().item()) if stored else stated[2] if stated else None
    total = total_length.cast(TensorProto.INT64).reshape(1) if known is None else known
    before = past.size(2) if past else 0
    return max(total, before) if isinstance(total, int) and isinstance(before, int) else b.op("Max", total, before)


def _cached(b: Builder, past: Value | None, new: Value, starts: Value, slots: Value) -> Value:
    """Returns a cache with the new tokens of each sequence from its start on, and zeros after them."""
    rows = _after(b, past, new)
    batch, heads, length, width = rows.sizes()
    past_length = past.size(2) if past else 0
    sources = b.op("Where", b.op("Less", slots, starts), slots, slots - starts + past_length)
    indices = b.op("Min", sources, length - 1) + (b.range(batch) * length).unsqueeze(1)
    taken = rows.transpose(0, 2, 1, 3).reshape(batch * length, heads, width).take(indices).transpose(0, 2, 1, 3)
    return b.op("Where", b.op("Less", sources, length).unsqueeze(1, 3), taken, 0)


EXPANSIONS: dict[tuple[str, str], Expansion] = {
    ("", "Attention"): _attention,
    ("", "RotaryEmbedding"): _rotary_embedding,
    (MICROSOFT, "Attention"): _projected_attention,
    (MICROSOFT, "GroupQueryAttention"): _group_query_attention,
    (MICROSOFT, "MultiHeadAttention"): _multi_head_attention,
    (MICROSOFT, "RotaryEmbedding"): _runtime_rotary_embedding,
}
