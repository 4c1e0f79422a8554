"""The threads that read a document. Ops fill their caches when they are read, so each thread has ops of its own."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from typing import TypeVar

from dispatchlens_grammar.interruption import checkpoint, interrupted_by

_Answer = TypeVar("_Answer")
# The thread that stands back may hold a lock which the other needs, such as that of a `cached_property`.
_LONGEST_PAUSE_SECONDS = 0.1


class ReadingThread:
    """Runs work in the order of its arrival, and ends it at its next checkpoint when nobody waits for it any more.

    Only one thread runs Python at a time, so this one also pauses at checkpoints while `urgent` is at work.
    """

    def __init__(self, urgent: "ReadingThread | None" = None) -> None:
        self.unanswered = 0
        self._executor = ThreadPoolExecutor(max_workers=1)
        self._urgent = urgent
        self._lets_others_run = threading.Event()
        self._lets_others_run.set()

    def start(self, work: Callable[[], _Answer]) -> Future[_Answer]:
        """Queues work that runs to its end, even if the message loop does not."""
        return self._executor.submit(work)

    async def run(self, work: Callable[[], _Answer]) -> _Answer:
        is_abandoned = False

        def interrupt() -> None:
            if self._urgent:
                self._urgent._let_finish()
            if is_abandoned:
                raise CancelledError

        def interruptible() -> _Answer:
            with interrupted_by(interrupt):
                checkpoint()
                return work()

        self.unanswered += 1
        self._lets_others_run.clear()
        try:
            return await asyncio.wrap_future(self._executor.submit(interruptible))
        finally:
            is_abandoned = True
            self.unanswered -= 1
            if not self.unanswered:
                self._lets_others_run.set()

    def _let_finish(self) -> None:
        if not self._lets_others_run.is_set() and not self._lets_others_run.wait(_LONGEST_PAUSE_SECONDS):
            self._lets_others_run.set()
