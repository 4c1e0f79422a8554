"""The results of `run`, `sanitize` and `verify` in words."""

from collections import defaultdict
from collections.abc import Iterator

from dispatchlens.operations.run import RunReport
from dispatchlens.operations.sanitize import SanitizeReport
from dispatchlens.operations.verify import VerifyReport
from dispatchlens.wording.phrases import value_range
from dispatchlens_analyses.units import counted
from dispatchlens_grammar.positions import Line
from dispatchlens_hal.backends.registry import OUR_DEVICE
from dispatchlens_hal.protocol.findings import OutputSummary


def run_lines(report: RunReport) -> Iterator[str]:
    """Yields the listed results as `iree-run-module` prints them, and the verdict on the checked ones."""
    for index, result in enumerate(report.results):
        if result.values is not None:
            values = " ".join(f"{value:.7g}" if isinstance(value, float) else str(value) for value in result.values)
            yield f"{result.type}={values}{' ...' if result.truncated else ''}"
        if result.checked:
            yield f"result {index}: {result.mismatch or 'as expected'}"


def what_was_sanitized(report: SanitizeReport) -> str:
    """Says which checks ran, on how many sites and on what data."""
    sites = counted(len(report.sites), "dispatch")
    return f"Checked {sites} on the {OUR_DEVICE.label} with {report.data} data: {', '.join(report.checks)}."


def output_summary(output: OutputSummary) -> str:
    """Describes the values of a tensor that a site wrote."""
    if output.nan is None:
        return f"{output.type}, written in part"
    extent = value_range(output.min, output.max, output.mean)
    return f"{output.type}: {extent}; {output.nan} NaN, {output.inf} Inf, {output.zero} zero"


def what_was_verified(report: VerifyReport) -> Iterator[str]:
    """Yields on how many sites IREE agrees, and why the others were not compared."""
    agreement = f"IREE agrees on {counted(len(report.agreed), 'dispatch')}"
    if report.synthetic:
        agreement += f", with synthetic {' and '.join(report.synthetic)}, which says little about the real ones"
    yield f"{agreement}."
    lines_by_reason: dict[str, list[Line]] = defaultdict(list)
    for site in report.skipped:
        lines_by_reason[site.reason].append(site.line)
    for reason, lines in lines_by_reason.items():
        yield f"Not compared, line {', '.join(map(str, lines))}: {reason}"
