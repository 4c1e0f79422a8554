"""Decides which tensors of two recordings are the same. One that is in doubt stays unpaired."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable

import numpy as np

from dispatchlens_hal.drift.differences import relative_error
from dispatchlens_hal.drift.layouts import Layout, View, squeezed
from dispatchlens_hal.drift.likeness import ALIKE, CLOSE, SAME, TIE, Likeness
from dispatchlens_hal.drift.pairs import Pair, Pairs, Region
from dispatchlens_hal.drift.recordings import values_of
from dispatchlens_hal.protocol.drifts import Evidence, Recording

_CLEARLY = 4  # A distance or an error is clearly smaller if it is by this factor.
_LONGEST_FUSION = 4  # The most sites of the reference that one of ours may have fused.


class Pairing(Pairs):
    """The pairs of two programs' recordings, found by their ops and their values."""

    def __init__(self, ours: Recording, theirs: Recording) -> None:
        super().__init__(ours, theirs)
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

    def _add(self, ours: int, theirs: int, evidence: Evidence) -> None:
        layout = self._layout(ours, theirs, evidence)
        if layout is None:
            return
        values = layout.ours.read(values_of(self.ours, ours))
        error = relative_error(values, layout.theirs.read(values_of(self.theirs, theirs)))
        self.add(Pair(ours, theirs, layout, evidence, error))

    def _layout(self, ours: int, theirs: int, evidence: Evidence) -> Layout | None:
        """Returns the layout in which two tensors are most alike. If there is none, their shapes must match."""
        our_shape = self.ours.tensors[ours].shape
        their_shape = self.theirs.tensors[theirs].shape
        is_fixed = evidence == "position" and math.prod(our_shape) == math.prod(their_shape)
        if self._distances[ours, theirs] < ALIKE and not is_fixed:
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
        have_diverged = any(not self.pairs[number].error < CLOSE for number in region.inputs)
        candidates = [
            theirs
            for theirs in self._unpaired_after(max(inputs, default=None))
            if self._layout(ours, theirs, "computation") and is_counterpart(theirs)
            if have_diverged or not self._has_better(ours, theirs)
        ]
        # Of several candidates, take the only one that passes the first test which leaves just one.
        tests: list[Callable[[int], bool]] = [
            lambda theirs: True,
            lambda theirs: self._distances[ours, theirs] < ALIKE,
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
        return bool(nearest < ALIKE and _CLEARLY * nearest + SAME < self._distances[ours, theirs] < np.inf)

    def _by_values(self, ours: int) -> int | None:
        """Returns the reference's nearest tensor, if ours is also the nearest to that."""
        distances = self._distances[ours]
        nearest = np.minimum(distances.min(initial=np.inf), self._nearest_to_theirs)
        alike: list[int] = np.flatnonzero((distances < ALIKE) & (distances <= TIE * nearest + SAME)).tolist()
        # The outputs of different layers can look alike, so both must be about as many steps from the last pairs.
        steps = len(self.our_region(ours).members)
        candidates = [
            theirs
            for theirs in alike
            if len(self.their_region(theirs).members) <= TIE * steps + _LONGEST_FUSION or distances[theirs] < CLOSE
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
                if pair.error > _CLEARLY * around + SAME:
                    false_matches.append(pair)
            if not false_matches:
                return
            self.drop(false_matches)


def _work_in(recording: Recording, region: Region) -> Counter[str]:
    return sum((Counter(recording.tensors[number].work) for number in region.members), Counter())
