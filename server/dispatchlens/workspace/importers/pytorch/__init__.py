"""A program of `torch.export` as an input program: its text in IREE's torch dialect, and its weights in a file."""

from dispatchlens.workspace.access import Access
from dispatchlens.workspace.importers import ImportedModel
from dispatchlens.workspace.importers.apart import ImporterProgram, import_apart
from dispatchlens.workspace.settings import Settings

WHAT_TO_DO = "Write that step with other ops, or export the parts of the model before and after it"
FIX_SIZES = "Give the dynamic sizes values with --dim, or export them as static"
PROGRAM = ImporterProgram(
    module=f"{__name__}.program",
    packages=("torch", "iree", "iree.compiler", "iree.runtime", "iree.turbine"),
    how_to_install="install what our `torch` extra has: pip install torch iree-turbine",
)


def import_model(name: str, settings: Settings, access: Access) -> ImportedModel:
    """Returns the program in a .pt2 file. Raises `Error` if the file is not trusted, or cannot be imported."""
    access.require_trust_in(name)
    return import_apart(PROGRAM, name, settings, access)


def why_not_lowered(model: ImportedModel, cause: str) -> str:
    """Returns the message for a model with nodes that IREE does not lower. `cause` is what IREE said."""
    first_of_kind: dict[str, str] = {}
    for label in model.unlowered:
        first_of_kind.setdefault(model.nodes[label].kind, label)
    nodes = ", ".join(f"{kind} at {label}" for kind, label in first_of_kind.items())
    said = cause.partition(": %")[0]  # The op in generic form follows.
    advice = f"{FIX_SIZES}; if that fails, {WHAT_TO_DO.lower()}" if model.size_ranges else WHAT_TO_DO
    return f"IREE cannot compile {nodes}, and PyTorch's decompositions do not help. {advice}. ({said})"
