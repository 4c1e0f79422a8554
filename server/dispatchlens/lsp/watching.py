"""Notices when a file changes that a document's results, sizes or settings come from.

The files are polled, since some editors cannot watch files, and others not outside their workspace. An editor that does
report a change only makes it known sooner.
"""

import asyncio
import contextlib

from dispatchlens.errors import Error
from dispatchlens.lsp.diagnostics import check_soon
from dispatchlens.lsp.documents import OpenDocument
from dispatchlens.lsp.results import Environment
from dispatchlens.lsp.server import LensServer
from dispatchlens.workspace.settings import file_of_input
from dispatchlens.workspace.settings_files import nearest_file
from dispatchlens_hal.protocol.jobs import FileStamp, file_stamp

_POLL_SECONDS = 0.5


async def watch_files(server: LensServer) -> None:
    while True:
        await asyncio.sleep(_POLL_SECONDS)
        follow_files(server)


def follow_files(server: LensServer) -> None:
    """Brings every document up to date with its files, and has the editor show what has changed."""
    for document in server.documents.values():
        if look_at_files(server, document):
            check_soon(server, document, pause=0)
            server.refresh_views(document)


def look_at_files(server: LensServer, document: OpenDocument) -> bool:
    """Brings a document up to date with its files, and returns whether that has changed anything."""
    before = document.settings_stamps, document.environment.changed_files
    if _settings_stamps(document) != document.settings_stamps:
        server.load_settings(document)
        document.settings_stamps = _settings_stamps(document)
    files = document.files_read()
    changed = frozenset(file for file in files if server.digest_of(file.path, file.is_program) != file.digest)
    if changed != document.environment.changed_files:
        document.environment = Environment(document.environment.settings, changed)
    return (document.settings_stamps, changed) != before


def _settings_stamps(document: OpenDocument) -> dict[str, FileStamp | None]:
    """Returns the stamps of `dispatchlens.toml`, of a model, and of the inputs, whose shapes decide the hints."""
    inputs = document.environment.settings.inputs.values()
    paths = [path for specs in inputs for path in map(file_of_input, specs) if path]
    if document.origin:
        paths.append(document.name)
    with contextlib.suppress(Error):
        if document.path and (settings_file := nearest_file(document.path)):
            paths.append(str(settings_file))
    return {path: file_stamp(path) for path in paths}
