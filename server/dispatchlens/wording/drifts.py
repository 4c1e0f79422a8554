"""The words and the table for what `verify --against` found."""

from collections.abc import Iterator

from dispatchlens.operations.drift import DriftReport
from dispatchlens.wording.columns import aligned
from dispatchlens_analyses.units import counted
from dispatchlens_hal.protocol.drifts import PairedValue

_ROWS_SHOWN = 24
_ROWS_AROUND_BLAME = 3
_LINES_NAMED = 12


def error_text(error: float | str) -> str:
    if isinstance(error, str):
        return error
    return f"{error:.1e}" if error else "0"


def value_text(value: PairedValue, reference: str) -> str:
    """Returns a sentence on one paired tensor."""
    partner = f"{value.reference_type} at {reference}:{value.reference_line}"
    return f"{value.type} has a relative error of {error_text(value.relative_error)} beside {partner}"


def drift_table(report: DriftReport) -> list[str]:
    """Returns the errors along the program: evenly spread ones, and those around the blamed site."""
    values = report.values
    step = -(-len(values) // _ROWS_SHOWN) or 1
    shown = {*range(0, len(values), step), len(values) - 1}
    blamed = report.blame and report.blame.reference_offset
    marked = next((number for number, value in enumerate(values) if value.reference_offset == blamed), None)
    if marked is not None:
        shown.update(range(marked - _ROWS_AROUND_BLAME, marked + _ROWS_AROUND_BLAME + 1))
    rows: list[tuple[object, ...]] = [("", "line", "reference", "error", "tensor")]
    for number, value in enumerate(values):
        if number in shown:
            mark = "*" if number == marked else ""
            rows.append((mark, value.line, value.reference_line, error_text(value.relative_error), value.type))
    left_out = len(values) - len(rows) + 1
    return [*aligned(rows), *([f"--format json lists {left_out} more."] if left_out else [])]


def what_was_compared(report: DriftReport) -> Iterator[str]:
    """Yields how much was paired, on what, and how far apart the results are."""
    backends = dict.fromkeys((report.backend, report.reference_backend))
    where = " beside ".join(backends)
    yield f"Paired {counted(len(report.values), 'tensor')} with {report.reference} ({where}, {report.data} data)."
    if report.unpaired:
        lines = list(map(str, dict.fromkeys(report.unpaired)))
        named = ", ".join(lines[:_LINES_NAMED]) + (", ..." if len(lines) > _LINES_NAMED else "")
        yield f"Not paired: {counted(len(report.unpaired), 'site')}, at line {named}."
    verdict = "" if report.blame else " No site adds much more than its inputs and its element types explain."
    yield f"The results have a relative error of {error_text(report.result_error)}.{verdict}"
