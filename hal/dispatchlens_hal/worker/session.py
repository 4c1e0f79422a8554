"""Answers requests, and owns all that a worker keeps from one request to the next."""

import os
from collections.abc import Callable
from typing import assert_never

from dispatchlens_analyses.errors import ProgramError
from dispatchlens_analyses.model.pass_logs import program_to_run
from dispatchlens_analyses.model.program import Program, program_of
from dispatchlens_grammar.errors import MalformedError
from dispatchlens_hal.compiler.library import KernelLibrary
from dispatchlens_hal.measure.context import RunContext, parsed
from dispatchlens_hal.measure.roofline import Roofline
from dispatchlens_hal.protocol.drifts import Recording
from dispatchlens_hal.protocol.jobs import Job
from dispatchlens_hal.protocol.progress import Failure, Reply, Success
from dispatchlens_hal.protocol.requests import (
    AnyRequest,
    BisectRequest,
    CaptureRequest,
    DriftRequest,
    OperandsRequest,
    OptimizeRequest,
    ProfileRequest,
    RecordRequest,
    RunRequest,
    SanitizeRequest,
    TraceRequest,
    VerifyRequest,
)


class OpenText:
    """A parsed text, with the kernels and the modules that have been loaded from it."""

    def __init__(self, job: Job) -> None:
        self.text = job.text
        self.document = parsed(job)
        self.kernels = KernelLibrary()
        self.contexts: dict[Program, RunContext] = {}


class Session:
    """Keeps the text of the last request open, so that the next one about it neither parses nor compiles again."""

    def __init__(self, send: Callable[[Reply], None]) -> None:
        self.open_text: OpenText | None = None
        self.was_kept_call = False  # Whether the last request called a module that stays loaded.
        self._send = send
        self._roofline = Roofline()

    def answer(self, request: AnyRequest) -> None:
        """Sends progress notes, and then one success or one failure."""
        self.was_kept_call = isinstance(request, RunRequest) and request.keeps_globals
        try:
            self._send(Success(perform(self._context_for(request.job), request)))
        except ProgramError as error:
            offset = error.op.start if error.op else None
            related = tuple(op.start for op in error.related)
            self._send(Failure(message=error.message, offset=offset, related=related, remedy=error.remedy))
        except MemoryError:
            self._send(Failure(message="the machine ran out of memory"))
        except (MalformedError, OSError) as error:
            self._send(Failure(message=str(error)))
        except Exception as error:  # The last resort: whatever gets here is a bug of ours.
            if os.environ.get("DISPATCHLENS_DEBUG"):
                raise
            message = (
                f"internal error in the worker: {type(error).__name__}: {error}. "
                "This is a bug in Dispatch Lens, not in your program"
            )
            self._send(Failure(message=message))

    def _context_for(self, job: Job) -> RunContext:
        if job.text is not None and (self.open_text is None or self.open_text.text != job.text):
            self.open_text = OpenText(job)
        assert self.open_text
        contexts = self.open_text.contexts
        chunk = self.open_text.document.chunks[job.chunk]
        program = program_to_run(chunk) if job.is_put_back else program_of(chunk)
        if program not in contexts:
            contexts[program] = RunContext(program, self.open_text.kernels, self._roofline, self._send)
        return contexts[program]


def perform(context: RunContext, request: AnyRequest) -> object:
    """Returns the result of a request. Only the code that the request needs is imported."""
    match request:
        case RunRequest():
            from dispatchlens_hal.measure.running import run

            return run(context, request)
        case ProfileRequest():
            from dispatchlens_hal.backends.interface import profile

            return profile(context, request)
        case TraceRequest():
            from dispatchlens_hal.backends.registry import OUR_DEVICE
            from dispatchlens_hal.measure.tracing import trace

            return trace(context, request, OUR_DEVICE.name)
        case SanitizeRequest():
            from dispatchlens_hal.measure.sanitizing import sanitize

            return sanitize(context, request)
        case OperandsRequest():
            from dispatchlens_hal.measure.operands import operands

            return operands(context, request)
        case VerifyRequest():
            from dispatchlens_hal.measure.verifying import verify

            return verify(context, request)
        case BisectRequest():
            from dispatchlens_hal.bisecting.bisecting import bisect

            return bisect(context, request)
        case OptimizeRequest():
            from dispatchlens_hal.optimizing.search import optimize

            return optimize(context, request)
        case RecordRequest():
            from dispatchlens_hal.drift.recorder import record

            return record(context, request)
        case DriftRequest():
            from dispatchlens_hal.drift.blaming import find_drift

            return find_drift(context, request)
        case CaptureRequest(reference=Recording() as reference):
            from dispatchlens_hal.drift.capturing import capture_beside

            return capture_beside(context, request, reference)
        case CaptureRequest():
            from dispatchlens_hal.measure.capturing import capture

            return capture(context, request)
    assert_never(request)
