"""What real editors say that they can do, so that tests take the paths that users do."""

import functools

import pytest_lsp
from lsprotocol import converters, types

VS_CODE = "visual_studio_code"


@functools.cache
def capabilities_of(editor=VS_CODE):
    """Returns the capabilities that pytest-lsp has recorded from an editor."""
    capabilities = pytest_lsp.client_capabilities(editor)
    if editor == VS_CODE:  # The recording is older than inlay hints.
        capabilities.text_document.inlay_hint = types.InlayHintClientCapabilities()
        capabilities.workspace.inlay_hint = types.InlayHintWorkspaceClientCapabilities(refresh_support=True)
    return capabilities


@functools.cache
def json_capabilities_of(editor=VS_CODE):
    return converters.get_converter().unstructure(capabilities_of(editor))
