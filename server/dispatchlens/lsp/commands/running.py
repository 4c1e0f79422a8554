"""Runs an operation that uses the worker: off the message loop, one at a time, with progress and cancelling."""

import asyncio
import contextlib
from collections.abc import Callable
from typing import TypeVar

from dispatchlens.errors import Error
from dispatchlens.lsp.commands.invocation import Invocation
from dispatchlens.lsp.commands.progress import ProgressBar, progress_bar
from dispatchlens.lsp.stored_results import note_files_read
from dispatchlens.workspace.workspace import Workspace
from dispatchlens_hal.protocol.profiles import SiteProfile
from dispatchlens_hal.protocol.progress import Activity, ProgressNote, SiteTimed
from dispatchlens_hal.worker.client import RunCancelledError, Worker

_Result = TypeVar("_Result")
SiteListener = Callable[[SiteProfile], None]

_STOP_INTERVAL_SECONDS = 0.05


async def run_on_worker(
    invocation: Invocation,
    workspace: Workspace,
    title: str,
    operation: Callable[[], _Result],
    on_site_timed: SiteListener | None = None,
) -> _Result:
    """Returns the result of an operation on `workspace`. `on_site_timed` hears of early results on the message loop."""
    server = invocation.server
    async with progress_bar(server, title, invocation.progress_token) as bar, server.run_lock:
        relay = _NoteRelay(bar, on_site_timed)
        workspace.on_progress = relay.pass_on
        invocation.document.last_refusal = None
        note_files_read(invocation.document, workspace.settings)
        thread = asyncio.ensure_future(asyncio.to_thread(operation))
        try:
            return await asyncio.shield(thread)
        except asyncio.CancelledError:
            relay.is_cancelled = True
            await _stop(server.worker, thread)
            raise
        except Error as error:
            invocation.note_failed_run(error)
            raise


async def _stop(worker: Worker, thread: asyncio.Future[_Result]) -> None:
    """Ends the worker, and waits until the thread has let go of it, so that the next run finds it free."""
    # The thread may not have reached the worker yet, and would then start a new one.
    while not thread.done():
        worker.stop()
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.wait([thread], timeout=_STOP_INTERVAL_SECONDS)
    thread.exception()  # Asking marks it as seen. It only says that the worker was stopped.


class _NoteRelay:
    """Carries the worker's notes from the operation's thread to the message loop."""

    def __init__(self, bar: ProgressBar, on_site_timed: SiteListener | None) -> None:
        self.is_cancelled = False
        self._bar = bar
        self._on_site_timed = on_site_timed
        self._loop = asyncio.get_running_loop()

    def pass_on(self, note: ProgressNote) -> None:
        """Is called on the operation's thread, and ends the operation if it has been cancelled."""
        if self.is_cancelled:
            raise RunCancelledError("the run was cancelled")
        self._loop.call_soon_threadsafe(self._show, note)

    def _show(self, note: ProgressNote) -> None:
        if isinstance(note, Activity):
            self._bar.report(note)
        elif isinstance(note, SiteTimed) and self._on_site_timed and not self.is_cancelled:
            self._on_site_timed(note.site)
