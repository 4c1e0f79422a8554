"""Feeds the message loop from the editor's stream."""

import asyncio
import contextlib
import os
import sys
import threading
from typing import BinaryIO, NoReturn

from pygls.io_ import StdoutWriter, run_async

from dispatchlens.lsp.server import LensServer

_READ_BYTES = 1 << 20


class _MessageReader(asyncio.StreamReader):
    """Has one thread read all that arrives. pygls would wait for a thread three times for each message."""

    def __init__(self, source: BinaryIO) -> None:
        super().__init__(limit=sys.maxsize)
        threading.Thread(target=self._feed, args=(source, asyncio.get_running_loop()), daemon=True).start()

    def _feed(self, source: BinaryIO, loop: asyncio.AbstractEventLoop) -> None:
        with contextlib.suppress(OSError):
            while data := os.read(source.fileno(), _READ_BYTES):
                loop.call_soon_threadsafe(self.feed_data, data)
        loop.call_soon_threadsafe(self.feed_eof)

    async def readexactly(self, n: int) -> bytes:
        # The handler of the message before must start first, so that its query does not see a later edit.
        await asyncio.sleep(0)
        return await super().readexactly(n)


async def serve(server: LensServer, source: BinaryIO, sink: BinaryIO) -> NoReturn:
    """Handles messages until the editor closes the stream, and then ends the process."""
    server.protocol.set_writer(StdoutWriter(sink))
    try:
        reader = _MessageReader(source)
        await run_async(threading.Event(), reader, server.protocol, error_handler=server.report_server_error)
    finally:
        server.shutdown()
