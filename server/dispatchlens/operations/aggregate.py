"""`stats --format csv`: IREE's own table of scheduling statistics, which needs no costs and so is quick."""

from dispatchlens.workspace.workspace import Workspace
from dispatchlens_analyses.statistics.iree_csv import csv_report


def aggregate_csv(workspace: Workspace, function: str | None = None) -> str:
    """Returns the text that IREE's statistics pass would write for the module, which must have the function."""
    source = workspace.source
    with source.placing_errors():
        if function:
            source.program.entry_point(function)
        return csv_report(source.program)
