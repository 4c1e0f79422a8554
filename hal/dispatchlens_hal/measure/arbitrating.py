"""Decides who is wrong when IREE and our device give different results for one dispatch.

The referee is our plain kernel, which computes in the order and at the precision that the IR states. A side that
differs from it is still right if its values lie within the range that runs with other rounding give.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dispatchlens_analyses.effects.costs import cost_of
from dispatchlens_analyses.host.commands import Dispatch
from dispatchlens_analyses.rewrites.reproducers import Piece
from dispatchlens_grammar.values.scalars import float_limits
from dispatchlens_hal.arrays import Bytes, array_from
from dispatchlens_hal.comparing import (
    Tolerance,
    described,
    differing,
    is_integer,
    tolerance_for,
    usual_tolerance,
    widened,
)
from dispatchlens_hal.compiler.target import host_target
from dispatchlens_hal.device.device import Device
from dispatchlens_hal.device.launches import Launch, LoadedKernel
from dispatchlens_hal.measure.replay import Snapshot, overwritten_inputs
from dispatchlens_hal.measure.rounding import Noise, can_round, narrow_accumulator, with_noise
from dispatchlens_hal.protocol.arrays import NumpyArray
from dispatchlens_hal.protocol.findings import WrongSide

NAMES = ("IREE", "our CPU HAL")

# A seed explains most of the differences that are rounding. The search ends after this many that explain few.
_IDLE_SEEDS = 6
_FEW = 0.1
_SHORTEST_ROW = 16
_VERDICTS: dict[WrongSide, str] = {
    "ours": "Our fast kernel is wrong: our plain one sides with IREE. This is a bug in Dispatch Lens; `run --scalar` "
    "avoids it",
    "iree": "IREE is the odd one out: our fast and our plain kernel agree",
    "both": "Neither agrees with our plain kernel, so our fast one is wrong, and IREE may be too",
}


class Strictness(NamedTuple):
    """How far floats may differ. A tolerance that the user gives is not widened to what rounding explains."""

    rtol: float | None
    atol: float | None
    is_by_row: bool = False
    """Whether small rows get a tolerance of their own size, since a later site may scale them up."""


class Mismatch(NamedTuple):
    """A difference that rounding does not explain."""

    side: WrongSide
    message: str


class Ruling(NamedTuple):
    """How the outputs of one execution compare."""

    mismatch: Mismatch | None = None
    is_excused: bool = False
    """Whether some elements are further apart than the tolerance, but no further than rounding explains."""


class Arbiter:
    """Runs a dispatch as `run` does, and keeps what it takes to run it again in other ways."""

    def __init__(self, device: Device, dispatch: Dispatch, launch: Launch) -> None:
        self._device = device
        self._dispatch = dispatch
        self._launch = launch
        self._operands = Snapshot(overwritten_inputs(device.memory, dispatch))
        self._results: dict[tuple[Noise | None, Piece], NumpyArray] = {}
        device.run(launch)

    def ruling(self, pieces: Sequence[Piece], on_iree: Sequence[Bytes], strictness: Strictness) -> Ruling:
        """Compares what the dispatch wrote to some pieces with IREE's bytes. The memory is left as it was."""
        is_excused = False
        for piece, data in zip(pieces, on_iree):
            ours, theirs = self._values(piece), numbers_in(data, piece)
            tolerance = tolerance_of(ours, strictness)
            disputed = differing(theirs, ours, tolerance)
            if not disputed.any():
                continue
            if wrong := self._wrong_elements(piece, ours, theirs, disputed, strictness):
                side: WrongSide = "both" if len(wrong) > 1 else next(iter(wrong))
                text = described(theirs, ours, np.logical_or.reduce(list(wrong.values())), tolerance, NAMES)
                return Ruling(Mismatch(side, f"binding {piece.binding}: {text}. {_VERDICTS[side]}"))
            is_excused = True
        return Ruling(is_excused=is_excused)

    def beyond_rounding(
        self, piece: Piece, values: NumpyArray, disputed: NumpyArray, strictness: Strictness
    ) -> NumpyArray:
        """Returns which of the disputed elements of another's result are wrong, by the rules that hold for IREE's."""
        plain = self._result_of(None, piece)
        tolerance = tolerance_of(plain, strictness)
        if is_integer(plain) or (strictness.rtol is None and strictness.atol is None):
            return self._unexplained(piece, values, plain, disputed, tolerance, has_narrow_sums=True)
        return np.asarray(disputed & differing(values, plain, tolerance))

    def _wrong_elements(
        self, piece: Piece, ours: NumpyArray, theirs: NumpyArray, disputed: NumpyArray, strictness: Strictness
    ) -> dict[WrongSide, NumpyArray]:
        """Returns which of the disputed elements are wrong, for each side that has any."""
        plain = self._result_of(None, piece)
        usual = tolerance_of(plain, strictness._replace(rtol=None, atol=None))
        our_faults = self._unexplained(piece, ours, plain, disputed, usual, has_narrow_sums=False)
        if is_integer(plain) or (strictness.rtol is None and strictness.atol is None):
            their_faults = self.beyond_rounding(piece, theirs, disputed, strictness)
        else:
            their_faults = self.beyond_rounding(piece, theirs, disputed & ~our_faults, strictness)
        faults: dict[WrongSide, NumpyArray] = {"ours": our_faults, "iree": their_faults}
        return {side: elements for side, elements in faults.items() if elements.any()}

    def _unexplained(
        self,
        piece: Piece,
        values: NumpyArray,
        plain: NumpyArray,
        disputed: NumpyArray,
        tolerance: Tolerance,
        has_narrow_sums: bool,
    ) -> NumpyArray:
        """Returns which of the disputed elements of one side lie outside the range that rounding can give."""
        kernel = self._launch.kernel
        remaining: NumpyArray = disputed & differing(values, plain, tolerance)
        if not remaining.any() or not can_round(kernel):
            return remaining
        precise = self._result_of(Noise(0, 0, has_narrow_sums), piece)
        reach = _Range(precise)
        # Our fast kernels add narrow floats up in f32, so the error of a narrow sum in order is no excuse for them.
        if has_narrow_sums or not narrow_accumulator(kernel):
            reach.add(plain)
            if not is_integer(plain):
                reach.add(_mirrored(plain, precise))  # Another order may err as much the other way.
        remaining &= reach.misses(values, tolerance)

        idle_seeds = 0
        for seed in itertools.count():
            if not remaining.any() or idle_seeds == _IDLE_SEEDS:
                break
            count = remaining.sum()
            for sign in (1, -1):
                reach.add(self._result_of(Noise(seed, sign, has_narrow_sums), piece))
            remaining &= reach.misses(values, tolerance)
            idle_seeds = idle_seeds + 1 if remaining.sum() > (1 - _FEW) * count else 0
        return remaining

    def _result_of(self, noise: Noise | None, piece: Piece) -> NumpyArray:
        """Returns what the dispatch's kernel writes to a piece, when it is compiled to plain loops with some noise."""
        if (noise, piece) in self._results:
            return self._results[noise, piece]
        device, launch = self._device, self._launch
        kernel = with_noise(launch.kernel, noise) if noise else launch.kernel
        compiled = device.kernels.compile(kernel, host_target(device.threads, is_scalar=True))
        writes = cost_of(self._dispatch).writes
        outputs = Snapshot(device.memory.bytes_of(write.range, self._dispatch.op) for write in writes)
        self._operands.restore()
        device.run(Launch(LoadedKernel(kernel, compiled), launch.parameters, launch.bindings, is_heavy=launch.is_heavy))
        values = self._results[noise, piece] = self._values(piece)
        outputs.restore()
        return values

    def _values(self, piece: Piece) -> NumpyArray:
        return numbers_in(self._device.memory.bytes_of(piece.range_in(self._dispatch), self._dispatch.op).copy(), piece)


class _Range:
    """The least and the greatest value that each element has had, and whether it has been NaN."""

    def __init__(self, values: NumpyArray) -> None:
        self._least = self._greatest = values if is_integer(values) else widened(values)
        self._has_nan = np.isnan(self._least)

    def add(self, values: NumpyArray) -> None:
        values = values.astype(self._least.dtype)
        self._least = np.fmin(self._least, values)
        self._greatest = np.fmax(self._greatest, values)
        self._has_nan |= np.isnan(values)

    def misses(self, values: NumpyArray, tolerance: Tolerance) -> NumpyArray:
        """Returns for each element whether it is further outside its range than the tolerance allows."""
        values = values.astype(self._least.dtype)
        nearest = np.minimum(np.maximum(values, self._least), self._greatest)
        return np.where(np.isnan(values), ~self._has_nan, differing(values, nearest, tolerance))


def _mirrored(values: NumpyArray, centre: NumpyArray) -> NumpyArray:
    """Returns the values as far on the other side of the centre. One that has overflowed has no mirror image."""
    with np.errstate(all="ignore"):
        return np.where(np.isfinite(values), 2 * widened(centre) - widened(values), widened(centre))


def numbers_in(data: Bytes, piece: Piece) -> NumpyArray:
    """Returns the tensor in some bytes. The two parts of complex numbers lie along one more axis."""
    values = array_from(data, piece.element, piece.shape)
    return np.stack([values.real, values.imag], axis=-1) if values.dtype.kind == "c" else values


def tolerance_of(expected: NumpyArray, strictness: Strictness) -> Tolerance:
    rtol, atol = tolerance_for(expected, strictness.rtol, strictness.atol)
    if not strictness.is_by_row or strictness.atol is not None or is_integer(expected):
        return Tolerance(rtol, atol)
    magnitudes = np.nan_to_num(np.abs(widened(expected)))
    for axis in (axis for axis, size in enumerate(expected.shape) if size >= _SHORTEST_ROW):
        atol = np.minimum(atol, usual_tolerance(expected) * magnitudes.max(axis=axis, keepdims=True))
    return Tolerance(rtol, np.maximum(atol, float(float_limits(expected.dtype).smallest_normal)))
