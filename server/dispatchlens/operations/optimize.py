"""`optimize`: the fastest module that stock IREE runs, with other flags and with our kernels inside."""

import dataclasses
from pathlib import Path

import msgspec

from dispatchlens.errors import UsageError
from dispatchlens.workspace.calls import Call
from dispatchlens.workspace.compiling import input_program_flags, quoted_path, text_for_iree
from dispatchlens.workspace.execution import ask_worker, job_for, prepare_call
from dispatchlens.workspace.files import read_file
from dispatchlens.workspace.iree import iree_tools
from dispatchlens.workspace.sources import Source
from dispatchlens.workspace.workspace import Workspace
from dispatchlens_grammar.document import Document
from dispatchlens_hal.iree_tools import HOST_CPU
from dispatchlens_hal.protocol import requests
from dispatchlens_hal.protocol.optimizations import Embedding, Optimization

DEFAULT_BUDGET = 120.0
_LONGEST_BUDGET = 1e6
_EARLIER_PHASES = ("flow", "stream-tensor", "stream-async")
OPTIMIZABLE_PHASES = ("input", *_EARLIER_PHASES, "stream")


class OptimizeRequest(msgspec.Struct, frozen=True, kw_only=True):
    """Asks for a module that is fastest for a call. A tolerance of None follows the program's element types."""

    call: Call = Call()
    budget: float = DEFAULT_BUDGET
    embedding: Embedding = "auto"
    rtol: float | None = None
    atol: float | None = None


class Optimized(msgspec.Struct, frozen=True, kw_only=True):
    """A module, ready to be written."""

    optimization: Optimization
    binary: bytes
    build_files: dict[str, bytes]
    """The IR, the objects and the command that build the binary again."""
    weights_path: str | None
    """The weights of an imported model, which the binary needs beside it."""

    def files(self, name: str) -> dict[str, bytes]:
        """Returns all that IREE's runtime needs, by file name. The binary gets `name`, and comes first."""
        if self.weights_path is None:
            return {name: self.binary}
        return {name: self.binary, f"{Path(name).stem}.irpa": read_file(Path(self.weights_path))}


def optimize(workspace: Workspace, request: OptimizeRequest) -> Optimized:
    """Returns the fastest module found within the budget. Raises `Error` if stock IREE cannot build or run the call."""
    if not 0 < request.budget <= _LONGEST_BUDGET:
        raise UsageError(f"the budget must be a number of seconds above 0, not {request.budget:g}")
    workspace = _at_stream_phase(workspace)
    call = prepare_call(workspace, request.call)
    file = workspace.file
    settings = workspace.settings
    input_program = None
    if file.is_input_program:
        text = text_for_iree(file.program.chunk)
        input_program = requests.InputProgram(text, input_program_flags(text, settings), quoted_path(file))
    worker_request = requests.OptimizeRequest(
        job=job_for(call),
        tools=iree_tools(settings),
        input_program=input_program,
        budget=request.budget,
        embedding=request.embedding,
        rtol=request.rtol,
        atol=request.atol,
    )
    result = ask_worker(workspace, worker_request, settings.timeout + request.budget)

    source = Source(file.name, Document(result.stream_text), 0, file) if result.stream_text else workspace.source
    optimization = source.with_own_lines(result.optimization)
    if input_program and _is_for_this_machine(input_program, workspace):
        note = (
            "the program names no processor, so the module is for this machine's; "
            "name another with the compile flag --iree-llvmcpu-target-cpu"
        )
        optimization = msgspec.structs.replace(optimization, notes=[*optimization.notes, note])
    return Optimized(
        optimization=optimization,
        binary=result.binary,
        build_files=result.build_files,
        weights_path=file.model.weights_path if file.model else None,
    )


def _is_for_this_machine(input_program: requests.InputProgram, workspace: Workspace) -> bool:
    names_cpu = any("-llvmcpu-target-cpu" in flag for flag in workspace.settings.iree_compile_flags)
    return set(HOST_CPU) <= set(input_program.flags) and not names_cpu


def _at_stream_phase(workspace: Workspace) -> Workspace:
    file = workspace.file
    phase = workspace.checked_source().program.phase
    if phase in _EARLIER_PHASES:
        compiled = Source(file.name, Document(workspace.at_phase("stream")), 0, file)
        return dataclasses.replace(workspace, compiled=compiled)
    if phase not in OPTIMIZABLE_PHASES:
        raise UsageError(f"{file.name} is at the {phase} phase; give the input program, or any phase up to stream")
    return workspace
