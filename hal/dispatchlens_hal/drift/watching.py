"""Summarises the values of each op in a kernel, and finds the first op whose values no op of the reference has."""

import math
from collections.abc import Iterator, Sequence

from dispatchlens_analyses.host.commands import Dispatch
from dispatchlens_grammar.tree import Op
from dispatchlens_grammar.values.types import is_float
from dispatchlens_hal.compiler import probes
from dispatchlens_hal.compiler.target import Instruments
from dispatchlens_hal.device.device import Device
from dispatchlens_hal.device.processor import CommandBuffer
from dispatchlens_hal.drift.following import function_of
from dispatchlens_hal.drift.kernel_ops import KernelOp, kernel_ops
from dispatchlens_hal.measure.probe_words import ProbeWords, Watch
from dispatchlens_hal.measure.replay import Snapshot, overwritten_inputs

Watches = dict[Op, Watch]
"""The summary of the values of each op that ran, in the order of the text."""

_KEEPING_VALUES = (".extf", ".truncf", ".transpose", ".broadcast", ".copy")
_MEAN_PRECISION = 4  # Rounding averages out, so means agree this many times better than single values.


def watch_ops(device: Device, dispatch: Dispatch) -> Watches:
    """Runs a dispatch as the IR states it, and restores its operands. Raises `ProgramError` if it cannot be watched."""
    function = function_of(dispatch)
    computing = {source.op for source in kernel_ops(function)}
    bodies = {op.parent for op in computing if op.parent and op.parent.name == "linalg.generic"}
    watched = [(position, op) for position, op in enumerate(function.walk()) if op in computing | bodies and op.results]
    operands = Snapshot(overwritten_inputs(device.memory, dispatch))
    watches: Watches = {}
    for start in range(0, len(watched), probes.WATCH_LIMIT):
        positions, ops = zip(*watched[start : start + probes.WATCH_LIMIT])
        device.scalar_sites.add(dispatch.op)
        launch = device.prepare(dispatch, Instruments(watched=positions))
        device.scalar_sites.discard(dispatch.op)
        words = ProbeWords(None, origins=launch.kernel.origins)
        launch.probes = words.words
        CommandBuffer([[launch]]).run(1)  # The figures of a watched value are not updated atomically.
        operands.restore()
        watches |= {op: words.watch(slot) for slot, op in enumerate(ops)}
    return {op: watch for op, watch in watches.items() if watch.values_seen}


def first_differing_op(
    ops: Sequence[KernelOp], watches: Watches, reference: Sequence[Watch], tolerance: float, has_integers: bool
) -> Op | None:
    """Returns the first op whose values are unlike those of every op of the reference.

    An op is passed over if its values lead to some that the reference has too, since that is only another way to
    compute them. So is one that makes integers, unless the reference `has_integers` to compare with.
    """
    alike = {op for op, watch in watches.items() if any(_is_alike(watch, other, tolerance) for other in reference)}
    for position, source in enumerate(ops):
        is_comparable = has_integers or is_float(source.elements[-1])
        if source.op not in watches or source.op.name.endswith(_KEEPING_VALUES) or not is_comparable:
            continue
        if alike.isdisjoint((source.op, source.op.parent, *_dependents(source.op, ops[position + 1 :]))):
            return source.op
    return None


def _dependents(op: Op, later: Sequence[KernelOp]) -> Iterator[Op]:
    """Yields the later ops of the same block that use the result of an op, directly or not."""
    names = set(op.results)
    for source in later:
        if source.op.parent is op.parent and not names.isdisjoint(source.operands):
            names.update(source.op.results)
            yield source.op


def _is_alike(ours: Watch, theirs: Watch, tolerance: float) -> bool:
    def is_close(left: float, right: float, share: float, size: float) -> bool:
        if not (math.isfinite(left) and math.isfinite(right)):
            return left == right or (math.isnan(left) and math.isnan(right))
        return abs(left - right) <= share * size

    largest = max((abs(bound) for bound in (theirs.least, theirs.greatest) if math.isfinite(bound)), default=0)
    magnitude = theirs.total_magnitude / theirs.values_seen
    means = ((ours.total, theirs.total), (ours.total_magnitude, theirs.total_magnitude))
    return (
        is_close(ours.least, theirs.least, tolerance, largest)
        and is_close(ours.greatest, theirs.greatest, tolerance, largest)
        and all(
            is_close(left / ours.values_seen, right / theirs.values_seen, tolerance / _MEAN_PRECISION, magnitude)
            for left, right in means
        )
    )
