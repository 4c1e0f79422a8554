"""Recognises the usual causes of a numeric error in the values that the ops of a kernel computed."""

import math
import sys
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from dispatchlens_grammar.tree import Op
from dispatchlens_grammar.values.scalars import float_limits, numpy_type
from dispatchlens_grammar.values.types import is_float
from dispatchlens_hal.comparing import is_integer
from dispatchlens_hal.drift.differences import relative_error, scale_of
from dispatchlens_hal.drift.kernel_ops import KernelOp
from dispatchlens_hal.drift.watching import WatchedOp
from dispatchlens_hal.measure.probe_words import Watch
from dispatchlens_hal.protocol.arrays import NumpyArray
from dispatchlens_hal.protocol.drifts import Cause

_SHRINKING_OPS = ("mulf", "divf", "truncf", "exp", "exp2", "powf", "fpowi")
_CLAMPING_OPS = ("minimumf", "minnumf", "minsi", "maximumf", "maxnumf", "maxsi", "fptosi", "fptoui")
_UNDERFLOWING_SHARE = 0.1
_LEAST_CANCELLATION = 8  # A sum cancels if it is this many times smaller than an operand.
_LARGE_ENOUGH = 0.1  # The share of the error that a cancellation must be able to cause.


class Explanation(NamedTuple):
    """Why a site is wrong, and the op to look at."""

    cause: Cause
    text: str
    op: Op | None


def symptoms(ops: Sequence[WatchedOp], error: float, input_magnitude: float) -> Iterator[Explanation]:
    """Yields the overflows, then the underflows, then the cancellations that could cause a kernel's `error`."""
    floats = [op for op in ops if is_float(op.element)]
    yield from _overflows(floats)
    yield from _underflows(floats)
    yield from _cancellations(floats, error, input_magnitude)


def _overflows(ops: Sequence[WatchedOp]) -> Iterator[Explanation]:
    for op in ops:
        # A mask is -inf on purpose, and so is the start of a maximum.
        is_infinite = op.values.greatest == math.inf or (op.values.least == -math.inf and "mul" in op.name)
        if is_infinite and all(math.isfinite(operand.values.total_magnitude) for operand in op.operands):
            largest = float(float_limits(numpy_type(op.element)).max)
            text = f"{op.name} overflows {op.element}, whose largest number is {largest:g}"
            yield Explanation("overflow", text, op.source.op)


def _underflows(ops: Sequence[WatchedOp]) -> Iterator[Explanation]:
    for op in filter(lambda op: op.name.endswith(_SHRINKING_OPS), ops):
        smallest = float(float_limits(numpy_type(op.element)).tiny)
        new_zeros = _zero_share(op.values) - sum(_zero_share(operand.values) for operand in op.operands)
        # New zeros prove an underflow only if every operand was watched. An exponential makes zeros on purpose.
        is_known = len(op.operands) == len(op.source.operands) and not op.name.endswith(("exp", "exp2"))
        if _magnitude(op.values) < smallest or (is_known and new_zeros > _UNDERFLOWING_SHARE):
            text = (
                f"{op.name} underflows {op.element}, whose smallest normal number is {smallest:.2g}: its results "
                f"average {_magnitude(op.values):.2g}, and {_zero_share(op.values):.0%} of them are 0"
            )
            yield Explanation("underflow", text, op.source.op)


def _cancellations(ops: Sequence[WatchedOp], error: float, input_magnitude: float) -> Iterator[Explanation]:
    def operand_size(op: WatchedOp) -> float:
        return max((_magnitude(operand.values) for operand in op.operands), default=input_magnitude)

    def shrinkage(op: WatchedOp) -> float:
        size = operand_size(op)
        return size / max(_magnitude(op.values), sys.float_info.epsilon * size, sys.float_info.min)

    for op in sorted((op for op in ops if op.name.endswith(("addf", "subf"))), key=shrinkage, reverse=True):
        rounding = float(float_limits(numpy_type(op.element)).eps)
        if shrinkage(op) >= _LEAST_CANCELLATION and shrinkage(op) * rounding >= _LARGE_ENOUGH * min(error, 1):
            text = (
                f"{op.name} cancels values near {operand_size(op):.3g} down to about {_magnitude(op.values):.2g}, "
                f"which leaves little but their rounding in {op.element}"
            )
            yield Explanation("cancellation", text, op.source.op)


def saturation(ours: NumpyArray, theirs: NumpyArray, ops: Sequence[KernelOp]) -> Explanation | None:
    """Returns an explanation if most of the error is in elements that stop at a limit which the reference passes."""
    values = scale_of(ours, theirs).applied(ours)
    reference = scale_of(theirs, ours).applied(theirs)
    low = values.min()
    high = values.max()
    is_stopped = ((values == high) & (reference > high)) | ((values == low) & (reference < low))
    clamps = [source.op for source in ops if source.op.name.endswith(_CLAMPING_OPS)]
    rest = relative_error(np.where(is_stopped, reference, values), reference)
    if low < high and (clamps or is_integer(ours)) and rest < relative_error(values, reference) / 2:
        text = (
            f"{is_stopped.mean():.1%} of its values saturate: they stay within {low:.3g} to {high:.3g}, "
            f"and the reference's reach from {reference.min():.3g} to {reference.max():.3g}"
        )
        return Explanation("saturation", text, clamps[-1] if clamps else None)
    return None


def _magnitude(values: Watch) -> float:
    return values.total_magnitude / values.values_seen


def _zero_share(values: Watch) -> float:
    return values.zeros / values.values_seen
