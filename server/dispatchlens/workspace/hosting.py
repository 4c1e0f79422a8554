"""Makes a file that has only kernels, such as a dumped executable or benchmark, a program that can be called."""

from collections.abc import Sequence

from msgspec.structs import replace

from dispatchlens.workspace.calls import CallSpec
from dispatchlens.workspace.sources import Source
from dispatchlens.workspace.workspace import Workspace
from dispatchlens_analyses.host.lone_exports import has_only_kernels
from dispatchlens_analyses.model.pass_logs import program_to_run
from dispatchlens_grammar.document import Document
from dispatchlens_hal.protocol.jobs import Input


def give_host_code(workspace: Workspace, call: CallSpec) -> CallSpec:
    """Makes `workspace.source` a program around the file's kernels, if it has only those, and returns the call of it.

    The function takes the tensors that the kernels read, so the call's inputs give dynamic sizes. Raises `Error` if a
    kernel cannot be called.
    """
    file = workspace.file
    # A dump in a pass log may have its host code in an earlier one.
    if not has_only_kernels(file.program) or not has_only_kernels(program_to_run(file.program.chunk)):
        return call
    from dispatchlens.workspace.compiling import quoted_path
    from dispatchlens_analyses.rewrites.callers import with_caller

    file.refuse_errors()
    inputs = call.inputs or ()
    with file.placing_errors():
        text = with_caller(file.program, [argument.shape for argument in inputs], quoted_path(file))
    if workspace.compiled is None or workspace.compiled.document.text != text:
        workspace.compiled = Source(file.name, Document(text), 0, file)
    return replace(call, function=None, inputs=_with_values(inputs, workspace.compiled))


def give_sizes(workspace: Workspace, call: CallSpec) -> CallSpec:
    """Does the same only for executables that the call has inputs for. Without any, they are measured as they are."""
    return give_host_code(workspace, call) if call.inputs and not workspace.file.program.sites else call


def _with_values(inputs: Sequence[Input], hosted: Source) -> tuple[Input, ...] | None:
    """Returns the inputs that are arguments, or None if they are bare shapes, which the program now states itself."""
    if all(argument.values is None for argument in inputs):
        return None
    function = hosted.program.entry_point(None)
    return tuple(inputs[: len(function.regions[0].blocks[0].arguments)])
