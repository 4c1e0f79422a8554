"""The words and the table for what `verify --against` found."""

from collections.abc import Iterator, Sequence

from dispatchlens.operations.drift import DriftReport
from dispatchlens.wording.columns import aligned
from dispatchlens_analyses.units import counted
from dispatchlens_grammar.positions import cited, place_heading, place_name
from dispatchlens_hal.protocol.drifts import PairedValue, Rounding

_ROWS_SHOWN = 24
_ROWS_AROUND_BLAME = 3
_LINES_NAMED = 12


def error_text(error: float | str) -> str:
    if isinstance(error, str):
        return error
    return f"{error:.1e}" if error else "0"


def value_text(value: PairedValue, reference: str) -> str:
    """Returns a sentence on one paired tensor."""
    line = value.reference_line
    place = f"{value.reference_node or 'an input'} of {reference}" if line is None else f"{reference}:{line}"
    error = error_text(value.relative_error)
    return f"{value.type} has a relative error of {error} beside {value.reference_type} at {place}"


def partner_name(value: PairedValue) -> str:
    """Returns the line or the node of the reference that computes a tensor."""
    return (value.reference_node or "") if value.reference_line is None else place_name(value.reference_line)


def drift_table(report: DriftReport) -> list[str]:
    """Returns the errors along the program: evenly spread ones, and those around the blamed site."""
    values = report.values
    step = -(-len(values) // _ROWS_SHOWN) or 1
    shown = {*range(0, len(values), step), len(values) - 1}
    marked = blamed_row(report)
    if marked is not None:
        shown.update(range(marked - _ROWS_AROUND_BLAME, marked + _ROWS_AROUND_BLAME + 1))
    rows: list[tuple[object, ...]] = [
        ("", place_heading(value.line for value in values), "reference", "error", "tensor")
    ]
    for number, value in enumerate(values):
        if number in shown:
            mark = "*" if number == marked else ""
            rows.append(
                (mark, place_name(value.line), partner_name(value), error_text(value.relative_error), value.type)
            )
    left_out = len(values) - len(rows) + 1
    return [*aligned(rows), *([f"--format json lists {left_out} more."] if left_out else [])]


def blamed_row(report: DriftReport) -> int | None:
    """Returns the position of the pair that shows the fault."""
    blame = report.blame
    if blame is None:
        return None
    rows = enumerate(report.values)
    if blame.reference_offset is None:
        return next((number for number, value in rows if value.offset == blame.offset), None)
    return next((number for number, value in rows if value.reference_offset == blame.reference_offset), None)


def what_was_compared(report: DriftReport) -> Iterator[str]:
    """Yields how much was paired, on what, and how far apart the results are."""
    backends = dict.fromkeys((report.backend, report.reference_backend))
    where = " beside ".join(backends)
    yield f"Paired {counted(len(report.values), 'tensor')} with {report.reference} ({where}, {report.data} data)."
    if report.unpaired:
        yield f"Not paired: {counted(len(report.unpaired), 'site')}, at {_some_of(report.unpaired)}."
    verdict = "" if report.blame else " No site adds much more than its inputs and its element types explain."
    yield f"The results have a relative error of {error_text(report.result_error)}.{verdict}"
    if report.rounding:
        yield from _on_rounding(report.rounding)


def what_iree_did(report: DriftReport) -> Iterator[str]:
    """Yields whether IREE's generated code was compared too, unless it has the finding."""
    code = report.generated_code
    if code is None or report.blame:
        return
    if code.status == "agrees":
        yield f"The call on IREE agrees with ours{f', though {code.reason}' if code.reason else ''}."
    elif code.status == "skipped":
        yield f"IREE's generated code was not compared: {code.reason}."
    else:
        yield f"The call on IREE differs from ours: {code.reason}."


def _on_rounding(rounding: Rounding) -> Iterator[str]:
    movement = (
        f"our own results move by {error_text(rounding.sensitivity)} when the last bits of each tensor are cleared"
    )
    if not rounding.is_enlarged:
        yield f"Rounding in the model's own types does not explain that, since {movement}. Small differences add up."
        return
    yield f"The model enlarges rounding, and that is no fault: {movement}."
    if rounding.excused:
        sites = counted(len(rounding.excused), "site")
        yield f"It shows even on the reference's operands in {sites}, at {_some_of(rounding.excused)}."


def _some_of(lines: Sequence[int]) -> str:
    distinct = list(dict.fromkeys(lines))
    return cited(*distinct[:_LINES_NAMED]) + (", ..." if len(distinct) > _LINES_NAMED else "")
