"""`lower`: the allocations and commands that a call records."""

import msgspec

from dispatchlens.workspace.calls import CallSpec, resolve
from dispatchlens.workspace.selections import Selection
from dispatchlens.workspace.workspace import Workspace
from dispatchlens_analyses.statistics.lowering import Lowering, lowering


class LowerRequest(msgspec.Struct, frozen=True, kw_only=True):
    """Asks for the commands of a call. A selection only chooses the function."""

    call: CallSpec = CallSpec()
    selection: Selection = Selection()


def lower(workspace: Workspace, request: LowerRequest) -> Lowering:
    """Returns what a call of the function allocates and submits, without running it."""
    source = workspace.checked_source()
    call = resolve(source, workspace.settings, request.call, request.selection)
    with source.placing_errors():
        return source.with_own_lines(lowering(source.program, call.function(), call.input_shapes()))
