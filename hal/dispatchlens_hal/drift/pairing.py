"""Decides which tensors of two recordings are the same. One that is in doubt stays unpaired."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Iterable
from typing import NamedTuple

import numpy as np

from dispatchlens_hal.drift.differences import relative_error
from dispatchlens_hal.drift.kernel_ops import LEAST_ALLOWED_ERROR
from dispatchlens_hal.drift.layouts import Layout, View, squeezed
from dispatchlens_hal.drift.likeness import Likeness
from dispatchlens_hal.drift.recordings import values_of
from dispatchlens_hal.protocol.drifts import Evidence, Recording

MUCH_WORSE = 3  # An error has grown if it is this many times that of the inputs.
_ALIKE = 0.5  # Tensors that are further apart are not paired by their values.
_CLOSE = 0.05  # Tensors that are nearer than this have not diverged.
_TIE = 1.25  # Distances within this factor, such as those to a tensor and to its copy, are equally good.
_CLEARLY = 4  # A distance or an error is clearly smaller if it is by this factor.
_SAME = 1e-5  # A distance below this is rounding in f32.
_LONGEST_FUSION = 4  # The most sites of the reference that one of ours may have fused.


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


class Pairing:
    """The pairs of two recordings, by the number of our tensor."""

    def __init__(self, ours: Recording, theirs: Recording) -> None:
        self.ours = ours
        self.theirs = theirs
        self.pairs: dict[int, Pair] = {}
        self._taken: set[int] = set()
        self._is_exact = all(tensor.is_exact for tensor in (*ours.tensors, *theirs.tensors))
        self._likeness = Likeness(ours, theirs)
        self._distances = self._likeness.distances
        self._nearest_to_theirs = self._distances.min(axis=0, initial=np.inf)
        self._users: dict[int | None, list[int]] = defaultdict(list)
        for number, tensor in enumerate(theirs.tensors):
            for operand in tensor.operands:
                self._users[operand].append(number)
            if not tensor.operands:
                self._users[None].append(number)

        by_position = dict([*zip(ours.arguments, theirs.arguments), *zip(ours.results, theirs.results)])
        for number in range(len(ours.tensors)):
            if number in by_position:
                self._add(number, by_position[number], "position")
            elif (partner := self._by_computation(number)) is not None:
                self._add(number, partner, "computation")
            elif (partner := self._by_values(number)) is not None:
                self._add(number, partner, "values")
        self._drop_false_matches()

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

    def _add(self, ours: int, theirs: int, evidence: Evidence) -> None:
        layout = self._layout(ours, theirs, evidence)
        if layout is None:
            return
        values = layout.ours.read(values_of(self.ours, ours))
        error = relative_error(values, layout.theirs.read(values_of(self.theirs, theirs)))
        self.pairs[ours] = Pair(ours, theirs, layout, evidence, error)
        self._taken.add(theirs)

    def _layout(self, ours: int, theirs: int, evidence: Evidence) -> Layout | None:
        """Returns the layout in which two tensors are most alike. If there is none, their shapes must match."""
        our_shape = self.ours.tensors[ours].shape
        their_shape = self.theirs.tensors[theirs].shape
        is_fixed = evidence == "position" and math.prod(our_shape) == math.prod(their_shape)
        if self._distances[ours, theirs] < _ALIKE and not is_fixed:
            return self._likeness.best_layout(ours, theirs)
        if is_fixed or squeezed(our_shape) == squeezed(their_shape):
            return Layout(View.plain(our_shape), View.plain(their_shape))
        return None

    def _by_computation(self, ours: int) -> int | None:
        """Returns the one tensor of the reference that the same ops make of the same operands."""
        region = self.our_region(ours)
        inputs = {self.pairs[number].theirs for number in region.inputs}
        work = _work_in(self.ours, region)
        origin = self.ours.tensors[ours].origin
        weight = self.ours.tensors[ours].weight

        def is_counterpart(theirs: int) -> bool:
            their_region = self.their_region(theirs)
            return their_region.inputs == inputs and _work_in(self.theirs, their_region) == work

        # Once the operands have diverged, a tensor may look more like an unrelated one than like its counterpart.
        have_diverged = any(not self.pairs[number].error < _CLOSE for number in region.inputs)
        candidates = [
            theirs
            for theirs in self._unpaired_after(max(inputs, default=None))
            if self._layout(ours, theirs, "computation") and is_counterpart(theirs)
            if have_diverged or not self._has_better(ours, theirs)
        ]
        # Of several candidates, take the only one that passes the first test which leaves just one.
        tests: list[Callable[[int], bool]] = [
            lambda theirs: True,
            lambda theirs: self._distances[ours, theirs] < _ALIKE,
            lambda theirs: origin is not None and self.theirs.tensors[theirs].origin == origin,
            lambda theirs: weight is not None and self.theirs.tensors[theirs].weight == weight,
        ]
        for test in tests:
            if len(passing := list(filter(test, candidates))) == 1:
                return passing[0]
        return None

    def _unpaired_after(self, theirs: int | None) -> list[int]:
        """Returns the reference's unpaired tensors within a few steps of one. None stands for the weights."""
        found: dict[int, None] = {}
        latest = [theirs]
        for _ in range(_LONGEST_FUSION):
            users = [user for number in latest for user in self._users[number] if user not in self._taken]
            latest = [user for user in dict.fromkeys(users) if user not in found]
            found |= dict.fromkeys(users)
        return [number for number in found if self.theirs.tensors[number].slot]

    def _has_better(self, ours: int, theirs: int) -> bool:
        """Returns whether either tensor is clearly more like another tensor that is still unpaired."""
        to_theirs = np.delete(self._distances[ours], list(self._taken))
        to_ours = np.delete(self._distances[:, theirs], list(self.pairs))
        nearest = min(to_theirs.min(initial=np.inf), to_ours.min(initial=np.inf))
        return bool(nearest < _ALIKE and _CLEARLY * nearest + _SAME < self._distances[ours, theirs] < np.inf)

    def _by_values(self, ours: int) -> int | None:
        """Returns the reference's nearest tensor, if ours is also the nearest to that."""
        distances = self._distances[ours]
        nearest = np.minimum(distances.min(initial=np.inf), self._nearest_to_theirs)
        alike: list[int] = np.flatnonzero((distances < _ALIKE) & (distances <= _TIE * nearest + _SAME)).tolist()
        # The outputs of different layers can look alike, so both must be about as many steps from the last pairs.
        steps = len(self.our_region(ours).members)
        candidates = [
            theirs
            for theirs in alike
            if len(self.their_region(theirs).members) <= _TIE * steps + _LONGEST_FUSION or distances[theirs] < _CLOSE
        ]

        def preference(theirs: int) -> tuple[bool, bool, float]:
            is_plain = self._likeness.best_layout(ours, theirs).is_plain
            return theirs in self._taken, not is_plain, float(distances[theirs])

        return min(candidates, key=preference, default=None)

    def _drop_false_matches(self) -> None:
        """Drops pairs whose error is far above that of their inputs and users. A real error would propagate."""
        while True:
            users = self.users()
            false_matches = []
            for pair in filter(lambda pair: pair.evidence == "values" and users[pair.ours], self.pairs.values()):
                around = max(self.error_of_inputs(pair), *(user.error for user in users[pair.ours]))
                if pair.error > _CLEARLY * around + _SAME:
                    false_matches.append(pair)
            if not false_matches:
                return
            self.drop(false_matches)


def _work_in(recording: Recording, region: Region) -> Counter[str]:
    return sum((Counter(recording.tensors[number].work) for number in region.members), Counter())
