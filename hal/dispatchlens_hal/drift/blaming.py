"""Decides which site is to blame: the first that is still wrong when it is given the reference's operands."""

import math
from collections.abc import Collection, Mapping

from dispatchlens_analyses.errors import InputError
from dispatchlens_hal.device.arguments import Call
from dispatchlens_hal.drift.explaining import Explainer
from dispatchlens_hal.drift.node_blaming import drift_from_framework
from dispatchlens_hal.drift.pairing import Pairing
from dispatchlens_hal.drift.pairs import MUCH_WORSE, Pair
from dispatchlens_hal.drift.recorder import record
from dispatchlens_hal.drift.reporting import Fault, drift_report
from dispatchlens_hal.drift.substituting import Substituter, result_error_with
from dispatchlens_hal.measure.context import RunContext
from dispatchlens_hal.protocol.drifts import Drift, Recording
from dispatchlens_hal.protocol.progress import Activity
from dispatchlens_hal.protocol.requests import DriftRequest

_MOST_ROUNDS = 4  # Each round drops the pairs that proved false, and tries the suspects again.


def find_drift(context: RunContext, request: DriftRequest) -> Drift:
    """Returns how a call compares with the reference. Raises `InputError` if their results cannot be compared."""
    call = Call(context.program, request.job)
    ours, theirs = record(context, request), request.reference
    our_sizes, their_sizes = _result_sizes(ours), _result_sizes(theirs)
    if our_sizes != their_sizes:
        message = f"its results have {our_sizes} elements, and those of the reference have {their_sizes}"
        raise InputError(message, call.function)
    context.progress(Activity(doing="pairing values"))
    if theirs.framework:
        return drift_from_framework(context, request, ours)
    pairing = Pairing(ours, theirs)
    return drift_report(pairing, call, _first_fault(context, request, pairing))


def _result_sizes(recording: Recording) -> list[int]:
    return [math.prod(recording.tensors[number].shape) for number in recording.results]


def _first_fault(context: RunContext, request: DriftRequest, pairing: Pairing) -> Fault | None:
    for rounds_left in reversed(range(_MOST_ROUNDS)):
        suspects = [pair for pair in pairing.pairs.values() if _is_suspect(pairing, pair)]
        if not suspects:
            break
        context.progress(Activity(doing="running each site on the reference's values"))
        own_errors = _own_errors(context, request, pairing)
        users = pairing.users()
        false_pairs = [pair for pair in suspects if _is_false(pair, users[pair.ours], own_errors)]
        if false_pairs and rounds_left:
            pairing.drop(false_pairs)
            continue
        for pair in suspects:
            own_error = own_errors.get(pair.ours, pair.error)
            limit = pairing.allowed_error(pair) * (1 if pairing.has_grown(pair) else MUCH_WORSE)
            if pair not in false_pairs and own_error > limit:
                context.progress(Activity(doing="looking into the blamed site"))
                site, explanation = Explainer(context, request, pairing, pair, own_error).explain()
                context.progress(Activity(doing="testing the remedy"))
                return Fault(pair, site, explanation, own_error, result_error_with(context, request, pairing, pair))
        break
    return None


def _is_suspect(pairing: Pairing, pair: Pair) -> bool:
    allowed = pairing.allowed_error(pair)
    if pair.error <= allowed or pair.ours in pairing.ours.arguments:
        return False
    # A large error of the inputs may hide a fault, which only a run on the reference's operands can show.
    can_be_rerun = pairing.ours.tensors[pair.ours].slot is not None
    return pairing.has_grown(pair) or (can_be_rerun and pair.error > MUCH_WORSE * allowed)


def _own_errors(context: RunContext, request: DriftRequest, pairing: Pairing) -> dict[int, float]:
    """Returns the error of each paired tensor when its operands have the reference's values."""
    substituter = Substituter(context, request, pairing, pairing.pairs, pairing.pairs)
    substituter.results()
    return substituter.errors


def _is_false(pair: Pair, users: Collection[Pair], own_errors: Mapping[int, float]) -> bool:
    """Returns whether a pair joins two different tensors: its reference values made every user much worse."""
    is_worse = (own_errors.get(user.ours, 0) > MUCH_WORSE * user.error for user in users)
    return pair.evidence != "position" and bool(users) and all(is_worse)
