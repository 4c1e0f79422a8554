"""Repeats a call in which some tensors are given the reference's values as soon as they are made."""

from collections.abc import Collection, Sequence

import numpy as np

from dispatchlens_analyses.host.commands import Command
from dispatchlens_hal.drift.differences import as_ours, relative_error
from dispatchlens_hal.drift.following import Follower, Written
from dispatchlens_hal.drift.pairs import Pair, Pairs
from dispatchlens_hal.drift.recordings import dtype_of, values_of
from dispatchlens_hal.measure.context import RunContext
from dispatchlens_hal.protocol.arrays import NumpyArray
from dispatchlens_hal.protocol.requests import DriftRequest


class Substituter(Follower):
    """Measures the errors of the paired tensors in `measured`, and then overwrites those in `replaced`."""

    def __init__(
        self,
        context: RunContext,
        request: DriftRequest,
        pairing: Pairs,
        replaced: Collection[int],
        measured: Collection[int] = (),
    ) -> None:
        super().__init__(context, request)
        self.errors: dict[int, float] = {}  # By the number of our tensor.
        self._pairing = pairing
        self._pairs = {pairing.ours.tensors[number].slot: pairing.pairs[number] for number in (*replaced, *measured)}
        self._replaced = replaced
        self._measured = measured

    def after(self, command: Command, outputs: Sequence[Written]) -> None:
        for output in outputs:
            if pair := self._pairs.get(output.slot):
                ours, theirs = self.compared(pair, output)
                if pair.ours in self._measured:
                    self._note(pair.ours, ours, theirs)
                if pair.ours in self._replaced:
                    overwrite(pair, output, as_ours(theirs, ours))

    def _note(self, number: int, ours: NumpyArray, theirs: NumpyArray) -> None:
        self.errors[number] = relative_error(ours, theirs)

    def compared(self, pair: Pair, output: Written) -> tuple[NumpyArray, NumpyArray]:
        """Returns our values and the reference's, in the same order."""
        ours = output.values.view(dtype_of(self._pairing.ours.tensors[pair.ours]))
        return pair.layout.ours.read(ours), pair.layout.theirs.read(values_of(self._pairing.theirs, pair.theirs))


def overwrite(pair: Pair, output: Written, values: NumpyArray) -> None:
    """Writes a pair's values, in the order of its layout, to our tensor."""
    view = pair.layout.ours
    stored = output.values.flatten()
    stored[slice(None) if view.is_plain else view.positions(np.arange(view.size))] = values.view(stored.dtype)
    output.values[...] = stored.reshape(output.values.shape)


def result_error_with(context: RunContext, request: DriftRequest, pairing: Pairs, fixed: Pair) -> float:
    """Returns the error of the results when one tensor has the reference's values."""
    results = Substituter(context, request, pairing, [fixed.ours]).results()
    errors = [
        relative_error(result.values.reshape(-1), values_of(pairing.theirs, theirs))
        for result, ours, theirs in zip(results, pairing.ours.results, pairing.theirs.results)
        if ours != fixed.ours or pairing.ours.tensors[ours].slot  # Only what a site writes can be replaced.
    ]
    return max(errors, default=0)
