"""Repeats a call in which some tensors are given the reference's values as soon as they are made."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from dispatchlens_analyses.host.commands import Command
from dispatchlens_hal.drift.differences import as_ours, relative_error
from dispatchlens_hal.drift.following import Follower, Slot, Written
from dispatchlens_hal.drift.pairing import Pair
from dispatchlens_hal.drift.recording import values_of
from dispatchlens_hal.measure.context import RunContext
from dispatchlens_hal.protocol.arrays import NumpyArray
from dispatchlens_hal.protocol.requests import DriftRequest


class Substituter(Follower):
    """Notes the error of each paired tensor, and then overwrites those among `replaced`."""

    def __init__(
        self,
        context: RunContext,
        request: DriftRequest,
        pairs: Mapping[Slot, Pair],
        replaced: Collection[int],
        unsigned: Collection[int],
    ) -> None:
        super().__init__(context, request)
        self.errors: dict[int, float] = {}  # By the number of our tensor.
        self._reference = request.reference
        self._pairs = pairs
        self._replaced = replaced
        self._unsigned = unsigned

    def after(self, command: Command, outputs: Sequence[Written]) -> None:
        for output in outputs:
            if pair := self._pairs.get(output.slot):
                ours, theirs = self.compared(pair, output)
                self.errors[pair.ours] = relative_error(ours, theirs)
                if pair.ours in self._replaced:
                    self._overwrite(pair, output, as_ours(theirs, ours))

    def compared(self, pair: Pair, output: Written) -> tuple[NumpyArray, NumpyArray]:
        """Returns our values and the reference's, element by element."""
        values = output.values.view(np.uint8) if pair.ours in self._unsigned else output.values
        return pair.layout.ours.read(values), pair.layout.theirs.read(values_of(self._reference, pair.theirs))

    def _overwrite(self, pair: Pair, output: Written, values: NumpyArray) -> None:
        view = pair.layout.ours
        stored = output.values.flatten()
        stored[slice(None) if view.is_plain else view.positions(np.arange(view.size))] = values.view(stored.dtype)
        output.values[...] = stored.reshape(output.values.shape)
