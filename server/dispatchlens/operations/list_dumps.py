"""`stats --dumps`: the modules of a pass log, and what each pass changed."""

from dispatchlens.workspace.workspace import Workspace
from dispatchlens_analyses.statistics.dumps import DumpListing, dump_listing


def list_dumps(workspace: Workspace) -> DumpListing:
    """Returns every chunk of the file with its totals."""
    with workspace.file.placing_errors():
        return dump_listing(workspace.file.document.chunks)
