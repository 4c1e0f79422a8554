"""Summarises the values of each op in a kernel, and finds the first op whose values no op of the reference has."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from dispatchlens_analyses.errors import ProgramError
from dispatchlens_analyses.host.commands import Dispatch
from dispatchlens_grammar.tree import Op
from dispatchlens_grammar.values.types import is_float
from dispatchlens_hal.compiler.probes import WATCH_LIMIT
from dispatchlens_hal.compiler.target import Instruments
from dispatchlens_hal.drift.following import Follower, function_of
from dispatchlens_hal.drift.kernel_ops import KernelOp, kernel_ops
from dispatchlens_hal.measure.probe_words import ProbeWords, Watch

_KEEPING_VALUES = (".extf", ".truncf", ".transpose", ".broadcast", ".copy")
_MEAN_PRECISION = 4  # Rounding averages out, so means agree this many times better than single values.


class WatchedOp(NamedTuple):
    """An op of a kernel, with a summary of its values."""

    source: KernelOp
    values: Watch
    operands: Sequence["WatchedOp"]
    """The ops of its own block that give its operands, as far as those are watched."""
    body_result: Watch | None
    """The values of the `linalg.generic` whose body it is in."""

    @property
    def name(self) -> str:
        return self.source.op.name

    @property
    def element(self) -> str:
        return self.source.elements[-1]

    @property
    def keeps_values(self) -> bool:
        return self.name.endswith(_KEEPING_VALUES)


def watch_ops(follower: Follower, dispatch: Dispatch) -> list[WatchedOp]:
    """Runs a dispatch on trial, and returns the ops that ran. There are none if its kernel cannot be watched."""
    function = function_of(dispatch)
    sources = kernel_ops(function)
    wanted = {source.op for source in sources}
    wanted |= {op.parent for op in wanted if op.parent and op.parent.name == "linalg.generic"}
    positions = [(position, op) for position, op in enumerate(function.walk()) if op in wanted and op.results]
    watches: dict[Op | None, Watch] = {}
    for start in range(0, len(positions), WATCH_LIMIT):
        batch, ops = zip(*positions[start : start + WATCH_LIMIT])
        try:
            launch = follower.launch_of(dispatch, is_as_stated=True, instruments=Instruments(watched=batch))
        except ProgramError:
            return []
        words = ProbeWords(None, origins=launch.kernel.origins)
        launch.probes = words.words
        with follower.trial_run(dispatch, launch):
            watches |= {op: words.watch(slot) for slot, op in enumerate(ops) if words.watch(slot).values_seen}

    defined: dict[tuple[Op | None, str], WatchedOp] = {}  # Each block has names of its own.
    for source in filter(lambda source: source.op in watches, sources):
        block = source.op.parent
        operands = [defined[block, name] for name in source.operands if (block, name) in defined]
        defined[block, source.op.results[0]] = WatchedOp(source, watches[source.op], operands, watches.get(block))
    return list(defined.values())


def first_differing_op(ours: Sequence[WatchedOp], theirs: Sequence[WatchedOp], tolerance: float) -> Op | None:
    """Returns the first of our ops whose values are unlike those of every op of the reference.

    An op is passed over if its values lead to some that the reference has too, since that is only another way to
    compute them. So is one that makes integers, if the reference has only floats.
    """
    reference = [watch for op in theirs for watch in (op.values, op.body_result) if watch]
    has_integers = not all(is_float(op.element) for op in theirs)

    def is_in_reference(watch: Watch | None) -> bool:
        return watch is not None and any(is_alike(watch, other, tolerance) for other in reference)

    sound: set[Op] = set()
    for op in reversed(ours):
        if op.source.op in sound or is_in_reference(op.values) or is_in_reference(op.body_result):
            sound.update(member.source.op for member in (op, *op.operands))
    candidates = (op for op in ours if not op.keeps_values and (has_integers or is_float(op.element)))
    return next((op.source.op for op in candidates if op.source.op not in sound), None)


def is_alike(ours: Watch, theirs: Watch, tolerance: float) -> bool:
    """Returns whether two summaries have the same range, mean and mean magnitude."""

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
