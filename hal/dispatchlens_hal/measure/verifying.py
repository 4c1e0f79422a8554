"""`verify`: compares IREE's results with those that `run` gives, site by site and then for the whole call."""

import tempfile
from pathlib import Path

from dispatchlens_hal.device.arguments import Call
from dispatchlens_hal.measure.context import RunContext
from dispatchlens_hal.measure.verifying_calls import CallVerifier
from dispatchlens_hal.measure.verifying_sites import Disagreement, SiteComparer
from dispatchlens_hal.protocol.findings import (
    CallComparison,
    Culprit,
    FindingCode,
    RunFinding,
    UncheckedSite,
    Verification,
    VerifyResult,
)
from dispatchlens_hal.protocol.requests import VerifyRequest

_ENDED = "the comparison ended before it"


def verify(context: RunContext, request: VerifyRequest) -> VerifyResult:
    """Returns on which of the selected sites IREE agrees with our device, up to the first on which it does not."""
    request.tools.find("iree-compile")
    call = Call(context.program, request.job)
    with tempfile.TemporaryDirectory(prefix="dispatchlens-") as folder:
        sites = SiteComparer(context, request, Path(folder))
        try:
            with sites.device.listening(sites):
                context.prepare(sites.device, call).call(call)
        except Disagreement as disagreement:
            return _result(context, request, call, sites, CallComparison(status="skipped", reason=_ENDED), disagreement)
        try:
            comparison = CallVerifier(context, request, call, Path(folder)).compare()
        except Disagreement as disagreement:
            comparison = CallComparison(status="differs", reason=disagreement.message)
            return _result(context, request, call, sites, comparison, disagreement)
    return _result(context, request, call, sites, comparison)


def _result(
    context: RunContext,
    request: VerifyRequest,
    call: Call,
    sites: SiteComparer,
    comparison: CallComparison,
    disagreement: Disagreement | None = None,
) -> VerifyResult:
    selected = context.selected(request.job)
    faulty = disagreement.op if disagreement else None
    why_unreached = _ENDED if comparison.reason == _ENDED else call.why_unreached
    verification = Verification(
        function=call.function.symbol,
        data=sites.device.memory.data,
        synthetic=sorted(sites.device.memory.stand_ins),
        findings=[_finding(disagreement)] if disagreement else [],
        agreed=[site.op.line for site in selected if site.op in sites.agreed and site.op is not faulty],
        skipped=[
            UncheckedSite(
                line=site.op.line,
                offset=site.op.start,
                symbol=site.symbol,
                reason=sites.skipped.get(site.op, why_unreached),
            )
            for site in selected
            if site.op not in sites.agreed and site.op is not faulty
        ],
        caveats=sites.caveats,
        call=comparison,
    )
    if disagreement is None or disagreement.side is None:
        return VerifyResult(verification=verification)
    culprit = Culprit(line=disagreement.op.line, offset=disagreement.op.start, side=disagreement.side)
    return VerifyResult(verification=verification, culprit=culprit, reproducer=disagreement.reproducer)


def _finding(disagreement: Disagreement) -> RunFinding:
    return RunFinding(
        line=disagreement.op.line,
        offset=disagreement.op.start,
        severity="error",
        code=FindingCode.MISMATCH if disagreement.side else FindingCode.IREE_FAILED,
        message=disagreement.message,
        related=[],
    )
