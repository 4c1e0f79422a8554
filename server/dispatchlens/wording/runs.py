"""The results of `run`, `sanitize` and `verify` in words."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from dispatchlens.operations.run import RunReport
from dispatchlens.operations.sanitize import SanitizeReport
from dispatchlens.operations.verify import VerifyReport
from dispatchlens.wording.drifts import what_was_compared
from dispatchlens.wording.phrases import value_range
from dispatchlens_analyses.units import counted
from dispatchlens_grammar.positions import Line, cited
from dispatchlens_hal.backends.registry import OUR_DEVICE
from dispatchlens_hal.protocol.findings import Caveat, FindingCode, OutputSummary, UncheckedSite


def run_lines(report: RunReport) -> Iterator[str]:
    """Yields the listed results as `iree-run-module` prints them, and the verdict on the checked ones."""
    for index, result in enumerate(report.results):
        if result.values is not None:
            values = " ".join(f"{value:.7g}" if isinstance(value, float) else str(value) for value in result.values)
            yield f"{result.type}={values}{' ...' if result.truncated else ''}"
        if result.checked:
            caveat = f"; but {result.caveat}, which shows little" if result.caveat else ""
            yield f"result {index}: {result.mismatch or 'as expected'}{caveat}"


def what_was_sanitized(report: SanitizeReport) -> Iterator[str]:
    """Yields which checks ran, on how many sites and on what data, and then all that was left out."""
    sites = counted(len(report.sites), "dispatch")
    yield f"Checked {sites} on the {OUR_DEVICE.label} with {report.data} data: {', '.join(report.checks)}."
    if report.skipped_checks:
        yield f"Not looked for: {', '.join(report.skipped_checks)}."
    yield from _skipped_lines("Not checked", report.skipped)


def output_summary(output: OutputSummary) -> str:
    """Describes the values of a tensor that a site wrote."""
    extent = value_range(output.min, output.max, output.mean)
    return f"{output.type}: {extent}; {output.nan} NaN, {output.inf} Inf, {output.zero} zero"


def what_was_verified(report: VerifyReport) -> Iterator[str]:
    """Yields on how many sites IREE agrees, and why the others were not compared."""
    agreement = f"IREE agrees on {counted(len(report.agreed), 'dispatch')}"
    if report.synthetic:
        agreement += f", with synthetic {' and '.join(report.synthetic)}, which says little about the real ones"
    yield f"{agreement}."
    if any(finding.code == FindingCode.MISMATCH for finding in report.findings):
        yield "`dispatchlens bisect`, with the same arguments, looks for the pass that is at fault."
    yield from _skipped_lines("Agreeing shows little", report.caveats)
    yield from _skipped_lines("Not compared", report.skipped)
    if report.call.status == "skipped":
        yield f"The whole call was not compared: {report.call.reason}."
    elif report.call.status == "agrees":
        yield f"The whole call agrees{f', though {report.call.reason}' if report.call.reason else ''}."
    if report.framework:
        yield from what_was_compared(report.framework)
    elif report.framework_skipped:
        yield f"The model was not compared with its framework: {report.framework_skipped}."


def _skipped_lines(heading: str, sites: Iterable[UncheckedSite | Caveat]) -> Iterator[str]:
    lines_by_reason: dict[str, list[Line]] = defaultdict(list)
    for site in sites:
        lines_by_reason[site.reason].append(site.line)
    for reason, lines in lines_by_reason.items():
        yield f"{heading}, {cited(*lines)}: {reason}"
