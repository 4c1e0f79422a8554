"""Decides which site is to blame against a framework: the first that is wrong by itself, and not by mere rounding."""

from collections.abc import Callable, Collection

from msgspec.structs import replace

from dispatchlens_hal.device.arguments import Call
from dispatchlens_hal.drift.aligning import FrameworkPairs, aligned
from dispatchlens_hal.drift.differences import relative_error
from dispatchlens_hal.drift.explaining import Explainer
from dispatchlens_hal.drift.pairs import Pair
from dispatchlens_hal.drift.reporting import Fault, drift_report
from dispatchlens_hal.drift.rerunning import CoarseRerun, NoisyRerun, Rerun, sensitivity
from dispatchlens_hal.drift.substituting import result_error_with
from dispatchlens_hal.measure.context import RunContext
from dispatchlens_hal.protocol.common import finite_or_text
from dispatchlens_hal.protocol.drifts import Drift, Recording, Rounding
from dispatchlens_hal.protocol.progress import Activity
from dispatchlens_hal.protocol.requests import DriftRequest

_MOST_ROUNDS = 8  # Each round drops the pairs that proved false, and measures their users again.
_NO_WORSE = 1.1  # An error is no worse than another if it is within this factor of it.
_NEGLIGIBLE = 1e-6
_MOVED = 0.5  # Rounding explains an error if other rounding moves the values by this share of it.
_SENSITIVITY_MARGIN = 10  # One run is a small sample of how far rounding can move the results.


def drift_from_framework(context: RunContext, request: DriftRequest, ours: Recording) -> Drift:
    """Returns how our recording of a call compares with a framework's."""
    request = replace(request, on_iree=None)  # The recording may be IREE's. Its code is judged by `verify` itself.
    pairs = aligned(context, request, ours)
    judge = _Judge(context, request, pairs)
    call = Call(context.program, request.job)
    if pair := judge.first_wrong():
        context.progress(Activity(doing="looking into the blamed site"))
        own_error = pairs.own_errors[pair.ours]
        explainer = Explainer(context, request, pairs, pair, own_error)
        site, explanation, node = explainer.explain_by_nodes(pairs.is_narrower(pair))
        if_fixed = result_error_with(context, request, pairs, pair)
        return drift_report(pairs, call, Fault(pair, site, explanation, own_error, if_fixed, node))
    return drift_report(pairs, call, None, judge.rounding())


class _Judge:
    def __init__(self, context: RunContext, request: DriftRequest, pairs: FrameworkPairs) -> None:
        self._context = context
        self._request = request
        self._pairs = pairs
        self._excused: list[Pair] = []

    def first_wrong(self) -> Pair | None:
        """Returns the first pair that is wrong on the reference's operands. False pairs are dropped on the way."""
        if not self._wrong():
            return None
        self._context.progress(Activity(doing="running each site on the reference's values"))
        for _ in range(_MOST_ROUNDS):
            self._measure(self._with_users(self._wrong()))
            wrong = self._wrong()
            if false_pairs := self._false_among(wrong):
                self._pairs.drop(false_pairs)
                continue
            self._excused += self._explained_by_rounding(wrong)
            first = self._wrong()[:1]
            # Beside other wrong pairs, a false one can pass for true.
            if len(wrong) <= 1 or not self._false_among(first):
                break
            self._pairs.drop(first)
        else:
            self._measure(self._with_users(self._wrong()))
            self._excused += self._explained_by_rounding(self._wrong())
        return next(iter(self._wrong()), None)

    def rounding(self) -> Rounding | None:
        """Returns how far rounding moves the results, unless they and all sites agree as their types allow."""
        pairs = self._pairs
        allowed = max((pairs.allowed_error(pairs.pairs[number]) for number in pairs.ours.results), default=0)
        if pairs.result_error <= allowed and not self._excused:
            return None
        self._context.progress(Activity(doing="measuring how far rounding moves the results"))
        movement = sensitivity(self._context, self._request, pairs)
        return Rounding(
            is_enlarged=bool(self._excused) or _SENSITIVITY_MARGIN * movement >= pairs.result_error,
            sensitivity=finite_or_text(movement),
            excused=[pairs.ours.tensors[pair.ours].line for pair in self._excused],
        )

    def _wrong(self) -> list[Pair]:
        pairs = self._pairs
        measured = (pair for pair in pairs.pairs.values() if pair.ours in pairs.own_errors)
        wrong = (pair for pair in measured if not pairs.own_errors[pair.ours] <= pairs.allowed_error(pair))
        return sorted(pair for pair in wrong if pair not in self._excused)

    def _with_users(self, pairs: Collection[Pair]) -> set[int]:
        users = self._pairs.users()
        return {each.ours for pair in pairs for each in (pair, *users[pair.ours])}

    def _measure(self, numbers: Collection[int]) -> None:
        if numbers:
            self._pairs.own_errors |= Rerun(
                self._context, self._request, self._pairs, self._pairs.pairs, numbers
            ).measure()

    def _false_among(self, suspects: Collection[Pair]) -> list[Pair]:
        """Returns the pairs that join two different tensors: the reference's values do their users no good."""
        pairs, users = self._pairs, self._pairs.users()
        doubtful = [pair for pair in suspects if pair.evidence != "position"]
        if not doubtful:
            return []
        replaced = pairs.pairs.keys() - {pair.ours for pair in doubtful}
        errors = Rerun(self._context, self._request, pairs, replaced, self._with_users(doubtful)).measure()

        def is_no_worse(user: Pair) -> bool:
            return errors.get(user.ours, 0) <= _NO_WORSE * pairs.own_errors[user.ours] + _NEGLIGIBLE

        still_wrong = (pair for pair in doubtful if not errors.get(pair.ours, 0) <= pairs.allowed_error(pair))
        return [pair for pair in still_wrong if all(map(is_no_worse, users[pair.ours]))]

    def _explained_by_rounding(self, suspects: Collection[Pair]) -> list[Pair]:
        """Returns the pairs whose values move about as far as their error when their sites round otherwise."""
        context, request, pairs = self._context, self._request, self._pairs
        # Narrower types than the reference's are the program's own choice, and so is the rounding that they bring.
        candidates = [pair for pair in suspects if not pairs.is_narrower(pair)]
        if not candidates:
            return []
        context.progress(Activity(doing="testing whether rounding explains it"))
        remaining = {pair.ours for pair in candidates}
        reruns: list[Callable[[], Rerun]] = [
            lambda: CoarseRerun(context, request, pairs, pairs.pairs, remaining),
            lambda: NoisyRerun(context, request, pairs, remaining, sign=1),
            lambda: NoisyRerun(context, request, pairs, remaining, sign=-1),
        ]
        usual = Rerun(context, request, pairs, pairs.pairs, set(remaining))
        errors = usual.measure()
        for make_rerun in reruns:
            if remaining:
                other = make_rerun()
                movements = {
                    number: relative_error(other.values(number), usual.values(number)) for number in other.measure()
                }
                remaining -= {number for number, movement in movements.items() if movement >= _MOVED * errors[number]}
        return [pair for pair in candidates if pair.ours not in remaining]
