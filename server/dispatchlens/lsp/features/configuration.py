"""Follows the editor's settings and folders, its trust in the workspace, and the changes to files that it reports."""

from collections.abc import Iterable, Mapping
from pathlib import Path

import msgspec
from lsprotocol import types
from pygls.uris import to_fs_path

from dispatchlens.errors import UsageError
from dispatchlens.lsp.diagnostics import check_soon
from dispatchlens.lsp.messages import read_message
from dispatchlens.lsp.server import EDITOR_SETTINGS, LensServer
from dispatchlens.lsp.watching import follow_files
from dispatchlens.workspace.settings import Settings, with_values

_SECTION = "dispatchlens"
# These come with the editor's settings, but are about the session or only concern our extension.
_KEYS_THAT_ARE_NO_SETTINGS = ("trusted", "extension", "serverPath", "trace", "heatMarks", "folders")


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
    server.on(types.WORKSPACE_DID_CHANGE_WORKSPACE_FOLDERS, _folders_changed)


def take_folders(server: LensServer, params: types.InitializeParams) -> None:
    uris = [folder.uri for folder in params.workspace_folders or ()] or filter(None, [params.root_uri])
    server.folders = _local_folders(uris)


def _local_folders(uris: Iterable[str]) -> dict[str, Path]:
    return {uri: Path(path) for uri in uris if (path := to_fs_path(uri))}


def _folders_changed(server: LensServer, params: types.DidChangeWorkspaceFoldersParams) -> None:
    for folder in params.event.removed:
        server.folders.pop(folder.uri, None)
    server.folders |= _local_folders(folder.uri for folder in params.event.added)
    _reload_settings(server)
    server.in_background(pull_settings(server))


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
    uris = list(server.folders) if len(server.folders) > 1 else []
    items = [types.ConfigurationItem(scope_uri=uri, section=_SECTION) for uri in (None, *uris)]
    section, *of_folders = await server.workspace_configuration_async(types.ConfigurationParams(items))
    if section or have_changed:
        _apply(server, section or {})
    if folders := {uri: settings for uri, settings in zip(uris, of_folders) if settings}:
        _apply_to_folders(server, folders)
        _reload_settings(server)


def _configuration_changed(server: LensServer, params: types.DidChangeConfigurationParams) -> None:
    if isinstance(params.settings, dict) and _SECTION in params.settings:
        _apply(server, params.settings)
        if len(server.folders) > 1:  # What was sent holds for no folder in particular.
            server.in_background(pull_settings(server))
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
    _apply_to_folders(server, section.get("folders"))
    _reload_settings(server)


def _apply_to_folders(server: LensServer, folders: object) -> None:
    """Takes the settings of each folder, by its URI. They go over those of the whole workspace."""
    sections = folders if isinstance(folders, dict) else {}
    server.folder_settings = {
        uri: {**server.editor_settings, **_valid_settings(server, section)}
        for uri, section in sections.items()
        if isinstance(section, dict)
    }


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
