"""A command's access to the world outside its process: files, child processes and temporary folders."""

import contextlib
from collections.abc import Iterator, Mapping
from pathlib import Path

from dispatchlens.errors import Error, UsageError
from dispatchlens.workspace.files import Files
from dispatchlens_analyses.remedies import Remedy, Setting
from dispatchlens_hal.processes.children import ChildProcesses
from dispatchlens_hal.processes.errors import RunCancelledError, RunError


class Access:
    """A front makes one for each command.

    Without `may_execute`, neither a tool nor the worker starts. `trusts_files` is the user's word that files may run
    code of their own. `unsaved_texts` are an editor's texts by their real paths, which are read in place of those
    programs' files.
    """

    def __init__(
        self, *, may_execute: bool, trusts_files: bool = False, unsaved_texts: Mapping[str, bytes] | None = None
    ) -> None:
        self.trusts_files = trusts_files
        self._trusted_names: set[str] = set()
        self.files = Files(unsaved_texts)
        self.processes = ChildProcesses(may_execute=may_execute)
        self._folders = contextlib.ExitStack()
        self._folder_paths: set[Path] = set()

    def require_trust(self) -> None:
        """Raises `Error` if nothing may execute. Starting a process checks this too; asking early saves work."""
        with refusals_as_errors():
            self.processes.require_permission()

    def trust(self, name: str) -> None:
        """Lets one file run code, whatever holds for the others."""
        self._trusted_names.add(name)

    def require_trust_in(self, name: str) -> None:
        """Raises `UsageError` unless the user trusts their files. Call it before loading one that can run code."""
        if not self.trusts_files and name not in self._trusted_names:
            raise UsageError(f"{name} is not loaded, since loading it can run any code", remedy=Remedy(Setting.TRUST))

    def temporary_folder(self) -> Path:
        """Returns a new folder, which lasts until this object is closed or collected, or the process ends."""
        folder = self._folders.enter_context(temporary_folder())
        self._folder_paths.add(folder.absolute())
        return folder

    def is_temporary(self, file: Path) -> bool:
        """Returns whether a file is in one of the temporary folders."""
        return file.absolute().parent in self._folder_paths

    def close(self) -> None:
        """Kills the processes that are still running, and removes the temporary folders."""
        self.processes.cancel()
        self._folders.close()


def temporary_folder() -> contextlib.AbstractContextManager[Path]:
    """Returns a new folder for a `with` block. Raises `Error` if it cannot be made."""
    from dispatchlens_hal.processes.folders import TemporaryFolder

    try:
        return TemporaryFolder()
    except OSError as error:
        raise Error(f"cannot make a temporary folder: {error.strerror}") from None


@contextlib.contextmanager
def refusals_as_errors() -> Iterator[None]:
    """Turns the refusal to start a process into an `Error`. A cancellation passes, since it is no failure."""
    try:
        yield
    except RunCancelledError:
        raise
    except RunError as error:
        raise Error(error.message) from None
