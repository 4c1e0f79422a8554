"""`verify`: compares IREE's results with those that `run` gives, site by site and then for the whole call."""

import tempfile
from pathlib import Path

from dispatchlens_analyses.model.dispatchables import Dispatchable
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
        disagreement = None
        comparison = CallComparison(status="skipped", reason=_ENDED)
        why_unreached = _ENDED
        try:
            if request.starts_with_sites:
                sites.compile_ahead(call)
                with sites.device.listening(sites):
                    context.prepare(sites.device, call).call(call)
        except Disagreement as at_site:
            disagreement = at_site
        else:
            why_unreached = call.why_unreached
            try:
                comparison = CallVerifier(context, request, call, Path(folder)).compare()
            except Disagreement as in_call:
                disagreement, comparison = in_call, CallComparison(status="differs", reason=in_call.message)

    selected = [site for site in context.selected(request.job) if not disagreement or site.op is not disagreement.op]
    uncompared = [site for site in selected if site.op not in sites.agreed]
    verification = Verification(
        function=call.function.symbol,
        data=sites.device.memory.data,
        synthetic=sorted(sites.device.memory.stand_ins),
        findings=[_finding(disagreement)] if disagreement else [],
        agreed=[site.op.line for site in selected if site.op in sites.agreed],
        skipped=[_unchecked(site, sites.skipped.get(site.op, why_unreached)) for site in uncompared],
        caveats=sites.caveats,
        call=comparison,
    )
    if disagreement is None or disagreement.side is None:
        return VerifyResult(verification=verification)
    culprit = Culprit(line=disagreement.op.line, offset=disagreement.op.start, side=disagreement.side)
    return VerifyResult(verification=verification, culprit=culprit, reproducer=disagreement.reproducer)


def _unchecked(site: Dispatchable, reason: str) -> UncheckedSite:
    return UncheckedSite(line=site.op.line, offset=site.op.start, symbol=site.symbol, reason=reason)


def _finding(disagreement: Disagreement) -> RunFinding:
    return RunFinding(
        line=disagreement.op.line,
        offset=disagreement.op.start,
        severity="error",
        code=FindingCode.MISMATCH if disagreement.side else FindingCode.IREE_FAILED,
        message=disagreement.message,
        related=[],
    )
