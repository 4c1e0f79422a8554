"""Finds the first op of a wrong dump whose value differs from that in the right dump before it.

A pass renames, moves and replaces ops, so they are paired by what they give and not by their text. Two ops are alike if
they give as many elements of one type. An op differs if no op that is alike gives its values, and one
of those has lost its own partner too. An op that a pass has added is then not taken for one that it has changed.
"""

import itertools
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dispatchlens_grammar.tree import Op
from dispatchlens_hal.comparing import differing, tolerance_for
from dispatchlens_hal.protocol.arrays import NumpyArray
from dispatchlens_hal.stepping.frames import Instances, Listener, Seen

_EXECUTIONS_KEPT = 8
_MOST_EXECUTIONS = 2000
_ELEMENTS_KEPT = 1 << 16
_MOST_COMPARISONS = 20_000
_WITHOUT_VALUES = ("tensor.empty", "bufferization.alloc_tensor", "ub.poison")


class LongRunError(Exception):
    """Ends a run whose first executions have long been seen."""


class _Execution(NamedTuple):
    time: int
    size: int
    values: NumpyArray


class Trace(Listener):
    """Keeps the first result of each op's first executions."""

    def __init__(self) -> None:
        self.executions: dict[Op, list[_Execution]] = defaultdict(list)
        self.counts: Counter[Op] = Counter()
        self._clock = itertools.count()

    def wants(self, op: Op) -> bool:
        self.counts[op] += 1
        if self.counts[op] > _MOST_EXECUTIONS:
            raise LongRunError
        return self.counts[op] <= _EXECUTIONS_KEPT and op.name not in _WITHOUT_VALUES

    def on_results(self, op: Op, results: Sequence[Seen | None], instances: Instances) -> None:
        seen = results[0]
        if seen is None or _gives_indices(op):
            return
        values = seen.values if seen.is_defined is None else np.where(seen.is_defined, seen.values, 0)
        kept = values.astype(seen.values.dtype).reshape(-1)[:_ELEMENTS_KEPT].copy()
        is_splat = bool((kept == kept[:1]).all())  # It is the same value whatever its size.
        self.executions[op].append(_Execution(next(self._clock), *((1, kept[:1]) if is_splat else (values.size, kept))))

    def likeness(self, op: Op) -> tuple[object, ...]:
        first, *_ = self.executions[op]
        return first.values.dtype, first.size, len(self.executions[op])

    def exact(self, op: Op) -> int:
        return hash((self.likeness(op), *(execution.values.tobytes() for execution in self.executions[op])))


def first_differing_op(right: Trace, wrong: Trace) -> Op | None:
    lost, changed = _without_equals(right, wrong), _without_equals(wrong, right)
    if len(lost) * len(changed) > _MOST_COMPARISONS:
        lost, changed = lost[: int(_MOST_COMPARISONS**0.5)], changed[: int(_MOST_COMPARISONS**0.5)]
    times = {}
    for op in changed:
        partners = [other for other in lost if right.likeness(other) == wrong.likeness(op)]
        partners = [other for other in partners if other.name == op.name] or partners
        partings = [_parting(right.executions[other], wrong.executions[op]) for other in partners]
        if partings and None not in partings:
            times[op] = max(time or 0 for time in partings)
    return min(times, key=times.__getitem__, default=None)


def _without_equals(trace: Trace, other: Trace) -> list[Op]:
    """Returns the ops of a trace whose values no op of another has bit for bit, in the order in which they ran."""
    known = set(map(other.exact, other.executions))
    return [op for op in trace.executions if trace.exact(op) not in known]


def _parting(right: Sequence[_Execution], wrong: Sequence[_Execution]) -> int | None:
    """Returns when the values of two ops first differ by more than rounding, or None if never."""
    for expected, actual in zip(right, wrong):
        if expected.size != actual.size:
            return None
        if differing(actual.values, expected.values, tolerance_for(expected.values)).any():
            return actual.time
    return None


def _gives_indices(op: Op) -> bool:
    """Returns whether an op computes an index. Those differ between any two ways of tiling."""
    view = op.view_or_none
    types = view.result_types if view else ()
    return op.name.startswith(("affine.", "gpu.", "hal.")) or any(each.endswith(("index", "index>")) for each in types)
