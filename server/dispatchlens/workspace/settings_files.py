"""Finds and reads `dispatchlens.toml`, and leaves out what needs trust."""

import os
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from dispatchlens.errors import UsageError
from dispatchlens.workspace.files import Files, reading
from dispatchlens.workspace.settings import Settings, file_of_input, files_named_by, with_values
from dispatchlens_grammar.decoding import to_utf8

FILE_NAME = "dispatchlens.toml"
VERSION = 1

# A repository that the user has only cloned must not choose which programs run, or which files they read.
_NEED_TRUST = ("parameters", "iree_path", "iree_compile_flags", "iree_run_flags", "device")


class FileSettings(NamedTuple):
    """The settings that a file gives, and a note on those that were left out for want of trust."""

    settings: Settings
    trust_note: str | None = None


def settings_above(path: Path | None, is_trusted: bool, files: Files) -> FileSettings:
    """Returns the settings of the nearest file above `path`, or at or above the working directory if it is None."""
    file = nearest_file(path)
    if file is None:
        return FileSettings(Settings())
    settings = parse_settings(files.read(file), file)
    for named in files_named_by(settings):
        files.protect(named)  # Also those that go unused, for want of trust or because a flag takes their place.
    withheld = [] if is_trusted else _needing_trust(settings)
    if not withheld:
        return FileSettings(settings)
    defaults = Settings()
    settings = replace(settings, **{name: getattr(defaults, name) for name in withheld})
    keys = ", ".join(name.replace("_", "-") for name in withheld)
    return FileSettings(settings, f"{file}: {keys} not used until you trust this folder")


def parse_settings(content: bytes, path: Path) -> Settings:
    """Returns the settings in the content of the file at `path`. Raises `UsageError` if anything in it is wrong."""
    import tomllib

    try:
        table = tomllib.loads(to_utf8(content).decode())
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path}: {error}") from None
    version = table.pop("version", VERSION)
    if version != VERSION:
        raise UsageError(f"{path}: version {version} is not known; this release reads version {VERSION}")
    return with_values(Settings(), table, str(path), path.parent)


def nearest_file(path: Path | None) -> Path | None:
    """Returns the settings file that applies to the real path of `path`, or to the working directory if it is None."""
    with reading(path or FILE_NAME):
        folders = Path(os.path.realpath(path)).parents if path else (Path.cwd(), *Path.cwd().parents)
        candidates = (folder / FILE_NAME for folder in folders)
        return next(filter(Path.is_file, candidates), None)


def _needing_trust(settings: Settings) -> list[str]:
    """Returns the names of the fields that are set to something that needs trust."""
    names = [name for name in _NEED_TRUST if getattr(settings, name)]
    specs = (spec for specs in settings.inputs.values() for spec in specs)
    if any(file_of_input(spec) is not None for spec in specs):
        names.append("inputs")
    return names
