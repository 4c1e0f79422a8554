"""One execution of a site, on whose operands each version of its kernel is run and judged."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from dispatchlens_analyses.effects.costs import cost_of
from dispatchlens_analyses.errors import ProgramError
from dispatchlens_analyses.host.commands import Dispatch
from dispatchlens_analyses.kernels.encodings import lies_as_in_iree
from dispatchlens_analyses.model.executables import Export
from dispatchlens_analyses.rewrites.reproducers import Piece, written_parts
from dispatchlens_analyses.rewrites.site_text import export_of
from dispatchlens_analyses.symbolic.nodes import bounds
from dispatchlens_grammar.tree import Op
from dispatchlens_grammar.values.types import storage_bits
from dispatchlens_hal.arrays import Bytes
from dispatchlens_hal.comparing import Tolerance, described, differing, is_integer, why_telling_little
from dispatchlens_hal.device.device import Device
from dispatchlens_hal.device.simulation import operands_of, raise_if_stopped, simulate
from dispatchlens_hal.measure.arbitrating import Arbiter, Strictness, numbers_in, tolerance_of
from dispatchlens_hal.protocol.arrays import NumpyArray
from dispatchlens_hal.protocol.bisections import DifferingElement, DumpStatus
from dispatchlens_hal.protocol.common import finite_or_text
from dispatchlens_hal.stepping.faults import Fault, FaultKind, RefusalError
from dispatchlens_hal.stepping.frames import Listener
from dispatchlens_hal.stepping.launching import Options, Outcome, step_kernel

_ELEMENTS_LISTED = 8
_MOST_LIGHT_WORK = 4_000_000  # In FLOPs and bytes.
_SECONDS_FOR_THE_FIRST = 30
_OPS_BETWEEN_LOOKS = 20_000
# The threads of a workgroup get their barriers from a late pass, so until then these are no faults.
_FAULTS_OF_THREADS = (FaultKind.RACE, FaultKind.BARRIER)


class Verdict(NamedTuple):
    """What one run of a kernel showed."""

    status: DumpStatus
    reason: str | None = None
    elements: Sequence[DifferingElement] = ()
    fault: Fault | None = None
    """What the kernel did wrong, if that is more than a wrong value."""
    race: Fault | None = None
    is_sample: bool = False
    """Whether only a part of the results was computed."""
    is_guess: bool = False
    """Whether the run was cut short, so that a wrong element may be one that was not finished."""


class _EnoughError(Exception):
    """Ends a run that has written its first results."""


class _UntilFirstResults(Listener):
    """A workgroup of a large kernel runs millions of ops, but most faults show in its first tile."""

    def __init__(self, has_results: Callable[[], bool]) -> None:
        self._has_results = has_results
        self._count = 0

    def wants(self, op: Op) -> bool:
        self._count += 1
        if self._count % _OPS_BETWEEN_LOOKS == 0 and self._has_results():
            raise _EnoughError
        return False


class _Run(NamedTuple):
    bindings: Sequence[Bytes]
    outcome: Outcome
    is_sample: bool


class Bench:
    """Runs a dispatch on our device, and keeps its operands. It can be used until the device runs another command.

    The right results are our device's. If that has a layout of its own, they are those of `first`, run op by op.
    """

    def __init__(self, device: Device, dispatch: Dispatch, first: Export, strictness: Strictness) -> None:
        self._first = first
        self._strictness = strictness
        export = export_of(dispatch)
        cost = cost_of(dispatch)
        self.is_heavy = bounds(cost.flops + cost.bytes).high > _MOST_LIGHT_WORK
        """Whether a few workgroups stand for all at first, and undefined values and races are not looked for."""
        self.is_laid_out_as_on_iree = not has_own_layout(export)
        launch = None if export.is_stepped else device.prepare(dispatch)
        operands = operands_of(dispatch, device.memory)
        self._is_written = [bound.access != "ro" for bound in dispatch.ranges]
        before = [data.copy() if is_written else data for data, is_written in zip(operands.bindings, self._is_written)]
        self._operands = dataclasses.replace(operands, bindings=before)

        self._arbiter = Arbiter(device, dispatch, launch) if launch else None
        if launch is None:
            raise_if_stopped(dispatch, simulate(dispatch, device.memory))
        if launch and self.is_laid_out_as_on_iree:
            pieces, results = [piece for piece, _ in written_parts(dispatch)], operands.bindings
        else:
            self._arbiter = None
            run = self.run(first, samples=False, seconds=None)
            raise_if_stopped(dispatch, run.outcome)
            pieces, results = _written_pieces(run.outcome), run.bindings
        self._expected = {piece: numbers_in(_bytes_of(piece, results).copy(), piece) for piece in pieces}

    @property
    def caveat(self) -> str | None:
        """Why a wrong kernel might give the right results too."""
        reasons = ((piece, why_telling_little(values)) for piece, values in self._expected.items())
        return ", and ".join(f"binding {piece.binding} {reason}" for piece, reason in reasons if reason) or None

    def verdict(self, export: Export, samples: bool, seconds: float) -> Verdict:
        """Runs a version. With `samples`, a heavy one runs a few workgroups up to their first results."""
        bindings = self._fresh_bindings()

        def has_results() -> bool:
            return any(self._new_elements(piece, bindings).any() for piece in self._expected)

        listener = _UntilFirstResults(has_results) if samples and self.is_heavy else None
        try:
            run = self._run_on(bindings, export, samples, seconds, listener)
            return self._judged(run)._replace(is_sample=run.is_sample)
        except _EnoughError:
            is_wrong = any(self._is_any_new_element_off(piece, bindings) for piece in self._expected)
            return Verdict("wrong" if is_wrong else "same", is_sample=True, is_guess=is_wrong)
        except ProgramError as error:
            return Verdict("skipped", error.message)

    def verdict_on(self, results: dict[Piece, Bytes]) -> Verdict:
        """Judges what IREE's own code wrote."""
        for piece, data in results.items():
            if piece in self._expected and (verdict := self._difference(piece, numbers_in(data, piece), None)):
                return verdict
        return Verdict("same")

    def run(self, export: Export, samples: bool, seconds: float | None, listener: Listener | None = None) -> _Run:
        """Runs a version of the kernel on copies of the operands. Raises `RefusalError` if we cannot."""
        return self._run_on(self._fresh_bindings(), export, samples, seconds, listener)

    def _fresh_bindings(self) -> list[Bytes]:
        bindings = [data.copy() if is_written else data.view() for data, is_written in self._bindings()]
        for data, is_written in zip(bindings, self._is_written):
            data.flags.writeable = is_written
        return bindings

    def _new_elements(self, piece: Piece, bindings: Sequence[Bytes]) -> NumpyArray:
        """Returns which elements of a result have changed, and not just to the zero at which a sum starts."""
        now, before = (numbers_in(_bytes_of(piece, each), piece) for each in (bindings, self._operands.bindings))
        return np.asarray(differing(now, before, Tolerance(0, 0)) & (now != 0))

    def _is_any_new_element_off(self, piece: Piece, bindings: Sequence[Bytes]) -> bool:
        values, expected = numbers_in(_bytes_of(piece, bindings), piece), self._expected[piece]
        is_off = differing(values, expected, tolerance_of(expected, self._strictness))
        return bool((is_off & self._new_elements(piece, bindings)).any())

    def _run_on(
        self, bindings: list[Bytes], export: Export, samples: bool, seconds: float | None, listener: Listener | None
    ) -> _Run:
        is_sample = False

        def first_middle_and_last(count: int) -> Sequence[int]:
            nonlocal is_sample
            chosen = sorted({0, count // 2, count - 1}) if count else []
            is_sample |= len(chosen) < count
            return chosen

        choice = first_middle_and_last if samples and self.is_heavy else None
        options = Options(choose_workgroups=choice, listener=listener, checks=not self.is_heavy, seconds=seconds)
        outcome = step_kernel(export, dataclasses.replace(self._operands, bindings=bindings), options)
        return _Run(bindings, outcome, is_sample)

    def _bindings(self) -> Sequence[tuple[Bytes, bool]]:
        return list(zip(self._operands.bindings, self._is_written))

    @functools.cached_property
    def _first_run(self) -> _Run | None:
        """What the first dump does too is a fault of the program or of ours, and not of a pass."""
        try:
            return self.run(self._first, samples=False, seconds=_SECONDS_FOR_THE_FIRST)
        except RefusalError:
            return None

    def _judged(self, run: _Run) -> Verdict:
        outcome = run.outcome
        race = next((fault for fault in outcome.faults if fault.kind in _FAULTS_OF_THREADS), None)
        if outcome.stopped is None:
            for piece in self._expected:
                values = numbers_in(_bytes_of(piece, run.bindings), piece)
                is_compared = _computed_elements(piece, outcome) if run.is_sample else None
                if verdict := self._difference(piece, values, is_compared):
                    return verdict
            if verdict := self._stray_write(run):
                return verdict
        # IREE's own code has indices beyond a dimension that still address the right bytes, so those do not count.
        for fault in (
            fault for fault in outcome.faults if fault is outcome.stopped or fault.kind is FaultKind.UNDEFINED
        ):
            if not (self._first_run and self._first_run.outcome.faults):
                return Verdict("wrong", fault.message, fault=fault)
        if outcome.stopped:
            return Verdict("skipped", f"{outcome.stopped.message}, and the first dump has a fault too")
        return Verdict("same", race=race)

    def _difference(self, piece: Piece, values: NumpyArray, is_compared: NumpyArray | None) -> Verdict | None:
        expected = self._expected[piece]
        tolerance = tolerance_of(expected, self._strictness)
        wrong = differing(values, expected, tolerance)
        if is_compared is not None:
            wrong &= is_compared.reshape(is_compared.shape + (1,) * (wrong.ndim - is_compared.ndim))
        if wrong.any() and self._arbiter:
            wrong = self._arbiter.beyond_rounding(piece, values, wrong, self._strictness)
        if wrong.any() and self._first_run:
            wrong &= differing(values, numbers_in(_bytes_of(piece, self._first_run.bindings), piece), tolerance)
        if not wrong.any():
            return None
        elements = [
            DifferingElement(
                binding=piece.binding,
                indices=indices,
                expected=_number(expected, indices),
                actual=_number(values, indices),
            )
            for indices in np.argwhere(wrong)[:_ELEMENTS_LISTED].tolist()
        ]
        text = described(values, expected, wrong, tolerance, ("got", "expected"))
        return Verdict("wrong", f"binding {piece.binding}: {text}", elements)

    def _stray_write(self, run: _Run) -> Verdict | None:
        """Finds bytes that changed beside the results. They may be another tensor's."""
        for binding, (before, is_written) in enumerate(self._bindings()):
            changed = run.bindings[binding] != before if is_written else np.zeros(0, np.bool_)
            for piece in self._expected:
                if piece.binding == binding:
                    changed[piece.offset : piece.offset + piece.length] = False
            if changed.any() and self._first_run and not (changed & self._first_run.outcome.written[binding]).any():
                place = f"binding {binding}, first at byte {int(changed.argmax())}"
                return Verdict("wrong", f"it writes outside its results, to {place}")
        return None


def has_own_layout(export: Export) -> bool:
    """Returns whether a kernel has encoded tensors that we lay out in another way than IREE will."""
    spans = export.function.find("stream.binding.subspan", "hal.interface.binding.subspan") if export.function else ()
    return not all(lies_as_in_iree(span.anchor.chunk.expand(span.own_text())) for span in spans)


def _bytes_of(piece: Piece, bindings: Sequence[Bytes]) -> Bytes:
    return bindings[piece.binding][piece.offset : piece.offset + piece.length]


def _written_pieces(outcome: Outcome) -> list[Piece]:
    spans = (span for span in outcome.spans if outcome.written[span.binding][span.start : span.end].any())
    pieces = []
    for span in spans:
        piece = Piece(span.binding, span.start, span.shape, span.element)
        count = (span.end - span.start) * 8 // storage_bits(span.element)
        pieces.append(piece if piece.length == span.end - span.start else piece._replace(shape=(count,)))
    return pieces


def _computed_elements(piece: Piece, outcome: Outcome) -> NumpyArray:
    """Returns which elements of a result the workgroups that ran have computed."""
    flags = outcome.written[piece.binding]
    if (left_out := outcome.undefined[piece.binding]) is not None:
        flags = flags & ~left_out
    first_bytes = np.arange(np.prod(piece.shape, dtype=np.int64)) * storage_bits(piece.element) // 8
    return np.asarray(flags[piece.offset + first_bytes].reshape(piece.shape))


def _number(values: NumpyArray, indices: Sequence[int]) -> int | float | str:
    value = values[tuple(indices)]
    return int(value) if is_integer(values) else finite_or_text(float(value))
