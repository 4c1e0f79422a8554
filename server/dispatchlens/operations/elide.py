"""`elide`: copies a file without its large constants."""

import msgspec

from dispatchlens.workspace.workspace import Workspace
from dispatchlens_analyses.rewrites.edits import applied
from dispatchlens_analyses.rewrites.eliding import elide_constants
from dispatchlens_analyses.units import byte_size


class ElideRequest(msgspec.Struct, frozen=True, kw_only=True):
    """Asks for a copy without the constants above a size."""

    larger_than: int = 1024
    """The size in bytes up to which constants stay."""
    only_this_chunk: bool = False
    """Whether the file's other chunks keep their constants."""


def elide(workspace: Workspace, request: ElideRequest) -> bytes:
    """Returns the file's text with its large constants elided. An input program is not compiled."""
    file = workspace.file
    file.refuse_unreadable()
    chunks = [file.program.chunk] if request.only_this_chunk else file.document.chunks
    edits = [edit for chunk in chunks for edit in elide_constants(chunk, request.larger_than)]
    text = applied(file.document.text, edits)
    workspace.note(f"{byte_size(len(file.document.text))} became {byte_size(len(text))}")
    return text
