"""Writes the files that a command makes, and shows them to the user."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from lsprotocol import types

from dispatchlens.lsp.commands.answers import WrittenFiles
from dispatchlens.lsp.commands.invocation import Invocation
from dispatchlens.lsp.server import LensServer
from dispatchlens.workspace.output_folders import output_folder, write_beside
from dispatchlens.workspace.writing import Content, require_writable_folder
from dispatchlens_analyses.rewrites.mlir_text import safe_name

_UNTITLED = "untitled"
_STEM_LIMIT = 150  # Leaves room for our suffixes within the 255 bytes that a file's name may have.


def name_of_copy(invocation: Invocation, kind: str) -> str:
    """Returns the name for a changed copy of the document, such as `model.linked.mlir`."""
    return f"{stem_of(invocation)}.{kind}.mlir"


def stem_of(invocation: Invocation) -> str:
    """Returns what the names of files that are made of the document start with."""
    path = invocation.document.path
    return path.stem[:_STEM_LIMIT] if path else _UNTITLED


def write_files(invocation: Invocation, files: Mapping[str, Content], group: str = "") -> list[Path]:
    """Writes files beside the document, or for one that has no file into a folder that goes with the session."""
    return write_beside(_path_of_document(invocation), files, invocation.access.files, group)


def require_room_for_files(invocation: Invocation) -> None:
    """Raises `Error` now if `write_files` could not write, so that no long work is lost."""
    require_writable_folder(output_folder(_path_of_document(invocation)))


def _path_of_document(invocation: Invocation) -> Path:
    document = invocation.document
    return document.path or invocation.server.session_folder / safe_name(document.uri) / f"{_UNTITLED}.mlir"


def write_and_show(invocation: Invocation, files: Mapping[str, bytes], group: str = "") -> WrittenFiles:
    """Writes files as `write_files` does, and shows the first."""
    paths = write_files(invocation, files, group)
    show_files(invocation.server, paths)
    return written_files(paths)


def written_files(paths: Sequence[Path]) -> WrittenFiles:
    return WrittenFiles(files=[path.as_uri() for path in paths])


def show_files(server: LensServer, paths: Sequence[Path]) -> None:
    """Has the editor open the first file, a page in the browser. A message names what is not opened."""
    first, *others = paths
    show_file(server, first)
    if others:
        server.tell(f"Wrote {first} and {len(others)} more")
    elif not server.client.show_document:
        server.tell(f"Wrote {first}")


def show_file(server: LensServer, path: Path) -> None:
    """Has the editor open a file, if it can."""
    if server.client.show_document:
        params = types.ShowDocumentParams(path.as_uri(), external=path.suffix == ".html", take_focus=True)
        server.in_background(server.window_show_document_async(params))
