"""One server for each module of tests, driven by pytest-lsp, and documents that are edited as an editor would."""

import asyncio

import pytest
import pytest_lsp
from lsprotocol import types
from pygls.uris import to_fs_path

from tests.support import ROOT
from tests.wire import PATIENCE, SERVE

CAPABILITIES = types.ClientCapabilities(
    workspace=types.WorkspaceClientCapabilities(apply_edit=True),
    text_document=types.TextDocumentClientCapabilities(
        document_symbol=types.DocumentSymbolClientCapabilities(hierarchical_document_symbol_support=True),
        hover=types.HoverClientCapabilities(content_format=[types.MarkupKind.Markdown]),
    ),
    window=types.WindowClientCapabilities(
        work_done_progress=True, show_document=types.ShowDocumentClientCapabilities(support=True)
    ),
)


def make_client():
    client = pytest_lsp.make_test_lsp_client()
    client.edits = []

    @client.feature(types.WORKSPACE_APPLY_EDIT)
    def apply_edit(params):
        client.edits.append(params.edit)
        return types.ApplyWorkspaceEditResult(True)

    @client.feature(types.WINDOW_SHOW_MESSAGE_REQUEST)
    def choose(params):
        return params.actions[2]

    return client


@pytest_lsp.fixture(scope="module", config=pytest_lsp.ClientServerConfig(SERVE, make_client))
async def client(lsp_client: pytest_lsp.LanguageClient):
    await lsp_client.initialize_session(types.InitializeParams(CAPABILITIES, root_uri=ROOT.as_uri()))
    yield
    await lsp_client.shutdown_session()


def units(text):
    return len(text.encode("utf-16-le")) // 2


class Buffer:
    """A place is named by the text that starts there, and by which occurrence of it is meant."""

    def __init__(self, client, path, text):
        self.client, self.path, self.text, self.version = client, path, text, 1
        self.uri = path.as_uri()
        self.id = types.TextDocumentIdentifier(self.uri)
        client.text_document_did_open(
            types.DidOpenTextDocumentParams(types.TextDocumentItem(self.uri, "mlir", 1, text))
        )

    def at(self, marker, nth=0, shift=0):
        offset = -1
        for _ in range(nth + 1):
            offset = self.text.index(marker, offset + 1)
        *above, before = self.text[: offset + shift].split("\n")
        return types.Position(len(above), units(before))

    def line(self, marker, nth=0):
        return types.Range(self.at(marker, nth), self.at(marker, nth))

    @property
    def whole(self):
        return types.Range(types.Position(0, 0), types.Position(self.text.count("\n") + 1, 0))

    def offset(self, position):
        *above, line = self.text.split("\n")[: position.line + 1]
        before = line.encode("utf-16-le")[: 2 * position.character].decode("utf-16-le")
        return sum(len(each) + 1 for each in above) + len(before)

    def text_in(self, span):
        return self.text[self.offset(span.start) : self.offset(span.end)]

    def apply(self, edits):
        for edit in sorted(edits, key=lambda each: each.range.start, reverse=True):
            start, end = self.offset(edit.range.start), self.offset(edit.range.end)
            self.text, self.version = self.text[:start] + edit.new_text + self.text[end:], self.version + 1
            self.client.diagnostics.pop(self.uri, None)
            self.client.text_document_did_change(
                types.DidChangeTextDocumentParams(
                    types.VersionedTextDocumentIdentifier(self.version, self.uri),
                    [types.TextDocumentContentChangePartial(edit.range, edit.new_text)],
                )
            )

    def replace(self, old, new, nth=0):
        self.apply([types.TextEdit(types.Range(self.at(old, nth), self.at(old, nth, len(old))), new)])

    async def diagnostics(self, condition=lambda found: True):
        async with asyncio.timeout(PATIENCE):
            while self.uri not in self.client.diagnostics or not condition(self.client.diagnostics[self.uri]):
                await asyncio.sleep(0.02)
        return list(self.client.diagnostics[self.uri])

    async def coded(self, code, count):
        """Waits until there are that many diagnostics of a code."""
        found = await self.diagnostics(lambda found: sum(each.code == code for each in found) == count)
        return [each for each in found if each.code == code]

    async def hints(self):
        found = await self.client.text_document_inlay_hint_async(types.InlayHintParams(self.id, self.whole))
        return {hint.position.line: hint.label for hint in found}

    async def hover(self, marker, nth=0):
        found = await self.client.text_document_hover_async(types.HoverParams(self.id, self.at(marker, nth, 1)))
        return found and found.contents.value

    async def actions(self, span):
        found = await self.client.text_document_code_action_async(
            types.CodeActionParams(self.id, span, types.CodeActionContext([]))
        )
        return {action.title: action for action in found}

    async def execute(self, name, **arguments):
        return await self.client.workspace_execute_command_async(
            types.ExecuteCommandParams(f"dispatchlens.{name}", [{"uri": self.uri, **arguments}])
        )

    async def choose(self, title, span):
        """Runs the code action whose title starts like this."""
        command = next(each for name, each in (await self.actions(span)).items() if name.startswith(title))
        return await self.client.workspace_execute_command_async(
            types.ExecuteCommandParams(command.command, command.arguments)
        )

    async def written(self, title, span):
        return [type(self.path)(to_fs_path(uri)) for uri in (await self.choose(title, span))["files"]]


@pytest.fixture
def edit(client, tmp_path):
    buffers = []

    def opened(text, name="modèle 1.mlir"):
        buffers.append(Buffer(client, tmp_path / name, text))
        return buffers[-1]

    yield opened
    for buffer in buffers:
        client.text_document_did_close(types.DidCloseTextDocumentParams(buffer.id))
