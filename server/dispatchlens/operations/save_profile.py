"""`profile --save`: a profile together with the outline of its program, so that it can be compared without its IR."""

import msgspec

from dispatchlens.comparing.outlines import Outline, outline_of
from dispatchlens.formats.saved_profiles import SavedProfile
from dispatchlens.operations.stats import StatsRequest, stats
from dispatchlens.workspace.calls import CallSpec, resolve
from dispatchlens.workspace.hosting import give_sizes
from dispatchlens.workspace.selections import Selection
from dispatchlens.workspace.workspace import Workspace
from dispatchlens_hal.protocol.profiles import Profile


def saved_form(
    workspace: Workspace, profile: Profile, call: CallSpec, selection: Selection | None = None
) -> SavedProfile:
    """Returns a profile as it is saved. The call and the selection are those that it was taken with."""
    call = give_sizes(workspace, call)
    function_name = resolve(workspace.source, workspace.settings, call, selection).function_name
    outline = outline_for(workspace, CallSpec(function=function_name, inputs=call.inputs))
    return SavedProfile(**msgspec.structs.asdict(profile), program=outline)


def outline_for(workspace: Workspace, call: CallSpec) -> Outline:
    """Returns what a comparison needs to know of the module, at the sizes of a call."""
    statistics = stats(workspace, StatsRequest(call=call)).statistics
    shapes = resolve(workspace.source, workspace.settings, call).input_shapes()
    return outline_of(workspace.source.program, statistics, shapes)
