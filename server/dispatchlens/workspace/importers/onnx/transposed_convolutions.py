"""Expands a strided `ConvTranspose` to plain convolutions, which multiply no zeros.

IREE would spread the input out among zeros, and convolve all of that. But with a stride `s`, the output `s * q + r`
only gets `x[q - t] * w[s * t + r]`. So each *phase* `r` is a convolution of the input with every `s`th tap of the
filter. The phases become more output channels, which are then interleaved.
"""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from dispatchlens.workspace.importers.onnx.building import Builder, Expansion, Size, Value

_END = np.iinfo(np.int64).max


class _Phases(NamedTuple):
    """The phases along one axis that have the same number of taps."""

    numbers: range
    taps: int


class _Axis(NamedTuple):
    """One spatial axis of the op."""

    side: int
    stride: int
    cut_before: int
    cut_after: int  # The pads, less the output's padding.

    @property
    def phases(self) -> list[_Phases]:
        """No tap of 0 is added to even them out, as it would carry a NaN to outputs that do not depend on it."""
        taps, longer = divmod(self.side, self.stride)
        kinds = [_Phases(range(longer), taps + 1), _Phases(range(longer, self.stride), taps)]
        return [kind for kind in kinds if kind.numbers]

    @property
    def skipped(self) -> int:
        """The first values of `q`, which are cut off whole."""
        return min(self.cut_before // self.stride, self.side // self.stride - 1)

    @property
    def added(self) -> int:
        """The values of `q` past the input's end."""
        return max(math.ceil((self.side - self.cut_after) / self.stride) - 1, 0)


def _conv_transpose(b: Builder, x: Value, w: Value, bias: Value | None = None, **attributes: Any) -> Value | None:
    rank = x.rank - 2
    strides = attributes.get("strides", [1] * rank)
    pads = attributes.get("pads", [0] * 2 * rank)
    extras = attributes.get("output_padding", [0] * rank)
    is_explicit = attributes.get("auto_pad", b"NOTSET") in (b"NOTSET", b"VALID") and "output_shape" not in attributes
    if not is_explicit or None in w.shape or set(attributes.get("dilations", [1])) != {1} or min(pads) < 0:
        return None
    axes = [
        _Axis(w.static_size(2 + axis), strides[axis], pads[axis], pads[rank + axis] - extras[axis])
        for axis in range(rank)
    ]
    if math.prod(strides) == 1 or any(axis.side < axis.stride for axis in axes):
        return None

    groups = attributes.get("group", 1)
    parts = [
        _convolution(b, x, w, bias, groups, axes, phases) for phases in itertools.product(*(a.phases for a in axes))
    ]
    for position, axis in reversed(list(enumerate(axes))):
        if len(axis.phases) > 1:
            parts = [b.op("Concat", *pair, axis=2 + position) for pair in zip(parts[::2], parts[1::2])]
    (phased,) = parts

    # From [batch, group, *phases, filter, *q] to [batch, q, phase, q, phase, ..., group, filter]. With the channels
    # last, as they lie between our convolutions, interleaving moves nothing.
    pairs = [(3 + rank + position, 2 + position) for position in range(rank)]
    interleaved = phased.transpose(0, *itertools.chain(*pairs), 1, 2 + rank)
    lengths = [_length(x, position, axis) * axis.stride for position, axis in enumerate(axes)]
    result = interleaved.reshape(x.size(0), *lengths, groups * w.static_size(1))

    starts = [axis.cut_before - axis.skipped * axis.stride for axis in axes]
    excesses = [(axis.added + 1) * axis.stride - (axis.side - axis.cut_after) for axis in axes]
    if any(starts + excesses):
        result = b.op("Slice", result, starts, [-excess or _END for excess in excesses], range(1, 1 + rank))
    return result.transpose(0, 1 + rank, *range(1, 1 + rank))


def _length(x: Value, position: int, axis: _Axis) -> Size:
    """Returns how many values of `q` are computed."""
    return x.size(2 + position) + (axis.added - axis.skipped)


def _convolution(
    b: Builder, x: Value, w: Value, bias: Value | None, groups: int, axes: Sequence[_Axis], phases: Sequence[_Phases]
) -> Value:
    """Returns some phases of the result, as `[batch, group, *phases, filter, *q]`."""
    rank = len(axes)
    channels, filters = w.static_size(0) // groups, w.static_size(1)
    counts, taps = [len(kind.numbers) for kind in phases], [kind.taps for kind in phases]

    for position, (axis, kind) in reversed(list(enumerate(zip(axes, phases)))):
        w = w.take(np.add.outer(np.array(kind.numbers), axis.stride * np.arange(kind.taps)[::-1]), 2 + position)
    # From [group, channel, filter, phase, tap, phase, tap, ...] to [group, *phases, filter, channel, *taps].
    w = w.reshape(groups, channels, *w.sizes()[1:])
    w = w.transpose(0, *range(3, w.rank, 2), 2, 1, *range(4, w.rank, 2))
    outputs = groups * math.prod(counts) * filters
    if bias:
        bias = b.op("Expand", bias.reshape(groups, 1, filters), [groups, math.prod(counts), filters]).reshape(outputs)

    pads = [*(kind.taps - 1 - axis.skipped for axis, kind in zip(axes, phases)), *(axis.added for axis in axes)]
    result = b.op("Conv", x, w.reshape(outputs, channels, *taps), *filter(None, [bias]), group=groups, pads=pads)
    return result.reshape(x.size(0), groups, *counts, filters, *(_length(x, n, axes[n]) for n in range(rank)))


EXPANSIONS: dict[tuple[str, str], Expansion] = {("", "ConvTranspose"): _conv_transpose}
