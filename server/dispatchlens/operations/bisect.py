"""`bisect`: the first pass of IREE after which a kernel computes something else."""

import dataclasses

import msgspec
from msgspec.structs import replace

from dispatchlens.errors import Error, UsageError
from dispatchlens.workspace.calls import CallSpec, ResolvedCall, resolve
from dispatchlens.workspace.execution import execute, job_for, prepare_call
from dispatchlens.workspace.hosting import give_host_code
from dispatchlens.workspace.iree import iree_tools
from dispatchlens.workspace.selections import Selection
from dispatchlens.workspace.sources import Source, open_source
from dispatchlens.workspace.workspace import Workspace
from dispatchlens_analyses.model.executables import enclosing_executable, exports_of
from dispatchlens_analyses.model.globs import matches
from dispatchlens_analyses.model.kernel_histories import Log
from dispatchlens_analyses.rewrites.devices import runs_on_cpu
from dispatchlens_analyses.units import counted
from dispatchlens_grammar.document import Document
from dispatchlens_grammar.positions import Line
from dispatchlens_hal.protocol import requests
from dispatchlens_hal.protocol.bisections import Bisection, BisectResult, Conclusion
from dispatchlens_hal.protocol.findings import VerifyResult

_EARLIER_PHASES = ("flow", "stream-tensor", "stream-async")
_PHASES_WITH_SOURCES = ("stream", "executable-sources", "executable-configurations")
_FEW_KERNELS = 4
_SHARE_OF_TIME = 0.8  # The worker starts no dump after this share of the time limit, and so still gives its answer.


class BisectRequest(msgspec.Struct, frozen=True, kw_only=True):
    """Asks for the first wrong dump of the selected kernels. A tolerance of None is that of the element type."""

    call: CallSpec = CallSpec()
    selection: Selection = Selection()
    """In a log, a line selects the kernels of its dump."""
    rtol: float | None = None
    atol: float | None = None
    program: str | None = None
    """For a log, the file that it was printed for. Its sites and weights are used in the place of the log's."""
    only_dump: int | None = None
    """The number of the one dump of a log to run. No pass is blamed then."""


def is_log(source: Source) -> bool:
    return sum(chunk.title is not None for chunk in source.document.chunks) > 1


def bisect(workspace: Workspace, request: BisectRequest) -> BisectResult:
    """Bisects a pass log, or else the log that IREE prints for a program with the flags of the settings."""
    workspace.require_trust()
    return _of_log(workspace, request) if is_log(workspace.file) else _of_program(workspace, request)


def host_of_log(file: Source) -> Source:
    """Returns the dump that has the whole program, or else the first kernel. Raises `Error` if there is no kernel."""
    log = Log(file.document)
    if not log.dumps:
        raise Error(f"{file.name} has no dump of a kernel in code generation; print it with --mlir-print-ir-after-all")
    host = log.host.chunk if log.host else next(iter(log.dumps))
    return Source(file.name, file.document, file.document.chunks.index(host))


def _of_log(workspace: Workspace, request: BisectRequest) -> BisectResult:
    source = host_of_log(workspace.file)
    kernels = _selected_kernels(Log(source.document), request.selection)
    if request.program is not None:
        program = open_source(request.program, workspace.settings, workspace.access)
        workspace = _before_code_generation(dataclasses.replace(workspace, file=program, compiled=None))
        asked = _worker_request(workspace, prepare_call(workspace, request.call), request)
        result = execute(workspace, replace(asked, log=source.document.text[:], kernels=kernels))
        wrong = result.bisection.first_wrong  # Its line is the log's, and not one to move to the program.
        return replace(
            result, bisection=replace(result.bisection, first_wrong=wrong and replace(wrong, line=Line(wrong.log_line)))
        )
    has_program = bool(source.program.sites)
    if request.call.inputs and not has_program:
        workspace.note("the log has no whole program, so the inputs are not used, and the operands are synthetic")
    call = resolve(source, workspace.settings, request.call if has_program else CallSpec())
    workspace = dataclasses.replace(workspace, file=source, compiled=source)
    return execute(workspace, replace(_worker_request(workspace, call, request), is_log=True, kernels=kernels))


def _selected_kernels(log: Log, selection: Selection) -> frozenset[str] | None:
    """Returns the kernels that match a glob, or whose text or dump holds a line."""
    if not selection.lines and not selection.globs:
        return None
    names = set()
    for name in log.names:
        first = log.first_version(name)
        names |= {name for glob in selection.globs if first and any(matches(glob, part) for part in first.export.path)}
    for line in selection.lines:
        dump = log.document.chunk_at(log.document.lines.end_of(line - 1))
        op = dump.op_at(log.document.lines.end_of(line - 1))
        executable = enclosing_executable(op) if op else None
        held = [export.name for export in exports_of(executable)] if executable else log.names
        names |= {name for name in held if dump in log.dumps and log.version_in(dump, name)}
    if not names:
        raise UsageError("the selection has no kernel of the log")
    return frozenset(names)


def _before_code_generation(workspace: Workspace) -> Workspace:
    """Returns a workspace whose kernels are called as they will be in the dumps."""
    file = workspace.file
    phase = workspace.checked_source().program.phase
    if phase in _EARLIER_PHASES:
        compiled = Source(file.name, Document(workspace.at_phase("stream")), 0, file)
        return dataclasses.replace(workspace, compiled=compiled)
    if phase not in _PHASES_WITH_SOURCES and workspace.source.program.sites:
        raise UsageError(f"{file.name} is at the {phase} phase; give a pass log, or a program before code generation")
    return workspace


def _of_program(workspace: Workspace, request: BisectRequest) -> BisectResult:
    if request.program is not None:
        raise UsageError(f"only a pass log goes with a program, and {workspace.file.name} is none")
    spec = give_host_code(workspace, request.call)
    workspace = _before_code_generation(workspace)
    call = prepare_call(workspace, spec, request.selection)
    program = call.source.program
    if call.sites is None and len(program.sites) > 1 and (workspace.settings.device or runs_on_cpu(program)):
        workspace.note("looking for the site with verify")
        tools = iree_tools(workspace.settings)
        verified = execute(
            workspace, requests.VerifyRequest(job=job_for(call), tools=tools, rtol=request.rtol, atol=request.atol)
        )
        if verified.culprit and verified.reproducer:
            call = dataclasses.replace(call, sites=frozenset({verified.culprit.offset}))
        elif verified.culprit:
            return _without_dumps("host", verified.verification.findings[0].message, verified)
        elif not verified.verification.findings and len(program.executables) > _FEW_KERNELS:
            agreement = f"IREE agrees on {counted(len(verified.verification.agreed), 'dispatch')}"
            conclusion: Conclusion = "none" if verified.verification.agreed else "unknown"
            return _without_dumps(
                conclusion, f"{agreement}, so no dump was run; select a site to run its dumps", verified
            )
    return execute(workspace, _worker_request(workspace, call, request))


def _without_dumps(conclusion: Conclusion, note: str, verified: VerifyResult) -> BisectResult:
    verification = verified.verification
    unchecked = [f"{site.symbol} was not compared: {site.reason}" for site in verification.skipped]
    bisection = Bisection(
        conclusion=conclusion,
        first_wrong=None,
        dumps=[],
        kernels=[],
        data=verification.data,
        synthetic=verification.synthetic,
        notes=[note, *dict.fromkeys(unchecked)],
    )
    return BisectResult(bisection=bisection)


def _worker_request(workspace: Workspace, call: ResolvedCall, request: BisectRequest) -> requests.BisectRequest:
    return requests.BisectRequest(
        job=job_for(call),
        tools=iree_tools(workspace.settings),
        only_dump=request.only_dump,
        rtol=request.rtol,
        atol=request.atol,
        seconds=_SHARE_OF_TIME * workspace.settings.timeout,
    )
