"""The statistics in the CSV format of IREE's `iree-stream-dump-statistics`."""

from dispatchlens_analyses.model.program import Program
from dispatchlens_analyses.statistics.breadcrumbs import breadcrumb
from dispatchlens_analyses.statistics.command_rows import COMMAND_HEADER, planned_rows
from dispatchlens_analyses.statistics.counts import VARIABLE_SIZE, Counts, count_program


def csv_report(program: Program) -> str:
    """Returns the whole-program counts, followed by a table of the commands of each submission."""
    counts = count_program(program)
    lines = _heading("Aggregate Statistics (static, whole-program)")
    lines += _aggregate_table(counts)
    lines += _heading("Execution")
    tables = counts.command_rows or planned_rows(program)
    for submitting_op, rows in tables.items():
        lines += [f"; {breadcrumb(submitting_op)}", COMMAND_HEADER, *rows, ""]
    return "\n".join(lines) + "\n"


def _heading(title: str) -> list[str]:
    return [";", f"; {title}", ";", ""]


def _aggregate_table(counts: Counts) -> list[str]:
    columns = {
        "Constants": counts.ops["constant"],
        "Constant Size": counts.constant_size,
        "Variables": counts.ops["variable"],
        "Variable Size": VARIABLE_SIZE,
        "Awaits": counts.ops["await"],
        "Submissions": counts.ops["submission"],
        "Transient Size": counts.transient_size,
        "Fills": counts.ops["fill"],
        "Copies": counts.ops["copy"],
        "Dispatches": counts.ops["dispatch"],
        "Async Calls": counts.ops["call"],
        "Executables": counts.ops["executable"],
    }
    header = ",".join(f'"{title}"' for title in columns)
    row = ",".join(str(count) for count in columns.values())
    return [header, row, ""]
