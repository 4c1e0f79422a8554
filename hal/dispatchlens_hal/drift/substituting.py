"""Repeats a call in which some tensors are given the reference's values as soon as they are made."""

from collections.abc import Collection, Sequence

import numpy as np

from dispatchlens_analyses.host.commands import Command
from dispatchlens_hal.drift.differences import as_ours, relative_error
from dispatchlens_hal.drift.following import Follower, Written
from dispatchlens_hal.drift.pairing import Pair, Pairing
from dispatchlens_hal.drift.recordings import dtype_of, values_of
from dispatchlens_hal.measure.context import RunContext
from dispatchlens_hal.protocol.arrays import NumpyArray
from dispatchlens_hal.protocol.requests import DriftRequest


class Substituter(Follower):
    """Measures the error of each paired tensor, and then overwrites those whose numbers are in `replaced`."""

    def __init__(self, context: RunContext, request: DriftRequest, pairing: Pairing, replaced: Collection[int]) -> None:
        super().__init__(context, request)
        self.errors: dict[int, float] = {}  # By the number of our tensor.
        self._pairing = pairing
        self._pairs = {pairing.ours.tensors[pair.ours].slot: pair for pair in pairing.pairs.values()}
        self._replaced = replaced

    def after(self, command: Command, outputs: Sequence[Written]) -> None:
        for output in outputs:
            if pair := self._pairs.get(output.slot):
                ours, theirs = self.compared(pair, output)
                self.errors[pair.ours] = relative_error(ours, theirs)
                if pair.ours in self._replaced:
                    _overwrite(pair, output, as_ours(theirs, ours))

    def compared(self, pair: Pair, output: Written) -> tuple[NumpyArray, NumpyArray]:
        """Returns our values and the reference's, in the same order."""
        ours = output.values.view(dtype_of(self._pairing.ours.tensors[pair.ours]))
        return pair.layout.ours.read(ours), pair.layout.theirs.read(values_of(self._pairing.theirs, pair.theirs))


def _overwrite(pair: Pair, output: Written, values: NumpyArray) -> None:
    view = pair.layout.ours
    stored = output.values.flatten()
    stored[slice(None) if view.is_plain else view.positions(np.arange(view.size))] = values.view(stored.dtype)
    output.values[...] = stored.reshape(output.values.shape)
