"""`report --optimization`: makes sure that what `optimize` printed is about the program at hand."""

import dataclasses
import re

from msgspec.structs import replace

from dispatchlens.comparing.program_digests import program_digest
from dispatchlens.errors import Error, UsageError
from dispatchlens.formats.optimizations import FIRST_VERSION_FLAGS
from dispatchlens.operations.optimize import at_stream_phase
from dispatchlens.operations.report import with_function_chosen
from dispatchlens.workspace.calls import CallSpec, resolve
from dispatchlens.workspace.inputs import parse_inputs
from dispatchlens.workspace.sources import Source
from dispatchlens.workspace.workspace import Workspace
from dispatchlens_grammar.positions import NodeLine
from dispatchlens_hal.protocol.optimizations import Optimization

_TYPE_AND_VALUE = re.compile(r"[\w<>]+(?:=-?[\w.]+)?")


def matched_optimization(workspace: Workspace, call: CallSpec, optimization: Optimization, name: str) -> Optimization:
    """Returns an optimization with the places of this file. Raises `UsageError` if it is about anything else."""
    stream = at_stream_phase(workspace)
    source = stream.source
    if optimization.program is None:
        source = _with_flags_of(optimization, stream).source
        difference = _difference_in_sites(optimization, source) or _difference_in_inputs(optimization, stream)
    else:
        difference = None if optimization.program == program_digest(source.program) else "its code differs"
    if difference:
        raise UsageError(
            f"{name} is not about {workspace.file.name} with these compile flags: {difference}; run `optimize` on it"
        )
    function = with_function_chosen(workspace, call).function
    if optimization.function != function:
        raise UsageError(f"{name} is about @{optimization.function}, and this report is about @{function}")

    choices = optimization.dispatches
    if _difference_in_sites(optimization, source):
        # The chosen flags made other sites, so their places can only come from the file.
        placed = [replace(site, line=NodeLine(site.line, site.node)) if site.node else site for site in choices]
    else:
        placed = [replace(choice, line=source.line(site.op)) for choice, site in zip(choices, source.program.sites)]
    return replace(optimization, dispatches=placed)


def _with_flags_of(optimization: Optimization, workspace: Workspace) -> Workspace:
    """Returns the program as the chosen module has it. A file may name any flag, so IREE gets only the known ones."""
    flags = [flag for flag in optimization.flags if flag in FIRST_VERSION_FLAGS]
    if not flags or not workspace.file.is_input_program:
        return workspace
    settings = replace(workspace.settings, iree_compile_flags=(*workspace.settings.iree_compile_flags, *flags))
    return dataclasses.replace(workspace, settings=settings, compiled=None, on_note=None)


def _difference_in_sites(optimization: Optimization, source: Source) -> str | None:
    theirs = [site.symbol for site in optimization.dispatches]
    ours = [site.symbol for site in source.program.sites]
    if len(theirs) != len(ours):
        return f"the number of its sites is {len(theirs)}, and not {len(ours)}"
    return next((f"it dispatches {other} in place of {own}" for other, own in zip(theirs, ours) if other != own), None)


def _difference_in_inputs(optimization: Optimization, workspace: Workspace) -> str | None:
    if not all(map(_TYPE_AND_VALUE.fullmatch, optimization.inputs)):
        return "its inputs are not types"  # Any other spelling would name a file to read.
    try:
        call = CallSpec(function=optimization.function, inputs=parse_inputs(optimization.inputs))
        resolve(workspace.source, workspace.settings, call).input_shapes()
    except Error as error:
        return f"its call does not fit, since {error.cause}"
    return None
