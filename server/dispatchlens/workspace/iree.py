"""Finds the user's IREE from the settings, and runs its tools for a front."""

from subprocess import CompletedProcess

from dispatchlens.workspace.access import Access
from dispatchlens.workspace.settings import Settings
from dispatchlens_hal.iree.tools import IreeTools


def iree_tools(settings: Settings) -> IreeTools:
    """Returns the user's IREE tools with their flags, for a request to the worker."""
    return IreeTools(
        folder=settings.iree_path,
        compile_flags=settings.iree_compile_flags,
        run_flags=settings.iree_run_flags,
        device=settings.device,
    )


def run_tool(access: Access, settings: Settings, tool: str, *arguments: str, stdin: bytes | None = None) -> bytes:
    """Returns what one of IREE's tools prints. Raises `IreeError` if it fails, and `Error` if it may not run."""
    return completed_tool(access, settings, tool, *arguments, stdin=stdin).stdout


def completed_tool(
    access: Access, settings: Settings, tool: str, *arguments: str, stdin: bytes | None = None
) -> CompletedProcess[bytes]:
    """Does the same, and returns the process, which also has the tool's warnings and remarks."""
    access.require_trust()
    tools = iree_tools(settings)
    access.files.note(tools.find(tool))
    return tools.completed(tool, *arguments, stdin=stdin, timeout=settings.timeout, runner=access.processes.run)
