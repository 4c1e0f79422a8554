"""An ONNX model as an input program: its text in IREE's torch dialect, and its weights in a file of their own."""

from dispatchlens.workspace.access import Access
from dispatchlens.workspace.importers import ImportedModel
from dispatchlens.workspace.importers.apart import ImporterProgram, import_apart
from dispatchlens.workspace.settings import Settings

_PROGRAM = ImporterProgram(
    module=f"{__name__}.program",
    packages=("onnx", "iree", "iree.compiler"),
    how_to_install="install what our `iree` extra has: pip install onnx iree-base-compiler",
)


def import_model(name: str, settings: Settings, access: Access) -> ImportedModel:
    """Returns the model in a file. Raises `Error` if it cannot be imported."""
    return import_apart(_PROGRAM, name, settings, access)
