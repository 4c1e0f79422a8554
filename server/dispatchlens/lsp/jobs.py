"""The one queue for all work that starts a process, or that would take a core from a timing."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import TypeVar

from dispatchlens.workspace.access import Access

_Result = TypeVar("_Result")


class Needs(Enum):
    """What a job cannot share with others."""

    NOTHING = auto()
    WORKER = auto()
    MACHINE = auto()  # A timing, which any other work would disturb.


@dataclass(eq=False)
class _Job:
    needs: Needs
    access: Access
    has_ended: asyncio.Event = field(default_factory=asyncio.Event)

    def conflicts_with(self, other: "_Job") -> bool:
        return Needs.MACHINE in (self.needs, other.needs) or self.needs is other.needs is Needs.WORKER


class JobQueue:
    """Runs jobs in threads. Each starts once the earlier ones that it conflicts with have ended."""

    def __init__(self) -> None:
        self._jobs: list[_Job] = []

    async def run(self, work: Callable[[], _Result], access: Access, needs: Needs = Needs.NOTHING) -> _Result:
        """Returns `work()`, which starts its processes through `access`. Cancelling the caller ends them."""
        job = _Job(needs, access)
        earlier = [other for other in self._jobs if job.conflicts_with(other)]
        self._jobs.append(job)
        try:
            for other in earlier:
                await other.has_ended.wait()
        except asyncio.CancelledError:
            self._end(job)
            raise

        # A cancelled job keeps its place until its thread has let go of the worker and the cores.
        thread = asyncio.get_running_loop().run_in_executor(None, work)
        thread.add_done_callback(lambda _: self._end(job))
        try:
            return await asyncio.shield(thread)
        except asyncio.CancelledError:
            access.processes.cancel()
            raise

    def cancel_all(self) -> None:
        """Ends the processes of every job."""
        for job in self._jobs:
            job.access.processes.cancel()

    def _end(self, job: _Job) -> None:
        self._jobs.remove(job)
        job.has_ended.set()
