"""`optimize`: the fastest module that stock IREE runs, with other flags and with our kernels inside."""

import dataclasses
import shlex
from pathlib import Path

import msgspec

from dispatchlens.comparing.program_digests import program_digest
from dispatchlens.errors import UsageError
from dispatchlens.workspace.calls import CallSpec
from dispatchlens.workspace.compiling import input_program_flags, quoted_path, text_for_iree
from dispatchlens.workspace.execution import ask_worker, job_for, parameter_files, prepare_call
from dispatchlens.workspace.importers import WEIGHTS_SCOPE
from dispatchlens.workspace.inputs import read_expectations
from dispatchlens.workspace.iree import iree_tools, run_tool
from dispatchlens.workspace.sources import Source
from dispatchlens.workspace.workspace import Workspace
from dispatchlens.workspace.writing import Content
from dispatchlens_analyses.rewrites.devices import HOST_PROCESSOR
from dispatchlens_grammar.document import Document
from dispatchlens_hal.iree.runners import Prefix
from dispatchlens_hal.protocol import requests
from dispatchlens_hal.protocol.optimizations import BUILD_FILES, Embedding, Optimization

DEFAULT_BUDGET = 120.0
_LONGEST_BUDGET = 1e6
_EARLIER_PHASES = ("flow", "stream-tensor", "stream-async")
OPTIMIZABLE_PHASES = ("input", *_EARLIER_PHASES, "stream")


class OptimizeRequest(msgspec.Struct, frozen=True, kw_only=True):
    """Asks for a module that is fastest for a call. A tolerance of None follows the program's element types."""

    call: CallSpec = CallSpec()
    budget: float = DEFAULT_BUDGET
    embedding: Embedding = "auto"
    runner: str | None = None
    """A command, as a POSIX shell would split it, that goes before the tools which run a module."""
    runner_tools: str | None = None
    """The folder in which that command finds them."""
    rtol: float | None = None
    atol: float | None = None
    expected: tuple[str, ...] = ()
    """What each result of the call must be, spelled like an input."""


class Optimized(msgspec.Struct, frozen=True, kw_only=True):
    """A module, ready to be written."""

    optimization: Optimization
    binary: bytes
    build_files: dict[str, bytes]
    """The IR, the objects and the command that build the binary again."""
    weights: Path | None
    """The weights of an imported model, which the binary needs beside it."""

    def files(self, name: str) -> dict[str, Content]:
        """Returns all that IREE's runtime needs, by file name. The binary gets `name`, and comes first."""
        return {name: self.binary, **_weights_beside(name, self.weights)}


def optimize(workspace: Workspace, request: OptimizeRequest) -> Optimized:
    """Returns the fastest right module found within the budget. Raises `Error` if there is none."""
    return _search(workspace, request, _weights_to_ship(workspace))


def optimize_to_files(workspace: Workspace, request: OptimizeRequest, output: Path, keep: Path | None) -> Optimization:
    """Writes the module to `output`, and its build files into `keep`. A file in the way is found before the search."""
    files = workspace.files
    if not files.is_reserved(output):
        files.reserve(output)
    weights = _weights_to_ship(workspace)
    side_files = _weights_beside(output.name, weights)
    if side_files:
        files.reserve_folder(output.parent, known=side_files)
    if keep:
        files.reserve_folder(keep, BUILD_FILES)

    optimized = _search(workspace, request, weights)
    files.write(output, optimized.binary)
    if keep:
        files.write_folder(keep, optimized.build_files)
    for path in files.write_folder(output.parent, side_files):
        flag = shlex.quote(f"--parameters={WEIGHTS_SCOPE}={path}")
        beside = ", beside the weights that you gave" if workspace.settings.parameters else ""
        workspace.note(f"the model's weights are in {path}; give IREE's tools {flag}{beside}")
    return optimized.optimization


def _weights_beside(module_name: str, weights: Path | None) -> dict[str, Content]:
    return {f"{Path(module_name).stem}.irpa": weights} if weights else {}


def _weights_to_ship(workspace: Workspace) -> Path | None:
    """Returns a file with an imported model's weights, less those that the user's files replace."""
    model = workspace.file.model
    if model is None or model.weights_path is None:
        return None
    from dispatchlens_hal.device.parameters import Parameters, read_archive

    own = Path(model.weights_path)
    with workspace.file.placing_errors():
        given = Parameters(
            [file for file in parameter_files(workspace.file, workspace.settings) if Path(file.path) != own]
        )
        keys = read_archive(own)
        replaced = [key for key in keys if given.find(WEIGHTS_SCOPE, key)]
        if len(replaced) in (0, len(keys)):
            return None if replaced else own
        rest = workspace.access.temporary_folder() / own.name
        arguments = [f"--parameters=={own}", *(f"--exclude={key}" for key in replaced), f"--output={rest}"]
        run_tool(workspace.access, workspace.settings, "iree-convert-parameters", *arguments)
    return rest


def _search(workspace: Workspace, request: OptimizeRequest, weights: Path | None) -> Optimized:
    if not 0 < request.budget <= _LONGEST_BUDGET:
        raise UsageError(f"the budget must be a number of seconds above 0, not {request.budget:g}")
    runner = _prefix_of(request)
    expected = read_expectations(request.expected, workspace.files)
    workspace = at_stream_phase(workspace)
    call = prepare_call(workspace, request.call)
    file = workspace.file
    settings = workspace.settings
    input_program = None
    if file.is_input_program:
        text = text_for_iree(file.program.chunk)
        flags = input_program_flags(file, text, settings.iree_compile_flags)
        input_program = requests.InputProgram(text, flags, quoted_path(file))
    worker_request = requests.OptimizeRequest(
        job=job_for(call),
        tools=iree_tools(settings),
        runner=runner,
        input_program=input_program,
        budget=request.budget,
        embedding=request.embedding,
        expected=tuple(expected),
        rtol=request.rtol,
        atol=request.atol,
    )
    # Stock IREE may take as long as the search, on top of it.
    result = ask_worker(workspace, worker_request, settings.timeout + 2 * request.budget)

    source = Source(file.name, Document(result.stream_text), 0, file) if result.stream_text else workspace.source
    optimization = source.with_own_lines(result.optimization)
    optimization = msgspec.structs.replace(optimization, program=program_digest(workspace.source.program))
    if input_program and HOST_PROCESSOR in set(input_program.flags) - set(settings.iree_compile_flags):
        note = (
            "the program names no processor, so the module is for this machine's; "
            "name another with the compile flag --iree-llvmcpu-target-cpu"
        )
        optimization = msgspec.structs.replace(optimization, notes=[*optimization.notes, note])
    return Optimized(optimization=optimization, binary=result.binary, build_files=result.build_files, weights=weights)


def _prefix_of(request: OptimizeRequest) -> Prefix | None:
    if request.runner is None:
        if request.runner_tools is not None:
            raise UsageError("a folder of tools was given for the runner, but no runner")
        return None
    try:
        words = shlex.split(request.runner)
    except ValueError as error:
        raise UsageError(f"the runner cannot be split into words: {str(error).lower()}") from None
    if not words or "\0" in request.runner + (request.runner_tools or ""):
        raise UsageError(f"the runner must be a command, not {request.runner!r}")
    return Prefix(tuple(words), request.runner_tools)


def at_stream_phase(workspace: Workspace) -> Workspace:
    """Returns a workspace whose source is at the stream phase. Raises `UsageError` for a file that is past it."""
    file = workspace.file
    phase = workspace.checked_source().program.phase
    if phase in _EARLIER_PHASES:
        compiled = Source(file.name, Document(workspace.at_phase("stream")), 0, file)
        return dataclasses.replace(workspace, compiled=compiled)
    if phase not in OPTIMIZABLE_PHASES:
        raise UsageError(f"{file.name} is at the {phase} phase; give the input program, or any phase up to stream")
    return workspace
