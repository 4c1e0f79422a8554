"""Finds out why a pair is wrong, by running its sites again in several ways on the reference's operands."""

import numpy as np

from dispatchlens_analyses.effects.costs import cost_of
from dispatchlens_analyses.host.commands import Dispatch
from dispatchlens_grammar.tree import Op
from dispatchlens_hal.drift.causes import Explanation, saturation, symptoms
from dispatchlens_hal.drift.differences import relative_error
from dispatchlens_hal.drift.following import Follower, accumulator_of, function_of
from dispatchlens_hal.drift.kernel_ops import adding_op, kernel_ops
from dispatchlens_hal.drift.node_search import NodeSearch
from dispatchlens_hal.drift.pairs import Pair, Pairs, Region
from dispatchlens_hal.drift.recordings import values_of
from dispatchlens_hal.drift.substituting import Substituter
from dispatchlens_hal.drift.watching import WatchedOp, first_differing_op, watch_ops
from dispatchlens_hal.measure.context import RunContext
from dispatchlens_hal.measure.operands import StopObserving
from dispatchlens_hal.protocol.arrays import NumpyArray
from dispatchlens_hal.protocol.drifts import Execution, GraphNode, RecordedTensor, Recording
from dispatchlens_hal.protocol.requests import DriftRequest, RecordRequest

_SAME_OPERANDS = "it gives another result from the same operands"
_UNEXPLAINED = Explanation("different-result", f"{_SAME_OPERANDS}, so its ops or its weights differ", None)
_ASSEMBLED = Explanation("different-result", "the result is put together otherwise", None)


class Explainer:
    """Looks into the sites that compute a pair from the nearest paired tensors. `error` is what they add."""

    def __init__(self, context: RunContext, request: DriftRequest, pairing: Pairs, pair: Pair, error: float) -> None:
        self._context = context
        self._request = request
        self._pairing = pairing
        self._pair = pair
        self._error = error
        self._tensor = pairing.ours.tensors[pair.ours]
        self._substituter = Substituter(context, request, pairing, pairing.pairs)

    def explain(self) -> tuple[RecordedTensor, Explanation]:
        """Returns the cause, and where it is: at the pair, or at an unpaired tensor on the way to it."""
        outputs = outputs_in(self._pairing.ours, self._pairing.our_region(self._pair.ours))
        watched: list[WatchedOp] = []
        found: list[tuple[RecordedTensor, Explanation]] = []

        def inspect(dispatch: Dispatch, execution: Execution) -> None:
            ops = watch_ops(self._substituter, dispatch)
            watched.extend(ops)
            symptom = next(symptoms(ops, self._error, self._input_magnitude(outputs[execution])), None)
            if self._tensor.slot and self._tensor.slot.execution == execution:
                found.append((self._tensor, self._cause_at(dispatch, symptom)))
            elif symptom:
                found.append((outputs[execution], symptom))

        self._substituter.visit(outputs, inspect)
        last = next(reversed(outputs.values()), self._tensor)
        site, explanation = found[0] if found else (last, _ASSEMBLED)
        return site, explanation._replace(op=explanation.op or self._first_differing(watched))

    def explain_by_nodes(self, is_narrower: bool) -> tuple[RecordedTensor, Explanation, GraphNode | None]:
        """Returns the same against a framework, with the node at fault.

        Unless our types are narrower than the reference's, it underflows and cancels just as we do.
        """
        outputs = outputs_in(self._pairing.ours, self._pairing.our_region(self._pair.ours))
        search = NodeSearch(self._pairing, self._pair, self._error)
        causes: dict[Execution, Explanation] = {}

        def inspect(dispatch: Dispatch, execution: Execution) -> None:
            ops = watch_ops(self._substituter, dispatch)
            found = symptoms(ops, self._error, self._input_magnitude(outputs[execution]))
            symptom = next((each for each in found if is_narrower or each.cause == "overflow"), None)
            is_at_pair = self._tensor.slot is not None and self._tensor.slot.execution == execution
            causes[execution] = self._cause_at(dispatch, symptom) if is_at_pair else symptom or _UNEXPLAINED
            search.add(outputs[execution], ops)
            if search.is_settled:
                raise StopObserving

        self._substituter.visit(outputs, inspect)
        site, op = search.place(self._request.site_nodes)
        explanation = causes[site.slot.execution] if site.slot else _ASSEMBLED
        return site, explanation._replace(op=self._if_located(explanation.op or op, site)), search.node()

    def _if_located(self, op: Op | None, site: RecordedTensor) -> Op | None:
        """Returns an op of a site's kernel, unless its location is of another site that shares the kernel."""
        program = self._context.program
        if op is None or program.chunk.document.compiled_from is None:
            return op
        exports = {other.op.start: program.export_at(other) for other in program.sites}
        return op if sum(export is exports.get(site.offset) for export in exports.values()) == 1 else None

    def _cause_at(self, dispatch: Dispatch, symptom: Explanation | None) -> Explanation:
        """Returns why the dispatch that writes the pair is wrong. `symptom` is what the values of its ops show."""
        function, root, accumulator = function_of(dispatch), cost_of(dispatch).root, accumulator_of(dispatch)
        ours, theirs = self._output(dispatch, is_as_stated=accumulator is not None)
        if relative_error(ours, theirs) <= self._pairing.allowed_error(self._pair):
            return Explanation("different-result", f"on IREE {_SAME_OPERANDS}, and on our CPU HAL it does not", root)
        if accumulator and (symptom is None or symptom.cause != "overflow"):
            wide_error = relative_error(*self._output(dispatch, is_as_stated=False))
            if wide_error < self._error / 2:
                text = f"it adds up in {accumulator}, and with an f32 accumulator its error would be {wide_error:.2g}"
                return Explanation("narrow-accumulator", text, adding_op(function, accumulator) or root)
        return symptom or saturation(ours, theirs, kernel_ops(function)) or _UNEXPLAINED

    def _output(self, dispatch: Dispatch, is_as_stated: bool) -> tuple[NumpyArray, NumpyArray]:
        """Returns the values that our device computes for the pair, and the reference's."""
        substituter = self._substituter
        with substituter.trial_run(dispatch, substituter.launch_of(dispatch, is_as_stated)):
            output = next(output for output in substituter.outputs_of(dispatch) if output.slot == self._tensor.slot)
            ours, theirs = substituter.compared(self._pair, output)
            return ours.copy(), theirs

    def _first_differing(self, ours: list[WatchedOp]) -> Op | None:
        """Returns the first of our ops whose values the reference does not compute on its way to the pair."""
        job, pairing = self._request.reference_job, self._pairing
        if job is None:
            return None
        reference = Follower(self._context.for_job(job), RecordRequest(job=job, folder=self._request.folder))
        theirs: list[WatchedOp] = []
        outputs = outputs_in(pairing.theirs, pairing.their_region(self._pair.theirs))
        reference.visit(outputs, lambda dispatch, _: theirs.extend(watch_ops(reference, dispatch)))
        return first_differing_op(ours, theirs, pairing.allowed_error(self._pair)) if theirs else None

    def _input_magnitude(self, tensor: RecordedTensor) -> float:
        """Returns the largest mean magnitude among the operands of a tensor."""
        operands = (np.abs(values_of(self._pairing.ours, number).astype(np.float64)) for number in tensor.operands)
        return max((float(values[np.isfinite(values)].sum() / values.size) for values in operands), default=0)


def outputs_in(recording: Recording, region: Region) -> dict[Execution, RecordedTensor]:
    """Returns the executions that write the tensors of a region, in order, each with the last that it writes."""
    tensors = (recording.tensors[number] for number in sorted(region.members))
    return {tensor.slot.execution: tensor for tensor in tensors if tensor.slot}
