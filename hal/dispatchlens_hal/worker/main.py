"""The worker process. It answers the requests on its standard input, and ends as soon as that closes."""

import contextlib
import functools
import gc
import os
import queue
import sys
import threading
from pathlib import Path
from typing import IO, NoReturn

from dispatchlens_hal.processes.children import kill_process_group
from dispatchlens_hal.processes.folders import guard_folder
from dispatchlens_hal.protocol.requests import AnyRequest
from dispatchlens_hal.worker import FOLDER_VARIABLE, channel
from dispatchlens_hal.worker.shared_memory import SharedMemory

RECURSION_LIMIT = 30_000
STACK_BYTES = 255 << 20  # Windows refuses 256 MiB.
_OBJECTS_WORTH_COLLECTING = 2000
_GC_THRESHOLDS = (50_000, 20, 100)


def main() -> None:
    """Serves on a thread with a deep stack, while this one listens, so that a run in progress can be abandoned."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # numpy's idle threads would spin beside ours.
    replies = _take_standard_output()
    source = _take_standard_input()
    sys.setrecursionlimit(RECURSION_LIMIT)
    gc.set_threshold(*_GC_THRESHOLDS)
    requests = queue.SimpleQueue[channel.Frame]()
    threading.stack_size(STACK_BYTES)
    threading.Thread(target=_serve_or_exit, args=(requests, replies), daemon=True).start()
    threading.stack_size(0)
    _listen(source, requests)


def _take_standard_output() -> IO[bytes]:
    """Returns the pipe to the client. Stray prints go to standard error from here on, so they cannot corrupt it."""
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    return replies


def _take_standard_input() -> IO[bytes]:
    """Returns the pipe from the client. On Windows, loading a library hangs while a thread reads standard input."""
    source = os.fdopen(os.dup(sys.stdin.fileno()), "rb")
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), sys.stdin.fileno())
    return source


def _listen(source: IO[bytes], requests: queue.SimpleQueue[channel.Frame]) -> NoReturn:
    try:
        with contextlib.suppress(channel.ChannelClosedError):
            while True:
                # Decoding imports modules, which two threads must not do at once, so it is left to the other one.
                requests.put(channel.read_frame(source))
    finally:
        _end_without_client()


def _end_without_client() -> NoReturn:
    """Ends this process and its tools, and has its temporary folder removed, since the client has died."""
    try:
        if folder := os.environ.get(FOLDER_VARIABLE):
            _guard = guard_folder(Path(folder))  # It waits for as long as its pipe is referenced.
    finally:
        kill_process_group(os.getpid())
        os._exit(0)


def _serve_or_exit(requests: queue.SimpleQueue[channel.Frame], replies: IO[bytes]) -> NoReturn:
    """Ends the process if serving fails, since the client would otherwise wait for ever."""
    try:
        _serve(requests, replies)
    except BaseException:
        sys.excepthook(*sys.exc_info())
    os._exit(1)


def _serve(requests: queue.SimpleQueue[channel.Frame], replies: IO[bytes]) -> NoReturn:
    # This imports numpy and LLVM, while the client is still preparing its first request.
    from dispatchlens_hal.worker.session import Session

    gc.freeze()
    shared = SharedMemory(int(sys.argv[1])) if sys.argv[1:] else None
    session = Session(functools.partial(channel.send, replies, shared=shared))
    while True:
        session.answer(channel.decode(requests.get(), AnyRequest, shared))
        # A request leaves its memory in cycles. A replayed call makes few objects, and the next may follow at once.
        young_objects, young_collections, _ = gc.get_count()
        if young_collections or young_objects > _OBJECTS_WORTH_COLLECTING or not session.was_kept_call:
            gc.collect()


if __name__ == "__main__":
    main()
