"""Finds the user's IREE from the settings."""

from typing import TYPE_CHECKING

from dispatchlens.workspace.settings import Settings

if TYPE_CHECKING:
    from dispatchlens_hal.iree_tools import IreeTools


def iree_tools(settings: Settings) -> "IreeTools":
    """Returns the user's IREE tools, with their flags."""
    # Most commands never call IREE, and should not wait for the modules that start processes.
    from dispatchlens_hal.iree_tools import IreeTools

    return IreeTools(
        folder=settings.iree_path,
        compile_flags=settings.iree_compile_flags,
        run_flags=settings.iree_run_flags,
        device=settings.device,
    )
