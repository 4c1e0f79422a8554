"""One server for each module of tests, driven by pytest-lsp, and documents that are edited as an editor would."""

import asyncio
from pathlib import Path

import pytest
import pytest_lsp
from lsprotocol import types
from pygls.uris import to_fs_path

from tests.editor_capabilities import capabilities_of
from tests.support import ROOT
from tests.wire import PATIENCE, SERVE

CHOSEN_SIZE = "32"  # The client's answer when the server offers sizes for a dynamic dimension.
POLL_SECONDS = 0.02


def make_client():
    """Returns a client that keeps the edits that it is asked to apply in `edits`, and chooses `CHOSEN_SIZE`."""
    client = pytest_lsp.make_test_lsp_client()
    client.edits = []
    # lsprotocol would take an action that has a command for the command itself.
    converter = client.protocol._converter
    converter.register_structure_hook(
        types.Command | types.CodeAction, lambda action, _: converter.structure(action, types.CodeAction)
    )

    @client.feature(types.WORKSPACE_APPLY_EDIT)
    def apply_edit(params):
        client.edits.append(params.edit)
        return types.ApplyWorkspaceEditResult(True)

    @client.feature(types.WINDOW_SHOW_MESSAGE_REQUEST)
    def choose_size(params):
        return next(action for action in params.actions if action.title == CHOSEN_SIZE)

    for refresh in (types.WORKSPACE_INLAY_HINT_REFRESH, types.WORKSPACE_CODE_LENS_REFRESH):
        client.feature(refresh)(lambda params: None)
    return client


@pytest_lsp.fixture(scope="module", config=pytest_lsp.ClientServerConfig(SERVE, make_client))
async def client(lsp_client: pytest_lsp.LanguageClient):
    await lsp_client.initialize_session(types.InitializeParams(capabilities_of(), root_uri=ROOT.as_uri()))
    yield
    await lsp_client.shutdown_session()


def utf16_length(text):
    return len(text.encode("utf-16-le")) // 2


class Buffer:
    """An open document. A place in it is named by a marker, the text that starts there, and by which occurrence."""

    def __init__(self, client, path, text):
        self.client = client
        self.path = path
        self.text = text
        self.version = 1
        self.uri = path.as_uri()
        self.id = types.TextDocumentIdentifier(self.uri)
        item = types.TextDocumentItem(self.uri, "mlir", self.version, text)
        client.text_document_did_open(types.DidOpenTextDocumentParams(item))

    def at(self, marker, nth=0, shift=0):
        """Returns the position `shift` characters into the `nth` occurrence of a marker, counted from 0."""
        offset = -1
        for _ in range(nth + 1):
            offset = self.text.index(marker, offset + 1)
        *lines_above, line_start = self.text[: offset + shift].split("\n")
        return types.Position(len(lines_above), utf16_length(line_start))

    def line(self, marker, nth=0):
        """Returns the empty range of a cursor at a marker."""
        position = self.at(marker, nth)
        return types.Range(position, position)

    @property
    def whole(self):
        return types.Range(types.Position(0, 0), types.Position(self.text.count("\n") + 1, 0))

    def offset(self, position):
        *lines_above, line = self.text.split("\n")[: position.line + 1]
        line_start = line.encode("utf-16-le")[: 2 * position.character].decode("utf-16-le")
        return sum(len(above) + 1 for above in lines_above) + len(line_start)

    def text_in(self, lsp_range):
        return self.text[self.offset(lsp_range.start) : self.offset(lsp_range.end)]

    def apply(self, edits):
        """Applies edits from the last to the first, and tells the server of each."""
        for edit in sorted(edits, key=lambda edit: edit.range.start, reverse=True):
            before = self.text[: self.offset(edit.range.start)]
            after = self.text[self.offset(edit.range.end) :]
            self.text = before + edit.new_text + after
            self.version += 1
            self.client.diagnostics.pop(self.uri, None)
            document = types.VersionedTextDocumentIdentifier(self.version, self.uri)
            change = types.TextDocumentContentChangePartial(edit.range, edit.new_text)
            self.client.text_document_did_change(types.DidChangeTextDocumentParams(document, [change]))

    def apply_workspace_edit(self, edit):
        """Applies an edit that must be of this document alone, and of its current version."""
        (change,) = edit.document_changes
        assert (change.text_document.uri, change.text_document.version) == (self.uri, self.version)
        self.apply(change.edits)

    def replace(self, old, new, nth=0):
        old_range = types.Range(self.at(old, nth), self.at(old, nth, len(old)))
        self.apply([types.TextEdit(old_range, new)])

    async def diagnostics(self, condition=lambda diagnostics: True):
        """Waits until diagnostics that meet a condition have been published since the last edit, and returns them."""
        published = self.client.diagnostics
        async with asyncio.timeout(PATIENCE):
            while self.uri not in published or not condition(published[self.uri]):
                await asyncio.sleep(POLL_SECONDS)
        return list(published[self.uri])

    async def coded(self, code, count):
        """Waits until there are that many diagnostics of a code, and returns them."""

        def with_code(diagnostics):
            return [diagnostic for diagnostic in diagnostics if diagnostic.code == code]

        return with_code(await self.diagnostics(lambda diagnostics: len(with_code(diagnostics)) == count))

    async def hints(self):
        """Returns the label of each inlay hint by its line."""
        hints = await self.client.text_document_inlay_hint_async(types.InlayHintParams(self.id, self.whole))
        return {hint.position.line: hint.label for hint in hints}

    async def hover(self, marker, nth=0):
        """Returns the Markdown for a cursor just inside a marker."""
        hover = await self.client.text_document_hover_async(types.HoverParams(self.id, self.at(marker, nth, 1)))
        return hover.contents.value if hover else None

    async def actions(self, lsp_range):
        """Returns the command of each code action of a range, or else the action, by its title."""
        params = types.CodeActionParams(self.id, lsp_range, types.CodeActionContext([]))
        actions = await self.client.text_document_code_action_async(params)
        return {action.title: action.command or action for action in actions}

    async def execute(self, name, **arguments):
        """Runs one of our commands on this document, and returns its answer."""
        params = types.ExecuteCommandParams(f"dispatchlens.{name}", [{"uri": self.uri, **arguments}])
        return await self.client.workspace_execute_command_async(params)

    async def choose(self, title_start, lsp_range):
        """Runs the first code action whose title starts like this, and returns its answer."""
        actions = await self.actions(lsp_range)
        command = next(action for title, action in actions.items() if title.startswith(title_start))
        params = types.ExecuteCommandParams(command.command, command.arguments)
        return await self.client.workspace_execute_command_async(params)

    async def written(self, title_start, lsp_range):
        """Runs a code action, and returns the paths of the files that it wrote."""
        answer = await self.choose(title_start, lsp_range)
        return [Path(to_fs_path(uri)) for uri in answer["files"]]


@pytest.fixture
def edit(client, tmp_path):
    """Gives a function that opens a text as a `Buffer`. The default name has characters that a URI must escape."""
    buffers = []

    def open_buffer(text, name="modèle 1.mlir"):
        buffer = Buffer(client, tmp_path / name, text)
        buffers.append(buffer)
        return buffer

    yield open_buffer
    for buffer in buffers:
        client.text_document_did_close(types.DidCloseTextDocumentParams(buffer.id))
