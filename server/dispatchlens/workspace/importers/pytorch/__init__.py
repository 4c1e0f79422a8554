"""A program of `torch.export` as an input program: its text in IREE's torch dialect, and its weights in a file."""

from dispatchlens.workspace.access import Access
from dispatchlens.workspace.importers import ImportedModel
from dispatchlens.workspace.importers.apart import ImporterProgram, import_apart
from dispatchlens.workspace.settings import Settings

PROGRAM = ImporterProgram(
    module=f"{__name__}.program",
    packages=("torch", "iree", "iree.compiler", "iree.runtime", "iree.turbine"),
    how_to_install="install what our `torch` extra has: pip install torch iree-turbine",
)


def import_model(name: str, settings: Settings, access: Access) -> ImportedModel:
    """Returns the program in a .pt2 file. Raises `Error` if the file is not trusted, or cannot be imported."""
    access.require_trust_in(name)
    return import_apart(PROGRAM, name, settings, access)
