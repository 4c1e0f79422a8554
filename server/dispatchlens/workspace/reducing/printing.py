"""Has IREE print a program, in the generic form to edit it and in the custom form to test it."""

from dispatchlens.workspace.iree import run_tool
from dispatchlens.workspace.workspace import Workspace
from dispatchlens_hal.iree.tools import IreeError

# The second takes a program that the verifier refuses, or that has an op of an unknown dialect.
_WAYS_TO_READ = (
    (),
    ("--allow-unregistered-dialect", "--mlir-very-unsafe-disable-verifier-on-parsing", "--verify-each=false"),
)


class Printer:
    """Prints programs with `iree-opt` and some flags. Without flags, it leaves every text as it is."""

    def __init__(self, workspace: Workspace, flags: tuple[str, ...] | None = None) -> None:
        self._workspace = workspace
        self._flags = flags

    def generic(self, text: bytes) -> bytes | None:
        return self._printed(text, "--mlir-print-op-generic")

    def custom(self, text: bytes) -> bytes | None:
        """Returns a program as it would be written, or None if it is not valid. That takes far less than a compile."""
        return self._printed(text)

    def _printed(self, text: bytes, *flags: str) -> bytes | None:
        if self._flags is None:
            return text
        access, settings = self._workspace.access, self._workspace.settings
        try:
            return run_tool(access, settings, "iree-opt", *self._flags, *flags, "-", stdin=text).rstrip() + b"\n"
        except IreeError:
            return None


def printer_for(workspace: Workspace, text: bytes) -> tuple[Printer, bytes]:
    """Returns the strictest printer that takes a program, and the program as that prints it."""
    for flags in _WAYS_TO_READ:
        printer = Printer(workspace, flags)
        if printed := printer.custom(text):
            return printer, printed
    return Printer(workspace), text
