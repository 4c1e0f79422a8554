"""The editor's progress bar for a job, with its button that cancels."""

import asyncio
import contextlib
import math
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import Future

from lsprotocol import types
from pygls.exceptions import JsonRpcException

from dispatchlens.lsp.server import LensServer
from dispatchlens_hal.protocol.progress import Activity


@contextlib.contextmanager
def progress_bar(
    server: LensServer, title: str, token: types.ProgressToken | None
) -> Iterator[Callable[[Activity], None]]:
    """Shows a bar while the block runs, and gives the function that tells it of progress.

    Its button cancels the current task. Without the request's `token` the editor is asked for one, and the block does
    not wait for that.
    """
    bar = _ProgressBar(server, title)
    if token is not None:
        bar.begin(token)
    elif server.client.work_done_progress:
        server.in_background(bar.begin_with_new_token())
    try:
        yield bar.report
    finally:
        bar.end()


class _ProgressBar:
    def __init__(self, server: LensServer, title: str) -> None:
        self._progress = server.work_done_progress
        self._title = title
        self._task = asyncio.current_task()
        self._token: types.ProgressToken | None = None
        self._has_ended = False
        self._percentage = 0
        self._unsent: list[types.WorkDoneProgressReport] = []

    async def begin_with_new_token(self) -> None:
        token = str(uuid.uuid4())
        with contextlib.suppress(JsonRpcException):  # The editor may refuse.
            await self._progress.create_async(token)
            self.begin(token)
            if self._has_ended:
                self.end()

    def begin(self, token: types.ProgressToken) -> None:
        self._token = token
        self._progress.begin(token, types.WorkDoneProgressBegin(self._title, cancellable=True, percentage=0))
        self._progress.tokens[token].add_done_callback(self._cancel_task)
        self._send_reports()

    def report(self, activity: Activity) -> None:
        """Shows what the job is doing. The bar never moves back, though each stage of a run counts from 0."""
        if self._has_ended:
            return
        self._percentage = max(self._percentage, math.floor(100 * (activity.done or 0) / (activity.total or 1)))
        self._unsent.append(
            types.WorkDoneProgressReport(cancellable=True, message=activity.doing, percentage=self._percentage)
        )
        self._send_reports()

    def end(self) -> None:
        self._has_ended = True
        if self._token is not None:
            self._progress.end(self._token, types.WorkDoneProgressEnd())
            self._progress.tokens.pop(self._token, None)

    def _send_reports(self) -> None:
        if self._token is not None:
            for report in self._unsent:
                self._progress.report(self._token, report)
            self._unsent.clear()

    def _cancel_task(self, cancellation: Future[None]) -> None:
        if cancellation.cancelled() and self._task:
            self._task.cancel()
