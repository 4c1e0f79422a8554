"""`link`: merges executables into one."""

import msgspec

from dispatchlens.workspace.rewriting import Rewrite
from dispatchlens.workspace.workspace import Workspace
from dispatchlens_analyses.rewrites import linking


class LinkRequest(msgspec.Struct, frozen=True, kw_only=True):
    """Asks for the executables to be merged."""

    target: str = "*"
    """A glob for the variants to merge."""


def link(workspace: Workspace, request: LinkRequest) -> Rewrite:
    """Returns the edits that merge the executables. For an input program, they are edits to its stream phase."""
    source = workspace.checked_source()
    with source.placing_errors():
        edits = linking.link(source.program, request.target)
    if not edits:
        workspace.note("nothing needed to change")
    return Rewrite(source, edits)
