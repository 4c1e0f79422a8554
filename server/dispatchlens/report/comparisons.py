"""The sections that set a call beside a baseline, a reference, other backends or an optimised module."""

from collections import Counter
from collections.abc import Sequence

from dispatchlens.operations.report import Report
from dispatchlens.report import figures, tables
from dispatchlens.report.parts import Section
from dispatchlens.report.rows import SiteRow
from dispatchlens.wording.comparisons import call_changes, changes_since, conditions_text, unlike_conditions
from dispatchlens.wording.drifts import what_iree_did, what_was_compared
from dispatchlens.wording.optimizations import contents, headline
from dispatchlens.wording.phrases import capitalized
from dispatchlens_analyses.units import counted
from dispatchlens_grammar.positions import cited
from dispatchlens_hal.backends.registry import PEER_LABEL


def baseline(report: Report, sites: Sequence[SiteRow]) -> Section | None:
    comparison = report.comparison
    if comparison is None:
        return None
    caption = f"The baseline ran on {conditions_text(comparison.conditions[0])}."
    if whole_call := changes_since(call_changes(comparison), comparison.conditions[1].backend, "the baseline"):
        caption += f" A whole call: {whole_call}."
    return Section(
        "Against the baseline",
        f"{caption} Regressions come first, by the time that they add to a call.",
        caption,
        table=tables.baseline_table(comparison, sites),
        warning=unlike_conditions(comparison),
    )


def drift(report: Report, sites: Sequence[SiteRow]) -> Section | None:
    compared = report.drift
    if compared is None:
        return None
    sentences = [f"{cited(finding.line)}: {finding.message.rstrip('.')}" for finding in compared.findings]
    sentences += (f"{capitalized(op.role)}: {op.name}, at {cited(op.line)}" for op in report.suspects)
    return Section(
        "Error beside the reference",
        "Each mark is a tensor that both programs compute, in the order in which this one makes them.",
        "No site's tensor was found in the reference.",
        table=tables.drift_table(compared, sites),
        svg=figures.drift(compared, sites),
        warning=". ".join(sentences),
        notes=[*what_was_compared(compared), *what_iree_did(compared)],
    )


def node_groups(report: Report) -> Section | None:
    groups = report.profile.node_groups if report.profile else None
    if not groups:
        return None
    caption = f"{PEER_LABEL}'s times are from its profiler. Nodes that it runs as one kernel share a row."
    return Section(f"Beside {PEER_LABEL}", caption, table=tables.node_group_table(groups))


def backends(report: Report, sites: Sequence[SiteRow]) -> Section | None:
    table = tables.backend_table(sites, has_roofs=report.roofs is not None)
    if not table.rows:
        return None
    remarks = Counter(row.remark for row in table.rows if row.remark)
    return Section(
        "IREE and our CPU HAL",
        "IREE's times are of benchmark modules on zeroed buffers. To win is what a call would save at our speed.",
        table=table,
        notes=[f"{counted(count, 'site')} not timed on IREE: {remark}" for remark, count in remarks.items()],
    )


def optimization(report: Report) -> list[Section]:
    optimized = report.optimization
    if optimized is None:
        return []
    inputs = ", ".join(optimized.inputs)
    has_other_inputs = report.inputs is not None and report.inputs != optimized.inputs
    return [
        Section(
            "The optimised module",
            f"{headline(optimized)} The call was @{optimized.function}({inputs}).",
            table=tables.trial_table(optimized.trials),
            warning=f"its times are for other inputs than the rest of this page: {inputs}"
            if has_other_inputs
            else None,
            notes=contents(optimized),
        ),
        Section(
            "Its kernels",
            "Each time is of one execution on IREE's runtime.",
            "It has no site.",
            table=tables.choice_table(optimized.dispatches),
        ),
    ]
