"""The worker process. It answers pickled requests, and ends as soon as its standard input closes."""

import gc
import importlib
import os
import pickle
import queue
import sys
import threading
from typing import Any, BinaryIO

from dispatchlens_analyses.errors import ProgramError
from dispatchlens_analyses.model.program import Program, program_of
from dispatchlens_grammar.document import Document
from dispatchlens_grammar.text import mapped_text
from dispatchlens_grammar.values.patterns import MalformedError
from dispatchlens_hal.jobs import Job
from dispatchlens_hal.worker.client import end_process_group

# Each takes the program, the job and a function for progress.
OPERATIONS = {
    "run": "dispatchlens_hal.measure.running:run",
    "profile": "dispatchlens_hal.backends:profile",
    "trace": "dispatchlens_hal.measure.tracing:trace",
    "sanitize": "dispatchlens_hal.measure.sanitizing:sanitize",
    "operands": "dispatchlens_hal.measure.operands:operands",
    "verify": "dispatchlens_hal.backends.verifying:verify",
}
RECURSION_LIMIT, STACK_BYTES = 30_000, 256 << 20


def _listen(source: BinaryIO, requests: "queue.SimpleQueue[bytes]") -> None:
    try:
        # Unpickling imports modules, which two threads must not do at once, so it is left to the other one.
        while length := int.from_bytes(source.read(8), "little"):
            requests.put(source.read(length))
    finally:
        end_process_group(os.getpid())
        os._exit(0)


class _Server:
    def __init__(self, answers: BinaryIO) -> None:
        self.answers = answers
        self.text: bytes | str | None = None
        self.document = Document(b"")

    def send(self, kind: str, content: Any) -> None:
        pickle.dump((kind, content), self.answers, pickle.HIGHEST_PROTOCOL)
        self.answers.flush()

    def program(self, job: Job) -> Program:
        """The last document is kept, with its kernels and the modules that are loaded from it."""
        if job.text != self.text:
            from dispatchlens_hal.compiler.compiling import unload_kernels

            unload_kernels()
            if isinstance(job.text, str):
                with open(job.text, "rb") as file:
                    self.document = Document(mapped_text(file))
            else:
                self.document = Document(job.text)
            self.text = job.text
        return program_of(self.document.chunks[job.chunk])

    def answer(self, operation: str, job: Job) -> None:
        module, _, name = OPERATIONS[operation].partition(":")
        try:
            function = getattr(importlib.import_module(module), name)
            self.send("result", function(self.program(job), job, lambda note: self.send("progress", note)))
        except ProgramError as error:
            self.send("error", (error.message, error.op and error.op.start, tuple(op.start for op in error.related)))
        except MemoryError:
            self.send("error", ("the machine ran out of memory",))
        except (MalformedError, OSError) as error:
            self.send("error", (str(error),))
        except Exception as error:
            if os.environ.get("DISPATCHLENS_DEBUG"):
                raise
            self.send("error", (f"internal error in the worker: {type(error).__name__}: {error}",))
        gc.collect()


def _serve(requests: "queue.SimpleQueue[bytes]", server: _Server) -> None:
    try:
        importlib.import_module("dispatchlens_hal.device.instance")
        gc.freeze()
        while True:
            server.answer(*pickle.loads(requests.get()))
    except BaseException:
        sys.excepthook(*sys.exc_info())
    os._exit(1)


def main() -> None:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # numpy's idle threads would spin beside ours.
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    requests: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    sys.setrecursionlimit(RECURSION_LIMIT)
    gc.set_threshold(50_000, 20, 100)
    threading.stack_size(STACK_BYTES)
    threading.Thread(target=_serve, args=(requests, _Server(answers)), daemon=True).start()
    threading.stack_size(0)
    _listen(sys.stdin.buffer, requests)


if __name__ == "__main__":
    main()
