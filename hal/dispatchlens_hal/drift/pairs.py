"""The tensors that two recordings have in common, and the unpaired ones between them."""

import functools
from collections import defaultdict
from collections.abc import Container, Iterable
from typing import NamedTuple

from dispatchlens_hal.drift.differences import relative_error
from dispatchlens_hal.drift.kernel_ops import LEAST_ALLOWED_ERROR
from dispatchlens_hal.drift.layouts import Layout
from dispatchlens_hal.drift.recordings import values_of
from dispatchlens_hal.protocol.drifts import Evidence, Recording

MUCH_WORSE = 3  # An error has grown if it is this many times that of the inputs.


class Pair(NamedTuple):
    """One of our tensors and one of the reference's, by their numbers."""

    ours: int
    theirs: int
    layout: Layout
    evidence: Evidence
    error: float


class Region(NamedTuple):
    """A tensor and its unpaired ancestors (`members`), back to the nearest paired ones (`inputs`)."""

    members: set[int]
    inputs: set[int]


def _region_of(recording: Recording, number: int, paired: Container[int]) -> Region:
    region = Region({number}, set())
    pending = [number]
    while pending:
        for operand in recording.tensors[pending.pop()].operands:
            if operand in paired:
                region.inputs.add(operand)
            elif operand not in region.members:
                region.members.add(operand)
                pending.append(operand)
    return region


class Pairs:
    """The pairs of two recordings, by the number of our tensor."""

    def __init__(self, ours: Recording, theirs: Recording) -> None:
        self.ours = ours
        self.theirs = theirs
        self.pairs: dict[int, Pair] = {}
        self._taken: set[int] = set()
        self._is_exact = all(tensor.is_exact for tensor in (*ours.tensors, *theirs.tensors))

    def add(self, pair: Pair) -> None:
        self.pairs[pair.ours] = pair
        self._taken.add(pair.theirs)

    @functools.cached_property
    def result_error(self) -> float:
        """The largest relative error among the results."""
        results = zip(self.ours.results, self.theirs.results)
        errors = (relative_error(values_of(self.ours, ours), values_of(self.theirs, twin)) for ours, twin in results)
        return max(errors, default=0)

    def our_region(self, number: int) -> Region:
        return _region_of(self.ours, number, self.pairs)

    def their_region(self, number: int) -> Region:
        return _region_of(self.theirs, number, self._taken)

    def inputs_of(self, pair: Pair) -> list[Pair]:
        """Returns the nearest pairs that a pair's tensor was made from."""
        return [self.pairs[number] for number in self.our_region(pair.ours).inputs]

    def error_of_inputs(self, pair: Pair) -> float:
        return max((other.error for other in self.inputs_of(pair)), default=0)

    def has_grown(self, pair: Pair) -> bool:
        return pair.error > MUCH_WORSE * self.error_of_inputs(pair)

    def users(self) -> dict[int, list[Pair]]:
        """Returns for each of our paired tensors the nearest pairs that are made from it."""
        users = defaultdict(list)
        for pair in self.pairs.values():
            for other in self.inputs_of(pair):
                users[other.ours].append(pair)
        return users

    def allowed_error(self, pair: Pair) -> float:
        """Returns the error that rounding explains, given the types that both programs use to compute a pair."""
        if self._is_exact:
            return 0
        sides = ((self.ours, self.our_region(pair.ours)), (self.theirs, self.their_region(pair.theirs)))
        errors = (recording.tensors[number].allowed_error for recording, region in sides for number in region.members)
        return max(LEAST_ALLOWED_ERROR, *errors)

    def drop(self, pairs: Iterable[Pair]) -> None:
        for pair in pairs:
            del self.pairs[pair.ours]
        self._taken = {pair.theirs for pair in self.pairs.values()}
