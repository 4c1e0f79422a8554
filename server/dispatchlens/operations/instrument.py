"""`instrument`: adds IREE's dispatch instrumentation to stream IR."""

from dispatchlens.workspace.rewriting import Rewrite
from dispatchlens.workspace.workspace import Workspace
from dispatchlens_analyses.rewrites import instrumenting


def instrument(workspace: Workspace) -> Rewrite:
    """Returns the edits that make every dispatch write to a ring, whose size the settings give."""
    source = workspace.checked_source()
    with source.placing_errors():
        edits = instrumenting.instrument(source.program, workspace.settings.buffer_size)
    if not edits:
        workspace.note("nothing needed to change")
    return Rewrite(source, edits, writes_capture=True)
