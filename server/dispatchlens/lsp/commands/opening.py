"""The command that shows a model or bytecode as text."""

from dispatchlens.lsp.commands.answers import Answer
from dispatchlens.lsp.commands.files import show_files, written_files
from dispatchlens.lsp.commands.invocation import Invocation


async def open_as_text(invocation: Invocation) -> Answer:
    """Writes the read-only text of a file, and shows it. Commands on that text work on the file."""
    _, path = await invocation.read_as_text()
    if not invocation.server.has_extension:  # The extension puts the text in the place of the file's own tab.
        show_files(invocation.server, [path])
    return Answer(effect=written_files([path]))
