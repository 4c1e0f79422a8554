"""Pairs our tensors with a framework's while our call runs, and keeps the call on the framework's values.

Each site thereby works on the reference's operands. Its output then matches its partner closely, however much the
model enlarges small differences.
"""

import math
from collections import defaultdict, deque
from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from dispatchlens_analyses.host.commands import Command
from dispatchlens_grammar.values.types import is_float, storage_bits
from dispatchlens_hal.drift.differences import as_ours, relative_error, with_signedness_of
from dispatchlens_hal.drift.following import Follower, Written
from dispatchlens_hal.drift.kernel_ops import LEAST_ALLOWED_ERROR
from dispatchlens_hal.drift.layouts import Layout, View
from dispatchlens_hal.drift.likeness import CLOSE, SAME, TIE, Lookalike, Lookalikes
from dispatchlens_hal.drift.pairs import Pair, Pairs
from dispatchlens_hal.drift.recordings import dtype_of, values_of
from dispatchlens_hal.drift.substituting import overwrite
from dispatchlens_hal.measure.context import RunContext
from dispatchlens_hal.protocol.arrays import NumpyArray
from dispatchlens_hal.protocol.drifts import Evidence, RecordedTensor, Recording
from dispatchlens_hal.protocol.requests import DriftRequest

_NODES_FUSED = 24  # How many nodes, from the one that names a site, may have made the site's output.
# This is stricter than for two programs, since a site that exceeds it is still tested for mere rounding.
_ALLOWED_IN_F32 = 5e-5


class FrameworkPairs(Pairs):
    """The pairs of our recording and a framework's."""

    def __init__(self, ours: Recording, theirs: Recording) -> None:
        super().__init__(ours, theirs)
        self.own_errors: dict[int, float] = {}  # Of each of our paired tensors, on the reference's operands.

    def allowed_error(self, pair: Pair) -> float:
        """Returns the error that rounding explains. Integers explain none where the reference has them too."""
        error = max(self._our_allowance(pair), self._their_allowance(pair))
        if error > LEAST_ALLOWED_ERROR:
            return error
        return 0 if self._is_exact else _ALLOWED_IN_F32

    def is_narrower(self, pair: Pair) -> bool:
        """Returns whether we compute a pair in narrower types than the reference does."""
        return self._our_allowance(pair) > self._their_allowance(pair)

    def _our_allowance(self, pair: Pair) -> float:
        region = self.their_region(pair.theirs)
        elements = (self.theirs.tensors[number].element for number in region.members | region.inputs)
        has_integers = self.theirs.is_quantised or any(element in ("i8", "ui8") for element in elements)
        tensors = (self.ours.tensors[number] for number in self.our_region(pair.ours).members)
        return max(tensor.rounding_error if has_integers else tensor.allowed_error for tensor in tensors)

    def _their_allowance(self, pair: Pair) -> float:
        return max(self.theirs.tensors[number].rounding_error for number in self.their_region(pair.theirs).members)


def aligned(context: RunContext, request: DriftRequest, ours: Recording) -> FrameworkPairs:
    """Returns the pairs of a recorded call and the request's reference. The errors of the pairs are the recording's."""
    return _Aligner(context, request, ours).pairs()


class _Aligner(Follower):
    def __init__(self, context: RunContext, request: DriftRequest, ours: Recording) -> None:
        super().__init__(context, request)
        self._ours = ours
        self._theirs = theirs = request.reference
        self._pairs = FrameworkPairs(ours, theirs)
        self._site_nodes = request.site_nodes
        self._lookalikes = Lookalikes(theirs)
        self._numbers = {tensor.slot: number for number, tensor in enumerate(ours.tensors)}
        self._results = dict(zip(ours.results, theirs.results))
        self._made_by: dict[str, list[int]] = defaultdict(list)
        self._users: dict[int, list[int]] = defaultdict(list)
        for number, tensor in enumerate(theirs.tensors):
            if tensor.made_by:
                self._made_by[tensor.made_by.name].append(number)
            for operand in tensor.operands:
                self._users[operand].append(number)

    def pairs(self) -> FrameworkPairs:
        for ours, theirs in zip(self._ours.arguments, self._theirs.arguments):
            self._pair_by_position(ours, theirs)
        for result, (ours, theirs) in zip(self.results(), zip(self._ours.results, self._theirs.results)):
            if ours not in self._pairs.pairs:
                self._measure(self._pair_by_position(ours, theirs), result.values)
        return self._pairs

    def after(self, command: Command, outputs: Sequence[Written]) -> None:
        for output in outputs:
            number = self._numbers.get(output.slot)
            if number is None or self._ours.tensors[number].shape != output.values.shape:
                continue  # The reference's values have led the call another way.
            if number in self._results:
                pair: Pair | None = self._pair_by_position(number, self._results[number])
            else:
                pair = self._pair_with_lookalike(number, output.values)
            if pair:
                ours, theirs = self._measure(pair, output.values)
                # A tensor that is further off may be another one, whose values would lead the call astray.
                if self._pairs.own_errors[number] < CLOSE:
                    overwrite(pair, output, as_ours(theirs, ours))

    def _pair_by_position(self, ours: int, theirs: int) -> Pair:
        layout = Layout(View.plain(self._ours.tensors[ours].shape), View.plain(self._theirs.tensors[theirs].shape))
        return self._add(ours, theirs, layout, "position")

    def _pair_with_lookalike(self, ours: int, values: NumpyArray) -> Pair | None:
        """Pairs a tensor with the nearest among those of its site's nodes, unless another is clearly nearer."""
        lookalikes = self._lookalikes.of(values)
        if not lookalikes:
            return None
        limit = TIE * min(lookalike.distance for lookalike in lookalikes) + SAME
        named = self._of_fused_nodes(self._ours.tensors[ours])
        taken = {pair.theirs for pair in self._pairs.pairs.values()}

        def preference(lookalike: Lookalike) -> tuple[bool, float, bool, int]:
            beyond_rounding = max(lookalike.distance, SAME)
            return lookalike.number not in named, beyond_rounding, lookalike.number in taken, lookalike.number

        best = min((lookalike for lookalike in lookalikes if lookalike.distance <= limit), key=preference)
        return self._add(ours, best.number, best.layout, "name" if best.number in named else "values")

    def _of_fused_nodes(self, ours: RecordedTensor) -> set[int]:
        """Returns the reference's tensors of the node that names a site, and of the nodes just after it."""
        pending = deque(self._made_by.get(self._site_nodes.get(ours.offset, ""), ()))
        found: set[int] = set()
        while pending and len(found) < _NODES_FUSED:
            found.add(number := pending.popleft())
            pending.extend(user for user in self._users[number] if user not in found)
        return found

    def _add(self, ours: int, theirs: int, layout: Layout, evidence: Evidence) -> Pair:
        tensor, twin = self._ours.tensors[ours], self._theirs.tensors[theirs]
        if twin.element.startswith("ui") or tensor.element == "ui8":  # MLIR's integers are signless.
            are_alike = not is_float(tensor.element) and storage_bits(tensor.element) == storage_bits(twin.element)
            self._ours.tensors[ours] = replace(tensor, element=twin.element) if are_alike else tensor
        error = math.inf
        if layout.ours.size == layout.theirs.size:
            values = layout.ours.read(values_of(self._ours, ours))
            error = relative_error(values, layout.theirs.read(values_of(self._theirs, theirs)))
        pair = Pair(ours, theirs, layout, evidence, error)
        self._pairs.add(pair)
        return pair

    def _measure(self, pair: Pair, values: NumpyArray) -> tuple[NumpyArray, NumpyArray]:
        """Notes the error of our present values. Returns them and the reference's, in the same order."""
        typed = with_signedness_of(dtype_of(self._ours.tensors[pair.ours]), np.asarray(values))
        ours, theirs = pair.layout.ours.read(typed), pair.layout.theirs.read(values_of(self._theirs, pair.theirs))
        self._pairs.own_errors[pair.ours] = relative_error(ours, theirs)
        return ours, theirs
