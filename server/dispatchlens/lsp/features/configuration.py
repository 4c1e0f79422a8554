"""Follows the editor's settings, its trust in the workspace, and the changes to files that it reports."""

from collections.abc import Mapping

import msgspec
from lsprotocol import types

from dispatchlens.errors import UsageError
from dispatchlens.lsp.diagnostics import check_soon
from dispatchlens.lsp.messages import read_message
from dispatchlens.lsp.server import EDITOR_SETTINGS, LensServer
from dispatchlens.lsp.watching import follow_files
from dispatchlens.workspace.settings import Settings, with_values

_SECTION = "dispatchlens"
# These come with the editor's settings, but are about the session or only concern our extension.
_KEYS_THAT_ARE_NO_SETTINGS = ("trusted", "extension", "serverPath", "trace", "heatMarks")


class _Client(msgspec.Struct, frozen=True):
    extension: bool | None = None
    """Whether the client is our VS Code extension. Only the initialization options can say so."""


class _Trust(msgspec.Struct, frozen=True):
    """The key `trusted`. It is read on its own, so that a mistake in another key cannot make the server ignore it."""

    trusted: bool | None = None
    """With false nothing executes. With true the paths and flags in `dispatchlens.toml` are used."""


def register(server: LensServer) -> None:
    server.on(types.WORKSPACE_DID_CHANGE_CONFIGURATION, _configuration_changed)
    server.on(types.WORKSPACE_DID_CHANGE_WATCHED_FILES, _watched_files_changed)


def apply_initialization_options(server: LensServer, options: object) -> None:
    """Takes the options of the `initialize` request, which may hold any setting."""
    if not isinstance(options, dict):
        return
    try:
        server.has_extension = bool(read_message(options, _Client, "initialization options").extension)
    except UsageError as error:
        server.tell(error.message, types.MessageType.Warning)
    _apply(server, options)


async def pull_settings(server: LensServer, have_changed: bool = False) -> None:
    """Asks the editor for its settings. If its first answer is empty, the initialization options stay in force."""
    # Our extension sends only what the user has set. Asking would add its defaults, and hide `dispatchlens.toml`.
    if server.has_extension or not server.client.configuration:
        return
    params = types.ConfigurationParams([types.ConfigurationItem(section=_SECTION)])
    (section,) = await server.workspace_configuration_async(params)
    if section or have_changed:
        _apply(server, section or {})


def _configuration_changed(server: LensServer, params: types.DidChangeConfigurationParams) -> None:
    if isinstance(params.settings, dict) and _SECTION in params.settings:
        _apply(server, params.settings)
    else:
        server.in_background(pull_settings(server, have_changed=True))


def _watched_files_changed(server: LensServer, params: types.DidChangeWatchedFilesParams) -> None:
    follow_files(server)


def _apply(server: LensServer, settings: object) -> None:
    """Takes our section of the editor's settings, either bare or under its name."""
    section = settings.get(_SECTION, settings) if isinstance(settings, dict) else None
    if not isinstance(section, dict):
        return
    _apply_trust(server, section)
    server.editor_settings = _valid_settings(server, section)
    _reload_settings(server)


def _apply_trust(server: LensServer, section: Mapping[str, object]) -> None:
    try:
        trusted = read_message(section, _Trust, EDITOR_SETTINGS).trusted
    except UsageError as error:
        server.tell(error.message, types.MessageType.Warning)
        return
    if trusted is not None:
        server.is_trusted = trusted


def _valid_settings(server: LensServer, section: Mapping[str, object]) -> dict[str, object]:
    """Returns the settings that are right, and warns of each that is wrong."""
    settings: dict[str, object] = {}
    for key, value in section.items():
        if key in _KEYS_THAT_ARE_NO_SETTINGS:
            continue
        try:
            with_values(Settings(), {key: value}, EDITOR_SETTINGS)
        except UsageError as error:
            server.tell(error.message, types.MessageType.Warning)
        else:
            settings[key] = value
    return settings


def _reload_settings(server: LensServer) -> None:
    for document in server.documents.values():
        server.load_settings(document)
        check_soon(server, document)
        server.refresh_views(document)
