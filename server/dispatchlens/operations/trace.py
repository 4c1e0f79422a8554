"""`trace`: runs a call with instrumentation, and summarises what its workgroups did."""

import msgspec

from dispatchlens.errors import UsageError
from dispatchlens.workspace.calls import CallSpec
from dispatchlens.workspace.execution import execute, job_for, prepare_call
from dispatchlens.workspace.selections import Selection
from dispatchlens.workspace.sources import Source
from dispatchlens.workspace.workspace import Workspace
from dispatchlens_grammar.tree import Op
from dispatchlens_hal.protocol import requests
from dispatchlens_hal.protocol.traces import TraceResult


class TraceRequest(msgspec.Struct, frozen=True, kw_only=True):
    """Asks for an instrumented run of the selected sites."""

    call: CallSpec = CallSpec()
    selection: Selection = Selection()
    records_memory: bool = False
    """Whether every load and store is recorded."""
    watched_line: int | None = None
    """The line of an op in a kernel whose values are to be summarised."""
    wants_capture: bool = False
    wants_timeline: bool = False


def trace(workspace: Workspace, request: TraceRequest) -> TraceResult:
    """Returns the summary of an instrumented run, with its capture and its timeline if they were asked for."""
    is_watching = request.watched_line is not None
    if request.wants_timeline and (request.records_memory or is_watching):
        raise UsageError("--perfetto needs true times, which --memory and --watch distort")
    call = prepare_call(workspace, request.call, request.selection)
    watched_offset = None
    if request.watched_line is not None:
        watched_offset = watched_op(call.source, request.watched_line).start
    worker_request = requests.TraceRequest(
        job=job_for(call),
        ring_bytes=workspace.settings.buffer_size,
        records_memory=request.records_memory,
        watched_offset=watched_offset,
        wants_capture=request.wants_capture,
        wants_timeline=request.wants_timeline,
    )
    return execute(workspace, worker_request)


def watched_op(source: Source, line: int) -> Op:
    """Returns the first op of a kernel that defines a value on a line. Raises `UsageError` if there is none."""
    if source.original:
        return _compiled_from(source, source.original, line)
    start = source.document.lines.start_of(line - 1)
    ops = (op for op in source.program.chunk.walk() if op.start >= start and op.results)
    first = next(ops, None)
    if first is None or first.line != line:
        raise UsageError(f"no op of a kernel starts at line {line}")
    return first


def _compiled_from(source: Source, original: Source, line: int) -> Op:
    """Returns the op of a kernel that IREE made of the op on a line of an input program."""
    written = watched_op(original, line)
    for executable in source.program.executables:
        for op in executable.find(written.name):
            if source.line(op) == line:
                return op
    raise UsageError(
        f"no kernel has the {written.name} of line {line}; IREE has rewritten it, so watch it in the stream phase"
    )
