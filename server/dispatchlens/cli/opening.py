"""Turns a command's flags into the settings and the workspace of a file."""

from argparse import Namespace
from pathlib import Path

from msgspec.structs import replace

from dispatchlens.cli.printing import note
from dispatchlens.workspace.reading import STANDARD_INPUT
from dispatchlens.workspace.settings import Settings, with_values
from dispatchlens.workspace.settings_files import settings_above
from dispatchlens.workspace.sources import Source, open_source
from dispatchlens.workspace.workspace import Workspace


def settings_for(options: Namespace, file: str) -> Settings:
    """Returns the settings of the nearest `dispatchlens.toml` above a file, with the flags in their place."""
    from_file, trust_note = settings_above(
        None if file == STANDARD_INPUT else Path(file), options.trust, options.access.files
    )
    if trust_note:
        note(f"{trust_note} (--trust)")
    flags = {
        name.replace("_", "-"): value for name, value in vars(options).items() if name in Settings.__struct_fields__
    }
    settings = with_values(from_file, flags, "flag")
    # `--disable` adds to the lints that the file turns off.
    return replace(settings, disabled_lints=tuple({*from_file.disabled_lints, *settings.disabled_lints}))


def open_workspace(options: Namespace) -> Workspace:
    """Reads the command's FILE, and returns a workspace that cannot execute kernels."""
    settings = settings_for(options, options.file)
    return workspace_for(open_source(options.file, settings, options.access, options.chunk), settings, options)


def open_whole_file(options: Namespace, name: str, chunk_number: int | None = 1) -> Workspace:
    """Reads a file for a command that is about all of its chunks."""
    settings = settings_for(options, name)
    return Workspace(open_source(name, settings, options.access, chunk_number), settings, options.access, on_note=note)


def workspace_for(source: Source, settings: Settings, options: Namespace) -> Workspace:
    """Returns a workspace whose notes go to standard error, and says which chunk it is if the user did not."""
    count = len(source.document.chunks)
    if count > 1 and options.chunk is None:
        title = f" ({source.program.chunk.title})" if source.program.chunk.title else ""
        note(f"using chunk {source.chunk + 1} of {count}{title}; choose another with --chunk")
    return Workspace(source, settings, options.access, on_note=note)
