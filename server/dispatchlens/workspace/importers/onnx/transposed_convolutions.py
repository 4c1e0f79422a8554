"""Expands a `ConvTranspose` that IREE cannot compile: one with uneven pads, or with a group for each channel.

It gets the form that IREE gives the others, a convolution of the input spread out among zeros, which the graph knows.
"""

from typing import Any

import numpy as np

from dispatchlens.workspace.importers.onnx.building import Builder, Expansion, Value
from dispatchlens.workspace.importers.onnx.linalg_ops import SPREAD

_END = np.iinfo(np.int64).max


def _conv_transpose(b: Builder, x: Value, w: Value, bias: Value | None = None, **attributes: Any) -> Value | None:
    rank = x.rank - 2
    groups = attributes.get("group", 1)
    pads = attributes.get("pads", [0] * 2 * rank)
    is_explicit = attributes.get("auto_pad", b"NOTSET") in (b"NOTSET", b"VALID") and "output_shape" not in attributes
    is_depthwise = groups > 1 and groups == w.shape[0]
    if not is_explicit or None in w.shape or (pads[:rank] == pads[rank:] and not is_depthwise):
        return None

    strides, dilations = (attributes.get(name, [1] * rank) for name in ("strides", "dilations"))
    extras = attributes.get("output_padding", [0] * rank)
    reaches = [(w.static_size(axis) - 1) * dilation for axis, dilation in enumerate(dilations, 2)]
    before = [reach - pad for reach, pad in zip(reaches, pads[:rank], strict=True)]
    after = [reach - pad + extra for reach, pad, extra in zip(reaches, pads[rank:], extras, strict=True)]
    spread = _spread(b, x, strides, [max(gap, 0) for gap in before], [max(gap, 0) for gap in after])
    result = b.op("Conv", spread, _turned(w, groups), *filter(None, [bias]), group=groups, dilations=dilations)
    if min(before + after) >= 0:
        return result
    starts, ends = [max(-gap, 0) for gap in before], [gap if gap < 0 else _END for gap in after]
    return b.op("Slice", result, starts, ends, range(2, x.rank))


def _spread(b: Builder, x: Value, strides: list[int], before: list[int], after: list[int]) -> Value:
    sides = [
        None if side is None else low + (side - 1) * stride + 1 + high
        for side, stride, low, high in zip(x.shape[2:], strides, before, after, strict=True)
    ]
    lists = {"strides": [1, 1, *strides], "before": [0, 0, *before], "after": [0, 0, *after]}
    texts = {name: " ".join(map(str, numbers)) for name, numbers in lists.items()}
    return b.own_op(SPREAD, x, results=[(x.element, (*x.shape[:2], *sides))], **texts)[0]


def _turned(w: Value, groups: int) -> Value:
    """Returns the filters with their taps reversed, and with the input and output channels of each group swapped."""
    channels, filters, *taps = map(w.static_size, range(w.rank))
    for axis, side in enumerate(taps, 2):
        w = w.take(np.arange(side)[::-1], axis)
    swapped = w.reshape(groups, channels // groups, filters, *taps).transpose(0, 2, 1, *range(3, w.rank + 1))
    return swapped.reshape(groups * filters, channels // groups, *taps)


EXPANSIONS: dict[tuple[str, str], Expansion] = {("", "ConvTranspose"): _conv_transpose}
