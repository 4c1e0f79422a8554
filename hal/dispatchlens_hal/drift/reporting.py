"""Puts the pairs and the blamed site into the result of `verify --against`, and words its finding."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from dispatchlens_analyses.host.values import array_type_text
from dispatchlens_analyses.model.program import Program
from dispatchlens_analyses.units import counted
from dispatchlens_hal.device.arguments import Call
from dispatchlens_hal.drift.causes import Explanation
from dispatchlens_hal.drift.pairs import Pair, Pairs
from dispatchlens_hal.measure.sanitizer.finding_log import related_place
from dispatchlens_hal.protocol.common import Place, finite_or_text
from dispatchlens_hal.protocol.drifts import Blame, Drift, GraphNode, PairedValue, Partner, Rounding
from dispatchlens_hal.protocol.findings import FindingCode, RunFinding


class Fault(NamedTuple):
    """The first pair that is wrong by itself. `site` computes it, or an unpaired tensor on the way to it."""

    pair: Pair
    site: Place
    explanation: Explanation
    own_error: float
    result_error_if_fixed: float
    node: GraphNode | None = None


def drift_report(pairing: Pairs, call: Call, fault: Fault | None, rounding: Rounding | None = None) -> Drift:
    """Returns the result of a comparison of a call."""
    result_error = pairing.result_error
    paired_sites = {pairing.ours.tensors[number].offset for number in pairing.pairs}
    pairs = (pair for pair in pairing.pairs.values() if pair.ours not in pairing.ours.arguments)
    return Drift(
        values=[_paired_value(pairing, pair) for pair in pairs],
        unpaired=[op.line for op in call.dry_run().dispatches if op.start not in paired_sites],
        result_error=finite_or_text(result_error),
        blame=_blame(pairing, fault) if fault else None,
        findings=[_finding(pairing, fault, result_error)] if fault else [],
        partners=list(_partners(pairing, call.program)),
        rounding=rounding,
    )


def _partners(pairing: Pairs, program: Program) -> Iterator[Partner]:
    sites = {site.op.start: number for number, site in enumerate(program.sites)}
    for pair in pairing.pairs.values():
        tensor = pairing.ours.tensors[pair.ours]
        if (slot := tensor.slot) and slot.execution.offset in sites:
            site = sites[slot.execution.offset]
            yield Partner(site, slot.execution.number, slot.output, pair.theirs, *pair.layout, tensor.element)


def _paired_value(pairing: Pairs, pair: Pair) -> PairedValue:
    ours, theirs = pairing.ours.tensors[pair.ours], pairing.theirs.tensors[pair.theirs]
    return PairedValue(
        line=ours.line,
        offset=ours.offset,
        reference_line=None if pairing.theirs.framework else theirs.line,
        reference_offset=None if pairing.theirs.framework else theirs.offset,
        reference_node=theirs.made_by.name if theirs.made_by else None,
        type=array_type_text(ours.shape, ours.element),
        reference_type=array_type_text(theirs.shape, theirs.element),
        relative_error=finite_or_text(pair.error),
        paired_by=pair.evidence,
    )


def _blame(pairing: Pairs, fault: Fault) -> Blame:
    theirs = pairing.theirs.tensors[fault.pair.theirs]
    return Blame(
        line=fault.site.line,
        offset=fault.site.offset,
        reference_line=None if pairing.theirs.framework else theirs.line,
        reference_offset=None if pairing.theirs.framework else theirs.offset,
        cause=fault.explanation.cause,
        error_of_inputs=finite_or_text(pairing.error_of_inputs(fault.pair)),
        own_error=finite_or_text(fault.own_error),
        result_error_if_fixed=finite_or_text(fault.result_error_if_fixed),
        reference_node=fault.node.owner if fault.node else None,
    )


def _finding(pairing: Pairs, fault: Fault, result_error: float) -> RunFinding:
    pair, explanation, if_fixed = fault.pair, fault.explanation, fault.result_error_if_fixed
    error_of_inputs = pairing.error_of_inputs(pair)
    if pairing.has_grown(pair):
        growth = f"the relative error grows from {error_of_inputs:.2g} to {pair.error:.2g} here"
    else:
        growth = f"this site adds a relative error of {fault.own_error:.2g} to the {error_of_inputs:.2g} of its inputs"
    message = f"{growth}: {explanation.text}. "
    if fault.node:
        message = f"{fault.node.owner} ({fault.node.kind}) differs from {pairing.theirs.framework}: {message}"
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
