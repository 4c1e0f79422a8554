"""Tells how far IREE has compiled a module, from the ops that it holds."""

from collections.abc import Sequence

from dispatchlens_analyses.model.executables import VARIANT, exports_of, is_target_code
from dispatchlens_analyses.model.sites import Site
from dispatchlens_grammar.tree import Op

# The levels of the stream dialect, the latest first, and the phases that they belong to.
_STREAM_PHASES = {"stream.cmd": "stream", "stream.async": "stream-async", "stream.tensor": "stream-tensor"}


def phase_of(sites: Sequence[Site], executables: Sequence[Op], functions: Sequence[Op]) -> str:
    """Returns the phase as `iree-compile --compile-to` names it, or `stream-tensor` or `stream-async` inside stream."""
    site_levels = {site.op.name.rpartition(".dispatch")[0] for site in sites}
    executable_ops = {executable.name for executable in executables}
    if "hal.command_buffer" in site_levels:
        return "hal"
    is_cut_out = any(executable.holds_any(("hal.interface.binding.subspan",)) for executable in executables[:1])
    if (
        is_cut_out or executable_ops & {"hal.executable", "hal.executable.source", VARIANT}
    ) and "flow" not in site_levels:
        return executable_phase(executables)
    for level, phase in _STREAM_PHASES.items():
        if level in site_levels:
            return phase
    if "stream.executable" in executable_ops or any(op.holds_any(("stream.binding.subspan",)) for op in executables):
        return "stream"
    if sites or executables:
        return "flow"
    has_commands = any(function.find("stream.cmd.execute") for function in functions)
    return "stream" if has_commands else "input"


def executable_phase(executables: Sequence[Op]) -> str:
    """Returns the phase of a module whose executables are in the hal dialect while its host code is not yet."""
    exports = [export for executable in executables for export in exports_of(executable)]
    kernels = [export.function for export in exports if export.function is not None]
    if any(map(is_target_code, kernels)):
        return "executable-targets"
    if any("translation_info" in kernel.own_text() for kernel in kernels):
        return "executable-configurations"
    return "executable-sources"
