"""The editor's "Open phase": the module as IREE prints it at a later phase."""

import msgspec

from dispatchlens.errors import UsageError
from dispatchlens.workspace.workspace import Workspace

PHASES = ("flow", "stream", "executable-sources", "executable-configurations", "hal")


class OpenPhaseRequest(msgspec.Struct, frozen=True, kw_only=True):
    """Asks for the module at one of `PHASES`."""

    phase: str = "stream"


def open_phase(workspace: Workspace, request: OpenPhaseRequest) -> bytes:
    """Returns the module's text at a phase. An input program's stream phase is the text that results are about."""
    if request.phase not in PHASES:
        raise UsageError(f"'phase' must be one of {', '.join(PHASES)}")
    workspace.require_trust()
    workspace.file.refuse_unreadable()
    if request.phase == "stream" and workspace.file.is_input_program:
        return workspace.source.document.text[:]
    return workspace.at_phase(request.phase)
