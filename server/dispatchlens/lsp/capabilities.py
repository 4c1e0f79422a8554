"""What the editor says of itself when a session starts."""

from typing import NamedTuple

from lsprotocol import types
from pygls.capabilities import ServerCapabilitiesBuilder


class Client(NamedTuple):
    """What the editor can do. The defaults describe an editor that has stated nothing."""

    position_encoding: str = types.PositionEncodingKind.Utf16.value
    apply_edit: bool = False
    versioned_edits: bool = False
    configuration: bool = False
    inlay_hint_refresh: bool = False
    code_lens_refresh: bool = False
    code_action_literals: bool = False
    hierarchical_symbols: bool = False
    markdown_hovers: bool = True
    folding_range_limit: int | None = None
    show_document: bool = False
    work_done_progress: bool = False


def client_of(params: types.InitializeParams) -> Client:
    capabilities = params.capabilities
    encoding = ServerCapabilitiesBuilder.choose_position_encoding(capabilities)

    workspace = capabilities.workspace or types.WorkspaceClientCapabilities()
    workspace_edit = workspace.workspace_edit or types.WorkspaceEditClientCapabilities()
    inlay_hint = workspace.inlay_hint or types.InlayHintWorkspaceClientCapabilities()
    code_lens = workspace.code_lens or types.CodeLensWorkspaceClientCapabilities()

    text_document = capabilities.text_document or types.TextDocumentClientCapabilities()
    code_action = text_document.code_action or types.CodeActionClientCapabilities()
    document_symbol = text_document.document_symbol or types.DocumentSymbolClientCapabilities()
    hover = text_document.hover or types.HoverClientCapabilities()
    folding_range = text_document.folding_range or types.FoldingRangeClientCapabilities()

    window = capabilities.window or types.WindowClientCapabilities()
    show_document = window.show_document or types.ShowDocumentClientCapabilities(support=False)

    return Client(
        position_encoding=types.PositionEncodingKind(encoding).value,
        apply_edit=bool(workspace.apply_edit),
        versioned_edits=bool(workspace_edit.document_changes),
        configuration=bool(workspace.configuration),
        inlay_hint_refresh=bool(inlay_hint.refresh_support),
        code_lens_refresh=bool(code_lens.refresh_support),
        code_action_literals=code_action.code_action_literal_support is not None,
        hierarchical_symbols=bool(document_symbol.hierarchical_document_symbol_support),
        markdown_hovers=not hover.content_format or hover.content_format[0] == types.MarkupKind.Markdown,
        folding_range_limit=folding_range.range_limit,
        show_document=show_document.support,
        work_done_progress=bool(window.work_done_progress),
    )
