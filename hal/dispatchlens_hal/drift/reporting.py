"""Puts the pairs and the blamed site into the result of `verify --against`, and words its finding."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from dispatchlens_analyses.host.values import array_type_text
from dispatchlens_analyses.units import counted
from dispatchlens_grammar.tree import Op
from dispatchlens_hal.drift.causes import Explanation
from dispatchlens_hal.drift.pairing import Pair, Pairing
from dispatchlens_hal.measure.sanitizer.finding_log import related_place
from dispatchlens_hal.protocol.common import Place, finite_or_text
from dispatchlens_hal.protocol.drifts import Blame, Drift, PairedValue
from dispatchlens_hal.protocol.findings import FindingCode, RunFinding


class Fault(NamedTuple):
    """The first pair that is wrong by itself. `site` computes it, or an unpaired tensor on the way to it."""

    pair: Pair
    site: Place
    explanation: Explanation
    own_error: float
    result_error_if_fixed: float


def drift_report(pairing: Pairing, reached: Iterable[Op], result_error: float, fault: Fault | None) -> Drift:
    """Returns the result of a comparison. `reached` are the sites that the call runs."""
    paired_sites = {pairing.ours.tensors[number].offset for number in pairing.pairs}
    pairs = (pair for pair in pairing.pairs.values() if pair.ours not in pairing.ours.arguments)
    return Drift(
        values=[_paired_value(pairing, pair) for pair in pairs],
        unpaired=[op.line for op in reached if op.start not in paired_sites],
        result_error=finite_or_text(result_error),
        blame=_blame(pairing, fault) if fault else None,
        findings=[_finding(pairing, fault, result_error)] if fault else [],
    )


def _paired_value(pairing: Pairing, pair: Pair) -> PairedValue:
    ours, theirs = pairing.ours.tensors[pair.ours], pairing.theirs.tensors[pair.theirs]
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


def _blame(pairing: Pairing, fault: Fault) -> Blame:
    theirs = pairing.theirs.tensors[fault.pair.theirs]
    return Blame(
        line=fault.site.line,
        offset=fault.site.offset,
        reference_line=theirs.line,
        reference_offset=theirs.offset,
        cause=fault.explanation.cause,
        error_of_inputs=finite_or_text(pairing.error_of_inputs(fault.pair)),
        own_error=finite_or_text(fault.own_error),
        result_error_if_fixed=finite_or_text(fault.result_error_if_fixed),
    )


def _finding(pairing: Pairing, fault: Fault, result_error: float) -> RunFinding:
    pair, explanation, if_fixed = fault.pair, fault.explanation, fault.result_error_if_fixed
    error_of_inputs = pairing.error_of_inputs(pair)
    if pairing.has_grown(pair):
        growth = f"the relative error grows from {error_of_inputs:.2g} to {pair.error:.2g} here"
    else:
        growth = f"this site adds a relative error of {fault.own_error:.2g} to the {error_of_inputs:.2g} of its inputs"
    message = f"{growth}: {explanation.text}. "
    if unpaired := len(pairing.our_region(pair.ours).members) - 1:
        message += f"This takes in {counted(unpaired, 'unpaired tensor')} on the way. "
    message += "With the reference's values here alone, the error of the results goes "
    message += f"from {result_error:.2g} to {if_fixed:.2g}"
    if math.isfinite(result_error) and if_fixed < result_error:
        message += f", so {1 - if_fixed / result_error:.0%} of it goes"
    return RunFinding(
        line=fault.site.line,
        offset=fault.site.offset,
        severity="error",
        code=FindingCode.DRIFT,
        message=message,
        related=[related_place(explanation.op, "the op to look at")] if explanation.op else [],
    )
