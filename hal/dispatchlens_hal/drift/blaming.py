"""Finds the first site whose output is much worse than its inputs and its element types explain, and tests that."""

import contextlib
import math
from collections.abc import Collection

import numpy as np

from dispatchlens_analyses.errors import InputError, ProgramError
from dispatchlens_analyses.host.commands import Dispatch
from dispatchlens_analyses.host.values import array_type_text
from dispatchlens_analyses.units import counted
from dispatchlens_grammar.tree import Op
from dispatchlens_grammar.values.types import is_float
from dispatchlens_hal.device.arguments import Call
from dispatchlens_hal.drift.causes import Explanation
from dispatchlens_hal.drift.differences import relative_error
from dispatchlens_hal.drift.explaining import Explainer
from dispatchlens_hal.drift.following import Follower, Slot, function_of
from dispatchlens_hal.drift.kernel_ops import KernelOp, kernel_ops
from dispatchlens_hal.drift.pairing import Pair, Pairing, region_of
from dispatchlens_hal.drift.recording import Recorder, values_of
from dispatchlens_hal.drift.substituting import Substituter
from dispatchlens_hal.drift.watching import Watches, first_differing_op, watch_ops
from dispatchlens_hal.measure.context import RunContext
from dispatchlens_hal.measure.operands import StopObserving
from dispatchlens_hal.measure.sanitizer.finding_log import related_place
from dispatchlens_hal.protocol.common import finite_or_text
from dispatchlens_hal.protocol.drifts import Blame, Drift, PairedValue, Recording
from dispatchlens_hal.protocol.findings import FindingCode, RunFinding
from dispatchlens_hal.protocol.progress import Activity
from dispatchlens_hal.protocol.requests import DriftRequest, RecordRequest

_MUCH_WORSE = 3  # Times the error of its inputs.
_MOST_ROUNDS = 4  # Of dropping the pairs that turn out to be none.


def find_drift(context: RunContext, request: DriftRequest) -> Drift:
    """Returns how a call compares with the reference. Raises `InputError` if their results cannot be compared."""
    recorder = Recorder(context, request)
    ours = recorder.recorded_call()
    _check_results(ours, request.reference, recorder)
    slots = recorder.slots
    del recorder  # The runs that follow need its memory.
    context.progress(Activity(doing="pairing values"))
    return _Search(context, request, Pairing(ours, request.reference), slots).drift()


def _check_results(ours: Recording, theirs: Recording, recorder: Recorder) -> None:
    def sizes(recording: Recording) -> list[int]:
        return [math.prod(recording.tensors[number].shape) for number in recording.results]

    if sizes(ours) != sizes(theirs):
        message = f"its results have {sizes(ours)} elements, and those of the reference have {sizes(theirs)}"
        raise InputError(message, recorder.call.function)


def _watched(follower: Follower, recording: Recording, numbers: Collection[int]) -> tuple[list[KernelOp], Watches]:
    """Repeats a call, and returns the ops that make some of its tensors, with a summary of their values."""
    tensors = (recording.tensors[number] for number in numbers)
    wanted = {(tensor.offset, tensor.execution) for tensor in tensors if tensor.is_of_site}
    ops: list[KernelOp] = []
    watches: Watches = {}

    def watch(dispatch: Dispatch) -> None:
        key = (dispatch.op.start, follower.executions[dispatch.op])
        if key in wanted:
            wanted.remove(key)
            ops.extend(kernel_ops(function_of(dispatch)))
            watches.update(watch_ops(follower.device, dispatch))
        if not wanted:
            raise StopObserving

    follower.before_dispatch = watch
    with contextlib.suppress(StopObserving):
        follower.results()
    return ops, watches


class _Search:
    def __init__(self, context: RunContext, request: DriftRequest, pairing: Pairing, slots: dict[int, Slot]) -> None:
        self._context = context
        self._request = request
        self._pairing = pairing
        self._slots = slots
        tensors = pairing.ours.tensors
        self._unsigned = {number for number in slots if tensors[number].element == "ui8"}
        results = zip(pairing.ours.results, pairing.theirs.results)
        errors = (
            relative_error(values_of(pairing.ours, ours), values_of(pairing.theirs, theirs)) for ours, theirs in results
        )
        self._result_error = max(errors, default=0)

    def drift(self) -> Drift:
        culprit = self._culprit()
        blame, findings = self._blamed(*culprit) if culprit else (None, [])
        pairing = self._pairing
        tensors = pairing.ours.tensors
        paired_sites = {tensors[number].offset for number in pairing.pairs}
        reached = Call(self._context.program, self._request.job).dry_run().dispatches
        return Drift(
            values=[
                self._paired_value(pair) for pair in pairing.pairs.values() if pair.ours not in pairing.ours.arguments
            ],
            unpaired=[op.line for op in reached if op.start not in paired_sites],
            result_error=finite_or_text(self._result_error),
            blame=blame,
            findings=findings,
        )

    def _culprit(self) -> tuple[Pair, float] | None:
        """Returns the first suspect that is still wrong when its inputs are right, with its error then."""
        pairing = self._pairing
        for rounds_left in reversed(range(_MOST_ROUNDS)):
            suspects = list(filter(self._is_suspect, pairing.pairs.values()))
            if not suspects:
                return None
            self._context.progress(Activity(doing="running each site on the reference's values"))
            device = self._substituter(pairing.pairs)
            device.results()
            users = pairing.users()
            refuted = [pair for pair in suspects if self._is_refuted(pair, users[pair.ours], device.errors)]
            if refuted and rounds_left:
                pairing.drop(refuted)
                continue
            for pair in suspects:
                own_error = device.errors.get(pair.ours, pair.error)
                limit = pairing.allowed_error(pair) * (1 if self._has_grown(pair) else _MUCH_WORSE)
                if pair not in refuted and own_error > limit:
                    return pair, own_error
            break
        return None

    def _is_suspect(self, pair: Pair) -> bool:
        allowed = self._pairing.allowed_error(pair)
        if pair.error <= allowed or pair.ours in self._pairing.ours.arguments:
            return False
        # A large error of the inputs may hide a fault, which only a run on the reference's operands can show.
        return self._has_grown(pair) or (pair.ours in self._slots and pair.error > _MUCH_WORSE * allowed)

    def _has_grown(self, pair: Pair) -> bool:
        return pair.error > _MUCH_WORSE * self._pairing.error_of_inputs(pair)

    def _is_refuted(self, pair: Pair, users: Collection[Pair], own_errors: dict[int, float]) -> bool:
        """If the reference's values make all that follows worse, they were those of another tensor."""
        is_worse = (own_errors.get(user.ours, 0) > _MUCH_WORSE * user.error for user in users)
        return pair.evidence != "position" and bool(users) and all(is_worse)

    def _blamed(self, pair: Pair, own_error: float) -> tuple[Blame, list[RunFinding]]:
        pairing = self._pairing
        ours = pairing.ours.tensors[pair.ours]
        theirs = pairing.theirs.tensors[pair.theirs]
        self._context.progress(Activity(doing="looking into the blamed site"))
        explanation, slot = self._explanation(pair, own_error)
        error_if_fixed = self._result_error_with(pair)
        error_of_inputs = pairing.error_of_inputs(pair)
        line, offset = (slot.site.line, slot.site.start) if slot else (ours.line, ours.offset)
        blame = Blame(
            line=line,
            offset=offset,
            reference_line=theirs.line,
            reference_offset=theirs.offset,
            cause=explanation.cause,
            error_of_inputs=finite_or_text(error_of_inputs),
            own_error=finite_or_text(own_error),
            result_error_if_fixed=finite_or_text(error_if_fixed),
        )
        if self._has_grown(pair):
            growth = f"the relative error grows from {error_of_inputs:.2g} to {pair.error:.2g} here"
        else:
            growth = f"this site adds a relative error of {own_error:.2g} to the {error_of_inputs:.2g} of its inputs"
        sentences = [f"{growth}: {explanation.text}", self._remedy(error_if_fixed)]
        if unpaired := len(region_of(pairing.ours, pair.ours, pairing.pairs).members) - 1:
            sentences.insert(1, f"This takes in {counted(unpaired, 'unpaired tensor')} on the way")
        op = explanation.op or self._first_differing_op(pair)
        related = [related_place(op, "the op to look at")] if op else []
        finding = RunFinding(
            line=line,
            offset=offset,
            severity="error",
            code=FindingCode.DRIFT,
            message=". ".join(sentences),
            related=related,
        )
        return blame, [finding]

    def _remedy(self, error_if_fixed: float) -> str:
        before = self._result_error
        change = f"from {before:.2g} to {error_if_fixed:.2g}"
        if math.isfinite(before) and error_if_fixed < before:
            change += f", so {1 - error_if_fixed / before:.0%} of it goes"
        return f"With the reference's values here alone, the error of the results goes {change}"

    def _explanation(self, pair: Pair, own_error: float) -> tuple[Explanation, Slot | None]:
        """Returns the cause, and where it is: at the pair, or at an unpaired site on the way to it."""
        pairing = self._pairing
        members = sorted(region_of(pairing.ours, pair.ours, pairing.pairs).members & self._slots.keys())
        slots = {self._slots[number][:2]: number for number in members}
        device = self._substituter(pairing.pairs)
        found: list[tuple[Explanation, Slot | None]] = []

        def look_into(dispatch: Dispatch) -> None:
            number = slots.get((dispatch.op, device.executions[dispatch.op]))
            if number is None:
                return
            explainer = Explainer(device, dispatch)
            magnitude = self._input_magnitude(number)
            slot = self._slots[number]
            if slot[:2] == self._slots.get(pair.ours, ())[:2]:
                own_slot = self._slots[pair.ours]
                found.append(
                    (explainer.explanation(own_slot, pair, own_error, pairing.allowed_error(pair), magnitude), own_slot)
                )
            elif symptom := next(explainer.symptoms(own_error, magnitude), None):
                found.append((symptom, slot))
            if found:
                raise StopObserving

        device.before_dispatch = look_into
        with contextlib.suppress(StopObserving):
            device.results()
        last = self._slots[members[-1]] if members else None
        return (
            found[0] if found else (Explanation("different-result", "the result is put together otherwise", None), last)
        )

    def _first_differing_op(self, pair: Pair) -> Op | None:
        """Returns the first op on the way to a pair whose values the reference does not compute on its way there."""
        pairing, job = self._pairing, self._request.reference_job
        if job is None:
            return None
        our_members = region_of(pairing.ours, pair.ours, pairing.pairs).members
        reference = Follower(self._context.for_job(job), RecordRequest(job=job, folder=self._request.folder))
        try:
            ops, watches = _watched(self._substituter(pairing.pairs), pairing.ours, our_members)
            their_ops, their_watches = _watched(reference, pairing.theirs, pairing.their_region(pair).members)
        except ProgramError:
            return None  # A kernel that cannot be watched shows nothing.
        has_integers = not all(is_float(op.elements[-1]) for op in their_ops)
        return first_differing_op(ops, watches, list(their_watches.values()), pairing.allowed_error(pair), has_integers)

    def _input_magnitude(self, number: int) -> float:
        ours = self._pairing.ours
        operands = (np.abs(values_of(ours, operand).astype(np.float64)) for operand in ours.tensors[number].operands)
        return max((float(values[np.isfinite(values)].sum() / values.size) for values in operands), default=0)

    def _result_error_with(self, fixed: Pair) -> float:
        """Returns the error of the results when one tensor has the reference's values."""
        self._context.progress(Activity(doing="testing the remedy"))
        pairing = self._pairing
        results = self._substituter([fixed.ours]).results()
        errors = [
            relative_error(result.values.reshape(-1), values_of(pairing.theirs, theirs))
            for result, ours, theirs in zip(results, pairing.ours.results, pairing.theirs.results)
            if ours != fixed.ours or ours in self._slots
        ]
        return max(errors, default=0)

    def _substituter(self, replaced: Collection[int]) -> Substituter:
        pairs = {self._slots[number]: pair for number, pair in self._pairing.pairs.items() if number in self._slots}
        return Substituter(self._context, self._request, pairs, replaced, self._unsigned)

    def _paired_value(self, pair: Pair) -> PairedValue:
        ours = self._pairing.ours.tensors[pair.ours]
        theirs = self._pairing.theirs.tensors[pair.theirs]
        return PairedValue(
            line=ours.line,
            offset=ours.offset,
            reference_line=theirs.line,
            reference_offset=theirs.offset,
            type=array_type_text(ours.shape, ours.element),
            reference_type=array_type_text(theirs.shape, theirs.element),
            relative_error=finite_or_text(pair.error),
            paired_by=pair.evidence,
        )
