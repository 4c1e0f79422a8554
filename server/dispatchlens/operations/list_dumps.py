"""`stats --dumps`: the modules of a pass log, and what each pass changed."""

from msgspec.structs import replace

from dispatchlens.workspace.workspace import Workspace
from dispatchlens_analyses.statistics.dumps import DumpListing, dump_listing
from dispatchlens_analyses.statistics.kernel_passes import kernel_passes


def list_dumps(workspace: Workspace) -> DumpListing:
    """Returns every chunk of the file with its totals, and the history of each kernel."""
    document = workspace.file.document
    with workspace.file.placing_errors():
        return replace(dump_listing(document.chunks), kernels=kernel_passes(document))
