"""Makes a dispatch runnable outside its call, on synthetic buffers of its own."""

from dataclasses import replace

from dispatchlens_analyses.errors import ProgramError
from dispatchlens_analyses.host.commands import BoundRange, Dispatch
from dispatchlens_analyses.host.lone_exports import synthetic_buffer
from dispatchlens_analyses.symbolic.nodes import bounds
from dispatchlens_analyses.symbolic.sizes import why_not_known


def on_synthetic_bindings(dispatch: Dispatch, symbols: dict[str, str]) -> Dispatch:
    """Returns a dispatch of a dry run, made runnable. `symbols` explain the sizes that the dry run did not know."""
    ranges = [binding.range.placed for binding in dispatch.bindings]
    numbers = [constant.value for constant in dispatch.constants]
    for buffer_range in ranges:
        numbers += buffer_range.offset, buffer_range.length
    if reason := why_not_known(numbers, symbols):
        raise ProgramError(reason, dispatch.op)
    # Bindings of one range still share a buffer.
    buffers = {buffer_range: synthetic_buffer(bounds(buffer_range.length).low, dispatch.op) for buffer_range in ranges}
    bindings = [BoundRange(buffers[binding.range.placed], binding.access) for binding in dispatch.bindings]
    return replace(dispatch, times=1, bindings=bindings)
