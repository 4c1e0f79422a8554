"""The editor's progress bar for a run, with its button that cancels."""

import asyncio
import contextlib
import math
import uuid
from collections.abc import AsyncIterator
from concurrent.futures import Future

from lsprotocol import types
from pygls.exceptions import JsonRpcException

from dispatchlens.lsp.server import LensServer
from dispatchlens_hal.protocol.progress import Activity

_CREATION_SECONDS = 2


class ProgressBar:
    """Shows how far a run is. Without a token the editor has no bar, and nothing is sent."""

    def __init__(self, server: LensServer, token: types.ProgressToken | None) -> None:
        self._progress = server.work_done_progress
        self._token = token
        self._percentage = 0

    def report(self, activity: Activity) -> None:
        """Shows what the run is doing. The bar never moves back, though each stage of a run counts from 0."""
        if self._token is None or self._token not in self._progress.tokens:
            return
        percentage = math.floor(100 * (activity.done or 0) / (activity.total or 1))
        self._percentage = max(self._percentage, percentage)
        report = types.WorkDoneProgressReport(cancellable=True, message=activity.doing, percentage=self._percentage)
        self._progress.report(self._token, report)


@contextlib.asynccontextmanager
async def progress_bar(server: LensServer, title: str, token: types.ProgressToken | None) -> AsyncIterator[ProgressBar]:
    """Shows a bar while the block runs. Its button cancels the current task. `token` is the request's, if any."""
    if token is None:
        token = await _create_token(server)
    if token is None:
        yield ProgressBar(server, None)
        return
    task = asyncio.current_task()

    def cancel_task(cancellation: Future[None]) -> None:
        if cancellation.cancelled() and task:
            task.cancel()

    progress = server.work_done_progress
    progress.begin(token, types.WorkDoneProgressBegin(title, cancellable=True, percentage=0))
    progress.tokens[token].add_done_callback(cancel_task)
    try:
        yield ProgressBar(server, token)
    finally:
        progress.end(token, types.WorkDoneProgressEnd())
        progress.tokens.pop(token, None)


async def _create_token(server: LensServer) -> types.ProgressToken | None:
    """Asks the editor for a bar. A run goes ahead without one if the editor refuses, or does not answer."""
    if not server.supports.work_done_progress:
        return None
    token = str(uuid.uuid4())
    try:
        await asyncio.wait_for(server.work_done_progress.create_async(token), _CREATION_SECONDS)
    except (TimeoutError, JsonRpcException):
        return None
    return token
