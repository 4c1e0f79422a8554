"""Repeats a call to measure the errors of a few pairs, with the usual rounding or with another."""

import contextlib
from collections.abc import Collection, Sequence
from pathlib import Path

from msgspec.structs import replace

from dispatchlens_analyses.effects.costs import cost_of
from dispatchlens_analyses.host.commands import Command, Dispatch
from dispatchlens_hal.compiler.target import Instruments, host_target
from dispatchlens_hal.device.launches import Launch, load_kernel
from dispatchlens_hal.drift.differences import relative_error, with_signedness_of
from dispatchlens_hal.drift.following import Follower, Written, accumulator_of
from dispatchlens_hal.drift.pairs import Pairs
from dispatchlens_hal.drift.recordings import add_tensor, dtype_of, new_recording, values_of
from dispatchlens_hal.drift.substituting import Substituter
from dispatchlens_hal.measure.coarse_rounding import CoarseRounding
from dispatchlens_hal.measure.context import RunContext
from dispatchlens_hal.measure.operands import StopObserving
from dispatchlens_hal.measure.rounding import Noise, can_round, with_noise
from dispatchlens_hal.protocol.arrays import NumpyArray
from dispatchlens_hal.protocol.requests import DriftRequest

_MOST_NOISY_FLOPS = 10**8  # A noisy kernel is scalar code, and does many ops for each of the site's.


class Rerun(Substituter):
    """A call that ends as soon as it has measured its pairs, and keeps their values in a file."""

    def __init__(
        self,
        context: RunContext,
        request: DriftRequest,
        pairs: Pairs,
        replaced: Collection[int],
        measured: Collection[int],
    ) -> None:
        super().__init__(context, request, pairs, replaced, measured)
        self._kept = new_recording(Path(request.folder))
        self._kept_numbers: dict[int, int] = {}

    def measure(self) -> dict[int, float]:
        """Makes the call, and returns the errors by the numbers of our tensors."""
        ours, theirs = self._pairing.ours, self._pairing.theirs
        with contextlib.suppress(StopObserving):
            for result, number, twin in zip(self.results(), ours.results, theirs.results):
                if number in self._measured and number not in self.errors:  # No one site wrote it.
                    values = with_signedness_of(dtype_of(ours.tensors[number]), result.values.reshape(-1))
                    self._note(number, values, values_of(theirs, twin))
        return self.errors

    def values(self, number: int) -> NumpyArray:
        """Returns what this call computed for a pair that it has measured."""
        return values_of(self._kept, self._kept_numbers[number])

    def _note(self, number: int, ours: NumpyArray, theirs: NumpyArray) -> None:
        super()._note(number, ours, theirs)
        tensor = replace(self._pairing.ours.tensors[number], shape=ours.shape)
        self._kept_numbers[number] = add_tensor(self._kept, tensor, ours)

    def after(self, command: Command, outputs: Sequence[Written]) -> None:
        super().after(command, outputs)
        if len(self.errors) == len(self._measured):
            raise StopObserving


class CoarseRerun(Rerun):
    """Clears the last bits of every operand, which shows how much a site enlarges the rounding of those."""

    def measure(self) -> dict[int, float]:
        with self.device.listening(CoarseRounding(self.device.memory)):
            return super().measure()


class NoisyRerun(Rerun):
    """Nudges each inexact float inside the sites that lead to its pairs, which shows their own rounding."""

    def __init__(
        self, context: RunContext, request: DriftRequest, pairs: Pairs, measured: Collection[int], sign: int
    ) -> None:
        super().__init__(context, request, pairs, pairs.pairs, measured)
        self._noise = Noise(seed=0, sign=sign, has_narrow_sums=False)
        self._offsets = {
            pairs.ours.tensors[member].offset for number in measured for member in pairs.our_region(number).members
        }

    def launch_of(self, dispatch: Dispatch, is_as_stated: bool, instruments: Instruments | None = None) -> Launch:
        launch = super().launch_of(dispatch, is_as_stated, instruments)
        flops = cost_of(dispatch).flops
        is_light = not isinstance(flops, int) or flops <= _MOST_NOISY_FLOPS
        # Noise comes with wide sums, which would remove the error of a narrow one and so excuse it.
        if (
            dispatch.op.start not in self._offsets
            or not is_light
            or accumulator_of(dispatch)
            or not can_round(launch.kernel)
        ):
            return launch
        target = host_target(self.device.threads, is_scalar=True)
        noisy = load_kernel(self.device.kernels, with_noise(launch.kernel, self._noise), target)
        return Launch(noisy, launch.parameters, launch.bindings, is_heavy=launch.is_heavy)


def sensitivity(context: RunContext, request: DriftRequest, pairs: Pairs) -> float:
    """Returns how far our results move, relative to their size, when every site rounds more coarsely."""
    follower = Follower(context, request)
    with follower.device.listening(CoarseRounding(follower.device.memory)):
        results = follower.results()
    errors = [0.0]
    for result, number in zip(results, pairs.ours.results):
        usual = values_of(pairs.ours, number)
        coarse = with_signedness_of(usual.dtype, result.values.reshape(-1))
        errors.append(relative_error(coarse, usual) if coarse.size == usual.size else 1)
    return max(errors)
