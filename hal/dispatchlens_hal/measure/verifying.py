"""Gives each dispatch the same operands on IREE as it had on our device, and finds the first whose results differ."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

import numpy as np

from dispatchlens_analyses.model.dispatchables import Dispatchable
from dispatchlens_analyses.rewrites.reproducers import Piece
from dispatchlens_grammar.tree import Op
from dispatchlens_hal.arrays import array_from
from dispatchlens_hal.comparing import difference, why_telling_little
from dispatchlens_hal.device.arguments import Call
from dispatchlens_hal.iree_tools import IreeError
from dispatchlens_hal.measure.context import RunContext
from dispatchlens_hal.measure.operands import (
    Observation,
    Observer,
    StopObserving,
    reproducer_of,
)
from dispatchlens_hal.measure.site_on_iree import outputs_on_iree
from dispatchlens_hal.measure.verifying_calls import CallVerifier
from dispatchlens_hal.protocol.arrays import NumpyArray
from dispatchlens_hal.protocol.common import Place
from dispatchlens_hal.protocol.findings import (
    CallComparison,
    Caveat,
    FindingCode,
    RunFinding,
    UncheckedSite,
    Verification,
    VerifyResult,
)
from dispatchlens_hal.protocol.progress import Activity
from dispatchlens_hal.protocol.requests import VerifyRequest
from dispatchlens_hal.protocol.runs import Reproducer

_LOSES_PRECISION = "its accumulator loses precision, so that a wider one gives another result"


def verify(context: RunContext, request: VerifyRequest) -> VerifyResult:
    """Returns on which of the selected sites IREE agrees with our device, up to the first on which it does not."""
    request.tools.find("iree-compile")
    with tempfile.TemporaryDirectory(prefix="dispatchlens-") as folder:
        return _Verifier(context, request, Path(folder)).run()


class _Verifier:
    """Compares each site as the run on our device reaches it. IREE's files go in `folder`."""

    def __init__(self, context: RunContext, request: VerifyRequest, folder: Path) -> None:
        self._context = context
        self._request = request
        self._folder = folder
        self._sites = context.selected(request.job)
        self._observer = Observer(context, request.job, self._compare)
        self._call = Call(context.program, request.job)
        self._agreed: set[Op] = set()
        self._findings: dict[Op, RunFinding] = {}
        self._caveats: list[Caveat] = []
        self._reproducer: Reproducer | None = None

    def run(self) -> VerifyResult:
        self._observer.run(self._call)
        compared = self._agreed | self._findings.keys()
        call_comparison = self._compare_call()
        verification = Verification(
            function=self._call.function.symbol,
            data=self._observer.device.memory.data,
            synthetic=sorted(self._observer.device.memory.stand_ins),
            findings=list(self._findings.values()),
            agreed=[site.op.line for site in self._sites if site.op in self._agreed],
            skipped=[self._unverified(site) for site in self._sites if site.op not in compared],
            caveats=self._caveats,
            call=call_comparison,
        )
        return VerifyResult(verification=verification, reproducer=self._reproducer)

    def _compare_call(self) -> CallComparison:
        if self._request.job.selection is not None:
            return CallComparison(status="skipped", reason="only a selection is compared")
        if self._findings:
            return CallComparison(status="skipped", reason="the comparison ended before it")
        verifier = CallVerifier(
            self._context, self._request, self._call, self._folder, self._observer.device.scalar_sites
        )
        comparison, op, code = verifier.verdict()
        if op is not None:
            self._report(op, code, comparison.reason or "")
        return comparison

    def _compare(self, observation: Observation) -> None:
        op = observation.dispatch.op
        activity = Activity(doing="verifying", place=Place.of(op), done=len(self._agreed), total=len(self._sites))
        self._context.progress(activity)
        try:
            iree_outputs = outputs_on_iree(self._context.program, observation, self._request.tools, self._folder)
        except IreeError as error:
            self._stop_at(op, FindingCode.IREE_FAILED, error.message)
        if self._mismatch(observation, iree_outputs):
            # Our vector code may sum more precisely than the IR says, and IREE is not wrong to follow the IR.
            observation = self._observer.repeated_as_stated(observation)
            if mismatch := self._mismatch(observation, iree_outputs):
                self._reproducer = reproducer_of(self._context.program, observation, self._request.origin)
                self._stop_at(op, FindingCode.MISMATCH, mismatch)
            self._caveats.append(Caveat(line=op.line, offset=op.start, reason=_LOSES_PRECISION))
        for piece, ours in zip(observation.output_pieces, observation.outputs):
            if reason := why_telling_little(_with_true_type(ours, piece)):
                self._caveats.append(Caveat(line=op.line, offset=op.start, reason=f"binding {piece.binding} {reason}"))
        self._agreed.add(op)

    def _mismatch(self, observation: Observation, iree_outputs: Sequence[NumpyArray]) -> str | None:
        for piece, ours, theirs in zip(observation.output_pieces, observation.outputs, iree_outputs):
            mismatch = difference(
                _with_true_type(theirs, piece),
                _with_true_type(ours, piece),
                self._request.rtol,
                self._request.atol,
                names=("IREE", "our CPU HAL"),
            )
            if mismatch:
                return f"binding {piece.binding}: {mismatch}"
        return None

    def _report(self, op: Op, code: FindingCode, message: str) -> None:
        self._findings[op] = RunFinding(
            line=op.line, offset=op.start, severity="error", code=code, message=message, related=[]
        )

    def _stop_at(self, op: Op, code: FindingCode, message: str) -> NoReturn:
        self._report(op, code, message)
        raise StopObserving

    def _unverified(self, site: Dispatchable) -> UncheckedSite:
        if site.op in self._observer.reached:
            reason = self._observer.reached[site.op] or "it writes nothing"
        elif self._findings:
            reason = "the comparison ended before it"
        else:
            reason = self._call.why_unreached
        return UncheckedSite(line=site.op.line, offset=site.op.start, symbol=site.symbol, reason=reason)


def _with_true_type(saved: NumpyArray, piece: Piece) -> NumpyArray:
    """Returns an array as its tensor, even if it was saved as bytes."""
    return array_from(saved.ravel().view(np.uint8), piece.element, piece.shape)
